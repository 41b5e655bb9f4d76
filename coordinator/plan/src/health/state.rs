//! How far a member has come, as its pool counts it.

use rollout_api::{Digest, NodeView, Phase, Pool, Report, Retry, names};

use crate::evidence::is_outdated;
use crate::roster::{Member, Roster};

/// The phase of a member as its pool counts it, in the order of a progress bar.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, strum::VariantArray,
)]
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

/// The state of a member that has no problem.
pub(super) fn of_member<'a>(roster: &Roster<'a>, Member { node, slot }: &Member<'a>) -> NodeState {
    let Some(report_for_any_pool) = node.report.get() else {
        return NodeState::NotReporting;
    };
    let report = roster.report(node);
    if let Some(report) = report
        && slot.is_some()
        && report.phase.is_disruptive()
    {
        return NodeState::of(report.phase);
    }
    if is_outdated(node, report_for_any_pool) {
        return NodeState::NotReporting;
    }
    if slot.is_none() && roster.is_too_old_but_done(node) {
        return NodeState::UpToDate;
    }
    let is_current = |report: &&Report| {
        report.revision.is_some() && report.revision.as_ref() == roster.revision()
    };
    let Some(report) = report.filter(is_current) else {
        return NodeState::Pending;
    };
    match report.phase {
        Phase::UpToDate if slot.is_some() || node.annotations.contains_key(names::CORDON) => {
            NodeState::Verifying
        }
        Phase::UpToDate
            if roster
                .pool
                .is_some_and(|pool| has_missed_work(pool, node, report)) =>
        {
            NodeState::Pending
        }
        Phase::UpToDate if is_down_after_update(roster, node, report) => NodeState::NotReady,
        phase => NodeState::of(phase),
    }
}

/// Whether the node owes work that the revision does not show: a requested reboot, or an operation
/// that it was spared until the pool was made anew.
fn has_missed_work(pool: &Pool, node: &NodeView, report: &Report) -> bool {
    (report.spared && pool.operation_for(node).is_some())
        || Retry::of_reboots(pool, node).asked_since(&report.reboots)
}

/// Whether the node was updated in this rollout, and is NotReady. Once every member has run an
/// image and that is judged, a node that goes down does not count against it.
pub(super) fn is_down_after_update(roster: &Roster, node: &NodeView, report: &Report) -> bool {
    let (Some(pool), Some(revision)) = (roster.pool, roster.revision()) else {
        return false;
    };
    let is_deployed = |digest: &Digest| {
        pool.status.deployed_digest == Some(digest.to_string())
            && pool.verdict().is_none_or(|verdict| verdict.judged)
    };
    let is_done = pool
        .status
        .operation
        .as_ref()
        .is_none_or(|operation| operation.finished);
    !node.ready
        && report.phase == Phase::UpToDate
        && report.verified.as_ref() == Some(revision)
        && !(revision.digest.as_ref().is_none_or(is_deployed) && is_done)
}
