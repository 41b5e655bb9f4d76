//! What is wrong with a member, or with another holder of one of the pool's slots.

use jiff::Timestamp;
use rollout_api::{NodeView, Pool, Reason, Report, Reported, Retry, Slot, level};

use super::state::is_down_after_update;
use crate::Plan;
use crate::evidence::is_outdated;
use crate::roster::{Held, Member, Roster};

pub struct Problem<'a> {
    pub node: &'a str,
    pub slot: Option<&'a Slot>,
    pub reason: Reason,
    /// The agent's own words, or the parser's.
    pub detail: Option<&'a str>,
    /// Whether it counts toward `failureThreshold`.
    pub counts: bool,
    /// The node will not try the target again unless it is told to.
    pub has_failed: bool,
    /// The Node is not Ready or its report is old, so its agent may not hear what it is told.
    pub is_down: bool,
}

/// The member's most telling problem.
pub(super) fn of_member<'a>(
    roster: &Roster<'a>,
    member: &Member<'a>,
    now: Timestamp,
    plan: &mut Plan,
) -> Option<Problem<'a>> {
    let pool = roster.pool?;
    if roster.is_too_old_but_done(member.node) {
        return None;
    }
    let facts = Facts::new(roster, pool, member);
    facts
        .unreadable_report_or_slot()
        .or_else(|| facts.reported_fault())
        .or_else(|| facts.mark_on_slot())
        .or_else(|| facts.silent_while_standing_by())
        .or_else(|| facts.not_ready_for_too_long(roster, now, plan))
}

/// What is known of one member.
struct Facts<'a> {
    pool: &'a Pool,
    node: &'a NodeView,
    slot: Option<&'a Slot>,
    report: Option<&'a Report>,
    /// There is a report, and nobody has asked for a retry since. An agent that has yet to see a
    /// retry still reports the failures that the retry forgives.
    is_report_in_force: bool,
    /// The report lists the pool's target as failed.
    has_failed: bool,
    /// The slot or the report shows a failure that counts toward a halt.
    counts: bool,
    is_down: bool,
    /// The coordinator sees this on the Node, even if the agent cannot say so.
    is_down_after_update: bool,
}

impl<'a> Facts<'a> {
    fn new(roster: &Roster<'a>, pool: &'a Pool, &Member { node, slot }: &Member<'a>) -> Self {
        let report = roster.report(node);
        let is_report_in_force =
            report.is_some_and(|report| !Retry::of(pool, node).asked_since(&report.retry));
        let has_failed = report
            .zip(pool.digest())
            .is_some_and(|(report, target)| report.failed.contains(target));
        Self {
            pool,
            node,
            slot,
            report,
            is_report_in_force,
            has_failed,
            counts: slot.is_some_and(|slot| slot.counts_against(pool))
                || (has_failed && is_report_in_force),
            is_down: !node.ready || report.is_none_or(|report| is_outdated(node, report)),
            is_down_after_update: report
                .is_some_and(|report| is_down_after_update(roster, node, report)),
        }
    }

    fn problem(&self, reason: Reason, detail: Option<&'a str>, counts: bool) -> Problem<'a> {
        let Self {
            node,
            slot,
            has_failed,
            is_down,
            ..
        } = *self;
        Problem {
            node: &node.name,
            slot,
            reason,
            detail,
            counts,
            has_failed,
            is_down,
        }
    }

    fn unreadable_report_or_slot(&self) -> Option<Problem<'a>> {
        let may_be_trying_target = self.slot.is_some_and(|slot| {
            !slot.is_standing_by()
                && slot
                    .revision
                    .as_ref()
                    .is_none_or(|revision| Some(revision) == self.pool.revision())
        });
        if let Reported::Unreadable(error) = &self.node.report {
            return Some(self.problem(Reason::ReportUnreadable, Some(error), may_be_trying_target));
        }
        if self.slot.is_some_and(Slot::is_unreadable) {
            return Some(self.problem(
                Reason::SlotUnreadable,
                None,
                may_be_trying_target || self.counts,
            ));
        }
        None
    }

    fn reported_fault(&self) -> Option<Problem<'a>> {
        let fault = self.report?.fault.as_ref()?;
        if self.is_down_after_update && fault.reason == Reason::FailedInProbation {
            return None;
        }
        // A mark that says that the node has gone silent is newer than anything that the node has
        // said.
        let mark = self.slot.and_then(|slot| slot.degraded.as_ref());
        let is_marked_silent = mark.is_some_and(|mark| {
            matches!(mark.reason, Reason::HolderSilent | Reason::RebootTimeout)
        });
        if is_marked_silent && !self.has_failed {
            return None;
        }
        Some(self.problem(fault.reason.clone(), Some(&fault.message), self.counts))
    }

    fn mark_on_slot(&self) -> Option<Problem<'a>> {
        let slot = self.slot?;
        let mark = slot.degraded.as_ref()?;
        Some(self.problem(mark.reason.clone(), slot.refusal.as_deref(), self.counts))
    }

    fn silent_while_standing_by(&self) -> Option<Problem<'a>> {
        if self.slot.is_some_and(Slot::is_standing_by) && self.is_down {
            return Some(self.problem(Reason::HolderSilent, None, self.counts));
        }
        None
    }

    fn not_ready_for_too_long(
        &self,
        roster: &Roster,
        now: Timestamp,
        plan: &mut Plan,
    ) -> Option<Problem<'a>> {
        // An agent that reports the trouble itself is alive, and its trial will tell more.
        let is_heard = self
            .report
            .is_some_and(|report| report.probation.is_some() && report.level >= level::OF_TRIALS);
        if !self.is_down_after_update || is_heard {
            return None;
        }
        let timeout = roster.settings()?.health.timeout;
        // The kubelet's clock may have written this time, so one far in the future is no reason to
        // wait.
        if let Some(since) = self.node.ready_changed
            && now.duration_since(since).unsigned_abs() < timeout
        {
            plan.wake_at(since + timeout);
            return None;
        }
        Some(self.problem(Reason::NotReadyAfterUpdate, None, self.is_report_in_force))
    }
}

/// Whether the problem is about the revision before, on a node that can be expected to move on to
/// the new one.
pub(super) fn ends_with_new_revision(roster: &Roster, node: &NodeView, problem: &Problem) -> bool {
    use Reason::*;
    let is_from_a_turn = matches!(
        problem.reason,
        HealthCheckFailed
            | HealthTimeout
            | BootFailed
            | TargetNotBooted
            | FailedInProbation
            | RolledBackByHand
    );
    let is_otherwise_about_revision = matches!(
        problem.reason,
        ImageUnfit | StagingFailed | OperationFailed | DatastoreUpgraded | EtcWouldBeLost
    );
    let has_no_current_fault = roster.report(node).is_some_and(|report| {
        report.fault.is_none() || report.revision.as_ref() != roster.revision()
    });
    (is_from_a_turn || is_otherwise_about_revision)
        && has_no_current_fault
        && !problem.counts
        && !problem.is_down
}

/// The problem of a holder that is no member: its Node is gone, or it holds a slot of an earlier
/// pool of this name.
pub(super) fn of_holder_outside_pool<'a>(
    roster: &Roster<'a>,
    held: &Held<'a>,
) -> Option<Problem<'a>> {
    let (pool, slot) = (roster.pool?, held.slot);
    let is_member = |node: &NodeView| roster.position(&node.name).is_some();
    if roster.is_reclaimable(held) || held.node().is_some_and(is_member) {
        return None;
    }
    let (reason, counts) = match held.node() {
        None => (Reason::NodeDeleted, roster.is_still_asked(slot)),
        Some(_) => (
            slot.degraded.as_ref()?.reason.clone(),
            slot.counts_against(pool),
        ),
    };
    Some(Problem {
        node: held.holder,
        slot: Some(slot),
        reason,
        detail: None,
        counts,
        has_failed: false,
        is_down: true,
    })
}
