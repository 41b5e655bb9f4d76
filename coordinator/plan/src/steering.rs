//! `steerPods`: the nodes that are still to reboot carry a taint, so that an evicted pod goes to an
//! updated node.

use std::collections::HashSet;

use rollout_api::Report;

use crate::health::NodeState;
use crate::roster::Member;
use crate::wait::{ControlPlane, Step, Wait};
use crate::{Assessment, Cluster, Plan, Write};

/// The most taints in one plan. Writes of slots must not wait behind thousands of them.
const AT_ONCE: usize = 16;

pub fn plan(cluster: &Cluster, pools: &[Assessment], plan: &mut Plan) {
    let mut pending = HashSet::new();
    let mut additions = Vec::new();
    for Assessment {
        roster, findings, ..
    } in pools.iter().filter(|pool| steers(pool))
    {
        for (Member { node, .. }, state) in findings.of(roster) {
            // A node loses the taint in its reboot, and so has none once it is uncordoned.
            if !matches!(
                state,
                NodeState::Staging | NodeState::Staged | NodeState::Draining
            ) {
                continue;
            }
            pending.insert(&node.name);
            if !node.has_pending_taint && additions.len() < AT_ONCE {
                additions.push(Write::Taint {
                    node: node.name.clone(),
                    pool: Some(roster.name.into()),
                });
            }
        }
    }
    let wrongly_tainted = cluster
        .nodes
        .iter()
        .filter(|node| node.has_pending_taint && !pending.contains(&node.name));
    let removals = wrongly_tainted.map(|node| Write::Taint {
        node: node.name.clone(),
        pool: None,
    });
    plan.writes.extend(removals.chain(additions).take(AT_ONCE));
}

/// Whether the pool's pending nodes should have the taint now. While a pool waits for a person, the
/// taints would only push every new pod onto the updated nodes.
fn steers(assessment: &Assessment) -> bool {
    let Assessment {
        roster,
        findings,
        offer,
        ..
    } = assessment;
    let Some(pool) = roster.pool else {
        return false;
    };
    if !roster
        .settings()
        .is_some_and(|settings| settings.rules.steers_pods)
        || offer.closed.is_some()
    {
        return false;
    }
    let is_at_work = |state| {
        matches!(
            state,
            NodeState::Draining | NodeState::Rebooting | NodeState::Verifying
        )
    };
    if findings
        .of(roster)
        .any(|(member, state)| member.slot.is_some() && is_at_work(state))
    {
        return true;
    }
    let needs_person = |wait: &Wait| {
        matches!(
            wait,
            Wait::Step(_, Step::Approval(_) | Step::Unwell(_))
                | Wait::Dependency(_)
                | Wait::SameImage(_)
                | Wait::Soak(..)
                | Wait::Age(_)
        ) || matches!(
            wait,
            Wait::NotReadyNodes(_) | Wait::ControlPlane(ControlPlane::NoMajority(_))
        )
    };
    let can_go = offer.queue.due.iter().any(|(node, state)| {
        state.is_behind()
            && node.ready
            && !node.is_kept_back()
            && !node.report.get().is_some_and(Report::is_blocked)
    });
    can_go
        && roster.allowed() > 0
        && !offer.waits.iter().any(needs_person)
        && assessment.stall(&assessment.up_to_date(pool)).is_none()
}
