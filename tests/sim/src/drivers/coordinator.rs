//! The coordinator's loop: three caches, a plan, and writes that succeed or fail one by one.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use jiff::SignedDuration;
use rollout_api::{NodeView, Pool, Slot, Version};
use rollout_plan::{Cluster, Write, plan};

use super::{Mishap, Pace};
use crate::model::watch::{Inbox, Kind, Notice, Object};
use crate::world::{Actor, Late, Task, World, clock};
use crate::{Rule, Time, secs};

const RETRY: Time = secs(5);
const PACING: Time = secs(2);
const KINDS: [Kind; 3] = [Kind::Nodes, Kind::Pools, Kind::Slots];

#[derive(Clone, Debug, Default)]
pub struct Coordinator {
    pub skew: SignedDuration,
    pub inbox: Inbox,
    pub mishap: Option<Mishap>,
    nodes: BTreeMap<String, Rc<NodeView>>,
    pools: BTreeMap<String, Rc<Pool>>,
    slots: BTreeMap<String, Rc<Slot>>,
    writes: VecDeque<Write>,
    wake: Option<Time>,
    is_waiting: bool,
    pace: Pace,
}

/// A write on its way, and the versions of the Nodes from which it was planned.
#[derive(Clone, Debug, PartialEq)]
pub struct Sent {
    pub write: Write,
    pub nodes: Vec<Version>,
}

impl Coordinator {
    fn keep(&mut self, Notice { object, deleted }: Notice) {
        fn merge<T>(cache: &mut BTreeMap<String, Rc<T>>, new: Rc<T>, deleted: bool, key: fn(&T) -> (&String, Version)) {
            let (name, version) = key(&new);
            if cache.get(name).is_none_or(|old| key(old).1 <= version) {
                drop(if deleted { cache.remove(name) } else { cache.insert(name.clone(), new) });
            }
        }
        match object {
            Object::Node(node) => merge(&mut self.nodes, node, deleted, |it| (&it.name, it.version)),
            Object::Pool(pool) => merge(&mut self.pools, pool, deleted, |it| (&it.name, it.version)),
            Object::Slot(slot) => merge(&mut self.slots, slot, deleted, |it| (&it.name, it.version)),
            Object::Pod(_) | Object::OpenBudget => {}
        }
    }
}

impl World {
    pub(crate) fn start_coordinator(&mut self, index: usize) {
        self.coordinators[index].get_or_insert_default();
        self.schedule(Task::Coordinator(index), Time::ZERO);
    }

    pub(crate) fn notify_coordinators(&mut self, notice: &Notice) {
        for index in 0..self.coordinators.len() {
            if let Some(coordinator) = &mut self.coordinators[index] {
                coordinator.inbox.push(notice, self.now + self.dice.latency());
                self.arm_coordinator(index);
            }
        }
    }

    pub(crate) fn arm_coordinator(&mut self, index: usize) {
        if let Some(Coordinator { is_waiting: true, inbox, wake, .. }) = &self.coordinators[index]
            && let Some(due) = inbox.next_due().into_iter().chain(*wake).min()
        {
            self.schedule(Task::Coordinator(index), due.saturating_sub(self.now));
        }
    }

    pub(crate) fn step_coordinator(&mut self, index: usize) {
        let Some(coordinator) = &mut self.coordinators[index] else { return };
        coordinator.is_waiting = false;
        let unlisted = KINDS.into_iter().find(|kind| !coordinator.inbox.is_open(*kind));
        if let Some(write) = coordinator.writes.pop_front() {
            self.send(index, write);
        } else if let Some(kind) = unlisted {
            coordinator.inbox.lost_at = None;
            if self.api.is_down {
                return self.schedule(Task::Coordinator(index), RETRY);
            }
            coordinator.inbox.open(kind);
            match kind {
                Kind::Pools => coordinator.pools = self.api.pools.clone(),
                Kind::Slots => coordinator.slots = self.api.slots.clone(),
                _ => {
                    coordinator.nodes =
                        self.api.nodes.iter().flatten().map(|it| (it.name.clone(), it.clone())).collect()
                }
            }
            coordinator.wake = Some(self.now);
        } else {
            self.make_plan(index);
        }
        let Some(coordinator) = &mut self.coordinators[index] else { return };
        coordinator.is_waiting = coordinator.writes.is_empty();
        if coordinator.is_waiting {
            return self.arm_coordinator(index);
        }
        let latency = self.dice.latency() + if self.are_coordinators_at_odds() { PACING } else { Time::ZERO };
        self.schedule(Task::Coordinator(index), latency);
    }

    /// Two coordinators with different clocks or caches undo each other's writes until they agree. That breaks no
    /// promise, and only the election and the adapter's pacing limit it.
    fn are_coordinators_at_odds(&self) -> bool {
        let [Some(one), Some(other)] = &self.coordinators else { return false };
        one.skew != other.skew || one.inbox.is_stalled(self.now) || other.inbox.is_stalled(self.now)
    }

    fn make_plan(&mut self, index: usize) {
        let Some(coordinator) = &mut self.coordinators[index] else { return };
        while let Some(notice) = coordinator.inbox.pop(self.now) {
            coordinator.keep(notice);
        }
        let cluster = Cluster {
            pools: coordinator.pools.values().map(Rc::as_ref).collect(),
            nodes: coordinator.nodes.values().map(Rc::as_ref).collect(),
            slots: coordinator.slots.values().map(Rc::as_ref).collect(),
            answers: BTreeMap::new(),
        };
        let now = clock(self.now, coordinator.skew);
        let mut plan = plan(&cluster, now);
        coordinator.wake = plan.wake.map(|at| self.now + at.duration_since(now).try_into().unwrap_or_default());
        self.dice.shuffle(&mut plan.writes);
        let is_at_rest = plan.writes.is_empty() && coordinator.inbox.next_due().is_none();
        coordinator.writes = plan.writes.into();
        // A plan that only answers an event is no sign of a loop.
        let goes_on = !coordinator.writes.is_empty() || coordinator.wake == Some(self.now);
        let is_spinning = goes_on && coordinator.pace.is_spinning(self.now);
        self.require(!is_spinning, Rule::NoSpinning, || "the coordinator never rests".into());
        if is_at_rest {
            self.check_offers();
        }
    }

    fn send(&mut self, index: usize, mut write: Write) {
        let Some(coordinator) = &mut self.coordinators[index] else { return };
        let mut replan_in =
            |delay: Time| coordinator.wake = coordinator.wake.into_iter().chain([self.now + delay]).min();
        if self.api.is_down {
            return replan_in(RETRY);
        }
        if let Write::Update { premise, .. } = &mut write
            && let Some(premise) = premise.take()
        {
            let pool = self.api.pools.get(&premise.pool).map(Rc::as_ref);
            if !premise.holds(pool, self.api.node_named(&premise.node)) {
                return self.reached.add(crate::milestone::Milestone::FalsePremise);
            }
            return coordinator.writes.push_front(write);
        }
        let mishap = coordinator.mishap.take().or_else(|| self.dice.mishap());
        if mishap.is_some() {
            replan_in(RETRY);
        }
        let sent = Sent { write, nodes: coordinator.nodes.values().map(|node| node.version).collect() };
        let reply = match mishap {
            None => self.land_plan(index, &sent),
            Some(Mishap::RequestLost) => None,
            Some(Mishap::ReplyLost) => self.land_plan(index, &sent).and(None),
            Some(Mishap::LandsAfter(delay)) => {
                return self.schedule(Task::Land(Late::Coordinator(index, sent.into())), delay);
            }
        };
        if let (Some(notice), Some(coordinator)) = (reply, &mut self.coordinators[index]) {
            coordinator.keep(notice);
            coordinator.wake = Some(self.now);
        }
    }

    pub(crate) fn land_plan(&mut self, index: usize, sent: &Sent) -> Option<Notice> {
        let by = Actor::Coordinator(index);
        let slot_notice =
            |slot: Rc<Slot>| Notice { deleted: slot.terminating && !slot.protected, object: Object::Slot(slot) };
        let reply = match &sent.write {
            Write::Offer(slot) => self.create_slot(slot, by).map(slot_notice),
            Write::Update { slot, .. } => self.patch_slot(slot, by).map(slot_notice),
            Write::Delete { name, version } => {
                let slot = self.api.slots.get(name).filter(|slot| slot.version == *version).cloned();
                slot.map(|slot| {
                    self.change_slot(name, by, |slot| slot.terminating = true);
                    Notice { object: Object::Slot(slot), deleted: true }
                })
            }
            Write::Status { pool, version, status, .. } => {
                let pool = self.api.pools.get(pool).filter(|pool| pool.version == *version).cloned();
                pool.map(|pool| {
                    let pool = self.store_pool(Rc::unwrap_or_clone(pool).with_status((**status).clone()));
                    self.check_status(&pool, &sent.nodes);
                    Notice { object: Object::Pool(pool), deleted: false }
                })
            }
        };
        self.note_write(by, &sent.write, reply.is_some());
        reply
    }
}
