//! What the agent says about itself: the report on its Node, and its status line.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::report::{FORMAT, MESSAGE_LIMIT};
use rollout_api::{Fault, NodeView, Phase, Reason, Report, Reported, Revision, names, text};

use crate::context::Cx;
use crate::host::Deployment;
use crate::record::{Setback, Trial};
use crate::{Action, Op, Uptime, lock, operation, pace, policy, rivals, stage};

/// A drain changes what it waits for with every pod. That alone is reported no more often than this.
const WAITING_INTERVAL: Duration = Duration::from_secs(2);

/// Puts a report ahead of `action` if the Node says something else.
///
/// This also fences the cordon. A cordon's version or premise is of a Node that shows a disruptive phase, and the slot
/// is released only once it shows none. So a cordon that timed out cannot land after the release.
pub fn before(cx: &Cx, action: Action) -> Action {
    // Outside a cycle, only the pool can say which revision a report is about.
    let in_cycle = cx.record.attempt.is_some() || open_trial(cx).is_some();
    let Some(node) = cx.node.filter(|_| (cx.view.is_some() || in_cycle) && !cx.host.shutting_down) else {
        return action;
    };
    let old = node.report.get();
    let waiting_for = match &action {
        Action::Wait { why, .. } => why.as_ref().map(|why| text::clip(why, MESSAGE_LIMIT)),
        Action::WriteSlot(_)
        | Action::EditNode(_)
        | Action::Evict(_)
        | Action::StartHook { .. }
        | Action::Bootc(Op::Unlock | Op::UnlockSoft)
        | Action::Reboot
        | Action::SoftReboot => old.filter(|old| old.phase == phase(cx)).and_then(|old| old.waiting_for.clone()),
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
    let only_waits_anew =
        |old: &Report| is_on(node, Some(&Report { waiting_for: old.waiting_for.clone(), ..new.clone() }));
    let rested = cx.memory.reported_at.map(|at| at + WAITING_INTERVAL).filter(|due| cx.now < *due);
    // The pool must hear at once of a fault, and of a node that it would wrongly count as updated or as out.
    let is_quiet = |report: &Report| report.fault.is_none() && !report.phase.is_disruptive();
    let misleads = |old: &Report| old.phase == Phase::UpToDate && old.revision == new.revision;
    let is_routine = cx.record.claim.is_none()
        && is_quiet(new)
        && !matches!(node.report, Reported::Unreadable(_))
        && old.is_none_or(|old| is_quiet(old) && old.boot == new.boot && !misleads(old));
    pace::put_off_until(cx).filter(|_| is_routine).or(rested.filter(|_| old.is_some_and(only_waits_anew)))
}

fn is_on(node: &NodeView, report: Option<&Report>) -> bool {
    !matches!(node.report, Reported::Unreadable(_))
        && node.report.get() == report
        && node.labels.get(names::PHASE).cloned() == report.map(|report| report.phase.to_string())
        && node.degraded == report.map(Report::condition)
}

pub fn report(cx: &Cx, old: Option<&Report>, waiting_for: Option<String>) -> Option<Report> {
    let record = cx.record;
    let cycle = record.attempt.as_ref().map(|it| &it.pool).or(record.trial.as_ref().map(|it| &it.pool));
    // A node that has left the pool still belongs to it while it holds the slot, but has nothing more to say.
    let member = cx.pool.filter(|_| cycle.is_some() || cx.is_selected);
    let name = |deployment: &Deployment| deployment.reference.clone();
    let (booted, staged, rollback) = match cx.images {
        Some(it) => (Some(name(&it.booted)), it.staged.as_ref().map(name), it.rollback.as_ref().map(name)),
        None if cx.bootc_error().is_some() => (None, None, None),
        None => old.map(|old| (old.booted.clone(), old.staged.clone(), old.rollback.clone())).unwrap_or_default(),
    };
    let (phase, revision) = (phase(cx), revision(cx));
    let unchanged = old.filter(|old| old.phase == phase && old.revision.as_ref() == revision);
    Some(Report {
        version: FORMAT,
        pool: member.map(|pool| &pool.name).or(cycle)?.clone(),
        revision: revision.cloned(),
        phase,
        since: unchanged.and_then(|old| old.since).or(Timestamp::from_second(cx.host.time_of_day.as_second()).ok()),
        waiting_for,
        booted,
        staged,
        rollback,
        slot: cycle.and(record.claim.as_ref()).filter(|claim| claim.tried_at.is_none()).map(|claim| claim.slot.clone()),
        boot: cx.host.boot.name(),
        agent_version: env!("CARGO_PKG_VERSION").into(),
        fault: fault(cx),
        warning: warning(cx),
        failed: record.failed.keys().cloned().collect(),
        verified: record.verified.clone(),
        spared: cx.goal().is_some_and(|it| it.revision.operation.is_some() && it.pool.operation_for(it.node).is_none()),
        retry: record.retry.clone(),
    })
}

/// The trial that the node is still in, as opposed to one that it has only kept the slot of.
fn open_trial<'a>(cx: &Cx<'a>) -> Option<&'a Trial> {
    cx.record.trial.as_ref().filter(|trial| !trial.is_parked())
}

fn revision<'a>(cx: &Cx<'a>) -> Option<&'a Revision> {
    let attempt = cx.record.attempt.as_ref().map(|attempt| &attempt.revision);
    attempt.or(open_trial(cx).map(|trial| &trial.revision)).or_else(|| cx.pool?.revision())
}

fn phase(cx: &Cx) -> Phase {
    let owes = cx.goal().is_some_and(|goal| cx.owes(&goal));
    let target = cx.pool.filter(|pool| pool.revision().is_some()).and_then(|pool| pool.target());
    match (&cx.record.attempt, open_trial(cx), target) {
        (Some(attempt), ..) if attempt.before.is_some() && operation::needs_reboot(cx, attempt) => Phase::Rebooting,
        (Some(_), ..) => Phase::Draining,
        (_, Some(trial), _) if trial.is_rolling_back() || (trial.ran_target && trial.on_target == Some(false)) => {
            Phase::RollingBack
        }
        (_, Some(_), _) => Phase::Verifying,
        (.., Some(target)) if cx.is_booted(&target.digest) => {
            if owes {
                Phase::Staged
            } else {
                Phase::UpToDate
            }
        }
        (.., Some(target)) if cx.record.failed.contains_key(&target.digest) => Phase::RolledBack,
        (.., Some(target)) if stage::is_ready(cx, target) => Phase::Staged,
        (.., Some(_)) => Phase::Staging,
        (.., None) if owes => Phase::Staged,
        (.., None) if cx.record.trial.is_some() => Phase::RolledBack,
        (.., None) if cx.record.staging.is_some() => Phase::Staged,
        (.., None) => Phase::UpToDate,
    }
}

pub fn fault(cx: &Cx) -> Option<Fault> {
    let record = cx.record;
    let lost = |error| {
        let kept = "the file is kept in /var/lib/bootc-rollout";
        Fault::new(Reason::RecordUnreadable, format!("state.json could not be read ({error}); {kept}"))
    };
    // Trouble with staging ends with its image. Trouble with the drain or the reboot does not.
    let stands = |it: &&Setback| {
        !matches!(it.fault.reason, Reason::StagingFailed | Reason::CannotLock)
            || revision(cx).is_some_and(|now| now.digest == it.revision.digest)
    };
    let setback = [&record.staging_setback, &record.cycle_setback].into_iter().flatten().find(stands);
    let last_tried = record.trial.as_ref().filter(|_| cx.view.is_none()).map(|trial| &trial.revision);
    (record.lost.as_ref().map(lost))
        .or_else(|| lock::fault(cx))
        .or_else(|| open_trial(cx).and_then(|trial| trial.failure.clone()))
        .or_else(|| revision(cx).or(last_tried).and_then(|revision| record.failure(revision)).cloned())
        .or_else(|| record.hook_fault.clone())
        .or_else(|| policy::refusal(cx))
        .or_else(|| lock::has_foreign_rollback(cx).then(|| rivals::queued_rollback(cx.host.has_greenboot)))
        .or_else(|| cx.bootc_error().map(|error| Fault::new(Reason::BootcUnavailable, error)))
        .or_else(|| setback.map(|setback| setback.fault.clone()))
}

pub fn warning(cx: &Cx) -> Option<Fault> {
    cx.host.has_greenboot.then(rivals::greenboot)
}

pub fn status_line(cx: &Cx, action: &Action) -> String {
    let in_cycle = cx.record.attempt.is_some() || cx.record.trial.is_some();
    let mut line = match (cx.pool, cx.node, revision(cx)) {
        (Some(pool), _, Some(revision)) => format!("{} ({}, pool {})", phase(cx), revision.short(), pool.name),
        (Some(pool), ..) => format!("In pool {}", pool.name),
        _ if in_cycle => phase(cx).to_string(),
        (_, Some(node), _) if node.is_excluded() => format!("Excluded by the annotation {}", names::EXCLUDED),
        (_, Some(_), _) if cx.view.is_some() => "In no pool".into(),
        _ => "Idle".into(),
    };
    match action {
        Action::Wait { why: Some(why), .. } => line += &format!(": waiting for {}", text::clip(why, MESSAGE_LIMIT)),
        Action::Inspect => line += ": asking bootc for its status",
        Action::Refresh(_) => line += ": reading from the API server",
        _ => {}
    }
    if let Some(Fault { reason, message }) = fault(cx) {
        line += &format!(". Degraded, {reason}: {message}");
    }
    line
}
