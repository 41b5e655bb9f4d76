//! The coordinator's loop: five caches, a plan, and writes that succeed or fail one by one.

use std::collections::{BTreeMap, VecDeque};
use std::mem::discriminant;
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use rollout_api::{NodeView, Pool, Slot, Version};
use rollout_plan::ledger::Stored;
use rollout_plan::lookups::{Answers, Ask, Stamp};
use rollout_plan::{Cluster, Pods, Timing, Write, plan};

use super::landing::opened_by;
use super::pod_cache::PodCache;
use super::{Mishap, Pace, pace_as_in_a_large_pool};
use crate::model::outside::Answer;
use crate::model::watch::{Inbox, Kind, Notice, Object};
use crate::world::{Task, World, clock};
use crate::{Rule, Time, secs};

pub(super) const RETRY: Time = secs(5);
const PACING: Time = secs(2);

const KINDS: [Kind; 4] = [Kind::Nodes, Kind::Pools, Kind::Slots, Kind::Ledgers];

#[derive(Clone, Debug, Default)]
pub struct Coordinator {
    pub skew: SignedDuration,
    pub inbox: Inbox,
    pub mishap: Option<Mishap>,
    pub(super) nodes: BTreeMap<String, Rc<NodeView>>,
    pools: BTreeMap<String, Rc<Pool>>,
    slots: BTreeMap<String, Rc<Slot>>,
    ledgers: BTreeMap<String, Rc<Stored>>,
    pub(super) pods: PodCache,
    answers: BTreeMap<String, Answers>,
    /// The questions under way, each with its answer and when that arrives.
    asked: Vec<(Time, Ask, Answer)>,
    /// The plan from which `writes` come had seen every change up to this version.
    pub(super) heard: Version,
    pub(super) writes: VecDeque<Write>,
    pub(super) wake: Option<Time>,
    is_waiting: bool,
    has_listed: bool,
    /// It has had an answer of the API server, and none since it went away.
    cut_off_at: Option<Time>,
    outage: Option<Timestamp>,
    pace: Pace,
    timing: Timing,
}

/// A write on its way, and the versions of the Nodes from which it was planned.
#[derive(Clone, Debug, PartialEq)]
pub struct Sent {
    pub write: Write,
    pub nodes: Vec<Version>,
    pub heard: Version,
}

impl Coordinator {
    fn next_due(&self) -> Option<Time> {
        self.asked
            .iter()
            .map(|(at, ..)| *at)
            .chain(self.inbox.next_due())
            .chain(self.wake)
            .chain(self.pods.due())
            .min()
    }

    /// Its answers without their stamps.
    fn gist(&self) -> impl Iterator<Item = impl PartialEq> {
        fn bare<T>(answer: &Option<(Stamp, T)>) -> Option<&T> {
            answer.as_ref().map(|(_, answer)| answer)
        }
        let answers = self.answers.values();
        answers.map(|it| {
            (
                bare(&it.tag),
                bare(&it.secret),
                bare(&it.gates),
                bare(&it.control_plane),
            )
        })
    }

    fn take_answers(&mut self, now: Time) {
        for (
            _,
            Ask {
                pool_uid, stamp, ..
            },
            answer,
        ) in self.asked.extract_if(.., |(at, ..)| *at <= now)
        {
            let answers = self.answers.entry(pool_uid).or_default();
            match answer {
                Answer::Tag(digest) => answers.tag = Some((stamp, digest)),
                Answer::Secret(result) => answers.secret = Some((stamp, result)),
                Answer::Gates(closed) => answers.gates = Some((stamp, closed)),

                Answer::ControlPlane(unwell) => answers.control_plane = Some((stamp, Ok(unwell))),
            }
        }
    }

    pub(super) fn keep(&mut self, Notice { object, deleted }: Notice) {
        fn merge<T>(
            cache: &mut BTreeMap<String, Rc<T>>,
            new: Rc<T>,
            deleted: bool,
            key: fn(&T) -> (&String, Version),
        ) {
            let (name, version) = key(&new);
            if cache.get(name).is_none_or(|old| key(old).1 <= version) {
                drop(if deleted {
                    cache.remove(name)
                } else {
                    cache.insert(name.clone(), new)
                });
            }
        }
        match object {
            Object::Node(node) => {
                merge(&mut self.nodes, node, deleted, |it| (&it.name, it.version))
            }
            Object::Pool(pool) => {
                merge(&mut self.pools, pool, deleted, |it| (&it.name, it.version))
            }
            Object::Slot(slot) => {
                merge(&mut self.slots, slot, deleted, |it| (&it.name, it.version))
            }
            Object::Ledger(it) => {
                merge(&mut self.ledgers, it, deleted, |it| (&it.pool, it.version))
            }
            Object::PodView(id, pod) => self.pods.keep(id, pod),
            Object::Pod(_) | Object::OpenBudget => {}
        }
    }
}

impl World {
    pub(crate) fn start_coordinator(&mut self, index: usize) {
        self.coordinators[index].get_or_insert_default();
        self.history.was_doubled |= index > 0;
        self.schedule(Task::Coordinator(index), Time::ZERO);
    }

    pub(crate) fn notify_coordinators(&mut self, notice: &Notice) {
        for index in 0..self.coordinators.len() {
            if let Some(coordinator) = &mut self.coordinators[index] {
                coordinator
                    .inbox
                    .push(notice, self.now + self.dice.latency());
                self.arm_coordinator(index);
            }
        }
    }

    pub(crate) fn arm_coordinator(&mut self, index: usize) {
        if let Some(
            coordinator @ Coordinator {
                is_waiting: true, ..
            },
        ) = &self.coordinators[index]
            && let Some(due) = coordinator.next_due()
        {
            self.schedule(Task::Coordinator(index), due.saturating_sub(self.now));
        }
    }

    pub(crate) fn step_coordinator(&mut self, index: usize) {
        let Some(coordinator) = &mut self.coordinators[index] else {
            return;
        };
        coordinator.is_waiting = false;
        let unlisted = KINDS
            .into_iter()
            .find(|kind| !coordinator.inbox.is_open(*kind));
        if let Some(write) = coordinator.writes.pop_front() {
            self.send(index, write);
        } else if let Some(kind) = unlisted {
            coordinator.inbox.lost_at = None;
            if self.api.is_down {
                coordinator.cut_off_at = coordinator
                    .cut_off_at
                    .or(coordinator.has_listed.then_some(self.now));
                return self.schedule(Task::Coordinator(index), RETRY);
            }
            if coordinator
                .cut_off_at
                .take()
                .is_some_and(|at| self.now >= at + rollout_plan::SHORTEST_OUTAGE)
            {
                coordinator.outage = Some(clock(self.now, coordinator.skew));
            }
            coordinator.has_listed = true;
            coordinator.inbox.open(kind);
            match kind {
                Kind::Pools => coordinator.pools = self.api.pools.clone(),
                Kind::Ledgers => coordinator.ledgers = self.api.ledgers.clone(),
                Kind::Slots => coordinator.slots = self.api.slots.clone(),
                _ => {
                    coordinator.nodes = self
                        .api
                        .nodes
                        .iter()
                        .flatten()
                        .map(|it| (it.name.clone(), it.clone()))
                        .collect()
                }
            }
            coordinator.wake = Some(self.now);
        } else {
            self.make_plan(index);
        }
        let Some(coordinator) = &mut self.coordinators[index] else {
            return;
        };
        coordinator.is_waiting = coordinator.writes.is_empty();
        if coordinator.is_waiting {
            return self.arm_coordinator(index);
        }
        let latency = self.dice.latency()
            + if self.are_coordinators_at_odds() {
                PACING
            } else {
                Time::ZERO
            };
        self.schedule(Task::Coordinator(index), latency);
    }

    /// Two coordinators with different clocks, caches or answers undo each other's writes until they agree. That breaks no
    /// promise, and only the election and the adapter's pacing limit it.
    fn are_coordinators_at_odds(&self) -> bool {
        let [Some(one), Some(other)] = &self.coordinators else {
            return false;
        };
        !one.gist().eq(other.gist())
            || discriminant(&one.pods) != discriminant(&other.pods)
            || one.skew != other.skew
            || one.inbox.is_stalled(self.now)
            || other.inbox.is_stalled(self.now)
    }

    fn make_plan(&mut self, index: usize) {
        self.update_pod_cache(index);
        let Some(coordinator) = &mut self.coordinators[index] else {
            return;
        };
        while let Some(notice) = coordinator.inbox.pop(self.now) {
            coordinator.keep(notice);
        }
        coordinator.take_answers(self.now);
        coordinator.heard = coordinator
            .inbox
            .oldest()
            .map_or(self.api.version, |version| version - 1);
        let listed = match &coordinator.pods {
            PodCache::Listed(pods) => Vec::from_iter(pods.values().map(Rc::as_ref)),
            _ => Vec::new(),
        };
        let cluster = Cluster {
            pods: match coordinator.pods {
                PodCache::Closed | PodCache::Listing(_) => Pods::Unknown,
                PodCache::Refused => Pods::Refused("may not list pods"),
                PodCache::Listed(_) => Pods::Listed(&listed),
            },
            pools: coordinator.pools.values().map(Rc::as_ref).collect(),
            nodes: coordinator.nodes.values().map(Rc::as_ref).collect(),
            slots: coordinator.slots.values().map(Rc::as_ref).collect(),
            ledgers: Some(coordinator.ledgers.values().map(Rc::as_ref).collect()),
            answers: coordinator
                .answers
                .iter()
                .map(|(uid, answers)| (uid.as_str(), answers))
                .collect(),
            outage: coordinator.outage,
            no_shows: coordinator.timing.no_shows(self.now),
            ..Cluster::default()
        };
        let now = clock(self.now, coordinator.skew);
        let mut plan = plan(&cluster, now);
        let rewrites = self.setup.seed.is_some_and(|seed| seed % 8 == 2)
            && plan.writes.is_empty()
            && writes_ledger_next(&cluster, now);
        let lacks_pods = plan.wants_pods && matches!(cluster.pods, Pods::Unknown);
        coordinator.wake = plan
            .wake
            .map(|at| self.now + at.duration_since(now).try_into().unwrap_or_default());
        if self.machines.len() > self.setup.crowd {
            pace_as_in_a_large_pool(&mut plan, &cluster);
        }
        let has_nothing_to_write = plan.writes.is_empty();
        coordinator.wake = coordinator
            .wake
            .into_iter()
            .chain(coordinator.timing.follow(&mut plan, self.now))
            .min();
        self.dice.shuffle(&mut plan.writes);
        let is_at_rest = has_nothing_to_write
            && !lacks_pods
            && plan.writes.is_empty()
            && coordinator.inbox.next_due().is_none();
        let heard = coordinator.heard;
        let opening = plan
            .writes
            .iter()
            .filter_map(|write| opened_by(write, &coordinator.slots))
            .cloned();
        // Excuse: gates do not hold back the fix for a holder that is still out.
        let is_out = |slot: &Slot| {
            let node = slot
                .holder
                .as_ref()
                .and_then(|holder| coordinator.nodes.get(&holder.name));
            node.is_some_and(|node| !node.ready || node.unschedulable)
        };
        let opening: Vec<Slot> = opening.filter(|slot| !is_out(slot)).collect();
        coordinator.writes = plan.writes.into();
        // A plan that only answers an event is no sign of a loop.
        let goes_on = !coordinator.writes.is_empty() || coordinator.wake == Some(self.now);
        let is_spinning = goes_on && coordinator.pace.is_spinning(self.now);
        self.want_pods(index, plan.wants_pods);
        self.require(!rewrites, Rule::NoSpinning, || {
            "the ledger changes, though only a moment has passed".into()
        });
        self.require(!is_spinning, Rule::NoSpinning, || {
            "the coordinator never rests".into()
        });
        opening
            .iter()
            .for_each(|slot| self.check_gates(slot, heard));
        if is_at_rest {
            self.check_offers(now);
            self.check_verdicts();
            self.check_doubts(plan.wants_pods);
        }
        plan.asks.into_iter().for_each(|ask| self.ask(index, ask));
    }

    fn ask(&mut self, index: usize, ask: Ask) {
        let is_same = |(_, other, _): &(Time, Ask, Answer)| {
            other.pool_uid == ask.pool_uid
                && discriminant(&other.question) == discriminant(&ask.question)
        };
        if self.coordinators[index]
            .as_ref()
            .is_some_and(|coordinator| !coordinator.asked.iter().any(is_same))
        {
            let (answer, delay) = self.look_up(&ask.pool_uid, &ask.question);
            if let Some(coordinator) = &mut self.coordinators[index] {
                coordinator.asked.push((self.now + delay, ask, answer));
            }
        }
    }
}

fn writes_ledger_next(cluster: &Cluster, now: Timestamp) -> bool {
    let writes = plan(cluster, now + SignedDuration::from_nanos(1)).writes;
    writes
        .iter()
        .any(|write| matches!(write, Write::Ledger { .. }))
}
