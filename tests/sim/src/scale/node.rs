//! A host, and the loop of its agent.

use std::collections::VecDeque;

use rollout_api::{NodeView, Report, Reported, Slot, names};
use rollout_cycle::host::{Boot, Download, Host};
use rollout_cycle::record::Record;
use rollout_cycle::view::{Change, Event};
use rollout_cycle::{Action, Agent, Outcome, Read, Scope, Watches};

use super::{Fleet, REBOOT};
use crate::model::api::set;
use crate::model::bootc::Bootc;
use crate::{Image, Time, clock, secs};

const DOWNLOAD: Time = secs(5);

pub struct Node {
    pub bootc: Bootc,
    pub boots: u32,
    pub due: Option<Time>,
    agent: Agent,
    stage: Stage,
    booted_at: Time,
    member: bool,
    download_ends: Option<Time>,
    watches: Watches,
    /// The slots have been listed since the last sleep, so the next watch may want any of their events.
    has_listed: bool,
    inbox: VecDeque<(Time, Event)>,
}

enum Stage {
    Deciding,
    Waiting,
    Asking(Box<Action>),
    Down,
}

impl Node {
    pub fn new(seed: u64) -> Self {
        let (due, booted_at, download_ends, watches, inbox) = Default::default();
        let (bootc, agent) = (Bootc::ostree(), Agent::new(Ok(Record::default()), seed));
        let (boots, stage, member, has_listed) = (0, Stage::Deciding, false, false);
        Self {
            bootc,
            boots,
            due,
            agent,
            stage,
            booted_at,
            member,
            download_ends,
            watches,
            has_listed,
            inbox,
        }
    }

    /// Whether it hears of this change, and if so whether as a deletion.
    pub fn hears_of(&self, slot: &Slot, deleted: bool, was_next: Option<&String>) -> Option<bool> {
        let has_left = matches!(&self.watches.slots, Scope::Next(uid) if Some(uid) == was_next);
        (self.has_listed || self.watches_slot(slot))
            .then_some(deleted)
            .or(has_left.then_some(true))
    }

    fn watches_slot(&self, slot: &Slot) -> bool {
        match &self.watches.slots {
            Scope::All => self.watches.from.slots.is_some(),
            Scope::One(name) => slot.name == *name,
            Scope::Next(uid) => slot.next.as_ref() == Some(uid),
            Scope::Nothing => false,
        }
    }

    /// Returns how many watches it starts.
    fn follow(&mut self) -> usize {
        let old = std::mem::replace(&mut self.watches, self.agent.watches());
        let open = |Watches { from, .. }: &Watches| {
            [from.node, from.pools, from.slots, from.pods].map(|it| it.is_some())
        };
        let mut was_open = open(&old);
        was_open[2] &= old.slots == self.watches.slots;
        self.has_listed = false;
        let inbox = std::mem::take(&mut self.inbox).into_iter();
        self.inbox = inbox
            .filter(|(_, it)| !matches!(it, Event::Slot(it) if !it.deleted && !self.watches_slot(&it.object)))
            .collect();
        open(&self.watches)
            .into_iter()
            .zip(was_open)
            .filter(|(is, was)| *is && !was)
            .count()
    }

    fn facts(&mut self, now: Time) -> Host {
        let download = self.download_ends.map(|end| {
            if now < end {
                Download::Running
            } else {
                Download::Succeeded
            }
        });
        let started = clock(self.booted_at, Default::default());
        let boot = Boot {
            id: self.boots.to_string(),
            soft_reboots: 0,
            started,
        };
        Host {
            boot,
            download,
            member: self.member,
            time_of_day: clock(now, Default::default()),
            ..Host::default()
        }
    }
}

impl Fleet {
    pub(super) fn send(&mut self, host: usize, event: Event) {
        let (at, node) = (self.now + self.latency(), &mut self.nodes[host]);
        if !matches!(node.stage, Stage::Down) {
            node.inbox.push_back((at, event));
        }
        if matches!(node.stage, Stage::Waiting) {
            self.wake(host, at);
        }
    }

    pub(super) fn step(&mut self, host: usize) -> Result<(), String> {
        match std::mem::replace(&mut self.nodes[host].stage, Stage::Deciding) {
            Stage::Deciding | Stage::Waiting => return self.decide(host),
            Stage::Asking(action) => {
                let (outcome, node) = (self.answer(host, &action), &mut self.nodes[host]);
                node.agent.done(*action, outcome, self.now - node.booted_at);
            }
            Stage::Down => {
                let node = &mut self.nodes[host];
                node.bootc.shut_down(true, false);
                let agent = Agent::new(Ok(node.agent.record().clone()), self.rng.u64(..));
                let (bootc, boots) = (node.bootc.clone(), node.boots + 1);
                *node = Node {
                    bootc,
                    boots,
                    agent,
                    booted_at: self.now,
                    member: node.member,
                    ..Node::new(0)
                };
                self.change_node(host, |node| node.boot_id = boots.to_string());
            }
        }
        self.wake(host, self.now);
        Ok(())
    }

    fn decide(&mut self, host: usize) -> Result<(), String> {
        let (now, latency) = (self.now, self.latency());
        let (node, tally) = (&mut self.nodes[host], &mut self.server.tally);
        let (uptime, facts) = (now - node.booted_at, node.facts(now));
        // A watch starts with a sleep, and its events wait for that.
        let is_watching = node.watches.from.node.is_some() && !node.has_listed;
        while let Some((_, event)) = node.inbox.pop_front_if(|(at, _)| is_watching && *at <= now) {
            tally.events += 1;
            node.agent.notice(event, uptime);
        }
        let (action, mut outcome) = (node.agent.next(&facts, uptime), Outcome::Done);
        match &action {
            Action::Wait { until, .. } => {
                tally.requests += node.follow();
                let next_event = node.inbox.front().map(|(at, _)| now.max(*at));
                let wakes = [
                    until.map(|at| node.booted_at + at),
                    node.download_ends,
                    next_event,
                ];
                node.stage = Stage::Waiting;
                wakes
                    .into_iter()
                    .flatten()
                    .for_each(|at| self.wake(host, at));
                return Ok(());
            }
            Action::Refresh(_)
            | Action::WriteSlot(_)
            | Action::EditNode(_)
            | Action::Report { .. } => {
                let requests = match action {
                    Action::Refresh(Read::All { pods }) => 3 + u32::from(pods),
                    Action::Refresh(Read::NodeAndPods) => 2,
                    _ => 1,
                };
                (tally.requests, node.stage) = (
                    tally.requests + requests as usize,
                    Stage::Asking(action.into()),
                );
                self.wake(host, now + latency * requests);
                return Ok(());
            }
            Action::Reboot => {
                // The real loop has taken these in between its actions.
                let is_heard = |event: &Event| !matches!(event, Event::Slot(it) if !node.watches_slot(&it.object));
                tally.events += node
                    .inbox
                    .iter()
                    .filter(|(_, event)| is_heard(event))
                    .count();
                (node.stage, node.watches, node.has_listed) =
                    (Stage::Down, Watches::default(), false);
                self.wake(host, now + REBOOT);
                return Ok(());
            }
            Action::Save(_) => {}
            Action::SetMember(member) => node.member = *member,
            Action::Inspect => outcome = Outcome::Images(node.bootc.status()),
            Action::Bootc(op) => node.bootc.run(*op)?,
            Action::StartDownload { .. } => node.download_ends = Some(now + DOWNLOAD),
            Action::EndDownload if node.download_ends.take().is_some_and(|end| end <= now) => {
                node.bootc.switch(Image::Good, false);
            }
            other => return Err(format!("n{host} has no cause to do {other:?}")),
        }
        node.agent.done(action, outcome, uptime);
        self.wake(host, now);
        Ok(())
    }

    fn answer(&mut self, host: usize, action: &Action) -> Outcome {
        match action {
            Action::Refresh(read) => {
                self.nodes[host].has_listed |= !matches!(read, Read::NodeAndPods | Read::Pods);
                Outcome::View(self.server.read(host, *read).into())
            }
            Action::WriteSlot(slot)
                if self
                    .server
                    .slots
                    .get(&slot.name)
                    .is_some_and(|it| it.version == slot.version) =>
            {
                Outcome::Slot(self.store_slot(slot.clone(), false))
            }
            Action::EditNode(edit) if edit.version == self.server.nodes[host].version => {
                Outcome::Node(self.change_node(host, |node| {
                    node.unschedulable = edit.unschedulable.unwrap_or(node.unschedulable);
                    edit.labels
                        .iter()
                        .for_each(|(key, value)| set(&mut node.labels, key, value.as_deref()));
                    edit.annotations
                        .iter()
                        .for_each(|(key, value)| set(&mut node.annotations, key, value.as_deref()));
                }))
            }
            Action::Report { report, .. } => Outcome::Node(self.change_node(host, |node| {
                node.report = report.clone().map_or(Reported::Nothing, Reported::Report);
                node.degraded = report.as_deref().map(Report::condition);
                set(
                    &mut node.labels,
                    names::PHASE,
                    report.as_ref().map(|it| it.phase.to_string()).as_deref(),
                );
            })),
            _ => {
                self.server.tally.conflicts += 1;
                Outcome::Conflict
            }
        }
    }

    fn change_node(&mut self, host: usize, change: impl FnOnce(&mut NodeView)) -> NodeView {
        let node = self.server.change_node(host, change);
        self.send(host, Event::Node(Change::to(node.clone())));
        node
    }
}
