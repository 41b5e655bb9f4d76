//! What the agent says about itself in the report on its Node.

use jiff::Timestamp;
use rollout_api::report::{Changes, FORMAT, WaitReason};
use rollout_api::{Digest, Phase, Reason, Report, Revision};

use super::fault::{fault, warning};
use crate::context::Cx;
use crate::host::Images;
use crate::record::{Claim, Setback};
use crate::state::{Cycle, Rollback, Running, TargetRun};
use crate::states::committed;
use crate::steps::stage;
use crate::{clues, protection};

/// `None` for a node that is in no pool. What cannot be read just now is taken from `old`, the
/// report before.
pub fn build(cx: &Cx, old: Option<&Report>, wait: Option<(String, WaitReason)>) -> Option<Report> {
    let (record, history) = (cx.record, &cx.record.history);
    let (waiting_for, wait_reason) = wait.unzip();
    let (phase, revision) = (phase(cx), revision(cx));
    let same_phase = old.filter(|old| old.phase == phase && old.revision.as_ref() == revision);
    let deployments = match (cx.images, old) {
        (Some(images), _) => Deployments::of_status(images),
        (None, Some(old)) if cx.bootc_error().is_none() => Deployments::of_report(old),
        (None, _) => Deployments::default(),
    };
    let (layers, unprotected) = match cx.images {
        Some(images) => {
            let gaps = protection::gaps(
                cx.host,
                images,
                cx.pool.and_then(|pool| pool.settings.as_ref().ok()),
            );
            (protection::layers(&gaps), protection::why(&gaps))
        }
        None => old
            .map(|old| (old.layers.clone(), old.unprotected.clone()))
            .unwrap_or_default(),
    };
    let doubts = record.probation.as_ref().map(|probation| &probation.doubts);
    Some(Report {
        version: FORMAT,
        level: rollout_api::level::OF_THIS_AGENT,
        pool: pool_name(cx)?.clone(),
        revision: revision.cloned(),
        phase,
        since: same_phase
            .and_then(|old| old.since)
            .or(Timestamp::from_second(cx.host.time_of_day.as_second()).ok()),
        waiting_for,
        wait_reason,
        booted: deployments.booted,
        booted_digest: deployments.booted_digest,
        image_version: deployments.booted_version,
        staged: deployments.staged,
        changes: changes(cx, old, revision),
        rollback: deployments.rollback,
        ran: match cx.images {
            Some(images) => images.ran.clone(),
            None => old.map(|old| old.ran.clone()).unwrap_or_default(),
        },
        target_version: match cx.images {
            Some(_) => revision
                .and_then(|revision| cx.version_of(revision.digest.as_ref()?))
                .cloned(),
            None => same_phase.and_then(|old| old.target_version.clone()),
        },
        rollback_to: rollback_to(cx.cycle()),
        slot: match (&record.claim, cx.cycle().job()) {
            (
                Some(Claim {
                    slot,
                    tried_at: None,
                }),
                Some(_),
            ) => Some(slot.clone()),
            _ => None,
        },
        boot: cx.host.boot.name(),
        // Setting the clock moves this time, which is not worth a report.
        boot_started: old
            .filter(|old| old.boot == cx.host.boot.name())
            .and_then(|old| old.boot_started)
            .or(Some(cx.host.boot.started)),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        fault: fault(cx),
        last_failure: history.last_failure.clone().map(clues::for_report),
        warning: warning(cx),
        layers,
        unprotected,
        failed: history.failed.keys().cloned().collect(),
        gets_one_more_try: history
            .no_verdict
            .iter()
            .filter(|digest| !history.failed.contains_key(digest))
            .cloned()
            .collect(),
        probation: doubts
            .filter(|doubts| doubts.fault.is_some())
            .map(|doubts| doubts.clone().into()),
        trial: history.trial_result.clone().filter(|result| {
            revision.is_none_or(|revision| revision.digest.as_ref() == Some(&result.digest))
        }),
        verified: history.verified.clone(),
        verified_at: history.verified_at,
        spared: cx.goal().is_some_and(|goal| {
            goal.revision.operation.is_some() && goal.pool.operation_for(goal.node).is_none()
        }),
        drain_timeouts: match &record.setbacks.attempt {
            Some(Setback { fault, count, .. }) if fault.reason == Reason::DrainTimeout => *count,
            _ => 0,
        },
        retry: record.requests.retry.clone(),
        reboots: record
            .requests
            .reboots
            .as_ref()
            .map(|reboots| reboots.seen.clone())
            .unwrap_or_default(),
    })
}

fn changes(cx: &Cx, old: Option<&Report>, revision: Option<&Revision>) -> Option<Box<Changes>> {
    let Some(images) = cx.images else {
        let old =
            old.filter(|old| old.boot == cx.host.boot.name() && old.revision.as_ref() == revision);
        return old?.changes.clone();
    };
    let target = revision?.digest.as_ref()?;
    let changes = cx.host.changes.as_deref()?;
    let is_of_staged = changes.to == images.staged.as_ref()?.digest.short();
    if is_of_staged && cx.is_staged(target) && !cx.is_booted(target) {
        Some(Box::new(changes.clone()))
    } else {
        None
    }
}

/// What the report says of the host's deployments.
#[derive(Default)]
struct Deployments {
    booted: Option<String>,
    /// Only if `booted` names no digest.
    booted_digest: Option<Digest>,
    booted_version: Option<String>,
    staged: Option<String>,
    rollback: Option<String>,
}

impl Deployments {
    fn of_status(images: &Images) -> Self {
        let booted = &images.booted;
        Self {
            booted: Some(booted.reference.clone()),
            booted_digest: match Digest::of_reference(&booted.reference) {
                Some(_) => None,
                None => Some(booted.digest.clone()),
            },
            booted_version: images.versions.get(&booted.digest).cloned(),
            staged: images
                .staged
                .as_ref()
                .map(|staged| staged.reference.clone()),
            rollback: images
                .rollback
                .as_ref()
                .map(|entry| entry.reference.clone()),
        }
    }

    fn of_report(report: &Report) -> Self {
        Self {
            booted: report.booted.clone(),
            booted_digest: report.booted_digest.clone(),
            booted_version: report.image_version.clone(),
            staged: report.staged.clone(),
            rollback: report.rollback.clone(),
        }
    }
}

/// A node that has left its pool still belongs to it while it holds the slot, but after its cycle
/// has no more to say.
fn pool_name<'a>(cx: &Cx<'a>) -> Option<&'a String> {
    match (cx.pool, cx.cycle().job()) {
        (Some(pool), job) if job.is_some() || cx.is_selected => Some(&pool.name),
        (_, Some(job)) => Some(&job.pool),
        (_, None) => None,
    }
}

/// The image that the node would roll back to, while it has a rollback left.
fn rollback_to(cycle: &Cycle) -> Option<String> {
    if let Cycle::RollingBack(.., Rollback::Queued) = cycle {
        return None;
    }
    let check = cycle.check().filter(|check| check.may_roll_back)?;
    Some(check.before.booted.as_ref()?.reference.clone())
}

pub fn revision<'a>(cx: &Cx<'a>) -> Option<&'a Revision> {
    match cx.cycle().open_job() {
        Some(job) => Some(&job.revision),
        None => cx.pool?.revision(),
    }
}

pub fn phase(cx: &Cx) -> Phase {
    match (cx.cycle(), cx.cycle().open_check()) {
        (Cycle::Committed(attempt, _), _) if committed::needs_reboot(cx, attempt) => {
            Phase::Rebooting
        }
        (Cycle::Draining(_) | Cycle::Committed(..), _) => Phase::Draining,
        (Cycle::RollingBack(..), _) => Phase::RollingBack,
        (_, Some(check)) if check.running == Running::Other(TargetRun::Earlier) => {
            Phase::RollingBack
        }
        (_, Some(_)) => Phase::Verifying,
        (_, None) => phase_in_service(cx),
    }
}

fn phase_in_service(cx: &Cx) -> Phase {
    let needs_cycle = cx.goal().is_some_and(|goal| cx.needs_cycle(&goal));
    match cx
        .pool
        .filter(|pool| pool.revision().is_some())
        .and_then(|pool| pool.target())
    {
        Some(target) if cx.is_booted(&target.digest) && needs_cycle => Phase::Staged,
        Some(target) if cx.is_booted(&target.digest) => Phase::UpToDate,
        Some(target) if cx.record.history.failed.contains_key(&target.digest) => Phase::RolledBack,
        Some(_) if cx.left_by_hand().is_some() => Phase::RolledBack,
        Some(target) if stage::is_ready(cx, target) => Phase::Staged,
        Some(_) => Phase::Staging,
        None if needs_cycle => Phase::Staged,
        None if cx.cycle().check().is_some() => Phase::RolledBack,
        None if cx.record.staging.is_some() => Phase::Staged,
        None => Phase::UpToDate,
    }
}
