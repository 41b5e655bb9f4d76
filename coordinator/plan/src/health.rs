//! How each member is doing, and whether the rollout must halt.

use jiff::Timestamp;
use rollout_api::{Digest, NodeView, Phase, Reason, Report, Reported, Retry, Slot, names};

use crate::roster::{Member, Roster, Seat};
use crate::{Plan, holders};

#[derive(Default)]
pub struct Findings<'a> {
    /// One for each member, in the roster's order.
    pub standings: Vec<Standing>,
    /// At most one for each node.
    pub problems: Vec<Problem<'a>>,
    pub halted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Updated,
    /// Its report is about another revision.
    Pending,
    In(Phase),
    /// Updated in this rollout, but NotReady since.
    NotReady,
    /// It has no report, or none from the boot that its kubelet is in.
    Silent,
    Degraded,
}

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

impl Findings<'_> {
    /// Each member with its standing.
    pub fn of<'r, 'a>(&'r self, roster: &'r Roster<'a>) -> impl Iterator<Item = (&'r Member<'a>, Standing)> {
        roster.members.iter().zip(self.standings.iter().copied())
    }

    pub fn count(&self, standing: Standing) -> usize {
        self.standings.iter().filter(|it| **it == standing).count()
    }

    pub fn is_all_updated(&self) -> bool {
        self.count(Standing::Updated) == self.standings.len()
    }
}

pub fn examine<'a>(roster: &Roster<'a>, now: Timestamp, plan: &mut Plan) -> Findings<'a> {
    let mut findings = Findings::default();
    for member in &roster.members {
        let problem = problem(roster, member, now, plan);
        findings.standings.push(if problem.is_some() { Standing::Degraded } else { standing(roster, member) });
        findings.problems.extend(problem);
    }
    findings.problems.extend(roster.seats.iter().filter_map(|seat| stranger(roster, seat)));
    let failures = findings.problems.iter().filter(|problem| problem.counts).count();
    findings.halted = roster.settings().is_some_and(|settings| failures >= settings.failure_threshold);
    findings
}

fn standing(roster: &Roster, Member { node, slot }: &Member) -> Standing {
    match (node.report.get(), roster.report(node)) {
        (None, _) => Standing::Silent,
        (_, Some(report)) if slot.is_some() && report.phase.is_disruptive() => Standing::In(report.phase),
        (Some(report), _) if is_outdated(node, report) => Standing::Silent,
        (_, Some(report)) if report.revision.is_some() && report.revision.as_ref() == roster.revision() => {
            match report.phase {
                Phase::UpToDate if slot.is_some() || node.annotations.contains_key(names::CORDON) => {
                    Standing::In(Phase::Verifying)
                }
                // A pool that is made anew dates its operation anew.
                Phase::UpToDate if report.spared && roster.pool.is_some_and(|it| it.operation_for(node).is_some()) => {
                    Standing::Pending
                }
                Phase::UpToDate if is_down_after_update(roster, node, report) => Standing::NotReady,
                Phase::UpToDate => Standing::Updated,
                phase => Standing::In(phase),
            }
        }
        _ => Standing::Pending,
    }
}

/// For a node that has no committed slot. A soft reboot keeps the boot ID, so there only the phase shows that the agent
/// has not come back.
fn is_outdated(node: &NodeView, report: &Report) -> bool {
    let is_from_another_boot = !node.boot_id.is_empty() && report.boot.split('/').next() != Some(&node.boot_id);
    node.ready && (is_from_another_boot || (report.phase == Phase::Rebooting && report.slot.is_some()))
}

/// Once every member has run an image, a node that goes down is no longer held against it.
fn is_down_after_update(roster: &Roster, node: &NodeView, report: &Report) -> bool {
    let (Some(pool), Some(revision)) = (roster.pool, roster.revision()) else { return false };
    let is_deployed = |digest: &Digest| pool.status.deployed_digest == Some(digest.to_string());
    let is_done = pool.status.operation.as_ref().is_none_or(|operation| operation.finished);
    !node.ready
        && report.phase == Phase::UpToDate
        && report.verified.as_ref() == Some(revision)
        && !(revision.digest.as_ref().is_none_or(is_deployed) && is_done)
}

fn problem<'a>(roster: &Roster<'a>, member: &Member<'a>, now: Timestamp, plan: &mut Plan) -> Option<Problem<'a>> {
    let (pool, node, slot) = (roster.pool?, member.node, member.slot);
    let report = roster.report(node);
    // An agent that has not yet seen a retry still reports the failures that the retry answers.
    let is_unanswered = report.is_some_and(|report| !Retry::of(pool, node).asked_since(&report.retry));
    let has_failed = report.zip(pool.digest()).is_some_and(|(report, target)| report.failed.contains(target));
    let counts = slot.is_some_and(|slot| slot.counts_against(pool)) || (has_failed && is_unanswered);
    let on_trial = slot.is_some_and(|slot| {
        !slot.is_standing_by() && slot.revision.as_ref().is_none_or(|revision| Some(revision) == pool.revision())
    });
    let is_down = !node.ready || report.is_none_or(|report| is_outdated(node, report));
    let found =
        |reason, detail, counts| Some(Problem { node: &node.name, slot, reason, detail, counts, has_failed, is_down });

    if let Reported::Unreadable(error) = &node.report {
        return found(Reason::ReportUnreadable, Some(error), on_trial);
    }
    if slot.is_some_and(Slot::is_unreadable) {
        return found(Reason::SlotUnreadable, None, on_trial || counts);
    }
    let mark = slot.and_then(|slot| slot.degraded.as_ref());
    // The mark of a silence is newer than anything that the node has said.
    let is_silent = mark.is_some_and(|mark| matches!(mark.reason, Reason::HolderSilent | Reason::RebootTimeout));
    if let Some(fault) = report.and_then(|report| report.fault.as_ref()).filter(|_| !is_silent || has_failed) {
        return found(fault.reason.clone(), Some(&fault.message), counts);
    }
    if let Some(mark) = mark {
        return found(mark.reason.clone(), None, counts);
    }
    if slot.is_some_and(Slot::is_standing_by) && is_down {
        return found(Reason::HolderSilent, None, counts);
    }
    report.filter(|report| is_down_after_update(roster, node, report))?;
    // The kubelet's clock may have written this time, so one far in the future is no reason to wait.
    let timeout = roster.settings()?.health.timeout;
    match node.ready_changed.filter(|since| now.duration_since(*since).unsigned_abs() < timeout) {
        Some(since) => {
            plan.wake_at(since + timeout);
            None
        }
        None => found(Reason::NotReadyAfterUpdate, None, is_unanswered),
    }
}

/// A holder that is no member: its Node is gone, or it holds a slot of an earlier pool of this name.
fn stranger<'a>(roster: &Roster<'a>, seat: &Seat<'a>) -> Option<Problem<'a>> {
    let (pool, slot) = (roster.pool?, seat.slot);
    let is_member = |node: &NodeView| roster.position(&node.name).is_some();
    if holders::is_reclaimable(roster, seat) || seat.node().is_some_and(is_member) {
        return None;
    }
    let (reason, counts) = match seat.node() {
        None => (Reason::NodeDeleted, holders::is_still_asked(roster, slot)),
        Some(_) => (slot.degraded.as_ref()?.reason.clone(), slot.counts_against(pool)),
    };
    Some(Problem {
        node: seat.holder,
        slot: Some(slot),
        reason,
        detail: None,
        counts,
        has_failed: false,
        is_down: true,
    })
}
