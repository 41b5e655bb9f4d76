//! Everything that one decision may look at, and the questions that several steps ask of it.

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use rollout_api::crd::Operation;
use rollout_api::settings::any_matches;
use rollout_api::{Digest, Fault, NodeView, Pool, Revision, Settings, Slot, Target, membership};

use crate::backoff::Backoff;
use crate::fate::first_fate;
use crate::host::{Host, Images};
use crate::memory::{Link, Memory};
use crate::pod::Pod;
use crate::record::{Probation, Progress, Record, Setback, Stay};
use crate::state::{Attempt, Check, Cycle};
use crate::view::View;
use crate::wait::Wait;
use crate::{Action, Op, Read, Uptime};

/// Up to this many members, each waiter watches its pods. That costs it two requests.
const SMALL_POOL: usize = 25;

/// A step either breaks with the action to take, or has nothing to do and lets the next step decide.
pub type Flow<T = ()> = ControlFlow<Action, T>;
/// A step that always has an action, if only to wait.
pub type Decision = Flow<Infallible>;
/// What an unfinished step waits for, and when to look again.
pub type Pending = (Wait, Option<Uptime>);

/// A read of the cluster older than this is no longer a check.
const FRESH_FOR: Duration = Duration::from_secs(10);
/// How long an operation that changed nothing is not repeated.
pub const OP_RETRY: Duration = Duration::from_secs(60);

pub struct Cx<'a> {
    pub record: &'a Record,
    pub memory: &'a Memory,
    pub host: &'a Host,
    pub now: Uptime,
    /// The whole view, while it is current.
    pub view: Option<&'a View>,
    /// This Node, while the view of it is current and it exists.
    pub node: Option<&'a NodeView>,
    /// The slot that the record claims, if this Node holds it.
    pub slot: Option<&'a Slot>,
    /// The pool that this node belongs to.
    pub pool: Option<&'a Pool>,
    pub images: Option<&'a Images>,
    /// Whether `pool` selects this node. One that has left it still belongs to it while it holds its slot.
    pub is_selected: bool,
}

/// A pool that selects this node, and whose revision is known.
#[derive(Clone, Copy)]
pub struct Goal<'a> {
    pub view: &'a View,
    pub node: &'a NodeView,
    pub pool: &'a Pool,
    pub settings: &'a Settings,
    pub revision: &'a Revision,
    /// The pool's target, unless it is booted.
    pub image: Option<&'a Target>,
    /// The pool's operation, if this node still owes it.
    pub operation: Option<&'a Operation>,
}

pub fn wait<T>(why: Wait, until: Option<Uptime>) -> Flow<T> {
    Break(Action::Wait { why: Some(why), until })
}

pub fn wait_out(pending: Option<Pending>) -> Flow {
    pending.map_or(Continue(()), |(why, until)| wait(why, until))
}

pub fn no_later_than(wake: Option<Uptime>, decision: Decision) -> Decision {
    let Break(Action::Wait { why, until }) = decision else { return decision };
    Break(Action::Wait { why, until: until.into_iter().chain(wake).min() })
}

impl<'a> Cx<'a> {
    pub fn new(record: &'a Record, memory: &'a Memory, host: &'a Host, now: Uptime) -> Self {
        let view = (memory.link == Link::Up).then_some(&memory.view);
        let node = memory.view.node.as_ref().filter(|_| matches!(memory.link, Link::Up | Link::Partial { .. }));
        let images = memory.images.as_ref().and_then(|images| images.as_ref().ok());
        let mut cx = Self { record, memory, host, now, view, node, slot: None, pool: None, images, is_selected: false };
        if let Some(view) = view {
            cx.slot = record.claim.as_ref().and_then(|claim| view.slot(&claim.slot)).filter(|slot| cx.holds(slot));
            let node = node.filter(|node| !node.is_excluded());
            cx.pool = node.and_then(|node| membership::pool_of(node, cx.slot, view.pools.iter()));
            cx.is_selected = cx.pool.zip(node).is_some_and(|(pool, node)| pool.selects(&node.labels));
        }
        cx
    }

    /// A slot that has lost its holder's UID is ours only if the record claims it.
    pub fn holds(&self, slot: &Slot) -> bool {
        let claimed = self.record.claim.as_ref().is_some_and(|claim| claim.slot == slot.name);
        let uid = self.node.map(|node| &node.uid).or(self.record.node_uid.as_ref());
        slot.holder.as_ref().is_some_and(|holder| {
            holder.name == self.memory.view.node_name && holder.uid.as_ref().map_or(claimed, |held| Some(held) == uid)
        })
    }

    pub fn goal(&self) -> Option<Goal<'a>> {
        let (view, node, pool) = (self.view?, self.node?, self.pool?);
        let settings = pool.settings.as_ref().ok().filter(|_| self.is_selected)?;
        let image = settings.target.as_ref().filter(|target| !self.is_booted(&target.digest));
        let operation =
            pool.operation_for(node).filter(|it| self.record.operations.get(&it.id) != Some(&Progress::Done));
        Some(Goal { view, node, pool, settings, revision: pool.revision()?, image, operation })
    }

    /// Whether reaching `goal` takes a cycle.
    pub fn owes(&self, goal: &Goal) -> bool {
        goal.image.is_some() || goal.operation.is_some() || self.owes_reboot()
    }

    /// Whether a person has asked for one, on the host or with an annotation.
    pub fn owes_reboot(&self) -> bool {
        self.host.reboot_requested || self.record.reboots.as_ref().is_some_and(|it| !it.owed.is_empty())
    }

    /// The pool's target, if someone else has taken the host off it.
    pub fn left_by_hand(&self) -> Option<&'a Digest> {
        let Some(Stay::Left(digest)) = &self.record.by_hand.target else { return None };
        self.pool.is_none_or(|pool| pool.digest() == Some(digest)).then_some(digest)
    }

    /// The version of the deployment that `digest` names.
    pub fn version_of(&self, digest: &Digest) -> Option<&'a String> {
        let images = self.images?;
        let mut all = [&images.booted].into_iter().chain(&images.staged).chain(&images.rollback);
        images.versions.get(&all.find(|it| self.record.is_image(it, digest))?.digest)
    }

    /// The goal, if it takes a cycle that this node may start.
    pub fn work(&self) -> Option<Goal<'a>> {
        let is_free = |goal: &Goal| self.record.lost.is_none() && self.record.failure(goal.revision).is_none();
        self.goal().filter(|goal| self.owes(goal) && is_free(goal) && self.left_by_hand().is_none())
    }

    /// The probation, while it runs: the node is in no cycle, and its pool still wants that image.
    pub fn probation(&self) -> Option<(&'a Probation, Goal<'a>)> {
        let probation = self.record.probation.as_deref().filter(|_| self.record.cycle == Cycle::Idle)?;
        Some((probation, self.goal().filter(|goal| goal.revision.digest.as_ref() == Some(&probation.doubts.digest))?))
    }

    /// Whether the pool's wishes are unknown, so that nothing should be undone on account of them.
    pub fn is_in_doubt(&self) -> bool {
        self.view.is_none() || self.pool.is_some_and(|pool| pool.revision().is_none())
    }

    pub fn is_booted(&self, digest: &Digest) -> bool {
        self.images.is_some_and(|images| self.record.is_image(&images.booted, digest))
    }

    pub fn is_staged(&self, digest: &Digest) -> bool {
        self.images.and_then(|images| images.staged.as_ref()).is_some_and(|it| self.record.is_image(it, digest))
    }

    pub fn is_rollback(&self, digest: &Digest) -> bool {
        self.images.and_then(|images| images.rollback.as_ref()).is_some_and(|it| self.record.is_image(it, digest))
    }

    pub fn bootc_error(&self) -> Option<&'a str> {
        self.memory.images.as_ref()?.as_ref().err().map(String::as_str)
    }

    /// The pods of this node, while the view of them is current.
    pub fn pods(&self) -> Option<&'a [Pod]> {
        self.node.and(self.memory.view.versions.pods).map(|_| self.memory.view.pods.as_slice())
    }

    pub fn wants_pods(&self) -> bool {
        // In a large pool, a waiter learns of a pod that is in its way at its first take. Only then does it watch its pods.
        let awaits_pod = |goal: Goal| {
            let Settings { drain, rules, .. } = goal.settings;
            let is_in_the_way = |pod: &Pod| {
                first_fate(drain, pod, self.host.time_of_day).prevents_drain()
                    || (!pod.finished && any_matches(&rules.blocking_pods, &pod.labels))
            };
            let is_small = (1..=SMALL_POOL.min(self.memory.crowd)).contains(&goal.pool.status.members());
            is_small || self.memory.view.pods.iter().any(is_in_the_way)
        };
        self.record.cycle.job().is_some() || self.probation().is_some() || self.work().is_some_and(awaits_pod)
    }

    /// What keeps the view, or this Node in it, from being known.
    pub fn missing_view(&self) -> Wait {
        match (&self.memory.link, &self.memory.view.refused) {
            (Link::Down { error, .. }, _) | (_, Some(error)) => Wait::Cluster(error.clone()),
            _ => Wait::Registration(self.memory.view.node_name.clone()),
        }
    }

    pub fn missing_retry(&self) -> Wait {
        if self.record.lost.is_some() { Wait::Retry } else { Wait::RetryOrRevision }
    }

    pub fn refresh<T>(&self) -> Flow<T> {
        Break(Action::Refresh(Read::All { pods: self.wants_pods() }))
    }

    /// Goes on only if the cluster has just been asked. The view then holds the answer, or is missing.
    pub fn ask_cluster(&self) -> Flow {
        match self.memory.fresh.asked_at {
            Some(at) if self.now <= at + FRESH_FOR => Continue(()),
            _ => self.refresh(),
        }
    }

    /// The same for the Node and its pods, which are all the cluster's evidence of health.
    pub fn ask_node(&self) -> Flow {
        match self.memory.fresh.node_asked_at {
            Some(at) if self.now <= at + FRESH_FOR => Continue(()),
            _ => Break(Action::Refresh(Read::NodeAndPods)),
        }
    }

    /// Goes on only if bootc has just been asked.
    pub fn ask_bootc(&self) -> Flow {
        if self.memory.fresh.images { Continue(()) } else { Break(Action::Inspect) }
    }

    /// Runs `op` on a status just read. Goes on, with the reason, only if `op` was just run and changed nothing.
    pub fn run(&self, op: Op) -> Flow<(&'a str, Uptime)> {
        match self.memory.tried.get(&op) {
            Some((at, error)) if self.now < *at + OP_RETRY => Continue((error, *at + OP_RETRY)),
            _ => {
                self.ask_bootc()?;
                Break(Action::Bootc(op))
            }
        }
    }

    pub fn save<T>(&self, change: impl FnOnce(&mut Record)) -> Flow<T> {
        let mut record = self.record.clone();
        change(&mut record);
        Break(Action::Save(Box::new(record)))
    }

    pub fn enter<T>(&self, cycle: Cycle) -> Flow<T> {
        self.save(|record| record.cycle = cycle)
    }

    /// Goes on if `change` changes nothing.
    pub fn update_attempt(&self, change: impl FnOnce(&mut Attempt)) -> Flow {
        self.update(|cycle| cycle.attempt_mut().map_or((), change))
    }

    pub fn update_check(&self, change: impl FnOnce(&mut Check)) -> Flow {
        self.update(|cycle| cycle.check_mut().map_or((), change))
    }

    fn update(&self, change: impl FnOnce(&mut Cycle)) -> Flow {
        let mut cycle = self.record.cycle.clone();
        change(&mut cycle);
        if cycle == self.record.cycle { Continue(()) } else { self.enter(cycle) }
    }

    /// The setback that follows `earlier`.
    pub fn setback(&self, earlier: &Option<Setback>, revision: Revision, fault: Fault, backoff: &Backoff) -> Setback {
        let count = earlier.as_ref().filter(|it| it.revision == revision).map_or(0, |it| it.count).saturating_add(1);
        let until = self.now + backoff.after(count, self.memory.chance(self.now));
        Setback { revision, fault, count, until }
    }
}
