//! `steerPods`: the nodes that are still to reboot carry a taint, so that an evicted pod goes to one that is through.

use std::collections::HashSet;

use rollout_api::Report;

use crate::health::NodeState;
use crate::wait::{ControlPlane, Step, Wait};
use crate::{Assessment, Cluster, Plan, Write};

/// Slots must not wait behind thousands of taints.
const AT_ONCE: usize = 16;

pub fn plan(cluster: &Cluster, pools: &[Assessment], plan: &mut Plan) {
    let mut pending = HashSet::new();
    let mut taints = Vec::new();
    for Assessment { roster, findings, .. } in pools.iter().filter(|pool| steers(pool)) {
        // A node loses it in its reboot, and so has none once it is uncordoned.
        let is_pending = |is| matches!(is, NodeState::Staging | NodeState::Staged | NodeState::Draining);
        for (member, _) in findings.of(roster).filter(|(_, is)| is_pending(*is)) {
            pending.insert(&member.node.name);
            let (node, pool) = (member.node.name.clone(), Some(roster.name.into()));
            taints.extend((!member.node.has_pending_taint && taints.len() < AT_ONCE).then_some(Write::Taint { node, pool }));
        }
    }
    let freed = cluster.nodes.iter().filter(|node| node.has_pending_taint && !pending.contains(&node.name));
    plan.writes
        .extend(freed.map(|node| Write::Taint { node: node.name.clone(), pool: None }).chain(taints).take(AT_ONCE));
}

/// While a pool waits for a person, the taints would only crowd every new pod onto the nodes that are through.
fn steers(it @ Assessment { roster, findings, offer, .. }: &Assessment) -> bool {
    let Some(pool) = roster.pool else { return false };
    if !roster.settings().is_some_and(|settings| settings.rules.steers_pods) || offer.closed.is_some() {
        return false;
    }
    let is_at_work = |state| matches!(state, NodeState::Draining | NodeState::Rebooting | NodeState::Verifying);
    if findings.of(roster).any(|(member, state)| member.slot.is_some() && is_at_work(state)) {
        return true;
    }
    let needs_person = |wait: &Wait| {
        matches!(wait, Wait::Step(_, Step::Approval(_) | Step::Unwell(_)) | Wait::Dependency(_) | Wait::SameImage(_))
            || matches!(wait, Wait::NotReadyNodes(_) | Wait::ControlPlane(ControlPlane::NoMajority(_)))
    };
    let can_go = offer.queue.due.iter().any(|(node, state)| {
        state.is_behind() && node.ready && !node.is_kept_back() && !node.report.get().is_some_and(Report::is_blocked)
    });
    can_go && roster.allowed() > 0 && !offer.waits.iter().any(needs_person) && it.stall(&it.up_to_date(pool)).is_none()
}
