//! Sorts the cluster's Nodes and slots by pool.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use rollout_api::{NodeView, Phase, Pool, Reason, Report, Revision, Settings, Slot, membership};

use crate::lookups::Answers;
use crate::{Cluster, evidence};

/// Everything that goes by one pool's name.
#[derive(Default)]
pub struct Roster<'a> {
    pub name: &'a str,
    /// `None` once the pool is gone, and only its slots are left.
    pub pool: Option<&'a Pool>,
    pub members: Vec<Member<'a>>,
    pub answers: &'a Answers,
    pub excluded: Vec<&'a NodeView>,
    /// Nodes that only this pool selects, but that still hold a slot of another.
    pub arriving: Vec<&'a str>,
    /// For each other pool, the nodes that both select.
    pub overlaps: BTreeMap<&'a str, BTreeSet<&'a str>>,
    pub seats: Vec<Seat<'a>>,
    pub free: Vec<&'a Slot>,
    pub outage: Option<Timestamp>,
}

pub struct Member<'a> {
    pub node: &'a NodeView,
    pub slot: Option<&'a Slot>,
}

/// A held slot.
pub struct Seat<'a> {
    pub slot: &'a Slot,
    pub holder: &'a str,
    /// The Node that has the holder's name, which may be a later one.
    pub namesake: Option<&'a NodeView>,
}

impl<'a> Seat<'a> {
    /// The holder's Node, unless that was deleted or replaced.
    pub fn node(&self) -> Option<&'a NodeView> {
        let uid = self.slot.holder.as_ref()?.uid.as_ref();
        self.namesake.filter(|node| uid.is_none_or(|uid| *uid == node.uid))
    }

    /// Whether the holder is in service, and needs the coordinator's word before it goes out again.
    pub fn is_at_rest(&self) -> bool {
        let is_closed = self.slot.degraded.is_some() || (self.slot.is_standing_by() && self.slot.is_withdrawn());
        is_closed && self.node().is_some_and(|node| node.ready && !node.unschedulable)
    }
}

impl<'a> Roster<'a> {
    pub fn of(cluster: &Cluster<'a>) -> impl Iterator<Item = Self> + use<'a> {
        let pools = || cluster.pools.iter().copied().filter(|pool| !pool.deleting);
        let mut rosters: BTreeMap<&str, Self> = BTreeMap::new();
        for pool in pools() {
            let answers = cluster.answers_for(pool);
            rosters.insert(
                &pool.name,
                Self { name: &pool.name, pool: Some(pool), answers, outage: cluster.outage, ..Self::default() },
            );
        }

        let nodes: HashMap<&str, &NodeView> = cluster.nodes.iter().map(|node| (node.name.as_str(), *node)).collect();
        let mut held: HashMap<&str, &Slot> = HashMap::new();
        for slot in cluster.slots.iter().copied().filter(|slot| !slot.pool.is_empty()) {
            let roster = rosters.entry(&slot.pool).or_insert_with(|| Self { name: &slot.pool, ..Self::default() });
            let Some(holder) = &slot.holder else {
                roster.free.push(slot);
                continue;
            };
            let seat = Seat { slot, holder: &holder.name, namesake: nodes.get(holder.name.as_str()).copied() };
            held.extend(seat.node().map(|_| (seat.holder, slot)));
            roster.seats.push(seat);
        }

        for node in cluster.nodes.iter().copied() {
            let slot = held.get(node.name.as_str()).copied().filter(|_| !node.is_excluded());
            let Some(own) = membership::pool_of(node, slot, pools()) else { continue };
            let Some(roster) = rosters.get_mut(own.name.as_str()) else { continue };
            if node.is_excluded() {
                roster.excluded.push(node);
                continue;
            }
            roster.members.push(Member { node, slot });
            let selecting: Vec<&Pool> = pools().filter(|pool| pool.selects(&node.labels)).collect();
            for pool in &selecting {
                let Some(roster) = rosters.get_mut(pool.name.as_str()) else { continue };
                for other in selecting.iter().filter(|other| other.name != pool.name) {
                    roster.overlaps.entry(&other.name).or_default().insert(&node.name);
                }
                if selecting.len() == 1 && pool.name != own.name {
                    roster.arriving.push(&node.name);
                }
            }
        }

        // Caches have no order, and a status must not change with it.
        rosters.into_values().map(|mut roster| {
            roster.members.sort_by_key(|member| &member.node.name);
            roster.seats.sort_by_key(|seat| seat.holder);
            roster.free.sort_by_key(|slot| (slot.name.len(), &slot.name));
            roster.arriving.sort_unstable();
            roster.excluded.sort_by_key(|node| &node.name);
            roster
        })
    }

    pub fn settings(&self) -> Option<&'a Settings> {
        self.pool?.settings.as_ref().ok()
    }

    pub fn revision(&self) -> Option<&'a Revision> {
        self.pool?.revision()
    }

    pub fn owns(&self, slot: &Slot) -> bool {
        self.pool.is_some_and(|pool| pool.owns(slot))
    }

    /// A committed slot outlasts its Node, or replacing failed nodes would feed the whole pool to a bad image.
    pub fn is_reclaimable(&self, seat: &Seat<'a>) -> bool {
        let slot = seat.slot;
        let has_moved_on = self.revision().is_some() && slot.revision.is_some() && !self.is_still_asked(slot);
        // The same host under a Node that was registered anew.
        let has_passed = seat.namesake.filter(|node| evidence::is_in_service(node)).and_then(|node| node.report.get());
        let has_passed = has_passed
            .is_some_and(|it| it.phase == Phase::UpToDate && it.verified.is_some() && it.verified == slot.revision);
        // An agent that knows no undo would keep its slot, to wait for a retry.
        let is_done =
            |node| self.is_back_unawares(node) && self.report(node).is_some_and(|it| it.phase == Phase::RolledBack);
        match seat.node() {
            Some(node) => node.is_excluded() || (slot.release_asked && slot.is_unreadable()) || is_done(node),
            None => slot.committed.is_none() || slot.release_asked || has_moved_on || self.pool.is_none() || has_passed,
        }
    }

    /// How many holders are out of service, or free to go out.
    pub fn holders_out(&self) -> usize {
        self.seats.iter().filter(|seat| !seat.is_at_rest()).count()
    }

    /// Whether the pool is undone, and the node's agent too old to know.
    pub fn misses_undo(&self, node: &'a NodeView) -> bool {
        self.pool.is_some_and(|pool| pool.undone().is_some())
            && self.report(node).is_some_and(|it| it.revision.as_ref() != self.revision())
            && !self.can_follow_undo(node)
    }

    /// Whether the node's agent would go back if the pool were undone.
    pub fn can_follow_undo(&self, node: &'a NodeView) -> bool {
        let needed = if self.settings().is_some_and(Settings::may_undo) { 1 } else { 2 };
        self.report(node).is_none_or(|report| report.level >= needed)
    }

    /// Whether such a node runs the target all the same.
    pub fn is_back_unawares(&self, node: &'a NodeView) -> bool {
        let digest = self.pool.and_then(Pool::digest).filter(|_| self.misses_undo(node));
        digest.is_some_and(|digest| evidence::runs_well(node, digest).is_some())
    }

    /// How many members have had a turn at the target.
    pub fn turns(&self) -> usize {
        self.turns_at(|revision| self.revision().is_some_and(|it| it.digest == revision.digest))
    }

    /// Whether this many failures of the operation halt the rollout. All may have had a turn at its image long ago.
    pub fn halts_operation(&self, failed: usize) -> bool {
        let turns = || self.turns_at(|revision| Some(revision) == self.revision());
        self.settings().is_some_and(|it| failed >= it.failure_threshold && it.halts(failed, turns()))
    }

    fn turns_at(&self, is_meant: impl Fn(&Revision) -> bool) -> usize {
        let is_target = |it: Option<&Revision>| it.is_some_and(&is_meant);
        let has_had_one = |Member { node, slot }: &&Member<'a>| {
            slot.is_some_and(|slot| slot.committed.is_some() && is_target(slot.revision.as_ref()))
                || self.report(node).is_some_and(|report| is_target(report.verified.as_ref()))
        };
        self.members.iter().filter(has_had_one).count()
    }

    /// Whether this many failed nodes halt the rollout.
    pub fn halts(&self, failed: usize) -> bool {
        self.settings().is_some_and(|it| failed >= it.failure_threshold && it.halts(failed, self.turns()))
    }

    /// Whether the pool still asks for what failed, or may have failed, in this slot.
    pub fn is_still_asked(&self, slot: &Slot) -> bool {
        let reason = slot.degraded.as_ref().map_or(&Reason::NodeDeleted, |mark| &mark.reason);
        self.revision().zip(slot.revision.as_ref()).is_some_and(|(now, then)| now.inherits(then, reason))
    }

    /// How many nodes may be out at once.
    pub fn allowed(&self) -> usize {
        self.settings().map_or(0, |settings| settings.max_unavailable.of(self.members.len()))
    }

    /// The index of the member of this name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.members.binary_search_by_key(&name, |member| &member.node.name).ok()
    }

    pub fn slots(&self) -> impl Iterator<Item = &'a Slot> {
        self.seats.iter().map(|seat| seat.slot).chain(self.free.iter().copied())
    }

    /// The node whose turn at the current revision this slot records. That of an excluded node goes to another.
    pub fn turn_spent_in(&self, slot: &'a Slot) -> Option<&'a str> {
        let is_current = self.owns(slot) && slot.revision.as_ref() == self.revision();
        slot.spent_by.as_deref().filter(|node| is_current && self.excluded_node(node).is_none())
    }

    /// The member or the excluded node of this name.
    pub fn node(&self, name: &str) -> Option<&'a NodeView> {
        self.position(name).map(|index| self.members[index].node).or_else(|| self.excluded_node(name))
    }

    pub fn excluded_node(&self, name: &str) -> Option<&'a NodeView> {
        self.excluded.iter().copied().find(|node| node.name == name)
    }

    /// Whether the node says that it has what it needs to use a slot.
    pub fn is_staged(&self, node: &'a NodeView) -> bool {
        self.report(node).is_some_and(|it| it.phase == Phase::Staged && it.revision.as_ref() == self.revision())
    }

    /// The node's report, if it is about this pool.
    pub fn report(&self, node: &'a NodeView) -> Option<&'a Report> {
        node.report.get().filter(|report| report.pool == self.name)
    }
}
