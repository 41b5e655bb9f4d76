//! A trial: what happens from the new boot until the node releases its slot.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::settings::Health;
use rollout_api::{Fault, Pool, Reason, names, text};

use crate::context::{Cx, Decision, Flow, Goal, wait};
use crate::health::{self, Verdict};
use crate::hooks::{self, Point};
use crate::record::{FailedJob, Rollback, Trial};
use crate::{Action, Uptime, acquire, cordon, drain, rollback};

/// Each boot starts `health.timeout` anew, so an image that keeps crashing the host would never meet it.
const MOST_RESTARTS: u32 = 3;

pub fn run(cx: &Cx, trial: &Trial) -> Decision {
    observe(cx, trial)?;
    follow_pool(cx, trial)?;
    mark_slot(cx, trial)?;
    if trial.is_rolling_back() {
        return rollback::run(cx, trial);
    }
    if trial.on_target == Some(false) && trial.failure.is_none() {
        return missed_target(cx, trial);
    }
    if trial.is_parked() && !cx.node.is_some_and(cordon::is_out) {
        return parked(cx);
    }
    let (why, is_seen, rerun_at) = match health::verdict(cx, trial) {
        Verdict::Healthy => match hooks::run_until_passed(cx, Point::Health, &cx.host.policy.hooks.health)? {
            None => return return_to_service(cx, trial),
            Some((why, until)) => (why, true, until),
        },
        Verdict::Unhealthy(why) => (why, true, health::daemons_excused_at(cx, trial).filter(|at| cx.now < *at)),
        Verdict::Unknown(why) => (why, false, None),
    };

    // A node that was seen healthy has not failed just because the API server is away during its soak.
    let has_failed = is_seen || !trial.in_service;
    let deadline = deadline(cx, trial);
    if trial.failure.is_none() && has_failed && cx.now >= deadline {
        cx.ask_cluster()?;
        let reason = if cx.bootc_error().is_some() { Reason::BootcUnavailable } else { Reason::HealthCheckFailed };
        let (target, waited) = (trial.revision.short(), text::span(trial.health.timeout));
        let message = match trial.restarts {
            MOST_RESTARTS.. => {
                format!("on {target}, the host restarted {} times before it was found healthy", trial.restarts)
            }
            _ if trial.in_service => {
                format!("on {target}, did not stay healthy through its soak, and waited for {why}")
            }
            _ => format!("on {target}, waited {waited} for {why}"),
        };
        return fail(cx, trial, reason, &message);
    }
    if trial.failure.is_some() && trial.on_target == Some(true) && has_failed {
        if trial.in_service {
            return cx.save_trial(|trial| trial.in_service = false);
        }
        rollback::start(cx, trial)?;
    }
    keep_cordon(cx, trial)?;
    match cx.work().filter(|_| trial.failure.is_some()) {
        Some(goal) => no_later_than(rerun_at, acquire::advance(cx, goal)),
        None => {
            acquire::give_up_claim(cx)?;
            no_later_than(rerun_at, wait(why, Some(deadline).filter(|deadline| cx.now < *deadline)))
        }
    }
}

/// When a node that is not healthy has failed. One that has been healthy has time to recover, but not again and again.
fn deadline(cx: &Cx, trial: &Trial) -> Uptime {
    let Health { timeout, soak, .. } = trial.health;
    match cx.memory.timers.relapsed {
        _ if trial.restarts >= MOST_RESTARTS => trial.since,
        Some(relapsed) => relapsed.min(trial.since + soak) + timeout,
        None => trial.since + timeout,
    }
}

fn no_later_than(wake: Option<Uptime>, decision: Decision) -> Decision {
    match decision {
        Break(Action::Wait { why, until }) => Break(Action::Wait { why, until: until.into_iter().chain(wake).min() }),
        other => other,
    }
}

/// Notes what a rollback must know even if the cluster is out of reach by then.
fn observe(cx: &Cx, trial: &Trial) -> Flow {
    let mut seen = trial.clone();
    if seen.on_target.is_none() && cx.images.is_some() {
        let on_target = !trial.spoiled && trial.digest().is_none_or(|digest| cx.is_booted(digest));
        seen.on_target = Some(on_target);
        // A boot loader or greenboot that falls back leaves the target as the rollback entry.
        seen.ran_target |=
            on_target || (trial.digest().is_some_and(|it| cx.is_rollback(it)) && !trial.before.target_was_rollback);
        seen.may_try_again &= !seen.ran_target;
        if seen.rollback == Rollback::Queued {
            seen.rollback = Rollback::Spent;
            if on_target {
                seen.failure = Some(rollback::fault(trial, "the host booted the same image again"));
            }
        }
    }
    // What was read counts even if the link has broken since.
    let last = Cx { node: cx.memory.view.node.as_ref(), ..*cx };
    if last.node.is_some_and(|node| !node.unschedulable || drain::has_workload(&last, &trial.drain)) {
        seen.drained = false;
    }
    let has_lost_slot = (cx.view.is_some() && cx.slot.is_none()) || cx.node.is_some_and(|node| node.is_excluded());
    if has_lost_slot || seen.on_target == Some(false) {
        seen.rollback = Rollback::Spent;
    }
    if seen == *trial { Continue(()) } else { cx.save_trial(|trial| *trial = seen) }
}

/// Settings that were written for another image do not judge this one.
fn follow_pool(cx: &Cx, trial: &Trial) -> Flow {
    let applies = |goal: &Goal| goal.revision.digest == trial.revision.digest || trial.on_target == Some(false);
    match cx.goal().filter(applies).map(|goal| goal.settings) {
        Some(new) if (&new.drain, &new.health) != (&trial.drain, &trial.health) => {
            cx.save_trial(|trial| (trial.drain, trial.health) = (new.drain.clone(), new.health.clone()))
        }
        _ => Continue(()),
    }
}

/// The slot says whether a failure stands, so that other agents halt without the coordinator.
fn mark_slot(cx: &Cx, trial: &Trial) -> Flow {
    let (Some(slot), Some(_)) = (cx.slot, &trial.failure) else { return Continue(()) };
    match slot.revision.as_ref().and_then(|revision| cx.record.failure(revision)) {
        Some(fault) if slot.degraded.is_none() => {
            // The coordinator may have cleared the mark for a retry that the watch has yet to bring.
            if slot.is_standing_by() {
                cx.ask_cluster()?;
            }
            Break(Action::WriteSlot(slot.degraded_by(fault.reason.clone(), cx.record.retry.clone())))
        }
        // The coordinator's mark of a silence would be held against the image, and outlast this operation.
        Some(Fault { reason: reason @ Reason::OperationFailed, .. })
            if slot.degraded.as_ref().is_some_and(|mark| mark.reason != *reason) =>
        {
            Break(Action::WriteSlot(slot.degraded_by(reason.clone(), cx.record.retry.clone())))
        }
        None if !slot.is_standing_by() => Break(Action::WriteSlot(slot.standing_by())),
        _ => Continue(()),
    }
}

fn missed_target(cx: &Cx, trial: &Trial) -> Decision {
    let target = trial.revision.short();
    if trial.ran_target {
        return fail(
            cx,
            trial,
            Reason::HealthCheckFailed,
            &format!("{target} was installed, but the host left it again"),
        );
    }
    let deadline = trial.since + trial.health.timeout;
    if trial.may_try_again && cx.now < deadline {
        if cx.view.is_none() {
            return wait(cx.missing_view(), Some(deadline));
        }
        let is_open = |goal: &Goal| cx.slot.is_some_and(|slot| slot.is_open_for(goal.pool));
        if let Some(goal) = cx.work().filter(|goal| *goal.revision == trial.revision).filter(is_open) {
            keep_cordon(cx, trial)?;
            return no_later_than(Some(deadline), acquire::advance(cx, goal));
        }
    }
    let cause = cx.images.and_then(|images| images.finalize_error.as_deref());
    let cause = cause.unwrap_or("see the end of `journalctl -b -1` there");
    fail(cx, trial, Reason::TargetNotBooted, &format!("the host rebooted, but not into {target}; {cause}"))
}

fn fail(cx: &Cx, trial: &Trial, reason: Reason, message: &str) -> Decision {
    let fault = Fault::new(reason, message);
    cx.save(|record| {
        match trial.digest() {
            Some(digest) => drop(record.failed.insert(digest.clone(), fault.clone())),
            None => record.failed_job = Some(FailedJob { revision: trial.revision.clone(), fault: fault.clone() }),
        }
        record.trial = Some(Trial { failure: Some(fault), may_try_again: false, ..trial.clone() });
    })
}

pub fn keep_cordon(cx: &Cx, trial: &Trial) -> Flow {
    let node = cx.node.filter(|node| cx.slot.is_some() && !trial.in_service && !node.is_excluded());
    match node.and_then(|node| cordon::set(node, trial.drain.exclude_from_load_balancers)) {
        Some(edit) => {
            hooks::owe_after_uncordon(cx)?;
            Break(Action::EditNode(edit))
        }
        None => Continue(()),
    }
}

fn return_to_service(cx: &Cx, trial: &Trial) -> Decision {
    if !trial.in_service {
        cx.ask_node()?;
        return cx.save(|record| {
            record.trial = Some(Trial { in_service: true, drained: false, ..trial.clone() });
            record.tolerating.clear();
        });
    }
    // With nothing to wait for in service, one patch lifts the cordon and the guards against autoscalers.
    let stays =
        trial.failure.is_some() || !trial.health.soak.is_zero() || !cx.host.policy.hooks.after_uncordon.is_empty();
    if let Some(edit) = cx.node.and_then(if stays { cordon::lift } else { cordon::restore }) {
        cx.ask_node()?;
        return Break(Action::EditNode(edit));
    }
    hooks::after_uncordon(cx)?;
    let soaked = cx.memory.timers.healthy.unwrap_or(cx.now) + trial.health.soak;
    if cx.now < soaked {
        return wait(format!("the end of its {} soak", text::span(trial.health.soak)), Some(soaked));
    }
    cx.ask_node()?;
    cx.save(|record| {
        record.trial = None;
        record.failed.retain(|digest, _| Some(digest) != trial.digest());
        (record.failed_job, record.verified) = (None, Some(trial.revision.clone()));
    })
}

pub fn is_soaking(cx: &Cx) -> bool {
    let trial = cx.record.trial.as_ref().filter(|trial| trial.in_service && cx.record.attempt.is_none());
    trial.is_some_and(|trial| health::verdict(cx, trial) == Verdict::Healthy) && !cx.node.is_some_and(cordon::is_out)
}

/// In service on the old image. The slot is kept, or the bad image would go on to the next node.
fn parked(cx: &Cx) -> Decision {
    hooks::end_others(cx)?;
    hooks::after_uncordon(cx)?;
    if cx.view.is_none() || (cx.node.is_none() && cx.slot.is_some()) {
        return wait(cx.missing_view(), None);
    }
    let end = || cx.save(|record| record.trial = None);
    let Some(slot) = cx.slot else { return end() };
    if let Some(why) = cx.pool.and_then(Pool::doubt) {
        return wait(why, None);
    }
    let Some(goal) = cx.goal().filter(|goal| goal.pool.owns(slot) && cx.owes(goal)) else {
        return end();
    };
    if cx.work().is_none() {
        return await_retry(cx);
    }
    // This slot can never be used again, or not without exceeding the budget.
    let has_changed_role = slot.is_control_plane() != goal.node.is_control_plane();
    // The pool that this one waits for may need the one slot of the control plane.
    let is_waiting = slot.is_standing_by() && slot.is_withdrawn() && !goal.settings.rules.depends_on.is_empty();
    let is_in_the_way = is_waiting && slot.is_control_plane();
    if slot.terminating || slot.is_unreadable() || has_changed_role || is_in_the_way || acquire::is_over_budget(goal) {
        return end();
    }
    acquire::advance(cx, goal)
}

pub fn await_retry(cx: &Cx) -> Decision {
    let other = if cx.record.lost.is_some() { "" } else { "another image or operation, or " };
    wait(format!("{other}a new value of the annotation {} on this Node or its pool", names::RETRY), None)
}
