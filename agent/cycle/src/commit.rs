//! An attempt: cordon, drain, commit, arm, reboot. Every check is made again at each step.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::{Fault, Reason, Slot, Target, text};

use crate::context::{Cx, Decision, Flow, wait};
use crate::hooks::{self, Point, Stall};
use crate::host::{Backend, Images};
use crate::memory::Backoff;
use crate::record::{Attempt, Before, Record, Setback};
use crate::{Action, Op, acquire, cordon, drain, health, lock, operation, policy, stage};

/// logind announces a shutdown at once. One that has not begun after this long is not coming.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(120);
/// The node is drained, so asking logind again costs nothing.
const REBOOT_RETRY: Duration = Duration::from_secs(30);
/// An API server that has just started honours no role until it has read them all. Longer means ours are gone.
const REFUSAL_WAIT: Duration = Duration::from_secs(30);
/// Each new try costs the node's pods an eviction, so tries soon become rare.
const FIRST_REDRAIN: Duration = Duration::from_secs(300);
const LAST_REDRAIN: Duration = Duration::from_secs(4 * 3600);

pub fn run(cx: &Cx, attempt: &Attempt) -> Decision {
    if operation::is_running(cx, attempt) {
        operation::run(cx, attempt)?;
    }
    let revocable = !lock::is_irrevocable(cx);
    await_shutdown(cx)?;
    if let Some((_, refusal)) = cx.memory.reboot.as_ref().filter(|_| revocable) {
        let why = refusal.as_deref().unwrap_or("no shutdown began");
        return give_up(cx, attempt, Reason::RebootRefused, &format!("logind did not reboot the host: {why}"));
    }
    await_logind(cx)?;
    let deadline = revocable.then_some(attempt.since + attempt.drain.timeout);
    let stall = |reason: Reason, why: &str, until| match deadline {
        Some(deadline) if cx.now >= deadline => {
            let waited = text::span(attempt.drain.timeout);
            give_up(cx, attempt, reason, &format!("gave its slot back after waiting {waited} for {why}"))
        }
        _ => wait(why, until),
    };
    let run_hooks = |point, units| match hooks::run(cx, point, units)? {
        None => Continue(()),
        Some(Stall::Running(why)) => stall(Reason::HookFailed, &why, deadline).map_continue(|never| match never {}),
        Some(Stall::Failed(how)) => give_up(cx, attempt, Reason::HookFailed, &how),
    };
    let hooks = &cx.host.policy.hooks;

    let abort_at = cx.memory.timers.refused.filter(|_| revocable).map(|since| since + REFUSAL_WAIT);
    if cx.view.is_none() {
        if abort_at.is_none_or(|at| cx.now < at) {
            return stall(Reason::DrainTimeout, &cx.missing_view(), deadline.into_iter().chain(abort_at).min());
        }
        cx.ask_cluster()?;
    }
    let (Some(node), Some(slot)) = (cx.node, cx.slot) else { return abort(cx) };
    note_blockers(cx, attempt)?;
    if revocable {
        check(cx, attempt, slot)?;
    } else if let Some(pod) = drain::blocking_pod(cx, &attempt.blocking_pods) {
        // It is too late to abort for this pod, and it must not be evicted.
        return wait(drain::describe_blocking(pod), None);
    }
    if let Some(edit) = cordon::set(node, attempt.drain.exclude_from_load_balancers) {
        if !cordon::is_out(node) {
            cx.ask_cluster()?;
            let is_crowded = |goal| acquire::is_over_budget(goal) || acquire::crosses_zones(goal, slot);
            if cx.goal().is_none_or(|goal| is_crowded(goal) || drain::blocker(cx, goal.settings).is_some()) {
                return abort(cx);
            }
        }
        hooks::owe_after_uncordon(cx)?;
        return Break(Action::EditNode(edit));
    }
    hooks::owe_after_uncordon(cx)?;
    run_hooks(Point::BeforeDrain, &hooks.before_drain)?;
    if let Some(pending) = drain::run(cx, node, &attempt.drain, deadline)? {
        return stall(Reason::DrainTimeout, &pending.why, pending.until);
    }
    run_hooks(Point::BeforeReboot, &hooks.before_reboot)?;
    if let (Some(_), Some(target)) = (&cx.host.download, &attempt.target) {
        return wait(format!("the download of {target}"), None);
    }
    let Some(images) = cx.images else {
        return stall(Reason::BootcUnavailable, &format!("bootc: {}", cx.bootc_error().unwrap_or_default()), deadline);
    };

    last_check(cx)?;
    let boot = cx.host.boot.name();
    // A slot that was offered again has lost its mark. An image that cannot be taken back still needs its reboot.
    if revocable && slot.committed.as_ref() != Some(&boot) {
        return if slot.is_withdrawn() { abort(cx) } else { Break(Action::WriteSlot(slot.committed_in(&boot))) };
    }
    let Some(before) = &attempt.before else { return note_commit(cx, attempt, images) };
    note_restarts(cx, attempt, before)?;
    operation::run(cx, attempt)?;
    let Some(target) = &attempt.target else {
        return if operation::needs_reboot(cx, attempt) { Break(Action::Reboot) } else { abort(cx) };
    };
    arm(cx, attempt, target, images)?;
    Break(if may_be_soft(cx, attempt) && cx.host.has_next_root { Action::SoftReboot } else { Action::Reboot })
}

/// If the first try did not bring the target, the second is a full reboot.
fn may_be_soft(cx: &Cx, attempt: &Attempt) -> bool {
    let is_allowed = cx.host.can_soft_reboot && cx.goal().is_some_and(|goal| goal.settings.allow_soft_reboot);
    is_allowed && !attempt.is_second && !operation::needs_full_reboot(cx, attempt)
}

/// bootc first, as it can be slow. Then the cluster, with the pods listed after the cordon was seen.
pub fn last_check(cx: &Cx) -> Flow {
    cx.ask_bootc()?;
    cx.ask_cluster()?;
    if cx.view.is_some() && cx.node.is_some() && !cx.memory.fresh.cordoned { cx.refresh() } else { Continue(()) }
}

/// Goes on unless logind has accepted a reboot that may still begin.
pub fn await_shutdown(cx: &Cx) -> Flow {
    match cx.memory.reboot {
        Some((at, None)) if cx.now < at + SHUTDOWN_WAIT => wait("the host to shut down", Some(at + SHUTDOWN_WAIT)),
        _ => Continue(()),
    }
}

/// For a reboot that cannot be called off. Goes on unless logind has just refused it.
pub fn await_logind(cx: &Cx) -> Flow {
    match &cx.memory.reboot {
        Some((at, Some(refusal))) if cx.now < *at + REBOOT_RETRY => {
            wait(format!("logind to allow the reboot: {refusal}"), Some(*at + REBOOT_RETRY))
        }
        _ => Continue(()),
    }
}

/// A node that has lost its pool can be claimed by another, whose selectors were not written for this cycle.
fn note_blockers(cx: &Cx, attempt: &Attempt) -> Flow {
    let settings = cx.pool.filter(|pool| pool.name == attempt.pool).and_then(|pool| pool.settings.as_ref().ok());
    match settings.map(|it| &it.rules.blocking_pods).filter(|selectors| **selectors != attempt.blocking_pods) {
        Some(new) => cx.save(|record| record.attempt = Some(Attempt { blocking_pods: new.clone(), ..attempt.clone() })),
        None => Continue(()),
    }
}

/// Aborts unless the pool, the slot and the host still want this attempt, and follows edits of the pool.
fn check(cx: &Cx, attempt: &Attempt, slot: &Slot) -> Flow {
    // Slow downloads can halt a pool, and the halt ends with them. Without a backoff, the drains would go on for ever.
    if slot.is_withdrawn() && slot.degraded.is_some() && cx.host.download.is_some() {
        return give_up(cx, attempt, Reason::StagingFailed, "its download took longer than health.rebootTimeout");
    }
    let goal = cx.work().filter(|goal| *goal.revision == attempt.revision && acquire::may_use(*goal, slot));
    let Some(goal) = goal else { return abort(cx) };
    let signs_more = goal.image.zip(attempt.target.as_ref()).is_some_and(|(new, old)| new.signed && !old.signed);
    // An index can turn out to be the booted image only now. What else the node owes then needs an attempt of its own.
    let needs_no_image = attempt.target.is_some() && goal.image.is_none();
    if signs_more
        || needs_no_image
        || goal.operation.is_some_and(|operation| Some(operation) != attempt.operation.as_ref())
    {
        return abort(cx);
    }
    let can_lock = cx.images.is_some_and(|images| images.can_lock);
    if let Some(target) = attempt.target.as_ref().filter(|target| can_lock && !stage::is_trusted(cx, target)) {
        return stage::fail(cx, &target.digest, Reason::StagingFailed, "something removed or replaced it");
    }
    if acquire::obstacle(cx, goal).is_some()
        || drain::blocking_pod(cx, &attempt.blocking_pods).is_some()
        || policy::refusal(cx).is_some()
    {
        return abort(cx);
    }
    let (drain, health) = (&goal.settings.drain, &goal.settings.health);
    if (drain, health) != (&attempt.drain, &attempt.health) {
        let attempt = Attempt { drain: drain.clone(), health: health.clone(), ..attempt.clone() };
        return cx.save(|record| record.attempt = Some(attempt));
    }
    Continue(())
}

fn note_commit(cx: &Cx, attempt: &Attempt, images: &Images) -> Decision {
    // A node that is not yet well again owes the pods that were Ready before its last cycle too.
    let unwell = cx.record.trial.as_ref().filter(|trial| !trial.is_parked());
    let mut residents = unwell.map(|trial| trial.before.residents.clone()).unwrap_or_default();
    health::note_starts(cx, &mut residents);
    residents.extend(health::residents(cx));
    let target_was_rollback = attempt.target.as_ref().is_some_and(|target| cx.is_rollback(&target.digest));
    let before = Before { booted: Some(images.booted.clone()), target_was_rollback, residents };
    cx.save(|record| {
        record.attempt = Some(Attempt { before: Some(before), ..attempt.clone() });
        record.armed |= attempt.target.is_some();
        // The new image may bring hooks of its own.
        record.owes_after_uncordon = true;
        record
            .cycle_setback
            .take_if(|setback| matches!(setback.fault.reason, Reason::DrainTimeout | Reason::HookFailed));
    })
}

/// A pod can restart during an operation or a download, and must not seem to have started in the next boot.
fn note_restarts(cx: &Cx, attempt: &Attempt, noted: &Before) -> Flow {
    let mut before = noted.clone();
    health::note_starts(cx, &mut before.residents);
    if before == *noted {
        return Continue(());
    }
    cx.save(|record| record.attempt = Some(Attempt { before: Some(before), ..attempt.clone() }))
}

/// Goes on once the next boot is the target and nothing else.
fn arm(cx: &Cx, attempt: &Attempt, target: &Target, images: &Images) -> Flow {
    let digest = &target.digest;
    stage::note_if_booted(cx, target, images)?;
    let op = if stage::is_trusted(cx, target) {
        match (images.rollback_queued, images.staged_locked) {
            (true, _) => return abort(cx),
            (false, true) if may_be_soft(cx, attempt) => cx.run(Op::UnlockSoft).map_continue(|_| Op::Unlock)?,
            (false, true) => Op::Unlock,
            (false, false) => return Continue(()),
        }
    } else if stage::is_half_staged(cx, digest) {
        return stage::fail(cx, digest, Reason::StagingFailed, "its download was cut short");
    } else if images.backend == Backend::Composefs && cx.is_rollback(digest) {
        // composefs refuses to stage the image of its rollback entry.
        if images.rollback_queued && images.staged.is_none() {
            return Continue(());
        }
        Op::ToggleRollback
    } else {
        return stage::start_download(cx, target, true);
    };
    let (error, _) = cx.run(op)?;
    give_up(cx, attempt, Reason::StagingFailed, &format!("{} could not be made the next boot: {error}", digest.short()))
}

fn abort<T>(cx: &Cx) -> Flow<T> {
    cx.save(Record::abort)
}

fn give_up<T>(cx: &Cx, attempt: &Attempt, reason: Reason, message: &str) -> Flow<T> {
    let setback = setback(cx, attempt, Fault::new(reason, message));
    cx.save(|record| {
        record.abort();
        record.cycle_setback = Some(setback);
    })
}

pub fn setback(cx: &Cx, attempt: &Attempt, fault: Fault) -> Setback {
    let first =
        if fault.reason == Reason::DrainTimeout { attempt.drain.timeout.min(FIRST_REDRAIN) } else { FIRST_REDRAIN };
    cx.setback(&cx.record.cycle_setback, attempt.revision.clone(), fault, &Backoff { first, most: LAST_REDRAIN })
}
