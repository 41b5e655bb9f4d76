//! The agent's loop: observe, decide, act, wait. Anything can happen between a decision and its action.

use std::rc::Rc;

use rollout_cycle::view::{Change, Event, View};
use rollout_cycle::{Action, Agent, Outcome, Read, Scope, Watches};

use super::{Mishap, Pace};
use crate::milestone::Milestone;
use crate::model::machine::{Power, Trouble};
use crate::model::watch::{Inbox, Kind, Notice, Object};
use crate::model::workload::NAMESPACE;
use crate::world::{Actor, Task, World};
use crate::{Image, Rule, Time, secs};

const CALL_TIMEOUT: Time = secs(10);

#[derive(Clone, Debug)]
pub struct Driver {
    /// Shared between the states of a search until it changes.
    pub agent: Rc<Agent>,
    pub stage: Stage,
    pub inbox: Inbox,
    /// What will become of the next write.
    pub mishap: Option<Mishap>,
    pace: Pace,
}

#[derive(Clone, Debug)]
pub enum Stage {
    Deciding,
    Waiting {
        until: Option<Time>,
    },
    Performing(Rc<Action>),
    /// In a refresh, with this kind to read next.
    Reading {
        view: Box<View>,
        next: Kind,
        read: Read,
    },
    TimingOut(Rc<Action>),
}

impl World {
    pub fn watches_of(&self, host: usize) -> Option<Watches> {
        Some(self.machines[host].driver.as_ref()?.agent.watches())
    }

    pub(crate) fn start_agent(&mut self, host: usize) {
        let seed = self.dice.seed(host);
        let machine = &mut self.machines[host];
        if machine.power != Power::On || machine.driver.is_some() || machine.runs(Image::NoAgent) {
            return;
        }
        machine.witness.is_agent_stopped = false;
        let agent = Agent::new(machine.disk.read(), seed)
            .with_large_pool(self.setup.crowd)
            .into();
        let (inbox, pace) = Default::default();
        machine.driver = Some(Driver {
            agent,
            stage: Stage::Deciding,
            inbox,
            mishap: None,
            pace,
        });
        self.witness_start(host);
        self.schedule(Task::Agent(host), Time::ZERO);
    }

    pub(crate) fn stop_agent(&mut self, host: usize) {
        self.machines[host].driver = None;
        self.cancel(&Task::Agent(host));
    }

    /// Something on the host has changed.
    pub(crate) fn rouse_agent(&mut self, host: usize) {
        if let Some(
            driver @ Driver {
                stage: Stage::Waiting { .. },
                ..
            },
        ) = &mut self.machines[host].driver
        {
            driver.stage = Stage::Deciding;
            self.schedule(Task::Agent(host), Time::ZERO);
        }
    }

    pub(crate) fn notify_agent(&mut self, host: usize, notice: &Notice) {
        let Some(driver) = &mut self.machines[host].driver else {
            return;
        };
        let is_watched = notice.object.kind() != Kind::Ledgers;
        if is_watched
            && (!matches!(notice.object, Object::OpenBudget) || driver.agent.watches().budgets)
        {
            driver.inbox.push(notice, self.now + self.dice.latency());
            self.arm_agent(host);
        }
    }

    /// Makes sure that a sleeping agent wakes for its next event.
    pub(crate) fn arm_agent(&mut self, host: usize) {
        if let Some(Driver {
            stage: Stage::Waiting { until },
            inbox,
            ..
        }) = &self.machines[host].driver
            && let Some(due) = inbox.next_due().into_iter().chain(*until).min()
        {
            self.schedule(Task::Agent(host), due.saturating_sub(self.now));
        }
    }

    pub(crate) fn step_agent(&mut self, host: usize) {
        let Some(driver) = &mut self.machines[host].driver else {
            return;
        };
        match std::mem::replace(&mut driver.stage, Stage::Deciding) {
            Stage::Deciding | Stage::Waiting { .. } => self.decide(host),
            Stage::Performing(action) => match *action {
                Action::Refresh(Read::ServerVersion) => self.read_server_version(host),
                Action::Refresh(read) => self.read(host, Box::default(), self.kinds(read)[0], read),
                _ => match self.perform(host, &action) {
                    Some(outcome) => self.finish(host, Rc::unwrap_or_clone(action), outcome),
                    None => self.time_out(host, action),
                },
            },
            Stage::Reading { view, next, read } => self.read(host, view, next, read),
            Stage::TimingOut(action) => {
                self.finish(
                    host,
                    Rc::unwrap_or_clone(action),
                    Outcome::Failed("timed out".into()),
                );
            }
        }
    }

    fn decide(&mut self, host: usize) {
        let machine = &mut self.machines[host];
        let Some(facts) = machine
            .driver
            .as_ref()
            .map(|driver| machine.facts(&driver.agent.units(), self.now))
        else {
            return;
        };
        let Some(driver) = &mut machine.driver else {
            return;
        };
        let (agent, uptime) = (
            Rc::make_mut(&mut driver.agent),
            self.now - machine.kernel_at,
        );
        while let Some(notice) = driver.inbox.pop(self.now) {
            agent.notice(event(notice), uptime);
        }
        if driver.inbox.lost_at.take_if(|at| *at <= self.now).is_some() {
            agent.notice(Event::Lost("the watch timed out".into()), uptime);
        }
        let action = agent.next(&facts, uptime);
        let Watches { from, slots, .. } = agent.watches();
        if matches!(action, Action::Wait { .. }) {
            self.reached
                .add_if(matches!(slots, Scope::Next(_)), Milestone::AwaitsHint);
            driver.inbox.narrow(slots, self.api.slots.values());
        }
        for (kind, version) in Kind::ALL
            .into_iter()
            .zip([from.node, from.pools, from.slots, from.pods])
        {
            if version.is_none() {
                driver.inbox.close(kind);
            }
        }
        let rests = matches!(action, Action::Wait { until, .. } if until.is_none_or(|until| until > uptime));
        let (kernel_at, is_spinning) = (
            machine.kernel_at,
            !rests && driver.pace.is_spinning(self.now),
        );
        self.require(!is_spinning, Rule::NoSpinning, || {
            format!("the agent of n{host} never rests")
        });
        self.check_decision(host, &action);
        if let Action::Wait { why, until } = action {
            self.note_wait(host, why.as_ref());
            let due = |at: Time| {
                if self.setup.coarse_timers {
                    secs(at.as_secs_f64().ceil() as u64)
                } else {
                    at
                }
            };
            let until = until.map(|until| due(kernel_at + until));
            self.enter(host, Stage::Waiting { until }, None);
            return self.arm_agent(host);
        }
        let latency = self.dice.latency();
        self.enter(host, Stage::Performing(action.into()), Some(latency));
    }

    fn enter(&mut self, host: usize, stage: Stage, delay: Option<Time>) {
        let Some(driver) = &mut self.machines[host].driver else {
            return;
        };
        driver.stage = stage;
        if let Some(delay) = delay {
            self.schedule(Task::Agent(host), delay);
        }
    }

    fn time_out(&mut self, host: usize, action: Rc<Action>) {
        let delay = if self.dice.chance(0.3) {
            self.dice.latency()
        } else {
            CALL_TIMEOUT
        };
        self.enter(host, Stage::TimingOut(action), Some(delay));
    }

    fn finish(&mut self, host: usize, action: Action, outcome: Outcome) {
        self.note_action(Actor::Agent(host), &action, &outcome);
        let machine = &mut self.machines[host];
        let Some(driver) = &mut machine.driver else {
            return;
        };
        Rc::make_mut(&mut driver.agent).done(action, outcome, self.now - machine.kernel_at);
        let latency = self.dice.latency();
        self.enter(host, Stage::Deciding, Some(latency));
    }

    fn read_server_version(&mut self, host: usize) {
        let action = Action::Refresh(Read::ServerVersion);
        if !self.reaches_api(host) {
            return self.time_out(host, action.into());
        }
        let view = View {
            server_version: Some(self.api.minor),
            ..View::default()
        };
        self.finish(host, action, Outcome::View(view.into()));
    }

    fn read(&mut self, host: usize, mut view: Box<View>, kind: Kind, read: Read) {
        let machine = &mut self.machines[host];
        machine.witness.has_asked |= matches!(read, Read::All { .. });
        let is_refused = matches!(read, Read::Slots | Read::SlotsVersion)
            && machine.has(Trouble::ImpersonationForbidden);
        if is_refused || !self.reaches_api(host) {
            return self.time_out(host, Action::Refresh(read).into());
        }
        let (version, is_first) = (Some(self.api.next_version()), self.kinds(read)[0] == kind);
        let (api, machine) = (&self.api, &mut self.machines[host]);
        match kind {
            Kind::Nodes => {
                (view.node_name, view.versions.node) = (machine.name.clone(), version);
                view.node = api.node(host).cloned();
            }
            Kind::Pools | Kind::Slots if machine.has(Trouble::ImpersonationForbidden) => {
                view.refused = Some("forbidden: cannot impersonate".into());
            }
            Kind::Pools => {
                view.pools = api.pools.values().map(|pool| (**pool).clone()).collect();
                view.versions.pools = version;
            }
            Kind::Slots if read == Read::SlotsVersion => view.versions.slots = version,
            Kind::Slots => {
                view.slots = api.slots.values().map(|slot| (**slot).clone()).collect();
                view.versions.slots = version;
            }
            Kind::Ledgers => {}
            Kind::Pods => {
                view.pods = api
                    .workload
                    .on(host)
                    .map(|placed| (*placed.pod).clone())
                    .collect();
                let claims = view.pods.iter().flat_map(|pod| &pod.claims);
                view.volumes = claims
                    .map(|claim| ((NAMESPACE.into(), claim.clone()), claim.clone()))
                    .collect();
                view.versions.pods = version;
            }
        }
        if let Some(driver) = &mut machine.driver {
            driver.inbox.open(kind);
            driver
                .inbox
                .lost_at
                .take_if(|_| is_first && matches!(read, Read::All { .. }));
        }
        if (view.refused.is_none() || kind == Kind::Pods) && read != Read::SlotsVersion {
            self.witness_read(host, kind);
        }
        match self.kinds(read).iter().skip_while(|it| **it != kind).nth(1) {
            Some(&next) => {
                let latency = self.dice.latency();
                self.enter(host, Stage::Reading { view, next, read }, Some(latency));
            }
            None => {
                if read != Read::SlotsVersion {
                    self.witness_view(host, &view);
                }
                self.finish(host, Action::Refresh(read), Outcome::View(view));
            }
        }
    }

    /// The adapter reads the Node and its pods beside the pools and the slots, so either pair can be first.
    fn kinds(&self, read: Read) -> &'static [Kind] {
        let is_node_last = self.setup.seed.is_some_and(|seed| seed % 16 == 0);
        match read {
            Read::All { pods } if is_node_last => {
                &[Kind::Pools, Kind::Slots, Kind::Nodes, Kind::Pods][..3 + usize::from(pods)]
            }
            Read::All { pods } => &Kind::ALL[..3 + usize::from(pods)],
            Read::NodeAndPods => &[Kind::Nodes, Kind::Pods],
            Read::Pods => &[Kind::Pods],
            Read::Slots | Read::SlotsVersion => &[Kind::Slots],
            Read::ServerVersion => &[],
        }
    }

    pub(crate) fn reaches_api(&self, host: usize) -> bool {
        self.machines[host].has_network() && !self.api.is_down
    }
}

fn event(Notice { object, deleted }: Notice) -> Event {
    match object {
        Object::Node(node) => Event::Node(Change {
            object: Rc::unwrap_or_clone(node),
            deleted,
        }),
        Object::Pool(pool) => Event::Pool(
            Change {
                object: Rc::unwrap_or_clone(pool),
                deleted,
            }
            .into(),
        ),
        Object::Slot(slot) => Event::Slot(Change {
            object: Rc::unwrap_or_clone(slot),
            deleted,
        }),
        Object::Pod(pod) => Event::Pod(Change {
            object: Rc::unwrap_or_clone(pod),
            deleted,
        }),
        Object::Ledger(_) | Object::PodView(..) => unreachable!("only coordinators watch these"),
        Object::OpenBudget => Event::BudgetOpen(NAMESPACE.into()),
    }
}
