//! What a Node shows about an image.

use rollout_api::{Digest, NodeView, Phase, Pool, Reason, Report, Retry, names};

/// Whether the agent has not reported since the node came back. It is meant for a node that has no
/// committed slot. A soft reboot keeps the boot ID, so after one only the phase shows this.
pub fn is_outdated(node: &NodeView, report: &Report) -> bool {
    let is_from_another_boot =
        !node.boot_id.is_empty() && report.boot.split('/').next() != Some(&node.boot_id);
    node.ready
        && (is_from_another_boot || (report.phase == Phase::Rebooting && report.slot.is_some()))
}

/// Whether the node is Ready and in no cycle. The agent of an excluded node removes its report once
/// that is so.
pub fn is_in_service(node: &NodeView) -> bool {
    node.ready
        && node
            .report
            .get()
            .is_none_or(|report| !report.phase.is_disruptive() && !is_outdated(node, report))
}

/// The node's report, if the node is in service on `digest` and does not list that as failed.
pub fn runs_well<'a>(node: &'a NodeView, digest: &Digest) -> Option<&'a Report> {
    node.report
        .get()
        .filter(|report| is_in_service(node) && image(report).as_ref() == Some(digest))
}

/// The image that a node runs, unless that has failed there or is still to be verified.
pub fn image(report: &Report) -> Option<Digest> {
    let target = report
        .revision
        .as_ref()
        .and_then(|revision| revision.digest.as_ref());
    let booted = || Digest::of_reference(report.booted.as_ref()?).or(report.booted_digest.clone());
    let image = target
        .filter(|_| report.phase == Phase::UpToDate)
        .cloned()
        .or_else(booted)?;
    let is_unverified =
        matches!(report.phase, Phase::Verifying | Phase::RollingBack) && target == Some(&image);
    if is_unverified || report.failed.contains(&image) {
        None
    } else {
        Some(image)
    }
}

/// Whether `digest` is the image on which the node last passed Verify.
pub fn has_verified(report: &Report, digest: &Digest) -> bool {
    report
        .verified
        .as_ref()
        .is_some_and(|revision| revision.digest.as_ref() == Some(digest))
}

/// Whether a trial on the node has convicted the pool's target, and no retry has been asked for since.
pub fn convicts(report: &Report, pool: &Pool, node: &NodeView) -> bool {
    report
        .fault
        .as_ref()
        .is_some_and(|fault| fault.reason == Reason::FailedInProbation)
        && pool
            .digest()
            .is_some_and(|digest| report.failed.contains(digest))
        && !Retry::of(pool, node).asked_since(&report.retry)
}

/// Whether the node runs `digest`, or went on from it.
pub fn has_run(report: &Report, digest: &Digest) -> bool {
    let previous = || report.rollback.as_deref().and_then(Digest::of_reference);
    image(report).as_ref() == Some(digest)
        || (previous().as_ref() == Some(digest) && !report.failed.contains(digest))
}

/// Whether the Node itself shows a cycle that is not over. Only its own agent can write that,
/// whereas any agent can release any Lease. A node that waits for a slot has ended its last cycle.
pub fn shows_cycle(node: &NodeView) -> bool {
    let report = node.report.get();
    let has_marks = node.annotations.contains_key(names::CORDON);
    !report.is_some_and(Report::is_in_line)
        && (has_marks || report.is_some_and(|report| report.phase.is_disruptive()))
}
