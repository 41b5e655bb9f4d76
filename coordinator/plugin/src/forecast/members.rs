//! What would become of each member of a pool.

use rollout_api::crd::FailurePolicy;
use rollout_api::report::MESSAGE_LIMIT;
use rollout_api::text::plain;
use rollout_api::{Digest, NodeView, Phase, Pool, Report, Reported, Settings, membership};
use rollout_cycle::host::Gap;
use rollout_cycle::protection;
use rollout_plan::health::{NodeState, Problem};
use rollout_plan::roster::Member;
use rollout_plan::{Assessment, Cluster};
use rollout_view::overview::fault;

use super::{Blocker, Forecast};

enum Prospect {
    /// The node needs no reboot.
    Unchanged,
    /// The node would take no slot.
    Blocked(Blocker),
    /// The node would take a slot, once its fault, if it has one, is mended.
    Changing { fault: Option<Blocker> },
}

/// Sorts the members of `pool` into the forecast's lists. `stored` is the cluster as it is now.
pub fn add_to(
    forecast: &mut Forecast,
    stored: &Cluster,
    assessment: &Assessment,
    pool: &Pool,
    settings: &Settings,
) {
    let Assessment {
        roster, findings, ..
    } = assessment;
    let mut without_report = 0;
    for (member, state) in findings.of(roster) {
        let node = member.node;
        let problem = findings
            .problems
            .iter()
            .find(|problem| problem.node == node.name);
        match prospect(stored, pool, member, state, problem) {
            Prospect::Unchanged => forecast.unchanged.push(node.name.clone()),
            Prospect::Blocked(blocker) => forecast.blockers.push(blocker),
            Prospect::Changing { fault } => {
                forecast.changing.push(node.name.clone());
                forecast.blockers.extend(fault);
                if node.report == Reported::Nothing {
                    without_report += 1;
                }
                if let Some(why) = node
                    .report
                    .get()
                    .and_then(|report| why_unprotected(report, settings))
                {
                    forecast
                        .unprotected
                        .entry(why)
                        .or_default()
                        .push(node.name.clone());
                }
            }
        }
    }
    forecast.members = roster.members.len();
    let is_unresolved = settings.image.is_some() && settings.target.is_none();
    forecast.is_upper_bound =
        !forecast.changing.is_empty() && (is_unresolved || without_report > 0);
    if without_report > 0 {
        forecast.notes.push(format!(
            "{without_report} of the nodes are in no pool yet and so do not report; this plan \
             assumes that each has an agent and needs the update"
        ));
    }
}

fn prospect(
    stored: &Cluster,
    pool: &Pool,
    member: &Member,
    state: NodeState,
    problem: Option<&Problem>,
) -> Prospect {
    let node = member.node;
    let name = &node.name;
    let blocked = |reason: &str, why: &str| Prospect::Blocked(Blocker::new(name, reason, why));

    // Only a node that is in a pool already is expected to report.
    let is_in_a_pool = membership::pool_of(node, None, stored.pools.iter().copied()).is_some();
    if is_in_a_pool && (state == NodeState::NotReporting || node.report == Reported::Nothing) {
        return blocked(
            "AgentNotReporting",
            "no agent reports from it; run `bootc-rollout doctor` on the host",
        );
    }
    if state == NodeState::UpToDate
        || (runs_revision(pool, node) && !is_staged_for_revision(pool, node))
    {
        return Prospect::Unchanged;
    }
    if problem.is_some_and(|problem| problem.has_failed) {
        return blocked(
            "ImageFailed",
            &format!("this image failed on it; see `kubectl bootc-rollout retry node/{name}`"),
        );
    }
    if let Some((key, why)) = node.hold() {
        return blocked("Held", &format!("it has the annotation {key} ({why})"));
    }
    if let Some(taint) = node.removal() {
        return blocked("BeingRemoved", &format!("it has the taint {taint}"));
    }
    // A holder with no problem is NotReady because it reboots.
    if !node.ready && (member.slot.is_none() || problem.is_some()) {
        let otherwise = if node.is_control_plane() {
            format!("remove its member from etcd and then run `kubectl delete node {name}`")
        } else {
            format!("give it up with `kubectl bootc-rollout exclude {name}`")
        };
        return blocked("NodeNotReady", &format!("repair it, or {otherwise}"));
    }
    // A new image ends the fault of a holder, unless that fault counts toward a halt.
    let lasting = problem
        .filter(|problem| problem.slot.is_none() || problem.counts)
        .map(fault);
    Prospect::Changing {
        fault: lasting.map(|fault| Blocker::new(name, &fault.reason.to_string(), &fault.message)),
    }
}

/// Whether the node already runs what the pool asks, whatever revision its report is about.
fn runs_revision(pool: &Pool, node: &NodeView) -> bool {
    let report = node.report.get();
    let booted = report.and_then(|report| Digest::of_reference(report.booted.as_ref()?));
    let last_operation = report.and_then(|report| report.verified.as_ref()?.operation.as_ref());
    pool.digest()
        .is_none_or(|target| booted.as_ref() == Some(target))
        && pool
            .operation_for(node)
            .is_none_or(|operation| last_operation == Some(&operation.id))
}

/// Such a node waits for a slot even if it runs the pool's image, as when a reboot was asked of it.
fn is_staged_for_revision(pool: &Pool, node: &NodeView) -> bool {
    node.report.get().is_some_and(|report| {
        report.phase == Phase::Staged && report.revision.as_ref() == pool.revision()
    })
}

/// Why the node would get its new image without every layer of protection, if it would.
fn why_unprotected(report: &Report, settings: &Settings) -> Option<String> {
    // A pool without an image brings nothing to be protected from.
    settings.image.as_ref()?;
    if let Some(why) = &report.unprotected {
        return Some(plain(why, MESSAGE_LIMIT));
    }
    // The report is about the stored pool, and the proposed settings may turn layers off.
    let mut gaps = Vec::new();
    if !settings.inspect {
        gaps.push(Gap::InspectionOff);
    }
    if settings.health.failure_policy == FailurePolicy::Hold {
        gaps.push(Gap::Hold);
    }
    protection::why(&gaps)
}
