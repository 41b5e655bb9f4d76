//! Arming and disarming the guard. No part of the guard acts until its flag is set, so one write
//! arms or disarms it.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::settings::Health;

use crate::context::Cx;
use crate::flow::{Flow, NoEffect, Pending};
use crate::host::{Backend, Deployment, Flag, Images, Try};
use crate::memory::HOST_RETRY;
use crate::wait::Wait;
use crate::{Action, GuardOp, Op, protection};

/// A shorter `health.rebootTimeout` would end every boot before its agent has started.
const SHORTEST_TIMER: Duration = Duration::from_secs(30);

/// Goes on once the staged image is guarded, if it can be, or with the reason why a step has
/// failed.
pub fn arm<'a>(cx: &Cx<'a>, images: &Images, health: &Health) -> Flow<Option<&'a str>> {
    let can_guard = images.inspection.is_some()
        && !images.rollback_queued
        && protection::guard_gap(cx.host, images, health.failure_policy).is_none();
    let (true, Some(staged)) = (can_guard, &images.staged) else {
        return Continue(disarm(cx)?.map(|failed| failed.error));
    };
    let timeout = Duration::from_secs(health.reboot_timeout.max(SHORTEST_TIMER).as_secs());
    // A soft reboot leaves the try unspent. Spending it beforehand would skip the image if the
    // reboot is full after all.
    let flag = Flag {
        digest: staged.digest.clone(),
        state: Try::Armed,
    };
    let failed = if cx.host.guard.timer != Some(timeout) {
        run(cx, GuardOp::Install(timeout))?
    } else if images.backend == Backend::Ostree && images.rollback.is_some() {
        // The way back is the second entry. Until the shutdown has made a new first one, that would
        // be an older image. composefs stages both entries, and the flag with them.
        cx.run_bootc(Op::DropRollback)?
    } else if cx.host.guard.flag.as_ref() != Some(&flag) {
        run(cx, GuardOp::Set(flag))?
    } else {
        return Continue(None);
    };
    Continue(Some(failed.error))
}

/// Goes on once nothing of the guard is left, or with the change that has failed. The flag goes
/// first, as the timer is the way back from an image on which the flag cannot be cleared.
pub fn disarm<'a>(cx: &Cx<'a>) -> Flow<Option<NoEffect<'a>>> {
    match (&cx.host.guard.flag, cx.host.guard.timer) {
        (Some(_), _) => run(cx, GuardOp::Clear).map_continue(Some),
        (None, Some(_)) => run(cx, GuardOp::Remove).map_continue(Some),
        (None, None) => Continue(None),
    }
}

/// The wait until a change that has failed is tried again.
pub fn pending(failed: NoEffect) -> Pending {
    (Wait::Guard(failed.error.into()), Some(failed.retry_at))
}

/// Runs `op`. Goes on only if `op` has just run, and so has not worked, as it is asked for again.
pub fn run<'a>(cx: &Cx<'a>, op: GuardOp) -> Flow<NoEffect<'a>> {
    match &cx.memory.host.guard_change {
        Some((last_op, last)) if *last_op == op && cx.now < last.at + HOST_RETRY => {
            Continue(NoEffect {
                error: &last.error,
                retry_at: last.at + HOST_RETRY,
            })
        }
        _ => Break(Action::Guard(op)),
    }
}

/// Whether the flag is about `deployment`.
pub fn is_flagged(cx: &Cx, deployment: Option<&Deployment>) -> bool {
    cx.host
        .guard
        .flag
        .as_ref()
        .zip(deployment)
        .is_some_and(|(flag, deployment)| flag.digest == deployment.digest)
}

/// Whether the flagged image runs, and a spent try leaves it for the entry behind it.
pub fn leads_back(cx: &Cx, images: &Images) -> bool {
    let is_first_entry =
        !images.rollback_queued && (images.staged.is_none() || images.staged_locked);
    is_first_entry && is_flagged(cx, Some(&images.booted)) && images.rollback.is_some()
}
