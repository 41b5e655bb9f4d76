//! The history of the cluster as a whole, for the rules that only the coordinator can keep.
//!
//! An offer is made on what the coordinator has heard, and stands until it hears otherwise. So each such rule is
//! checked twice: it was met at some version since the one that the offer rests on, and a coordinator that has heard
//! everything leaves nothing on offer against it.

use std::collections::{BTreeMap, BTreeSet};

use rollout_api::status::READY;
use rollout_api::{Digest, Pool, Revision, Slot, Version, membership};

use super::false_verdicts::Strike;
use super::steps::Turn;
use super::verdicts::Verdicts;
use crate::setup::CONTROL_PLANE;
use crate::{Image, Time, World};

#[derive(Clone, Default)]
pub struct History {
    /// For each Lease, the version up to which the coordinator that last put it on offer had heard everything.
    pub opened: BTreeMap<String, Version>,
    pub nodes: Vec<NodeHistory>,
    /// The last version at which a pool of this name was Ready on this digest.
    pub done: BTreeMap<(String, Option<Digest>), Version>,
    /// When Prometheus last found no series, by the UID of the pool that asked.
    pub gates_open_at: BTreeMap<String, Time>,
    /// The releases of slots that were used, with the UIDs of their pools.
    pub releases: Vec<(String, Version, Time)>,
    /// Who has had a turn at the current revision, by the UID of the pool.
    pub turns: BTreeMap<String, (Revision, BTreeMap<usize, Turn>)>,
    pub verdicts: Verdicts,
    /// The images that a pool of this name has gone back to by itself.
    pub undone_to: BTreeSet<(String, Image)>,
    /// The images on which some host has failed or run, and has then been in service on another.
    pub left_for_better: BTreeSet<Image>,
    pub strikes: Vec<Strike>,
    /// Nothing in this run but the pool's image breaks the application.
    pub is_image_at_fault: bool,
    pub had_outage: bool,
    pub was_restored: bool,
    pub had_wrong_clock: bool,
    pub was_doubled: bool,
}

#[derive(Clone, Default)]
pub struct NodeHistory {
    /// The UIDs of its Node and of its pool, and whether it is of the control plane. `None` if it is gone or excluded.
    pub place: Option<(String, Option<String>, bool)>,
    /// When `place` last changed.
    pub moved: Version,
    /// The pool that its report names, and since when.
    pub reports_to: (Option<String>, Version),
    /// The last version at which the control plane did not miss it.
    pub spared: Version,
    /// Its Node has been NotReady or tainted while there was a pool.
    pub was_unwell: bool,
    /// The last version at which it ran each content.
    pub left: BTreeMap<Image, Version>,
}

impl History {
    pub fn new(hosts: usize) -> Self {
        Self {
            nodes: vec![NodeHistory::default(); hosts],
            ..Self::default()
        }
    }
}

impl NodeHistory {
    pub fn is_in(&self, pool: &Pool) -> bool {
        self.place
            .as_ref()
            .is_some_and(|(_, uid, _)| uid.as_ref() == Some(&pool.uid))
    }

    pub fn is_control_plane(&self) -> bool {
        self.place.as_ref().is_some_and(|(.., is_one)| *is_one)
    }
}

/// Stands for "and still is", until the next change.
const STILL: Version = Version::MAX;

impl World {
    /// Excuse: the slot is for a trial or may be one of an undo, which has no steps, gates, windows or dependencies.
    pub(super) fn may_lead_back(&self, slot: &Slot) -> bool {
        let image = slot.revision.as_ref().and_then(Image::of_revision);
        slot.terms.trial.is_some()
            || image
                .is_some_and(|image| self.history.undone_to.contains(&(slot.pool.clone(), image)))
    }

    /// After each change of a Node, a pool or a Lease.
    pub(crate) fn witness_cluster(&mut self) {
        let before = self.api.version - 1;
        let follow =
            |last: &mut Version, holds: bool| *last = if holds { STILL } else { before.min(*last) };
        for host in 0..self.machines.len() {
            let node = self.api.node(host).filter(|node| !node.is_excluded());
            let place = node.map(|node| {
                let pool = membership::pool_of(
                    node,
                    self.slot_of(host),
                    self.api.pools.values().map(|it| &**it),
                );
                (
                    &node.uid,
                    pool.map(|pool| &pool.uid),
                    node.labels.contains_key(CONTROL_PLANE),
                )
            });
            let old = &self.history.nodes[host].place;
            let has_moved = old
                .as_ref()
                .map(|(node, pool, role)| (node, pool.as_ref(), *role))
                != place;
            let place = has_moved
                .then(|| place.map(|(node, pool, role)| (node.clone(), pool.cloned(), role)));
            let history = &mut self.history.nodes[host];
            if let Some(place) = place {
                (history.place, history.moved) = (place, self.api.version);
            }
            let reports_to = node
                .and_then(|node| node.report.get())
                .map(|report| &report.pool);
            if history.reports_to.0.as_ref() != reports_to {
                history.reports_to = (reports_to.cloned(), self.api.version);
            }
            // Excluded ones count.
            let is_missed = self
                .api
                .node(host)
                .is_some_and(|it| it.labels.contains_key(CONTROL_PLANE) && !it.ready);
            follow(&mut history.spared, !is_missed);
            let is_unwell = node.is_some_and(|node| !node.ready || node.burdens().next().is_some());
            history.was_unwell |= is_unwell && !self.api.pools.is_empty();
        }
        if self
            .api
            .specs
            .values()
            .any(|spec| !spec.rollout.depends_on.is_empty())
            || !self.setup.spec.rollout.depends_on.is_empty()
        {
            self.history
                .done
                .values_mut()
                .for_each(|last| follow(last, false));
            let done = self.api.pools.values().filter(|pool| is_done(pool));
            self.history
                .done
                .extend(done.map(|pool| ((pool.name.clone(), pool.digest().cloned()), STILL)));
        }
        let pools = &self.api.pools;
        let is_current = |uid: &String, revision: &Revision| {
            pools
                .values()
                .any(|pool| pool.uid == *uid && pool.revision().is_none_or(|it| it == revision))
        };
        self.history
            .turns
            .retain(|uid, (revision, _)| is_current(uid, revision));
        self.witness_verdicts();
        self.witness_better_hosts();
    }
}

/// That such a status is true is a rule of its own.
pub(super) fn is_done(pool: &Pool) -> bool {
    let condition = pool.status.condition(READY);
    condition
        .is_some_and(|it| it.status == "True" && it.observed_generation == Some(pool.generation))
}
