//! The nodes that the condition `UpToDate` names, and what it says of each.

use rollout_api::report::WaitReason;
use rollout_api::{NodeView, Phase, Pool, Report, Reported, Retry, Slot};

use super::WAITS_SHOWN;
use crate::Assessment;
use crate::health::NodeState;
use crate::roster::Member;
use crate::wait::Wait;

impl<'a> Assessment<'a> {
    /// The nodes that the pool waits for, though they have no fault.
    pub fn absentees(&self) -> impl Iterator<Item = Wait<'a>> {
        let Self {
            roster,
            findings,
            offer,
            ledger,
            ..
        } = self;
        let offer_names_slotless = offer
            .waits
            .iter()
            .any(|wait| matches!(wait, Wait::Slotless(_)));
        let is_slotless = |member: &Member| findings.slotless.contains(&member.node.name.as_str());
        let is_down = |member: &Member| {
            let is_joining = member.node.report == Reported::Nothing;
            let is_named_already = offer_names_slotless && is_slotless(member);
            !member.node.ready && !is_joining && !is_named_already
        };
        let of_earlier_pool = roster
            .held
            .iter()
            .filter(|held| !roster.owns(held.slot) && held.node().is_some());

        let mut waits = Vec::new();
        let mut add = |wait: fn(Vec<&'a str>) -> Wait<'a>, nodes: Vec<&'a str>| {
            if !nodes.is_empty() {
                waits.push(wait(nodes));
            }
        };
        add(
            Wait::Silent,
            self.names_of(|_, state| state == NodeState::NotReporting),
        );
        add(
            Wait::Down,
            self.names_of(|member, state| {
                state.is_behind() && member.slot.is_none() && is_down(member)
            }),
        );
        if !offer_names_slotless {
            add(
                Wait::Slotless,
                self.names_of(|member, _| member.node.ready && is_slotless(member)),
            );
        }
        add(
            Wait::EarlierPool,
            of_earlier_pool.map(|held| held.holder).collect(),
        );
        add(
            Wait::DeletedPool,
            self.names_of(|member, _| member.slot.is_some_and(|slot| slot.pool != roster.name)),
        );
        add(
            Wait::NoShow,
            self.names_of(|member, _| {
                ledger.missed_call(&member.node.name).is_some() && member.node.ready
            }),
        );
        if offer.room(roster, None) == 0 {
            add(Wait::Finishing, offer.capacity.finishing.clone());
        }
        add(Wait::TooOld, offer.queue.too_old.clone());
        add(Wait::Arriving, roster.arriving.clone());
        waits.into_iter()
    }

    /// The members that the rollout waits for now. An undo waits for none that needs a repair.
    fn next_members(&self) -> Vec<&'a NodeView> {
        let mut next = Vec::new();
        if self.roster.pool.is_some_and(|pool| pool.undone().is_some()) {
            for (member, state) in self.findings.of(&self.roster) {
                if state != NodeState::UpToDate && self.can_go_back(member, state) {
                    next.push(member.node);
                }
            }
        } else {
            next.extend(self.offer.queue.due.iter().map(|(node, _)| *node));
        }
        if self.offer.control_plane.goes_first {
            next.retain(|node| node.is_control_plane());
        }
        next
    }

    /// The members on hold, if the rollout waits for nothing but them.
    pub(crate) fn holds_in_the_way(&self) -> Vec<&'a NodeView> {
        let next = self.next_members();
        // A hold does not stop a node whose reboot has begun.
        let is_past_hold = |node: &NodeView| {
            let phase = self.roster.report(node).map(|report| report.phase);
            matches!(
                phase,
                Some(Phase::Rebooting | Phase::Verifying | Phase::RollingBack)
            )
        };
        let is_held = |node: &&NodeView| node.hold().is_some() && !is_past_hold(node);
        if next.iter().all(is_held) {
            next
        } else {
            Vec::new()
        }
    }

    fn names_of(&self, is_meant: impl Fn(&Member, NodeState) -> bool) -> Vec<&'a str> {
        let members = self
            .findings
            .of(&self.roster)
            .filter(|(member, state)| is_meant(member, *state));
        members
            .map(|(member, _)| member.node.name.as_str())
            .collect()
    }

    /// The nodes that someone has set aside. They are named for as long as that lasts, so that none
    /// is forgotten.
    pub(super) fn left_out(&'a self) -> Vec<Wait<'a>> {
        let (mut on_hold, mut being_removed) = (Vec::new(), Vec::new());
        for (Member { node, .. }, state) in self.findings.of(&self.roster) {
            if node.hold().is_some() {
                on_hold.push(*node);
            } else if node.removal().is_some() && state != NodeState::UpToDate {
                being_removed.push(*node);
            }
        }
        let mut waits = Vec::new();
        let new_nodes = self.names_of(|member, _| member.node.is_new());
        if !new_nodes.is_empty() {
            let error = self.roster.answers.taints.as_deref();
            waits.push(Wait::NewNodes(new_nodes, error));
        }
        if !on_hold.is_empty() {
            waits.push(Wait::OnHold(on_hold));
        }
        if !being_removed.is_empty() {
            waits.push(Wait::BeingRemoved(being_removed));
        }
        if !self.roster.excluded.is_empty() {
            waits.push(Wait::Excluded(&self.roster.excluded));
        }
        waits
    }

    /// What the first few members wait for. `may_move` says that the pool's rules hold none of them
    /// back.
    pub(super) fn members_waits(
        &'a self,
        pool: &'a Pool,
        may_move: bool,
    ) -> impl Iterator<Item = Wait<'a>> {
        let members = || self.findings.of(&self.roster);
        // While slots are in use, the members without a slot only wait for those.
        let is_in_use = |slot: &Slot| !(slot.is_standing_by() && slot.is_withdrawn());
        let is_busy = members().any(|(member, state)| {
            member.slot.is_some_and(is_in_use) && state != NodeState::Degraded
        });
        let moving = members().filter(|(member, state)| {
            may_move && state.is_behind() && (member.slot.is_some() || !is_busy)
        });
        // A fault says what went wrong, which need not be what is in the way now.
        let faulty = members().filter(|(member, state)| {
            *state == NodeState::Degraded && !is_busy && member.node.ready
        });
        let mut waiting: Vec<_> = moving.chain(faulty).collect();
        // Those that wait only for a slot have the least to tell, and come last.
        waiting.sort_by_key(|(member, _)| {
            self.roster
                .report(member.node)
                .and_then(|report| report.wait_reason)
                == Some(WaitReason::FreeSlot)
        });
        waiting
            .into_iter()
            .filter_map(move |(member, state)| self.wait_of(pool, member, state))
            .take(WAITS_SHOWN)
    }

    fn wait_of(
        &self,
        pool: &Pool,
        &Member { node, slot }: &Member<'a>,
        state: NodeState,
    ) -> Option<Wait<'a>> {
        let report = self.roster.report(node);
        let has_missed_a_change = |report: &Report| {
            let drains_for_old_revision =
                report.phase == Phase::Draining && report.revision.as_ref() != pool.revision();
            let has_yet_to_leave = state == NodeState::RolledBack && report.waiting_for.is_none();
            drains_for_old_revision
                || has_yet_to_leave
                || Retry::of(pool, node).asked_since(&report.retry)
        };
        let is_agent_behind =
            state == NodeState::Pending || report.is_some_and(has_missed_a_change);
        // No deadline runs for a slot that is offered again, and a soft reboot can lose the agent
        // without a trace.
        if is_agent_behind && slot.is_some_and(Slot::is_standing_by) {
            return Some(Wait::Unheard(&node.name));
        }
        if state == NodeState::Pending {
            return Some(Wait::Node(&node.name, None));
        }
        Some(Wait::Node(&node.name, Some(report?.waiting_for.as_ref()?)))
    }
}
