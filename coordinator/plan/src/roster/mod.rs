//! One pool with its Nodes and its slots.

mod agents;
mod sorting;
mod turns;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollout_api::slot::State;
use rollout_api::{NodeView, Phase, Pool, Reason, Report, Revision, Settings, Slot, level};

use crate::lookups::Answers;
use crate::{Premise, evidence};

/// Everything that goes by one pool's name.
#[derive(Default)]
pub struct Roster<'a> {
    pub name: &'a str,
    /// `None` once the pool is gone, and only its slots are left.
    pub pool: Option<&'a Pool>,
    /// The stored pool has yet to get this revision, so no premise about it can hold.
    pub has_new_revision: bool,
    pub members: Vec<Member<'a>>,
    pub answers: &'a Answers,
    pub excluded: Vec<&'a NodeView>,
    /// Nodes that only this pool selects, but that still hold a slot of another.
    pub arriving: Vec<&'a str>,
    /// For each other pool, the nodes that both select.
    pub overlaps: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// The slots of its budget.
    pub held: Vec<Held<'a>>,
    pub free: Vec<&'a Slot>,
    /// The tickets of new nodes, which no rule counts.
    pub held_by_new_nodes: Vec<Held<'a>>,
    pub free_for_new_nodes: Vec<&'a Slot>,
    /// When this coordinator last found the API server away.
    pub outage: Option<Timestamp>,
}

pub struct Member<'a> {
    pub node: &'a NodeView,
    pub slot: Option<&'a Slot>,
}

/// A held slot.
pub struct Held<'a> {
    pub slot: &'a Slot,
    pub holder: &'a str,
    /// The Node that has the holder's name, which may be a later one.
    pub node_of_that_name: Option<&'a NodeView>,
    /// No API server can answer without the holder.
    pub takes_api_away: bool,
}

impl<'a> Held<'a> {
    /// The holder's Node, unless that was deleted or replaced.
    pub fn node(&self) -> Option<&'a NodeView> {
        let uid = self.slot.holder.as_ref()?.uid.as_ref();
        self.node_of_that_name
            .filter(|node| uid.is_none_or(|uid| *uid == node.uid))
    }

    /// Whether the holder needs the coordinator's word before it begins another cycle.
    fn awaits_word(&self) -> bool {
        match self.slot.state() {
            State::Degraded => true,
            State::StandingBy => self.slot.is_withdrawn(),
            _ => false,
        }
    }

    /// Whether the holder is in service, and stays so without the coordinator's word.
    pub fn is_at_rest(&self) -> bool {
        self.awaits_word()
            && self
                .node()
                .is_some_and(|node| node.ready && !node.unschedulable)
    }
}

impl<'a> Roster<'a> {
    pub fn settings(&self) -> Option<&'a Settings> {
        self.pool?.settings.as_ref().ok()
    }

    pub fn revision(&self) -> Option<&'a Revision> {
        self.pool?.revision()
    }

    pub fn owns(&self, slot: &Slot) -> bool {
        self.pool.is_some_and(|pool| pool.owns(slot))
    }

    /// The premise that the pool is still as this roster has it.
    pub(crate) fn premise(&self) -> Premise {
        Premise::of_pool(self.name, self.pool)
    }

    /// Whether the coordinator may take this slot from its holder. Time alone is never a reason.
    pub fn is_reclaimable(&self, held: &Held<'a>) -> bool {
        let slot = held.slot;
        if let Some(node) = held.node() {
            // An agent that is too old for the pool does not know that the pool wants nothing more
            // of it, and would wait for a retry.
            let waits_in_vain = self.is_too_old_but_done(node)
                && self
                    .report(node)
                    .is_some_and(|report| report.phase == Phase::RolledBack);
            return node.is_excluded()
                || (slot.release_asked && slot.is_unreadable())
                || waits_in_vain;
        }
        // The Node is gone. A committed slot outlasts it, or replacing failed nodes would feed the
        // whole pool to a bad image.
        let has_pool_moved_on =
            self.revision().is_some() && slot.revision.is_some() && !self.is_still_asked(slot);
        let successor = held
            .node_of_that_name
            .filter(|node| evidence::is_in_service(node));
        let has_host_passed_under_new_node = successor
            .and_then(|node| node.report.get())
            .is_some_and(|report| {
                report.phase == Phase::UpToDate
                    && report.verified.is_some()
                    && report.verified == slot.revision
            });
        slot.committed.is_none()
            || slot.release_asked
            || self.pool.is_none()
            || has_pool_moved_on
            || has_host_passed_under_new_node
            || self.only_brings_newcomers()
    }

    /// Whether the image is judged, some member runs it well, and none that runs it has another turn
    /// to come. A node that vanishes then is one that has just joined, and says nothing about the image.
    pub fn only_brings_newcomers(&self) -> bool {
        let Some(pool) = self
            .pool
            .filter(|pool| pool.verdict().is_some_and(|verdict| verdict.judged))
        else {
            return false;
        };
        let runs_it = |member: &Member| {
            pool.digest()
                .is_some_and(|digest| evidence::runs_well(member.node, digest).is_some())
        };
        if !self.members.iter().any(runs_it) {
            return false;
        }
        let has_turn_to_come = |report: &Report| {
            report.phase != Phase::UpToDate && evidence::image(report).as_ref() == pool.digest()
        };
        pool.status
            .operation
            .as_ref()
            .is_none_or(|operation| operation.finished)
            && !self
                .members
                .iter()
                .filter_map(|member| self.report(member.node))
                .any(has_turn_to_come)
    }

    /// Whether the holder's cycle is over, and its agent gives a slot up when it is asked to. A person's
    /// cordon needs no slot.
    pub fn can_lend(&self, held: &Held) -> bool {
        let is_back =
            |node: &&NodeView| node.ready && (!node.unschedulable || node.is_cordoned_by_others());
        let report = held
            .node()
            .filter(is_back)
            .and_then(|node| node.report.get());
        held.awaits_word()
            && report.is_some_and(|report| {
                report.pool == self.name
                    && !report.phase.is_disruptive()
                    && report.level >= level::OF_TRIALS
            })
    }

    /// How many holders are out of service, or free to go out.
    pub fn holders_out(&self) -> usize {
        self.held.iter().filter(|held| !held.is_at_rest()).count()
    }

    /// Whether the pool still asks for what failed, or may have failed, in this slot.
    pub fn is_still_asked(&self, slot: &Slot) -> bool {
        let reason = slot
            .degraded
            .as_ref()
            .map_or(&Reason::NodeDeleted, |mark| &mark.reason);
        self.revision()
            .zip(slot.revision.as_ref())
            .is_some_and(|(current, of_slot)| current.inherits(of_slot, reason))
    }

    /// How many nodes may be out at once.
    pub fn allowed(&self) -> usize {
        self.settings().map_or(0, |settings| {
            settings.max_unavailable.of(self.members.len())
        })
    }

    /// The index of the member of this name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.members
            .binary_search_by_key(&name, |member| &member.node.name)
            .ok()
    }

    pub fn slots(&self) -> impl Iterator<Item = &'a Slot> {
        self.held
            .iter()
            .map(|held| held.slot)
            .chain(self.free.iter().copied())
    }

    /// The slot that is held under this name, whether or not its Node is still there.
    pub fn held_by(&self, name: &str) -> Option<&Held<'a>> {
        let mut all = self.held.iter().chain(&self.held_by_new_nodes);
        all.find(|held| held.holder == name)
    }

    /// Whether the member has a ticket outside the budget, held or on offer.
    pub fn has_new_node_ticket(&self, Member { node, slot }: &Member) -> bool {
        let is_on_offer = |slot: &&Slot| slot.terms.node.as_ref() == Some(&node.name);
        slot.is_some_and(Slot::is_outside_budget) || self.free_for_new_nodes.iter().any(is_on_offer)
    }

    /// The member or the excluded node of this name.
    pub fn node(&self, name: &str) -> Option<&'a NodeView> {
        self.position(name)
            .map(|index| self.members[index].node)
            .or_else(|| self.excluded_node(name))
    }

    pub fn excluded_node(&self, name: &str) -> Option<&'a NodeView> {
        self.excluded.iter().copied().find(|node| node.name == name)
    }

    /// Whether the node says that it has what it needs to use a slot.
    pub fn is_staged(&self, node: &'a NodeView) -> bool {
        self.report(node).is_some_and(|report| {
            report.phase == Phase::Staged && report.revision.as_ref() == self.revision()
        })
    }

    /// Whether the member holds no slot, and waits for one for the current revision.
    pub fn wants_slot(&self, Member { node, slot }: &Member<'a>) -> bool {
        let waits =
            |report: &Report| report.is_in_line() && report.revision.as_ref() == self.revision();
        slot.is_none() && self.report(node).is_some_and(waits)
    }

    /// The node's report, if it is about this pool.
    pub fn report(&self, node: &'a NodeView) -> Option<&'a Report> {
        node.report.get().filter(|report| report.pool == self.name)
    }
}
