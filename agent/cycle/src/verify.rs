//! A trial: what happens from the new boot until the node releases its slot.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::{Fault, Reason, names, text};

use crate::context::{Cx, Decision, Flow, wait};
use crate::health::{self, Verdict};
use crate::record::{Rollback, Trial};
use crate::{Action, acquire, cordon, drain, rollback};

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
    let (why, is_seen) = match health::verdict(cx, trial) {
        Verdict::Healthy => return return_to_service(cx, trial),
        Verdict::Unhealthy(why) => (why, true),
        Verdict::Unknown(why) => (why, false),
    };

    // A node that was seen healthy has not failed just because the API server is away during its soak.
    let has_failed = is_seen || !trial.in_service;
    let deadline = trial.since + trial.health.timeout;
    if trial.failure.is_none() && has_failed && cx.now >= deadline {
        cx.ask_cluster()?;
        let reason = if cx.bootc_error().is_some() { Reason::BootcUnavailable } else { Reason::HealthCheckFailed };
        let (target, waited) = (trial.target.short(), text::span(trial.health.timeout));
        return fail(cx, trial, reason, &format!("on {target}, waited {waited} for {why}"));
    }
    if trial.failure.is_some() && trial.on_target == Some(true) && has_failed {
        if trial.in_service {
            return cx.save_trial(|trial| trial.in_service = false);
        }
        rollback::start(cx, trial)?;
    }
    keep_cordon(cx, trial)?;
    match cx.work().filter(|_| trial.failure.is_some()) {
        Some(goal) => acquire::advance(cx, goal),
        None => {
            acquire::give_up_claim(cx)?;
            wait(why, Some(deadline))
        }
    }
}

/// Notes what a rollback must know even if the cluster is out of reach by then.
fn observe(cx: &Cx, trial: &Trial) -> Flow {
    let mut seen = trial.clone();
    if seen.on_target.is_none() && cx.images.is_some() {
        let on_target = cx.is_booted(&trial.target);
        seen.on_target = Some(on_target);
        // A boot loader or greenboot that falls back leaves the target as the rollback entry.
        seen.ran_target |= on_target || (cx.is_rollback(&trial.target) && !trial.before.target_was_rollback);
        seen.may_try_again &= !seen.ran_target;
        if seen.rollback == Rollback::Queued {
            seen.rollback = Rollback::Spent;
            if on_target {
                seen.failure = Some(rollback::fault(trial, "the host booted the same image again"));
            }
        }
    }
    if cx.node.is_some_and(|node| !node.unschedulable || drain::has_workload(cx, &trial.drain)) {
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
    let applies = |goal: &crate::context::Goal| goal.target.digest == trial.target || trial.on_target == Some(false);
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
    match slot.revision.as_ref().and_then(|revision| cx.record.failed.get(revision)) {
        Some(fault) if slot.degraded.is_none() => {
            // The coordinator may have cleared the mark for a retry that the watch has yet to bring.
            if slot.is_standing_by() {
                cx.ask_cluster()?;
            }
            Break(Action::WriteSlot(slot.degraded_by(fault.reason.clone(), cx.record.retry.clone())))
        }
        None if !slot.is_standing_by() => Break(Action::WriteSlot(slot.standing_by())),
        _ => Continue(()),
    }
}

fn missed_target(cx: &Cx, trial: &Trial) -> Decision {
    let target = trial.target.short();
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
        let is_open = |goal: &crate::context::Goal| cx.slot.is_some_and(|slot| slot.is_open_for(goal.pool));
        if let Some(goal) = cx.work().filter(|goal| goal.target.digest == trial.target).filter(is_open) {
            keep_cordon(cx, trial)?;
            return match acquire::advance(cx, goal) {
                Break(Action::Wait { why, until }) => {
                    Break(Action::Wait { why, until: Some(until.map_or(deadline, |until| until.min(deadline))) })
                }
                other => other,
            };
        }
    }
    let message = format!("the host rebooted, but not into {target}; see the end of `journalctl -b -1` there");
    fail(cx, trial, Reason::TargetNotBooted, &message)
}

fn fail(cx: &Cx, trial: &Trial, reason: Reason, message: &str) -> Decision {
    let fault = Fault::new(reason, message);
    cx.save(|record| {
        record.failed.insert(trial.target.clone(), fault.clone());
        record.trial = Some(Trial { failure: Some(fault), may_try_again: false, ..trial.clone() });
    })
}

pub fn keep_cordon(cx: &Cx, trial: &Trial) -> Flow {
    let node = cx.node.filter(|node| cx.slot.is_some() && !trial.in_service && !node.is_excluded());
    match node.and_then(|node| cordon::set(node, trial.drain.exclude_from_load_balancers)) {
        Some(edit) => Break(Action::EditNode(edit)),
        None => Continue(()),
    }
}

fn return_to_service(cx: &Cx, trial: &Trial) -> Decision {
    if !trial.in_service {
        cx.ask_cluster()?;
        return cx.save(|record| {
            record.trial = Some(Trial { in_service: true, drained: false, ..trial.clone() });
            record.tolerating.clear();
        });
    }
    if let Some(edit) = cx.node.and_then(cordon::lift) {
        cx.ask_cluster()?;
        return Break(Action::EditNode(edit));
    }
    let soaked = cx.memory.timers.healthy.unwrap_or(cx.now) + trial.health.soak;
    if cx.now < soaked {
        return wait(format!("the end of its {} soak", text::span(trial.health.soak)), Some(soaked));
    }
    cx.ask_cluster()?;
    cx.save(|record| {
        record.trial = None;
        record.failed.remove(&trial.target);
        record.verified = Some(trial.target.clone());
    })
}

pub fn is_soaking(cx: &Cx) -> bool {
    let trial = cx.record.trial.as_ref().filter(|trial| trial.in_service && cx.record.attempt.is_none());
    trial.is_some_and(|trial| health::verdict(cx, trial) == Verdict::Healthy) && !cx.node.is_some_and(cordon::is_out)
}

/// In service on the old image. The slot is kept, or the bad image would go on to the next node.
fn parked(cx: &Cx) -> Decision {
    if cx.view.is_none() || (cx.node.is_none() && cx.slot.is_some()) {
        return wait(cx.missing_view(), None);
    }
    let end = || cx.save(|record| record.trial = None);
    let Some(slot) = cx.slot else { return end() };
    if let Some(Err(error)) = cx.pool.map(|pool| &pool.settings) {
        return wait(format!("a valid pool: {error}"), None);
    }
    let Some(goal) = cx.goal().filter(|goal| goal.pool.owns(slot) && !cx.is_booted(&goal.target.digest)) else {
        return end();
    };
    if cx.work().is_none() {
        return await_retry(cx);
    }
    // This slot can never be used again, or not without exceeding the budget.
    if slot.terminating || slot.is_unreadable() || acquire::is_over_budget(goal) {
        return end();
    }
    acquire::advance(cx, goal)
}

pub fn await_retry(cx: &Cx) -> Decision {
    let other = if cx.record.lost.is_some() { "" } else { "another image, or " };
    wait(format!("{other}a new value of the annotation {} on this Node or its pool", names::RETRY), None)
}
