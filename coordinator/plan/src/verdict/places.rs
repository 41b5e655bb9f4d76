//! Which side of the comparison each node is on.

use std::collections::HashMap;

use rollout_api::{Digest, NodeView, Phase, Report};

use crate::evidence;
use crate::roster::Roster;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// A member that this rollout has brought to the target, and that is in service there.
    Updated,
    /// A node of any pool that is in service on an image against which nothing is known.
    Old,
    /// It says nothing either way: it is in its reboot, has come back from the target, was installed
    /// with that, or runs an image that the pool has left in doubt.
    Neither,
}

/// By the name of the node.
pub type Places<'a> = HashMap<&'a str, (&'a NodeView, Place)>;

/// `ordered_back` is the node for which a trial is ordered.
pub fn of_all<'a>(
    roster: &Roster,
    nodes: &[&'a NodeView],
    target: &Digest,
    left_in_doubt: &[Digest],
    ordered_back: Option<&str>,
) -> Places<'a> {
    let place = |node: &NodeView| match node.report.get() {
        Some(report)
            if report.pool == roster.name && is_updated(node, report, target, ordered_back) =>
        {
            if roster.position(&node.name).is_some() {
                Place::Updated
            } else {
                Place::Neither
            }
        }
        // A report from an earlier boot can arrive late, when the node runs the target already.
        Some(report) if evidence::is_outdated(node, report) => Place::Neither,
        Some(report) if !is_old(report, target, left_in_doubt) => Place::Neither,
        _ => Place::Old,
    };
    nodes
        .iter()
        .map(|node| (node.name.as_str(), (*node, place(node))))
        .collect()
}

/// A node counts from its uncordon, as pods come to it during its soak.
fn is_updated(
    node: &NodeView,
    report: &Report,
    target: &Digest,
    ordered_back: Option<&str>,
) -> bool {
    match report.phase {
        Phase::Verifying => {
            let booted = report.booted.as_deref().and_then(Digest::of_reference);
            !node.unschedulable && booted.as_ref() == Some(target) && report.fault.is_none()
        }
        Phase::UpToDate | Phase::Staged | Phase::Draining => {
            // Only `UpToDate` shows that a node runs the target under another name, and an order ends that phase.
            let runs_target = evidence::image(report).as_ref() == Some(target)
                || ordered_back == Some(&node.name);
            evidence::has_verified(report, target) && runs_target
        }
        _ => false,
    }
}

fn is_old(report: &Report, target: &Digest, left_in_doubt: &[Digest]) -> bool {
    let is_in_service = !report.phase.is_disruptive() || report.phase == Phase::Draining;
    let has_tried = evidence::has_verified(report, target)
        || report.failed.contains(target)
        || report.gets_one_more_try.contains(target);
    let image = evidence::image(report);
    is_in_service
        && !has_tried
        && image.is_none_or(|image| image != *target && !left_in_doubt.contains(&image))
}
