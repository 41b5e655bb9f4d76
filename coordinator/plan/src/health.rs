//! How each member is doing.

use jiff::Timestamp;
use rollout_api::report::Suspect;
use rollout_api::{Digest, NodeView, Phase, Pool, Reason, Report, Reported, Retry, Slot, names};

use crate::evidence::is_outdated;
use crate::probation::{self, Open};
use crate::roster::{Held, Member, Roster};
use crate::{Plan, grace};

#[derive(Default)]
pub struct Findings<'a> {
    /// One for each member, in the roster's order.
    pub states: Vec<NodeState>,
    /// At most one for each node.
    pub problems: Vec<Problem<'a>>,
    /// Members that are out of service in a cycle whose slot is gone.
    pub slotless: Vec<&'a str>,
    /// The revision is too new for every agent to have taken it up.
    pub(crate) is_fresh: bool,
    pub(crate) open: Vec<Open<'a>>,
    pub(crate) unjudged: Option<&'a str>,
}

/// The phase of a member as its pool counts it, in the order of a progress bar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, strum::VariantArray)]
pub enum NodeState {
    UpToDate,
    Verifying,
    Rebooting,
    Draining,
    Staged,
    Staging,
    /// Its report is about another revision, or it has only just joined.
    Pending,
    Unknown,
    /// It has no report, or none from the boot that its kubelet is in.
    NotReporting,
    /// Updated in this rollout, but NotReady since.
    NotReady,
    RollingBack,
    RolledBack,
    Degraded,
}

impl NodeState {
    fn of(phase: Phase) -> Self {
        match phase {
            Phase::UpToDate => Self::UpToDate,
            Phase::Staging => Self::Staging,
            Phase::Staged => Self::Staged,
            Phase::Draining => Self::Draining,
            Phase::Rebooting => Self::Rebooting,
            Phase::Verifying => Self::Verifying,
            Phase::RollingBack => Self::RollingBack,
            Phase::RolledBack => Self::RolledBack,
            Phase::Unknown => Self::Unknown,
        }
    }

    /// Not updated yet, with no fault and a report.
    pub fn is_behind(self) -> bool {
        !matches!(self, Self::UpToDate | Self::NotReporting | Self::Degraded)
    }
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
    /// Each member with its state.
    pub fn of<'r, 'a>(&'r self, roster: &'r Roster<'a>) -> impl Iterator<Item = (&'r Member<'a>, NodeState)> {
        roster.members.iter().zip(self.states.iter().copied())
    }

    pub fn count(&self, state: NodeState) -> usize {
        self.states.iter().filter(|it| **it == state).count()
    }

    /// How many nodes count toward a halt.
    pub fn failed(&self) -> usize {
        self.problems.iter().filter(|problem| problem.counts).count()
    }

    /// Whether the node will not go back to the pool's target, as that would lose data.
    pub fn stays(&self, node: &str) -> bool {
        let refuses = |problem: &Problem| matches!(problem.reason, Reason::DatastoreUpgraded | Reason::EtcWouldBeLost);
        self.problems.iter().any(|problem| problem.node == node && refuses(problem))
    }

    pub fn is_all_updated(&self) -> bool {
        self.count(NodeState::UpToDate) == self.states.len()
    }
}

pub fn examine<'a>(roster: &Roster<'a>, now: Timestamp, plan: &mut Plan) -> Findings<'a> {
    let judged = probation::judge(roster, now, plan);
    let is_fresh = grace::is_fresh(roster, now, plan);
    let mut findings = Findings { is_fresh, open: judged.open, unjudged: judged.unjudged, ..Findings::default() };
    for member in &roster.members {
        let problem = problem(roster, member, judged.evidence.get(member.node.name.as_str()).copied(), now, plan);
        let problem = problem.filter(|it| !(is_fresh && is_answered(roster, member.node, it)));
        findings.states.push(match problem {
            Some(_) => NodeState::Degraded,
            None if grace::is_joining(roster, member.node, now, plan) => NodeState::Pending,
            None => state(roster, member),
        });
        findings.problems.extend(problem);
    }
    findings.problems.extend(roster.held.iter().filter_map(|held| stranger(roster, held)));
    findings.slotless =
        roster.members.iter().filter(|it| is_slotless(roster, it)).map(|it| it.node.name.as_str()).collect();
    findings
}

/// Whether it is about the revision before, on a node that can be expected to move on.
fn is_answered(roster: &Roster, node: &NodeView, problem: &Problem) -> bool {
    use Reason::*;
    let is_of_revision = matches!(
        problem.reason,
        HealthCheckFailed | HealthTimeout | BootFailed | TargetNotBooted | FailedInProbation | RolledBackByHand
    ) || matches!(
        problem.reason,
        ImageUnfit | StagingFailed | OperationFailed | DatastoreUpgraded | EtcWouldBeLost
    );
    let is_old = roster.report(node).is_some_and(|it| it.fault.is_none() || it.revision.as_ref() != roster.revision());
    is_of_revision && is_old && !problem.counts && !problem.is_down
}

/// A report that still names a slot may only be behind the release, so its Node must be down too.
fn is_slotless(roster: &Roster, Member { node, slot }: &Member) -> bool {
    let is_out = |it: &Report| match it.phase {
        // A report's write is not conditional, so a late one can hide a cycle. Its cordon still shows it.
        Phase::Staging | Phase::Staged => node.unschedulable && node.annotations.contains_key(names::CORDON),
        phase => phase.is_disruptive() && phase != Phase::Draining && (it.slot.is_none() || !node.ready),
    };
    slot.is_none() && roster.report(node).is_some_and(is_out) && roster.held.iter().all(|it| it.holder != node.name)
}

fn state<'a>(roster: &Roster<'a>, Member { node, slot }: &Member<'a>) -> NodeState {
    match (node.report.get(), roster.report(node)) {
        (None, _) => NodeState::NotReporting,
        (_, Some(report)) if slot.is_some() && report.phase.is_disruptive() => NodeState::of(report.phase),
        (Some(report), _) if is_outdated(node, report) => NodeState::NotReporting,
        _ if slot.is_none() && roster.is_too_old_but_done(node) => NodeState::UpToDate,
        (_, Some(report)) if report.revision.is_some() && report.revision.as_ref() == roster.revision() => match report
            .phase
        {
            Phase::UpToDate if slot.is_some() || node.annotations.contains_key(names::CORDON) => NodeState::Verifying,
            Phase::UpToDate if roster.pool.is_some_and(|pool| has_missed_work(pool, node, report)) => {
                NodeState::Pending
            }
            Phase::UpToDate if is_down_after_update(roster, node, report) => NodeState::NotReady,
            phase => NodeState::of(phase),
        },
        _ => NodeState::Pending,
    }
}

/// A pool that is made anew dates its operation anew, and a request to reboot changes no revision.
fn has_missed_work(pool: &Pool, node: &NodeView, report: &Report) -> bool {
    (report.spared && pool.operation_for(node).is_some()) || Retry::of_reboots(pool, node).asked_since(&report.reboots)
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

fn problem<'a>(
    roster: &Roster<'a>,
    member: &Member<'a>,
    evidence: Option<&'a Suspect>,
    now: Timestamp,
    plan: &mut Plan,
) -> Option<Problem<'a>> {
    let (pool, node, slot) =
        (roster.pool.filter(|_| !roster.is_too_old_but_done(member.node))?, member.node, member.slot);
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
    // The coordinator sees for itself that a Node is down, even if its agent cannot say so.
    let has_relapsed = report.is_some_and(|report| is_down_after_update(roster, node, report));
    let doubts =
        report.zip(pool.digest()).and_then(|(report, target)| report.doubts(target)).filter(|_| slot.is_none());
    let against = doubts.and_then(|it| it.fault.as_ref()).map(|it| &it.message).or(evidence.map(|it| &it.message));
    if let Some(message) = against.filter(|_| !has_relapsed) {
        return found(Reason::FailedInProbation, Some(message), is_unanswered);
    }
    let fault =
        report.and_then(|it| it.fault.as_ref()).filter(|it| !has_relapsed || it.reason != Reason::FailedInProbation);
    if let Some(fault) = fault.filter(|_| !is_silent || has_failed) {
        return found(fault.reason.clone(), Some(&fault.message), counts);
    }
    if let Some(mark) = mark {
        return found(mark.reason.clone(), slot.and_then(|slot| slot.refusal.as_deref()), counts);
    }
    if slot.is_some_and(Slot::is_standing_by) && is_down {
        return found(Reason::HolderSilent, None, counts);
    }
    has_relapsed.then_some(())?;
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
fn stranger<'a>(roster: &Roster<'a>, held: &Held<'a>) -> Option<Problem<'a>> {
    let (pool, slot) = (roster.pool?, held.slot);
    let is_member = |node: &NodeView| roster.position(&node.name).is_some();
    if roster.is_reclaimable(held) || held.node().is_some_and(is_member) {
        return None;
    }
    let (reason, counts) = match held.node() {
        None => (Reason::NodeDeleted, roster.is_still_asked(slot)),
        Some(_) => (slot.degraded.as_ref()?.reason.clone(), slot.counts_against(pool)),
    };
    let (node, slot) = (held.holder, Some(slot));
    Some(Problem { node, slot, reason, detail: None, counts, has_failed: false, is_down: true })
}
