//! The way from the take to the commit. It is walked again before each later step, so every check is made again.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::{Fault, Reason, Slot, Target, text};

use crate::Action;
use crate::backoff::Backoff;
use crate::context::{Cx, Flow, wait};
use crate::host::{Backend, Gap, Images};
use crate::record::{Progress, Record, StagingState};
use crate::state::{Attempt, Cycle, Found};
use crate::steps::hooks::{self, Point, Stall};
use crate::steps::{cordon, drain, obstacles, reboot, slots, stage};
use crate::wait::Wait;

/// An API server that has just started honours no role until it has read them all. Longer means ours are gone.
const REFUSAL_WAIT: Duration = Duration::from_secs(30);
/// Each new try costs the node's pods an eviction, so tries soon become rare.
const FIRST_REDRAIN: Duration = Duration::from_secs(300);
const LAST_REDRAIN: Duration = Duration::from_secs(4 * 3600);
const LATE_DOWNLOAD: &str = "its download took longer than health.rebootTimeout";

/// Goes on once the node is drained, all is read afresh, and the slot is committed. No wait outlasts `timeout`.
pub fn commit<'a>(cx: &Cx<'a>, attempt: &Attempt, timeout: Duration) -> Flow<&'a Images> {
    let (job, hooks, revocable) = (&attempt.job, &cx.host.policy.hooks, is_revocable(cx));
    let deadline = revocable.then_some(attempt.since + timeout);
    let stall = |reason: Reason, why: Wait, until| match deadline {
        Some(deadline) if cx.now >= deadline => give_up(
            cx,
            Fault::new(reason, format!("gave its slot back after waiting {} for {why}", text::span(timeout))),
        ),
        _ => wait(why, until),
    };
    let run_hooks = |point, units| match hooks::run(cx, point, units)? {
        None => Continue(()),
        Some(Stall::Running(why)) => stall(Reason::HookFailed, why, deadline).map_continue(drop),
        Some(Stall::Failed(how)) => give_up(cx, Fault::new(Reason::HookFailed, how)),
    };

    let abort_at = cx.memory.timers.refused.filter(|_| revocable).map(|since| since + REFUSAL_WAIT);
    if cx.view.is_none() {
        if abort_at.is_none_or(|at| cx.now < at) {
            return stall(Reason::DrainTimeout, cx.missing_view(), deadline.into_iter().chain(abort_at).min());
        }
        cx.ask_cluster()?;
    }
    let (Some(node), Some(slot)) = (cx.node, cx.slot) else { return abort(cx) };
    note_blockers(cx, attempt)?;
    if revocable {
        reconsider(cx, attempt, slot)?;
    } else if let Some(pod) = drain::blocking_pod(cx, &attempt.blocking_pods) {
        // It is too late to abort for this pod, and it must not be evicted.
        return wait(pod, None);
    }
    // The agent of the next boot has to remove the label, and an old one would not.
    let has_old_agent = cx.images.and_then(|it| it.inspection.as_ref()?.gap) == Some(Gap::OldAgent);
    let edit = cordon::set(node, job.drain.exclude_from_load_balancers, !has_old_agent && !attempt.from_rollback);
    if edit.is_some() && !cordon::is_out(node) {
        cx.ask_cluster()?;
        let is_crowded = |goal| slots::is_over_budget(goal) || slots::crosses_zones(goal, slot);
        if cx.goal().is_none_or(|goal| is_crowded(goal) || drain::blocker(cx, goal.settings).is_some()) {
            return abort(cx);
        }
        cx.update_attempt(|it| it.found = found(cx, attempt, slot))?;
    }
    hooks::owe_after_uncordon(cx)?;
    edit.map_or(Continue(()), |edit| Break(Action::EditNode(edit)))?;
    run_hooks(Point::BeforeDrain, &hooks.before_drain)?;
    if let Some((why, until)) = drain::run(cx, node, &job.drain, deadline)? {
        return stall(Reason::DrainTimeout, why, until);
    }
    run_hooks(Point::BeforeReboot, &hooks.before_reboot)?;
    if let (Some(_), Some(target)) = (&cx.host.download, &job.target) {
        // bootc can stage an image and never exit.
        let ends = attempt.since + timeout;
        if cx.now < ends {
            return wait(Wait::Download(target.clone()), Some(ends));
        }
        // What cannot be taken back is better tried in this slot than by some later reboot.
        if !revocable && cx.images.is_some() {
            cx.ask_bootc()?;
            if cx.is_staged(&target.digest) {
                return cx.save(|record| record.staging.iter_mut().for_each(|it| it.state = StagingState::Complete));
            }
        }
        return fail_staging(cx, stage::Failure::new(&target.digest, LATE_DOWNLOAD));
    }
    let Some(images) = cx.images else {
        let why = cx.bootc_error().map_or(Wait::BootcStatus, |error| Wait::Bootc(error.into()));
        return stall(Reason::BootcUnavailable, why, deadline);
    };

    reboot::last_check(cx)?;
    let boot = cx.host.boot.name();
    // A slot that was offered again has lost its mark. An image that cannot be taken back still needs its reboot.
    if revocable && slot.committed.as_ref() != Some(&boot) {
        let is_off = slot.is_withdrawn() || cx.goal().is_some_and(slots::exceeds_step);
        return if is_off { abort(cx) } else { Break(Action::WriteSlot(slot.committed_in(&boot))) };
    }
    Continue(images)
}

fn found(cx: &Cx, attempt: &Attempt, slot: &Slot) -> Found {
    let unready = cx.pods().unwrap_or_default().iter().filter(|pod| !pod.ready);
    let is_alone = slot.terms.only_schedulable.as_ref() == Some(&cx.memory.view.node_name);
    Found {
        ailing: unready.filter_map(|pod| Some(pod.judged_as()?.uid.clone())).collect(),
        are_stranded: is_alone && (attempt.found.are_stranded || drain::has_workload(cx, &attempt.job.drain)),
    }
}

/// Whether an abort could take back what has been staged.
pub fn is_revocable(cx: &Cx) -> bool {
    let is_stuck = cx.images.is_none_or(|images| images.backend == Backend::Composefs && images.rollback.is_none());
    let staging = cx.record.staging.as_ref().filter(|staging| staging.in_slot && is_stuck);
    !staging.is_some_and(|staging| cx.host.download.is_some() || cx.is_staged(&staging.digest))
}

/// A node that has lost its pool can be claimed by another, whose selectors were not written for this cycle.
fn note_blockers(cx: &Cx, attempt: &Attempt) -> Flow {
    let settings = cx.pool.filter(|pool| pool.name == attempt.job.pool).and_then(|pool| pool.settings.as_ref().ok());
    settings.map_or(Continue(()), |it| cx.update_attempt(|own| own.blocking_pods.clone_from(&it.rules.blocking_pods)))
}

/// Aborts unless the pool, the slot and the host still want this attempt, and follows edits of the pool.
fn reconsider(cx: &Cx, Attempt { job, operation, blocking_pods, from_rollback, .. }: &Attempt, slot: &Slot) -> Flow {
    // Slow downloads can halt a pool, and the halt ends with them. Without a backoff, the drains would go on for ever.
    if slot.is_withdrawn() && slot.degraded.is_some() && cx.host.download.is_some() {
        return give_up(cx, Fault::new(Reason::StagingFailed, LATE_DOWNLOAD));
    }
    let goal = cx.work().filter(|goal| *goal.revision == job.revision && slots::may_use(*goal, slot));
    let Some(goal) = goal else { return abort(cx) };
    // An index can turn out to be the booted image only now. What else the node owes then needs an attempt of its own.
    let is_outdated = job.target.as_ref().is_some_and(|old| goal.image.is_none_or(|new| new.signed && !old.signed));
    if is_outdated || goal.operation.is_some_and(|new| Some(new) != operation.as_ref()) {
        return abort(cx);
    }
    // `/etc` has changed since the take. The next attempt stages the image instead.
    if *from_rollback && cx.images.is_some_and(|images| !images.etc_lost.is_empty()) {
        return abort(cx);
    }
    let can_lock = cx.images.is_some_and(|images| images.can_lock);
    let is_here = |it: &Target| stage::is_trusted(cx, it) || (*from_rollback && cx.is_rollback(&it.digest));
    if let Some(target) = job.target.as_ref().filter(|target| can_lock && !is_here(target)) {
        return fail_staging(cx, stage::Failure::new(&target.digest, "something removed or replaced it"));
    }
    let is_blocked = obstacles::first(cx, goal).or_else(|| drain::blocking_pod(cx, blocking_pods)).is_some();
    if is_blocked || obstacles::refusal(cx).is_some() {
        return abort(cx);
    }
    cx.update_attempt(|it| (it.job.drain, it.job.health) = (goal.settings.drain.clone(), goal.settings.health.clone()))
}

pub fn abort<T>(cx: &Cx) -> Flow<T> {
    cx.save(call_off)
}

/// Aborts, and backs off.
pub fn give_up<T>(cx: &Cx, fault: Fault) -> Flow<T> {
    cx.save(|record| back_off(cx, record, fault))
}

/// In a slot, this costs the attempt.
pub fn fail_staging<T>(cx: &Cx, failure: stage::Failure) -> Flow<T> {
    if cx.record.cycle.attempt().is_none() {
        return stage::back_off(cx, failure);
    }
    cx.save(|record| {
        stage::distrust(record);
        back_off(cx, record, failure.fault);
    })
}

fn back_off(cx: &Cx, record: &mut Record, fault: Fault) {
    let Some(Attempt { job, .. }) = cx.record.cycle.attempt() else { return };
    let first = if fault.reason == Reason::DrainTimeout { job.drain.timeout.min(FIRST_REDRAIN) } else { FIRST_REDRAIN };
    let backoff = Backoff { first, most: LAST_REDRAIN };
    record.cycle_setback = Some(cx.setback(&record.cycle_setback, job.revision.clone(), fault, &backoff));
    call_off(record);
}

fn call_off(record: &mut Record) {
    record.operations.retain(|_, progress| *progress != Progress::Started);
    record.cycle = match std::mem::take(&mut record.cycle) {
        Cycle::Committed(attempt, before) if attempt.job.target.is_some() => Cycle::Disarming(attempt, before),
        Cycle::Draining(attempt) | Cycle::Committed(attempt, _) => attempt.called_off(),
        other => other,
    };
}
