//! Nothing waits for ever in silence: a rollout that has not moved for too long is stalled,
//! whatever the cause.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rollout_api::status::{Effect, STALLED, Standstill, stored_time};
use rollout_api::{NodeView, Pool, Slot, pace};

use crate::assessment::Progress;
use crate::health::NodeState;
use crate::wait::{ControlPlane, Limit, Step, Wait};
use crate::{Assessment, Cluster, Plan, lookups};

pub(crate) const LONGEST: Duration = Duration::from_secs(3600);
/// So many drains that time out are a standstill too, however short they are.
const DRAIN_TIMEOUTS: u32 = 2;

pub(crate) fn watch(
    cluster: &Cluster,
    assessment: &Assessment,
    now: Timestamp,
    plan: &mut Plan,
) -> Progress {
    let Some(pool) = assessment.roster.pool else {
        return Progress::default();
    };
    let is_done = assessment.findings.is_all_updated()
        && assessment.roster.arriving.is_empty()
        && !awaits_evidence(assessment);
    if is_done || is_moving(cluster, assessment) {
        return Progress::default();
    }
    let now = stored_time(now).0;
    let old = pool
        .status
        .standstill
        .clone()
        .filter(|_| !has_moved(assessment, pool))
        .unwrap_or_default();
    let since = old.since.map_or(now, |since| since.0.min(now));
    let seconds = old
        .earlier_seconds
        .saturating_add(now.duration_since(since).as_secs());
    if is_wait_wanted(cluster, assessment, pool) {
        let standstill = if seconds > 0 {
            Some(Standstill {
                since: None,
                earlier_seconds: seconds,
            })
        } else {
            None
        };
        return Progress {
            standstill,
            exceeded: None,
        };
    }
    let length = Duration::from_secs(seconds.try_into().unwrap_or(0));
    let (span, limit) = limit(assessment);
    if length < span {
        plan.wake_at(now + (span - length) + Duration::from_secs(1));
    }
    let standstill = Standstill {
        since: Some(Time(since)),
        earlier_seconds: old.earlier_seconds,
    };
    Progress {
        standstill: Some(standstill),
        exceeded: if length >= span { Some(limit) } else { None },
    }
}

/// Whether more than time stands between the pool and its verdict.
fn awaits_evidence(assessment: &Assessment) -> bool {
    let glance = &assessment.findings.glance;
    assessment.effect_of_doubts() != Effect::None
        || glance.lacks_pods
        || !glance.starting.is_empty()
}

/// Whether a node is in its reboot, in this pool or in one whose turn this one waits for. Deadlines
/// bound that.
fn is_moving(
    cluster: &Cluster,
    Assessment {
        roster,
        findings,
        offer,
        ..
    }: &Assessment,
) -> bool {
    let has_rebooted = |state| matches!(state, NodeState::Rebooting | NodeState::Verifying);
    let is_at_work = |slot: &Slot| slot.committed.is_some() && slot.degraded.is_none();
    let works = |holder: &str| {
        cluster
            .slots
            .iter()
            .any(|slot| slot.is_held_by(holder) && is_at_work(slot))
    };
    let has_operation = roster
        .settings()
        .is_some_and(|settings| settings.operation.is_some());
    findings.of(roster).any(|(member, state)| {
        member.slot.is_some_and(is_at_work)
            && (has_rebooted(state)
                || has_operation
                || member.slot.is_some_and(|slot| slot.terms.trial.is_some()))
    }) || offer.waits.iter().any(|wait| match wait {
        Wait::SharedLimit { out, .. } => out.iter().any(|holder| works(holder)),
        Wait::ControlPlane(ControlPlane::Held { holder, pool, .. }) => {
            *pool != roster.name && works(holder)
        }
        _ => false,
    })
}

/// Whether the rollout has moved since the stored status. A new revision or a retry counts, so that
/// what a person has just asked for gets the full time.
fn has_moved(assessment: &Assessment, pool: &Pool) -> bool {
    let status = &pool.status;
    let is_new_revision = match pool.revision() {
        Some(revision) => status
            .history
            .first()
            .is_some_and(|last| !last.is_of(revision)),
        None => status.observed_generation != pool.generation,
    };
    let is_retry =
        pool.revision().is_some() && pool.retry.is_some() && pool.retry != status.observed_retry;
    let updated = assessment.findings.count(NodeState::UpToDate);
    is_new_revision
        || is_retry
        || usize::try_from(status.updated_count).is_ok_and(|before| updated > before)
}

/// Whether the spec or a person wants the pool to wait.
fn is_wait_wanted(
    cluster: &Cluster,
    Assessment { roster, offer, .. }: &Assessment,
    pool: &Pool,
) -> bool {
    let has_series = || {
        let mut closed = lookups::current(pool, &roster.answers.gates)
            .into_iter()
            .flat_map(|(_, closed)| closed);
        closed.any(|gate| gate.has_series)
    };
    // A pool that this one depends on has a limit of its own, so waiting for it counts only once it
    // is stalled.
    let is_stalled = |name: &str| {
        let other = cluster.pools.iter().find(|other| other.name == name);
        other
            .and_then(|other| other.status.condition(STALLED))
            .is_some_and(|stalled| stalled.status == "True")
    };
    let is_wanted = |wait: &Wait| match wait {
        Wait::Window(_)
        | Wait::Soak(..)
        | Wait::Age(_)
        | Wait::Step(_, Step::Pause(_) | Step::Approval(_)) => true,
        Wait::Gate(_) => has_series(),
        Wait::Dependency(name) => !is_stalled(name),
        _ => false,
    };
    let goes_first = offer.control_plane.goes_first;
    let next = Vec::from_iter(
        offer
            .queue
            .due
            .iter()
            .filter(|(node, _)| node.is_control_plane() == goes_first),
    );
    roster.settings().is_some_and(|settings| settings.paused)
        || roster.allowed() == 0
        || (pool.revision().is_none() && pool.status.next_image.is_some())
        || offer.waits.iter().any(is_wanted)
        || (!next.is_empty() && next.iter().all(|(node, _)| node.hold().is_some()))
}

/// Whether each node that could go next is down or has an agent that seems to have stopped, and at
/// least one has such an agent.
fn awaits_stopped_agents(Assessment { roster, offer, .. }: &Assessment) -> bool {
    let is_unresponsive = |node: &NodeView| offer.queue.unresponsive.contains(&node.name.as_str());
    let due = offer.queue.due.iter().map(|(node, _)| *node);
    let next = Vec::from_iter(
        due.filter(|node| node.is_control_plane() == offer.control_plane.goes_first),
    );
    roster.held.is_empty()
        && next.iter().any(|node| is_unresponsive(node))
        && next.iter().all(|node| is_unresponsive(node) || !node.ready)
}

/// For how long the pool may stand still, and what the status calls that limit.
fn limit(assessment: &Assessment) -> (Duration, Limit) {
    let Assessment {
        roster, findings, ..
    } = assessment;
    if awaits_stopped_agents(assessment) {
        let span = pace::longest_silence(roster.members.len());
        return (span, Limit::Time(span));
    }
    let Some(settings) = roster.settings() else {
        return (LONGEST, Limit::Time(LONGEST));
    };
    let reports = roster
        .members
        .iter()
        .filter_map(|member| roster.report(member.node));
    let current = reports.filter(|report| report.revision.as_ref() == roster.revision());
    let timeouts = current.fold(0, |sum: u32, report| {
        sum.saturating_add(report.drain_timeouts)
    });
    let drains = settings.drain.timeout * DRAIN_TIMEOUTS;
    if timeouts >= DRAIN_TIMEOUTS && drains < LONGEST {
        return (drains, Limit::DrainTimeouts);
    }
    let spread = settings
        .staging_spread
        .filter(|_| findings.count(NodeState::Staging) > 0)
        .unwrap_or_default();
    (LONGEST + spread, Limit::Time(LONGEST + spread))
}
