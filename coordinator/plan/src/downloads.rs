//! A download competes with etcd for the disk, so the cluster's control-plane nodes have theirs one at a time.

use rollout_api::Phase;

use crate::Assessment;
use crate::health::NodeState;

/// The node whose turn it is, which is empty while none has asked. It keeps that until it is through, has a fault or is
/// down. `None` if only such nodes are left, and each may try.
pub fn turn<'a>(pools: &[Assessment<'a>]) -> Option<&'a str> {
    let said = Vec::from_iter(pools.iter().filter_map(|it| it.roster.pool?.status.control_plane_download.as_ref()));
    let staging = pools.iter().filter(|it| it.halt.is_none()).flat_map(|Assessment { roster, findings, .. }| {
        findings.of(roster).filter(|(member, _)| {
            let report = roster.report(member.node).filter(|_| member.node.is_control_plane());
            report.is_some_and(|it| it.phase == Phase::Staging && it.revision.as_ref() == roster.revision())
        })
    });
    let (well, troubled): (Vec<_>, Vec<_>) = staging.partition(|(it, is)| it.node.ready && *is == NodeState::Staging);
    let first = well.into_iter().map(|(it, _)| &it.node.name).min_by_key(|name| (!said.contains(name), *name));
    first.map(String::as_str).or(troubled.is_empty().then_some(""))
}
