//! Everything that one decision may look at, and the questions that several steps ask of it.

use rollout_api::crd::Operation;
use rollout_api::settings::any_matches;
use rollout_api::status::Trial;
use rollout_api::{Digest, Fault, NodeView, Pool, Revision, Settings, Slot, Target, membership};

use crate::Uptime;
use crate::backoff::Backoff;
use crate::fate::first_fate;
use crate::host::{Host, Images};
use crate::memory::{LinkState, Memory};
use crate::pod::Pod;
use crate::record::{Probation, Progress, Record, Setback, TargetOnHost};
use crate::state::Cycle;
use crate::view::View;
use crate::wait::Wait;

/// The context of one decision.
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
    /// bootc's status, if it has been read since the last change.
    pub images: Option<&'a Images>,
    /// Whether `pool` selects this node. A node that has left its pool still belongs to it while it
    /// holds its slot.
    pub is_selected: bool,
}

/// What is wanted of this node by a pool that selects it, and whose revision is known.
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
    /// The trial that this node is to go back for. An operation waits until that is over.
    pub trial: Option<&'a Trial>,
}

impl<'a> Cx<'a> {
    pub fn new(record: &'a Record, memory: &'a Memory, host: &'a Host, now: Uptime) -> Self {
        let (view, node) = match memory.link.state {
            LinkState::Up => (Some(&memory.view), memory.view.node.as_ref()),
            LinkState::Partial { .. } => (None, memory.view.node.as_ref()),
            LinkState::Stale | LinkState::Down { .. } => (None, None),
        };
        let images = memory
            .bootc
            .status
            .as_ref()
            .and_then(|status| status.as_ref().ok());
        let mut cx = Self {
            record,
            memory,
            host,
            now,
            view,
            node,
            slot: None,
            pool: None,
            images,
            is_selected: false,
        };
        let Some(view) = view else { return cx };
        cx.slot = record
            .claim
            .as_ref()
            .and_then(|claim| view.slot(&claim.slot))
            .filter(|slot| cx.holds(slot));
        if let Some(node) = node.filter(|node| !node.is_excluded()) {
            cx.pool = membership::pool_of(node, cx.slot, view.pools.iter());
            cx.is_selected = cx.pool.is_some_and(|pool| pool.selects(&node.labels));
        }
        cx
    }

    pub fn cycle(&self) -> &'a Cycle {
        self.record.cycle()
    }

    /// Whether the record's claim names `slot`.
    pub fn claims(&self, slot: &Slot) -> bool {
        self.record
            .claim
            .as_ref()
            .is_some_and(|claim| claim.slot == slot.name)
    }

    /// Whether this Node holds `slot`. A slot that has lost its holder's UID is ours only if the
    /// record claims it.
    pub fn holds(&self, slot: &Slot) -> bool {
        let Some(holder) = &slot.holder else {
            return false;
        };
        let own_uid = self
            .node
            .map(|node| &node.uid)
            .or(self.record.node_uid.as_ref());
        let is_same_node = match &holder.uid {
            Some(uid) => Some(uid) == own_uid,
            None => self.claims(slot),
        };
        holder.name == self.memory.view.node_name && is_same_node
    }

    pub fn goal(&self) -> Option<Goal<'a>> {
        if !self.is_selected {
            return None;
        }
        let (view, node, pool) = (self.view?, self.node?, self.pool?);
        let settings = pool.settings.as_ref().ok()?;
        let image = settings
            .target
            .as_ref()
            .filter(|target| !self.is_booted(&target.digest));
        let is_owed = |operation: &&Operation| {
            self.record.history.progress(operation) != Some(Progress::Done)
        };
        let trial = self.ordered_trial(pool, node).filter(|_| image.is_none());
        let operation = pool
            .operation_for(node)
            .filter(is_owed)
            .filter(|_| trial.is_none());
        Some(Goal {
            view,
            node,
            pool,
            settings,
            revision: pool.revision()?,
            image,
            operation,
            trial,
        })
    }

    /// The pool's trial, if it is for this node and has no result yet.
    fn ordered_trial(&self, pool: &'a Pool, node: &NodeView) -> Option<&'a Trial> {
        let trial = pool.verdict()?.trial.as_ref()?;
        let has_result = self
            .record
            .history
            .trial_result
            .as_ref()
            .is_some_and(|result| {
                result.number == Some(trial.number) && Some(&result.digest) == pool.digest()
            });
        Some(trial).filter(|_| trial.node == node.name && !has_result)
    }

    /// Whether reaching `goal` takes a cycle.
    pub fn needs_cycle(&self, goal: &Goal) -> bool {
        goal.image.is_some()
            || goal.operation.is_some()
            || goal.trial.is_some()
            || self.owes_reboot()
    }

    /// The goal, if it takes a cycle that this node may start.
    pub fn work(&self) -> Option<Goal<'a>> {
        self.goal()
            .filter(|goal| self.needs_cycle(goal) && !self.awaits_retry())
    }

    /// Whether the node may start no cycle toward its goal until a person asks for a retry.
    pub fn awaits_retry(&self) -> bool {
        let revision = self
            .pool
            .filter(|_| self.is_selected)
            .and_then(Pool::revision);
        let has_failed =
            revision.is_some_and(|revision| self.record.history.failure(revision).is_some());
        has_failed || self.record.lost.is_some() || self.left_by_hand().is_some()
    }

    /// Whether a person has asked for a reboot, on the host or with an annotation.
    pub fn owes_reboot(&self) -> bool {
        let reboots = self.record.requests.reboots.as_ref();
        self.host.reboot_requested || reboots.is_some_and(|reboots| !reboots.owed.is_empty())
    }

    /// The pool's target, if someone else has taken the host off it.
    pub fn left_by_hand(&self) -> Option<&'a Digest> {
        let Some(TargetOnHost::Left(digest)) = &self.record.by_hand.target else {
            return None;
        };
        if self.pool.is_none_or(|pool| pool.digest() == Some(digest)) {
            Some(digest)
        } else {
            None
        }
    }

    /// The probation, while it runs: the node is in no cycle, and its pool still wants that image.
    pub fn probation(&self) -> Option<(&'a Probation, Goal<'a>)> {
        let probation = self.record.probation.as_deref()?;
        let goal = self.goal()?;
        let is_still_wanted = goal.revision.digest.as_ref() == Some(&probation.doubts.digest);
        if *self.cycle() == Cycle::Idle && is_still_wanted && !probation.is_over {
            Some((probation, goal))
        } else {
            None
        }
    }

    /// Whether the pool's wishes are unknown, so that nothing should be undone on account of them.
    pub fn is_goal_unknown(&self) -> bool {
        self.view.is_none() || self.pool.is_some_and(|pool| pool.revision().is_none())
    }

    pub fn is_booted(&self, digest: &Digest) -> bool {
        self.images
            .is_some_and(|images| self.record.is_image(&images.booted, digest))
    }

    pub fn is_staged(&self, digest: &Digest) -> bool {
        let staged = self.images.and_then(|images| images.staged.as_ref());
        staged.is_some_and(|staged| self.record.is_image(staged, digest))
    }

    pub fn is_rollback_entry(&self, digest: &Digest) -> bool {
        let entry = self.images.and_then(|images| images.rollback.as_ref());
        entry.is_some_and(|entry| self.record.is_image(entry, digest))
    }

    /// The version of the deployment that `digest` names.
    pub fn version_of(&self, digest: &Digest) -> Option<&'a String> {
        let images = self.images?;
        let deployment = images
            .deployments()
            .find(|deployment| self.record.is_image(deployment, digest))?;
        images.versions.get(&deployment.digest)
    }

    /// Why bootc gave no status, if it gave none.
    pub fn bootc_error(&self) -> Option<&'a str> {
        self.memory
            .bootc
            .status
            .as_ref()?
            .as_ref()
            .err()
            .map(String::as_str)
    }

    /// The pods of this node, while the view of them is current.
    pub fn pods(&self) -> Option<&'a [Pod]> {
        let view = &self.memory.view;
        if self.node.is_some() && view.versions.pods.is_some() {
            Some(&view.pods)
        } else {
            None
        }
    }

    /// Whether the node's pods are to be listed and watched.
    pub fn wants_pods(&self) -> bool {
        let watches_static_pods = self
            .probation()
            .is_some_and(|(probation, _)| !probation.before.node_pods.is_empty());
        if self.cycle().job().is_some() || watches_static_pods {
            return true;
        }
        let Some(Goal { pool, settings, .. }) = self.work() else {
            return false;
        };
        let is_small = (1..=rollout_api::pace::small_pool(self.memory.large_pool))
            .contains(&pool.status.members());
        // In a larger pool, a waiter learns at its first take that a pod is in its way. Only then
        // does it watch its pods.
        let is_in_the_way = |pod: &Pod| {
            first_fate(&settings.drain, pod, self.host.time_of_day).prevents_drain()
                || (!pod.finished && any_matches(&settings.rules.blocking_pods, &pod.labels))
        };
        // Any pod of a workload is in the way of a new node.
        let is_new = self.node.is_some_and(|node| node.is_new());
        is_small || is_new || self.memory.view.pods.iter().any(is_in_the_way)
    }

    /// What keeps the view, or this Node in it, from being known.
    pub fn missing_view(&self) -> Wait {
        match (&self.memory.link.state, &self.memory.view.refused) {
            (LinkState::Down { error, .. }, _) | (_, Some(error)) => Wait::Cluster(error.clone()),
            _ => Wait::Registration(self.memory.view.node_name.clone()),
        }
    }

    /// What a node that `awaits_retry` says that it waits for.
    pub fn missing_retry(&self) -> Wait {
        if self.record.lost.is_some() {
            Wait::Retry
        } else {
            Wait::RetryOrRevision
        }
    }

    /// The setback that follows `last`. Its wait grows as long as the revision stays the same.
    pub fn next_setback(
        &self,
        last: Option<&Setback>,
        revision: Revision,
        fault: Fault,
        backoff: &Backoff,
    ) -> Setback {
        let count = match last {
            Some(last) if last.revision == revision => last.count.saturating_add(1),
            _ => 1,
        };
        let until = self.now + backoff.after(count, self.memory.jitter.of(self.now));
        Setback {
            revision,
            fault,
            count,
            until,
        }
    }
}
