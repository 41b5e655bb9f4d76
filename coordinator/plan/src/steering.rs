//! `steerPods`: the nodes that are still to reboot carry a taint, so that an evicted pod goes to one that is through.

use std::collections::HashSet;

use crate::health::NodeState;
use crate::{Assessment, Cluster, Plan, Write};

/// Slots must not wait behind thousands of taints.
const AT_ONCE: usize = 16;

pub fn plan(cluster: &Cluster, pools: &[Assessment], plan: &mut Plan) {
    let mut pending = HashSet::new();
    let mut taints = Vec::new();
    let steers =
        |it: &&Assessment| it.roster.settings().is_some_and(|it| it.rules.steers_pods) && it.offer.closed.is_none();
    for Assessment { roster, findings, .. } in pools.iter().filter(steers) {
        // A node loses it in its reboot, and so has none once it is uncordoned.
        let is_pending = |is| matches!(is, NodeState::Staging | NodeState::Staged | NodeState::Draining);
        for (member, _) in findings.of(roster).filter(|(_, is)| is_pending(*is)) {
            pending.insert(&member.node.name);
            let (node, pool) = (member.node.name.clone(), Some(roster.name.into()));
            taints.extend((!member.node.is_shunned && taints.len() < AT_ONCE).then_some(Write::Taint { node, pool }));
        }
    }
    let freed = cluster.nodes.iter().filter(|node| node.is_shunned && !pending.contains(&node.name));
    plan.writes
        .extend(freed.map(|node| Write::Taint { node: node.name.clone(), pool: None }).chain(taints).take(AT_ONCE));
}
