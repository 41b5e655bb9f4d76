//! A download competes with etcd for the disk, so the cluster's control-plane nodes download one at
//! a time.

use rollout_api::{Phase, Report};

use crate::Assessment;
use crate::health::NodeState;
use crate::roster::Member;

/// The node whose turn it is to download. It keeps the turn until it has finished, has a fault or
/// is down.
///
/// The name is empty while no node asks. `None` means that only nodes with a fault and NotReady
/// ones ask, and each of them may try.
pub fn turn<'a>(pools: &[Assessment<'a>]) -> Option<&'a str> {
    let mut healthy: Vec<&String> = Vec::new();
    let mut has_unhealthy = false;
    for Assessment {
        roster, findings, ..
    } in pools.iter().filter(|pool| pool.halt.is_none())
    {
        for (Member { node, .. }, state) in findings.of(roster) {
            let is_staging = |report: &Report| {
                report.phase == Phase::Staging && report.revision.as_ref() == roster.revision()
            };
            if !node.is_control_plane() || !roster.report(node).is_some_and(is_staging) {
                continue;
            }
            if node.ready && state == NodeState::Staging {
                healthy.push(&node.name);
            } else {
                has_unhealthy = true;
            }
        }
    }
    let named_in_a_status: Vec<&String> = pools
        .iter()
        .filter_map(|pool| pool.roster.pool?.status.control_plane_download.as_ref())
        .collect();
    let has_turn = healthy
        .iter()
        .copied()
        .filter(|name| named_in_a_status.contains(name))
        .min();
    match has_turn.or(healthy.into_iter().min()) {
        Some(name) => Some(name),
        None if has_unhealthy => None,
        None => Some(""),
    }
}
