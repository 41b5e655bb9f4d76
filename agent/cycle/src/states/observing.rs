//! Keeps the check and the slot in line with the host and the pool, in each state after the reboot.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::Reason;

use crate::Action;
use crate::context::Cx;
use crate::flow::Flow;
use crate::state::{Check, Running, Service, TargetRun};
use crate::steps::{drain, going_back};

/// The check with what has been seen since. A rollback must know all this even if the cluster is
/// out of reach by then.
pub fn observed(cx: &Cx, old: &Check) -> Check {
    let mut check = old.clone();
    if let (Running::Unknown(run), Some(_)) = (old.running, cx.images) {
        check.running = running_now(cx, old, run);
    }

    // What was read of the Node counts even if the link has broken since.
    let last_seen = Cx {
        node: cx.memory.view.node.as_ref(),
        ..*cx
    };
    let is_uncordoned = last_seen.node.is_some_and(|node| !node.unschedulable);
    if old.service == Service::Drained
        && (is_uncordoned || drain::has_workload(&last_seen, &old.job.drain))
    {
        check.service = Service::Undrained;
    }
    if old.is_in_service() || is_uncordoned {
        check.has_served = true;
    }

    // The guard leads to the rollback entry, even if the record no longer knows what ran before.
    if let (Some(images), Running::Target) = (cx.images, check.running) {
        let entry = images.rollback.as_ref();
        check.is_one_way = old.may_roll_back
            && entry.is_some_and(|entry| going_back::downgrade(cx, &entry.digest, true).is_some());
    }

    // A node that is still out costs the pool nothing more by going back, so only one in service
    // needs a slot for that.
    let lacks_slot = old.is_in_service() && cx.view.is_some() && cx.slot.is_none();
    if lacks_slot || cx.node.is_some_and(|node| node.is_excluded()) || check.is_on_another_image() {
        check.may_roll_back = false;
    }
    check
}

/// What bootc's status says of this boot. `run` is what was known of the earlier ones.
fn running_now(cx: &Cx, check: &Check, run: TargetRun) -> Running {
    let digest = check.job.digest();
    if digest.is_none_or(|digest| cx.is_booted(digest)) && !cx.cycle().has_failed_operation() {
        return Running::Target;
    }
    // A boot loader or greenboot that falls back leaves the target as the rollback entry.
    let fell_back = digest.is_some_and(|digest| cx.is_rollback_entry(digest))
        && !check.before.target_was_rollback;
    Running::Other(if fell_back { TargetRun::Earlier } else { run })
}

/// Goes on once the record has what was observed, the pool's settings are taken up, and the slot
/// shows any failure.
pub fn bring_up_to_date(cx: &Cx, check: &Check) -> Flow {
    let observed = observed(cx, check);
    // A pod that came while the cordon was gone is no replacement from the last drain.
    if observed.has_served && !check.has_served && !cx.record.tolerating.is_empty() {
        return cx.save(|record| record.tolerating.clear());
    }
    cx.update_check(|stored| *stored = observed)?;
    // Settings that were written for another image do not judge the target.
    if let Some(goal) = cx.goal()
        && (goal.revision.digest == check.job.revision.digest || check.is_on_another_image())
    {
        cx.update_check(|check| {
            check.job.drain = goal.settings.drain.clone();
            check.job.health = check.job.health.following(&goal.settings.health);
        })?;
    }
    mark_slot(cx)
}

/// The slot says whether a failure stands, so that other agents halt without the coordinator.
fn mark_slot(cx: &Cx) -> Flow {
    let (Some(slot), Some(_)) = (cx.slot, cx.cycle().failure()) else {
        return Continue(());
    };
    let Some(fault) = slot
        .revision
        .as_ref()
        .and_then(|revision| cx.record.history.failure(revision))
    else {
        return if slot.is_standing_by() {
            Continue(())
        } else {
            Break(Action::WriteSlot(slot.standing_by()))
        };
    };
    // Any mark will do, except after a failed operation: the coordinator's mark for a silent holder
    // would be held against the image, and outlast the operation.
    if let Some(mark) = &slot.degraded
        && (fault.reason != Reason::OperationFailed || mark.reason == Reason::OperationFailed)
    {
        return Continue(());
    }
    // The coordinator may have cleared the mark for a retry that the watch has yet to bring.
    if slot.is_standing_by() {
        cx.ask_cluster()?;
    }
    Break(Action::WriteSlot(slot.degraded_by(
        fault.reason.clone(),
        cx.record.requests.retry.clone(),
    )))
}
