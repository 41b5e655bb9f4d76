//! What the agent says about itself: the report on its Node, and its status line.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::report::{FORMAT, MESSAGE_LIMIT, WaitReason};
use rollout_api::{Digest, Fault, NodeView, Phase, Reason, Report, Reported, Revision, Slot, names, text};

use crate::context::Cx;
use crate::host::Deployment;
use crate::record::Setback;
use crate::state::{Cycle, Job, Rollback, Running, TargetRun};
use crate::states::{committed, disarming};
use crate::steps::{going_back, obstacles, people, rivals, stage};
use crate::{Action, Op, Uptime, attention, clues, protection, recover};

/// A drain changes what it waits for with every pod. That alone is reported no more often than this.
const WAITING_INTERVAL: Duration = Duration::from_secs(2);

/// Puts a report ahead of `action` if the Node says something else.
///
/// This also fences the cordon. A cordon's version is of a Node that shows a disruptive phase, and the slot
/// is released only once it shows none. So a cordon that timed out cannot land after the release.
pub fn before(cx: &Cx, action: Action) -> Action {
    // A Node that cannot be written cannot say so.
    if let Some(slot) = cx.slot.filter(|slot| slot.refusal.is_some() != cx.memory.node_refusal.is_some()) {
        let refusal = cx.memory.node_refusal.as_ref().map(|it| text::clip(it, MESSAGE_LIMIT));
        return Action::WriteSlot(Slot { refusal, ..slot.clone() });
    }
    // Outside a cycle, only the pool can say which revision a report is about.
    let in_cycle = open_job(cx).is_some();
    let Some(node) = cx.node.filter(|_| (cx.view.is_some() || in_cycle) && !cx.host.shutting_down) else {
        return action;
    };
    let old = node.report.get();
    let waiting_for = match &action {
        Action::Wait { why, .. } => why.as_ref().map(|it| (text::clip(&it.to_string(), MESSAGE_LIMIT), it.reason())),
        Action::WriteSlot(_)
        | Action::EditNode(_)
        | Action::Evict(_)
        | Action::StartHook { .. }
        | Action::Bootc(Op::Unlock | Op::UnlockSoft)
        | Action::Reboot
        | Action::SoftReboot => old.filter(|old| old.phase == phase(cx)).and_then(wait_in),
        _ => return action,
    };
    let report = report(cx, old, waiting_for);
    if is_on(node, report.as_ref()) {
        return action;
    }
    if let (Some(new), Action::Wait { why, until }) = (&report, &action)
        && let Some(due) = put_off_until(cx, node, new)
    {
        return Action::Wait { why: why.clone(), until: Some(until.map_or(due, |until| until.min(due))) };
    }
    let transition = node.degraded.as_ref().map(|it| it.status) != report.as_ref().map(|it| it.fault.is_some());
    Action::Report { uid: node.uid.clone(), report: report.map(Box::new), transition }
}

/// For a report that no decision waits for.
fn put_off_until(cx: &Cx, node: &NodeView, new: &Report) -> Option<Uptime> {
    let old = node.report.get();
    let only_waits_anew = |old: &Report| {
        let (waiting_for, wait_reason) = wait_in(old).unzip();
        is_on(node, Some(&Report { waiting_for, wait_reason, ..new.clone() }))
    };
    let rested = cx.memory.reported_at.map(|at| at + WAITING_INTERVAL).filter(|due| cx.now < *due);
    // The pool must hear at once of a fault, and of a node that it would wrongly count as updated or as out.
    let is_quiet =
        |report: &Report| report.fault.is_none() && report.probation.is_none() && !report.phase.is_disruptive();
    let misleads = |old: &Report| old.phase == Phase::UpToDate && old.revision == new.revision;
    let is_routine = cx.record.claim.is_none()
        && is_quiet(new)
        && !matches!(node.report, Reported::Unreadable(_))
        && old.is_none_or(|old| is_quiet(old) && old.boot == new.boot && !misleads(old));
    attention::put_off_until(cx).filter(|_| is_routine).or(rested.filter(|_| old.is_some_and(only_waits_anew)))
}

fn wait_in(report: &Report) -> Option<(String, WaitReason)> {
    report.waiting_for.clone().zip(report.waits())
}

fn is_on(node: &NodeView, report: Option<&Report>) -> bool {
    !matches!(node.report, Reported::Unreadable(_))
        && node.report.get() == report
        && node.labels.get(names::PHASE).cloned() == report.map(|report| report.phase.to_string())
        && node.degraded == report.map(Report::condition)
}

pub fn report(cx: &Cx, old: Option<&Report>, wait: Option<(String, WaitReason)>) -> Option<Report> {
    let (record, (waiting_for, wait_reason)) = (cx.record, wait.unzip());
    let cycle = record.cycle.job().map(|job| &job.pool);
    // A node that has left the pool still belongs to it while it holds the slot, but has nothing more to say.
    let member = cx.pool.filter(|_| cycle.is_some() || cx.is_selected);
    let name = |deployment: &Deployment| deployment.reference.clone();
    let (booted, staged, rollback) = match cx.images {
        Some(it) => (Some(name(&it.booted)), it.staged.as_ref().map(name), it.rollback.as_ref().map(name)),
        None if cx.bootc_error().is_some() => (None, None, None),
        None => old.map(|old| (old.booted.clone(), old.staged.clone(), old.rollback.clone())).unwrap_or_default(),
    };
    let (phase, revision) = (phase(cx), revision(cx));
    let is_used = matches!(record.cycle, Cycle::RollingBack(.., Rollback::Queued));
    let way_back = record.cycle.check().filter(|check| check.may_roll_back && !is_used);
    let unchanged = old.filter(|old| old.phase == phase && old.revision.as_ref() == revision);
    let settings = cx.pool.and_then(|pool| pool.settings.as_ref().ok());
    let (layers, unprotected) = match cx.images.map(|images| protection::gaps(cx.host, images, settings)) {
        Some(gaps) => (protection::layers(&gaps), protection::why(&gaps)),
        None => old.map(|old| (old.layers.clone(), old.unprotected.clone())).unwrap_or_default(),
    };
    Some(Report {
        version: FORMAT,
        level: rollout_api::level::OF_THIS_AGENT,
        pool: member.map(|pool| &pool.name).or(cycle)?.clone(),
        revision: revision.cloned(),
        phase,
        since: unchanged.and_then(|old| old.since).or(Timestamp::from_second(cx.host.time_of_day.as_second()).ok()),
        waiting_for,
        wait_reason,
        booted_digest: match cx.images.map(|images| &images.booted) {
            Some(it) => Digest::of_reference(&it.reference).is_none().then(|| it.digest.clone()),
            None => old.filter(|_| booted.is_some()).and_then(|old| old.booted_digest.clone()),
        },
        image_version: match cx.images {
            Some(images) => images.versions.get(&images.booted.digest).cloned(),
            None => old.filter(|_| booted.is_some()).and_then(|old| old.image_version.clone()),
        },
        target_version: match cx.images {
            Some(_) => revision.and_then(|it| cx.version_of(it.digest.as_ref()?)).cloned(),
            None => unchanged.and_then(|old| old.target_version.clone()),
        },
        booted,
        staged,
        rollback,
        rollback_to: way_back.and_then(|check| check.before.booted.as_ref()).map(name),
        slot: cycle.and(record.claim.as_ref()).filter(|claim| claim.tried_at.is_none()).map(|claim| claim.slot.clone()),
        boot: cx.host.boot.name(),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        fault: fault(cx),
        last_failure: record.last_failure.clone().map(clues::for_report),
        warning: warning(cx),
        layers,
        unprotected,
        failed: record.failed.keys().cloned().collect(),
        untried: record.untried.iter().filter(|digest| !record.failed.contains_key(digest)).cloned().collect(),
        probation: record.probation.as_ref().filter(|it| !it.doubts.is_empty()).map(|it| it.doubts.clone().into()),
        verified: record.verified.clone(),
        verified_at: record.verified_at,
        spared: cx.goal().is_some_and(|it| it.revision.operation.is_some() && it.pool.operation_for(it.node).is_none()),
        drain_timeouts: match &record.cycle_setback {
            Some(Setback { fault, count, .. }) if fault.reason == Reason::DrainTimeout => *count,
            _ => 0,
        },
        retry: record.retry.clone(),
        reboots: record.reboots.as_ref().map(|it| it.seen.clone()).unwrap_or_default(),
    })
}

/// The job that the node is still at, as opposed to one that it has only kept the slot of.
fn open_job<'a>(cx: &Cx<'a>) -> Option<&'a Job> {
    cx.record.cycle.attempt().map(|it| &it.job).or(cx.record.cycle.open_check().map(|it| &it.job))
}

fn revision<'a>(cx: &Cx<'a>) -> Option<&'a Revision> {
    open_job(cx).map(|job| &job.revision).or_else(|| cx.pool?.revision())
}

fn phase(cx: &Cx) -> Phase {
    let owes = cx.goal().is_some_and(|goal| cx.owes(&goal));
    let target = cx.pool.filter(|pool| pool.revision().is_some()).and_then(|pool| pool.target());
    match (&cx.record.cycle, cx.record.cycle.open_check(), target) {
        (Cycle::Committed(attempt, _), ..) if committed::needs_reboot(cx, attempt) => Phase::Rebooting,
        (Cycle::Draining(_) | Cycle::Committed(..), ..) => Phase::Draining,
        (Cycle::RollingBack(..), ..) => Phase::RollingBack,
        (_, Some(check), _) if check.running == Running::Other(TargetRun::Earlier) => Phase::RollingBack,
        (_, Some(_), _) => Phase::Verifying,
        (.., Some(target)) if cx.is_booted(&target.digest) && owes => Phase::Staged,
        (.., Some(target)) if cx.is_booted(&target.digest) => Phase::UpToDate,
        (.., Some(target)) if cx.record.failed.contains_key(&target.digest) => Phase::RolledBack,
        (.., Some(_)) if cx.left_by_hand().is_some() => Phase::RolledBack,
        (.., Some(target)) if stage::is_ready(cx, target) => Phase::Staged,
        (.., Some(_)) => Phase::Staging,
        (.., None) if owes => Phase::Staged,
        (cycle, _, None) if cycle.check().is_some() => Phase::RolledBack,
        (.., None) if cx.record.staging.is_some() => Phase::Staged,
        (.., None) => Phase::UpToDate,
    }
}

pub fn fault(cx: &Cx) -> Option<Fault> {
    let record = cx.record;
    let failure = record.cycle.open_check().and(record.cycle.failure());
    if let Some(of_record) = recover::fault(cx) {
        let both = |it: &Fault| Fault::new(it.reason.clone(), format!("{}; {}", it.message, of_record.message));
        return failure.map(both).or(Some(of_record));
    }
    // Trouble with staging ends with its image. Trouble with the drain or the reboot does not.
    let stands = |it: &&Setback| {
        !matches!(it.fault.reason, Reason::StagingFailed | Reason::CannotLock)
            || revision(cx).is_some_and(|now| now.digest == it.revision.digest)
    };
    let setback = [&record.staging_setback, &record.cycle_setback].into_iter().flatten().find(stands);
    let last_tried = record.cycle.check().filter(|_| cx.view.is_none()).map(|check| &check.job.revision);
    // A node that has failed, and cannot follow its pool away from that image, says both.
    let stay = going_back::fault(cx).map(|stay| match failure {
        Some(failure) => Fault::new(stay.reason, format!("{}; {}", stay.message, failure.message)),
        None => stay,
    });
    disarming::fault(cx)
        .or(stay)
        .or_else(|| failure.cloned())
        .or_else(|| revision(cx).or(last_tried).and_then(|revision| record.failure(revision)).cloned())
        .or_else(|| cx.probation()?.0.doubts.fault.clone())
        .or_else(|| record.hook_fault.clone())
        .or_else(|| people::rollback(cx))
        .or_else(|| obstacles::refusal(cx))
        .or_else(|| obstacles::unfit(cx))
        .or_else(|| obstacles::foreign_rollback(cx))
        .or_else(|| cx.bootc_error().map(|error| Fault::new(Reason::BootcUnavailable, error)))
        .or_else(|| setback.map(|setback| setback.fault.clone()))
}

pub fn warning(cx: &Cx) -> Option<Fault> {
    rivals::warning(cx).or_else(|| people::staging(cx))
}

pub fn status_line(cx: &Cx, action: &Action) -> String {
    let mut line = match (cx.pool, cx.node, revision(cx)) {
        (Some(pool), _, Some(revision)) => format!("{} ({}, pool {})", phase(cx), revision.short(), pool.name),
        (Some(pool), ..) => format!("In pool {}", pool.name),
        _ if cx.record.cycle.job().is_some() => phase(cx).to_string(),
        (_, Some(node), _) if node.is_excluded() => format!("Excluded by the annotation {}", names::EXCLUDED),
        (_, Some(_), _) if cx.view.is_some() => "In no pool".into(),
        _ => "Idle".into(),
    };
    match action {
        Action::Wait { why: Some(why), .. } => {
            line += &format!(": waiting for {}", text::clip(&why.to_string(), MESSAGE_LIMIT))
        }
        Action::Inspect => line += ": asking bootc for its status",
        Action::Refresh(_) => line += ": reading from the API server",
        _ => {}
    }
    if let Some(Fault { reason, message }) = fault(cx) {
        line += &format!(". Degraded, {reason}: {message}");
    }
    line
}
