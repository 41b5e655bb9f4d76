//! In an undo, the nodes that have failed go back before any other.

use std::collections::BTreeSet;
use std::time::Duration;

use rollout_api::report::WaitReason;
use rollout_api::{Digest, NodeView};

use super::{Facts, Ruling};
use crate::Plan;
use crate::health::NodeState;
use crate::verdict::Verdict;
use crate::wait::Wait;

/// For how long the others wait for the failed nodes to take up the undo.
const HEAD_START: Duration = Duration::from_secs(60);

/// The failed node that gets the next slot.
pub fn next<'a>(facts: Facts<'_, 'a>) -> Option<&'a NodeView> {
    let roster = facts.roster;
    let waits = |node: &'a NodeView| {
        roster.report(node).and_then(|report| report.wait_reason) == Some(WaitReason::FreeSlot)
    };
    failed_nodes(facts)
        .into_iter()
        .find(|node| waits(node) && roster.is_staged(node))
}

/// For when no failed node waits for a slot yet.
pub fn head_start<'a>(facts: Facts<'_, 'a>, plan: &mut Plan) -> Ruling<'a> {
    let Some(undone) = facts.pool.undone() else {
        return Ruling::Go;
    };
    let (failed, ends) = (failed_nodes(facts), undone.since.0 + HEAD_START);
    if failed.is_empty() || !(undone.since.0..ends).contains(&facts.now) {
        return Ruling::Go;
    }
    plan.wake_at(ends);
    Ruling::Hold(Wait::FailedFirst(
        failed.iter().map(|node| node.name.as_str()).collect(),
    ))
}

/// The members that failed or were in doubt on the image which the pool has left, need a slot to go back, and can be
/// expected to come for one.
fn failed_nodes<'a>(
    Facts {
        roster,
        findings,
        ledger,
        pool,
        ..
    }: Facts<'_, 'a>,
) -> Vec<&'a NodeView> {
    let left = pool
        .undone()
        .and_then(|undone| undone.from.parse::<Digest>().ok());
    let failed = ledger
        .failures_on(left.as_ref())
        .iter()
        .map(|failure| &failure.node);
    // Their pods may have used up a budget that the drains of the others need.
    let verdict = ledger
        .last_verdict()
        .filter(|verdict| Some(&verdict.digest) == left.as_ref());
    let in_doubt = verdict
        .into_iter()
        .flat_map(Verdict::open_doubts)
        .flat_map(|doubt| &doubt.nodes);
    let indices = BTreeSet::from_iter(
        failed
            .chain(in_doubt)
            .filter_map(|name| roster.position(name)),
    )
    .into_iter();
    let behind = indices.filter(|index| findings.states[*index] != NodeState::UpToDate);
    let nodes = behind
        .map(|index| &roster.members[index])
        .filter(|member| member.slot.is_none())
        .map(|member| member.node);
    nodes
        .filter(|node| {
            node.ready && !roster.is_too_old(node) && ledger.missed_call(&node.name).is_none()
        })
        .collect()
}
