//! Arming and disarming the guard. Nothing of it acts until its flag is set, so one write does each.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::settings::Health;

use crate::context::{Cx, Flow, Pending};
use crate::host::{Deployment, Flag, Images, Try};
use crate::memory::LOCAL_RETRY;
use crate::wait::Wait;
use crate::{Action, GuardOp, Op, Uptime, protection};

/// A shorter `health.rebootTimeout` would end every boot before its agent has started.
const SHORTEST_TIMER: Duration = Duration::from_secs(30);

/// Goes on once the staged image is guarded, if it can be, or with the reason why a step has failed.
pub fn arm<'a>(cx: &Cx<'a>, images: &Images, health: &Health) -> Flow<Option<&'a str>> {
    let is_next = images.inspection.is_some() && !images.rollback_queued;
    let can_guard = is_next && protection::of_guard(cx.host, images, health.failure_policy).is_none();
    let Some(staged) = images.staged.as_ref().filter(|_| can_guard) else {
        return Continue(disarm(cx)?.map(|(error, _)| error));
    };
    let timeout = Duration::from_secs(health.reboot_timeout.max(SHORTEST_TIMER).as_secs());
    // A soft reboot leaves the try unspent. Spending it beforehand would skip the image if the reboot is full after all.
    let flag = Flag { digest: staged.digest.clone(), state: Try::Armed };
    let (error, _) = if cx.host.guard.timer != Some(timeout) {
        run(cx, GuardOp::Install(timeout))?
    } else if images.rollback.is_some() {
        // The way back is the second entry. Until the shutdown has made a new first one, that would be an older image.
        cx.run(Op::DropRollback)?
    } else if cx.host.guard.flag.as_ref() != Some(&flag) {
        run(cx, GuardOp::Set(flag))?
    } else {
        return Continue(None);
    };
    Continue(Some(error))
}

/// Goes on once nothing of the guard is left, or with an error and the time of the next try. The flag goes first, as
/// the timer is the way back from an image on which that fails.
pub fn disarm<'a>(cx: &Cx<'a>) -> Flow<Option<(&'a str, Uptime)>> {
    match (&cx.host.guard.flag, cx.host.guard.timer) {
        (Some(_), _) => run(cx, GuardOp::Clear).map_continue(Some),
        (None, Some(_)) => run(cx, GuardOp::Remove).map_continue(Some),
        (None, None) => Continue(None),
    }
}

pub fn pending((error, retry_at): (&str, Uptime)) -> Pending {
    (Wait::Guard(error.into()), Some(retry_at))
}

/// Goes on, with the reason, only if `op` was just run and is still asked for.
pub fn run<'a>(cx: &Cx<'a>, op: GuardOp) -> Flow<(&'a str, Uptime)> {
    match &cx.memory.guard_op {
        Some((last, at, error)) if *last == op && cx.now < *at + LOCAL_RETRY => Continue((error, *at + LOCAL_RETRY)),
        _ => Break(Action::Guard(op)),
    }
}

/// Whether the flag is about `deployment`.
pub fn is_flagged(cx: &Cx, deployment: Option<&Deployment>) -> bool {
    cx.host.guard.flag.as_ref().zip(deployment).is_some_and(|(flag, it)| flag.digest == it.digest)
}

/// Whether the flagged image runs, and a spent try leaves it for the entry behind it.
pub fn leads_back(cx: &Cx, images: &Images) -> bool {
    let is_first = !images.rollback_queued && (images.staged.is_none() || images.staged_locked);
    is_first && is_flagged(cx, Some(&images.booted)) && images.rollback.is_some()
}
