//! What the states after the reboot share: following the host and the pool, and the way back into service.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::settings::Health;
use rollout_api::{Fault, Reason};

use crate::context::{Cx, Decision, Flow, Goal, wait, wait_out};
use crate::state::{self, Check, Cycle, Lack, Running, Service, TargetRun};
use crate::steps::health::{self, Verdict};
use crate::steps::hooks::{self, Point};
use crate::steps::{cordon, drain, going_back, guard, probation};
use crate::wait::Wait;
use crate::{Action, Uptime};

/// Each boot starts `health.timeout` anew, so an image that keeps crashing the host would never meet it.
pub const MOST_RESTARTS: u32 = 3;

/// Why a node is not healthy.
pub struct Unwell {
    pub why: Wait,
    /// False for a node that was seen healthy, if only the API server is away during its soak.
    pub counts: bool,
    pub look_again: Option<Uptime>,
}

/// The check with what a rollback must know even if the cluster is out of reach by then.
pub fn observed(cx: &Cx, check: &Check) -> Check {
    let (mut seen, digest) = (check.clone(), check.job.digest());
    if let (Running::Unknown(run), Some(_)) = (check.running, cx.images) {
        let is_target = digest.is_none_or(|it| cx.is_booted(it)) && !state::is_final(cx.record.cycle.failure());
        // A boot loader or greenboot that falls back leaves the target as the rollback entry.
        let fell_back = digest.is_some_and(|it| cx.is_rollback(it)) && !check.before.target_was_rollback;
        let other = Running::Other(if fell_back { TargetRun::Earlier } else { run });
        seen.running = if is_target { Running::Target } else { other };
    }
    // What was read counts even if the link has broken since.
    let last = Cx { node: cx.memory.view.node.as_ref(), ..*cx };
    let has_pods = || last.node.is_some_and(|node| !node.unschedulable || drain::has_workload(&last, &check.job.drain));
    if check.service == Service::Drained && has_pods() {
        seen.service = Service::Undrained;
    }
    seen.has_served |= check.is_in_service() || last.node.is_some_and(|node| !node.unschedulable);
    // The guard leads to the rollback entry, even if the record no longer knows what ran before.
    if let Some(images) = cx.images.filter(|_| seen.running == Running::Target) {
        let entry = images.rollback.as_ref().filter(|_| check.may_roll_back);
        seen.is_one_way = entry.is_some_and(|entry| going_back::downgrade(cx, &entry.digest, true).is_some());
    }
    // A node that is still out costs the pool nothing more by going back, so that needs no slot.
    let needs_slot = check.is_in_service() && cx.view.is_some() && cx.slot.is_none();
    let is_excluded = cx.node.is_some_and(|node| node.is_excluded());
    seen.may_roll_back &= !needs_slot && !is_excluded && !matches!(seen.running, Running::Other(_));
    seen
}

/// Goes on once the record has what was observed, the pool's settings are taken up, and the slot shows any failure.
pub fn keep_up(cx: &Cx, check: &Check) -> Flow {
    cx.update_check(|it| *it = observed(cx, check))?;
    // Settings that were written for another image do not judge this one.
    let applies =
        |it: &Goal| it.revision.digest == check.job.revision.digest || matches!(check.running, Running::Other(_));
    if let Some(Goal { settings, .. }) = cx.goal().filter(applies) {
        cx.update_check(|it| (it.job.drain, it.job.health) = (settings.drain.clone(), settings.health.clone()))?;
    }
    // The slot says whether a failure stands, so that other agents halt without the coordinator.
    let (Some(slot), Some(_)) = (cx.slot, cx.record.cycle.failure()) else { return Continue(()) };
    let Some(Fault { reason, .. }) = slot.revision.as_ref().and_then(|revision| cx.record.failure(revision)) else {
        return if slot.is_standing_by() { Continue(()) } else { Break(Action::WriteSlot(slot.standing_by())) };
    };
    // The coordinator's mark of a silence would be held against the image, and outlast a failed operation.
    if slot.degraded.as_ref().is_some_and(|mark| *reason != Reason::OperationFailed || mark.reason == *reason) {
        return Continue(());
    }
    // The coordinator may have cleared the mark for a retry that the watch has yet to bring.
    if slot.is_standing_by() {
        cx.ask_cluster()?;
    }
    Break(Action::WriteSlot(slot.degraded_by(reason.clone(), cx.record.retry.clone())))
}

/// Takes a healthy node back into service and on to `Idle`. Goes on only with one that is not healthy.
pub fn pass(cx: &Cx, check: &Check) -> Flow<Unwell> {
    let (why, look_again) = match health::verdict(cx, check) {
        Verdict::Healthy => match hooks::run_until_passed(cx, Point::Health, &cx.host.policy.hooks.health)? {
            None => match return_to_service(cx, check)? {},
            Some(pending) => pending,
        },
        Verdict::Unhealthy(why) => (why, health::daemons_excused_at(cx, &check.job.health).filter(|at| cx.now < *at)),
        Verdict::Unknown(why) => {
            return Continue(Unwell { why, counts: check.service != Service::Restored, look_again: None });
        }
    };
    if !matches!(why, Wait::Unit(..)) && !matches!(why.lack(), None | Some(Lack::Cluster | Lack::Kubelet)) {
        open_early(cx, check)?;
    }
    Continue(Unwell { why, counts: true, look_again })
}

/// What the node lacks may need the pods that it has evicted, and those have nowhere else to go.
fn open_early(cx: &Cx, check: &Check) -> Flow {
    let has_failed_here = cx.record.cycle.failure().is_some() && check.running == Running::Target;
    let is_up = cx.node.is_some_and(|node| health::is_ready_in_this_boot(&cx.host.boot, node));
    if !check.before.found.are_stranded || has_failed_here || !is_up || check.service == Service::Restored {
        return Continue(());
    }
    wait_out(guard::disarm(cx)?.map(guard::pending))?;
    cx.update_check(|check| check.service = Service::Opened)?;
    let Some(edit) = cx.node.and_then(cordon::lift) else { return Continue(()) };
    cx.ask_node()?;
    Break(Action::EditNode(edit))
}

fn return_to_service(cx: &Cx, check @ Check { job, .. }: &Check) -> Decision {
    if check.service != Service::Restored {
        cx.ask_node()?;
        wait_out(guard::disarm(cx)?.map(guard::pending))?;
        return cx.save(|record| {
            record.cycle.check_mut().into_iter().for_each(|check| check.service = Service::Restored);
            record.tolerating.clear();
        });
    }
    // With nothing to wait for in service, one patch lifts the cordon and the guards against autoscalers.
    let (soak, hooks) = (job.health.soak, &cx.host.policy.hooks.after_uncordon);
    let stays = cx.record.cycle.failure().is_some() || !soak.is_zero() || !hooks.is_empty();
    if let Some(edit) = cx.node.and_then(if stays { cordon::lift } else { cordon::restore }) {
        cx.ask_node()?;
        return Break(Action::EditNode(edit));
    }
    hooks::after_uncordon(cx)?;
    let soaked = cx.memory.timers.healthy.unwrap_or(cx.now) + soak;
    if cx.now < soaked {
        return wait(Wait::Soak(soak), Some(soaked));
    }
    cx.ask_node()?;
    cx.save(|record| {
        record.failed.retain(|digest, _| Some(digest) != job.digest());
        record.untried.retain(|digest| Some(digest) != job.digest());
        (record.verified_at, record.last_failure) = (Some(cx.host.time_of_day), None);
        record.probation = probation::begin(cx, check).or(record.probation.take());
        (record.cycle, record.failed_job, record.verified) = (Cycle::Idle, None, Some(job.revision.clone()));
    })
}

/// When a node that is not healthy has failed. One that has been healthy has time to recover, but not again and again.
/// An outage of the API server gives it that time anew, since its Node and its pods can look unwell for a while after.
pub fn deadline(cx: &Cx, check: &Check) -> Uptime {
    let Health { timeout, soak, .. } = check.job.health;
    let anew = |start: Uptime, at_most| cx.memory.reconnected_at.clamp(start, start + at_most) + timeout;
    match cx.memory.timers.relapsed {
        _ if check.restarts >= MOST_RESTARTS => check.since,
        Some(relapsed) => anew(relapsed.min(check.since + soak), cx.memory.downtime + timeout * MOST_RESTARTS),
        None => anew(check.since, timeout),
    }
}

pub fn keep_cordon(cx: &Cx, check: &Check) -> Flow {
    let may_cordon = cx.slot.is_some() || cx.record.cycle.is_rolling_back();
    let node = cx.node.filter(|node| may_cordon && !check.is_in_service() && !node.is_excluded());
    let Some(edit) = node.and_then(|node| cordon::set(node, check.job.drain.exclude_from_load_balancers, false)) else {
        return Continue(());
    };
    hooks::owe_after_uncordon(cx)?;
    Break(Action::EditNode(edit))
}
