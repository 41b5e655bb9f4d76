//! When an attempt ends before its reboot, and how.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use rollout_api::{Fault, Reason, Slot};

use crate::backoff::Backoff;
use crate::context::{Cx, Goal};
use crate::flow::Flow;
use crate::host::Flaw;
use crate::record::{Record, StagingState};
use crate::state::Attempt;
use crate::steps::download::{self, StagingError};
use crate::steps::{drain, obstacles, skew, slots, stage};

/// Each new try costs the node's pods an eviction, so tries soon become rare.
const FIRST_REDRAIN: Duration = Duration::from_secs(300);
const LAST_REDRAIN: Duration = Duration::from_secs(4 * 3600);
/// An image that was found unfit on a drained node stays so, unless the control plane is upgraded.
const FIRST_REINSPECTION: Duration = Duration::from_secs(3600);
pub const LATE_DOWNLOAD: &str = "its download took longer than health.rebootTimeout";

/// Whether an abort could take back what has been staged. Without `Op::Undeploy`, composefs drops a
/// staged image only by way of its rollback entry, so a host that has none can only go forward.
pub fn is_possible(cx: &Cx) -> bool {
    let Some(staging) = cx.record.staging.as_ref().filter(|staging| staging.in_slot) else {
        return true;
    };
    let can_drop = cx
        .images
        .is_some_and(|images| images.can_undeploy() || images.rollback.is_some());
    let is_on_host = cx.host.download.is_some() || cx.is_staged(&staging.digest);
    can_drop || !is_on_host
}

/// Aborts unless the pool, the slot and the host still want this attempt. Goes on with the goal.
pub fn unless_still_wanted<'a>(cx: &Cx<'a>, attempt: &Attempt, slot: &Slot) -> Flow<Goal<'a>> {
    // Slow downloads can halt a pool, and the halt ends with them. Without a backoff, the drains
    // would go on for ever.
    if slot.is_withdrawn() && slot.degraded.is_some() && cx.host.download.is_some() {
        return with_backoff(cx, Fault::new(Reason::StagingFailed, LATE_DOWNLOAD));
    }
    let Some(goal) = cx.work() else {
        return now(cx);
    };
    if !slots::may_use(goal, slot) || is_outdated(attempt, goal) {
        return now(cx);
    }
    // `/etc` has changed since the take. The next attempt stages the image instead.
    if attempt.from_rollback && cx.images.is_some_and(|images| !images.etc_lost.is_empty()) {
        return now(cx);
    }
    if let Some(target) = &attempt.job.target
        && cx.images.is_some_and(|images| images.can_lock)
        && !stage::is_trusted(cx, target)
        && !(attempt.from_rollback && cx.is_rollback_entry(&target.digest))
    {
        return fail_staging(
            cx,
            StagingError::new(&target.digest, "something removed or replaced it"),
        );
    }
    // That says nothing about the image, and without a view of it there is no guard either.
    let inspection = cx.images.and_then(|images| images.inspection.as_ref());
    if let Some(target) = &attempt.job.target
        && stage::is_trusted(cx, target)
        && inspection.is_some_and(|inspection| inspection.flaws.contains(&Flaw::Unreadable))
    {
        let why = "bootc cannot mount it; see `bootc-rollout doctor` there";
        return fail_staging(cx, StagingError::new(&target.digest, why));
    }
    // The abort drops an image that cannot be locked, so only the record can keep its flaw.
    if cx.images.is_some_and(|images| !images.can_lock) {
        skew::ask_for_server_version(cx)?;
        if let Some(fault) = obstacles::unfit_image(cx) {
            return with_backoff(cx, fault);
        }
    }
    if obstacles::first(cx, goal).is_some()
        || obstacles::refusal(cx).is_some()
        || drain::blocking_pod(cx, &attempt.blocking_pods).is_some()
    {
        return now(cx);
    }
    Continue(goal)
}

/// Whether the pool wants something other than what the attempt was begun for.
fn is_outdated(attempt: &Attempt, goal: Goal) -> bool {
    let has_other_image = match (&attempt.job.target, goal.image) {
        (None, _) => false,
        // An index can turn out to be the booted image only now. What else the node owes needs an
        // attempt of its own.
        (Some(_), None) => true,
        (Some(old), Some(new)) => new.signed && !old.signed,
    };
    let has_other_operation = goal
        .operation
        .is_some_and(|new| Some(new) != attempt.operation.as_ref());
    let has_other_trial = goal.trial.map(|trial| trial.number)
        != attempt.job.trial.as_ref().map(|trial| trial.number);
    *goal.revision != attempt.job.revision
        || has_other_image
        || has_other_operation
        || has_other_trial
}

/// Aborts with no fault, so the node may try again at once.
pub fn now<T>(cx: &Cx) -> Flow<T> {
    cx.save(Record::abort)
}

/// Aborts, reports `fault`, and puts off the next try.
pub fn with_backoff<T>(cx: &Cx, fault: Fault) -> Flow<T> {
    cx.save(|record| abort_and_back_off(cx, record, fault))
}

/// Puts off the next download. During an attempt, the error also aborts that.
pub fn fail_staging<T>(cx: &Cx, error: StagingError) -> Flow<T> {
    if cx.cycle().attempt().is_none() {
        return download::back_off(cx, error);
    }
    cx.save(|record| {
        record.set_staging_state(StagingState::Untrusted);
        abort_and_back_off(cx, record, error.fault);
    })
}

fn abort_and_back_off(cx: &Cx, record: &mut Record, fault: Fault) {
    let Some(Attempt { job, .. }) = cx.cycle().attempt() else {
        return;
    };
    let first = match fault.reason {
        Reason::DrainTimeout => job.drain.timeout.min(FIRST_REDRAIN),
        Reason::ImageUnfit => FIRST_REINSPECTION,
        _ => FIRST_REDRAIN,
    };
    let backoff = Backoff {
        first,
        most: LAST_REDRAIN,
    };
    let setback = cx.next_setback(
        record.setbacks.attempt.as_ref(),
        job.revision.clone(),
        fault,
        &backoff,
    );
    record.setbacks.attempt = Some(setback);
    record.abort();
}
