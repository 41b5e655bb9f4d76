//! After the reboot, the guard stays only while a drained node has yet to prove its health.
//! `keep_or_disarm` runs in every state, since a flag that is left set would turn the next reboot,
//! or a `bootc rollback`, toward the wrong image.

use std::ops::ControlFlow::{Break, Continue};

use super::check;
use crate::context::Cx;
use crate::flow::{Flow, Pending};
use crate::host::{Backend, FailedBoot, Guard, Images, Try};
use crate::state::{Check, Cycle, Running, Service, TargetRun};
use crate::steps::guard;
use crate::wait::Wait;
use crate::{Action, GuardOp, Op, Uptime, clues};

/// Goes on with a wait if the guard is still to be disarmed. No deployment and no cordon may change
/// until then.
pub fn keep_or_disarm(cx: &Cx) -> Flow<Option<Pending>> {
    if cx.record.armed {
        return Continue(None);
    }
    if cx.host.guard == Guard::default() {
        release_held_back(cx)?;
        return Continue(None);
    }
    if guarded_check(cx).is_some() {
        if put_off_at(cx).is_some_and(|at| at <= cx.now) {
            return Break(Action::Guard(GuardOp::PutOff));
        }
        return Continue(None);
    }
    // On systemd-boot the flag shows only with bootc's status. Until then the timer's file is all
    // that says that the guard was armed.
    let is_boot_unknown = cx
        .cycle()
        .check()
        .is_some_and(|check| matches!(check.running, Running::Unknown(_)));
    if cx.host.guard.flag.is_none() && cx.images.is_none() && is_boot_unknown {
        return Continue(None);
    }
    if cx.host.guard.flag.is_some() {
        let Some(images) = cx.images else {
            return Continue(Some((Wait::BootcStatus, None)));
        };
        let has_fallen_back =
            images.rollback_queued && guard::is_flagged(cx, images.rollback.as_ref());
        if has_fallen_back {
            cx.update_check(|check| note_fallback(cx, check, images))?;
            // With the guard's one try spent, `bootc rollback` would make the failed image the one
            // that boots.
            let failed = cx.run_bootc(Op::Undeploy)?;
            return Continue(Some(guard::pending(failed)));
        }
        if is_half_removed(cx, images) {
            let failed = cx.run_bootc(Op::DropRollback)?;
            return Continue(Some(guard::pending(failed)));
        }
        if !images.staged_locked && guard::is_flagged(cx, images.staged.as_ref()) {
            lock_flagged(cx, images)?;
        }
    }
    Continue(guard::disarm(cx)?.map(guard::pending))
}

/// composefs removes a failed deployment in two steps. After the first it is an ordinary rollback
/// entry, which a second try would boot with no guard.
fn is_half_removed(cx: &Cx, images: &Images) -> bool {
    images.backend == Backend::Composefs
        && guard::is_flagged(cx, images.rollback.as_ref())
        && cx.cycle().check().is_some_and(|check| {
            check.failed_boot.is_some() || check.target_run() == TargetRun::Earlier
        })
}

/// A copy of the booted image is someone else's. But a shutdown that applied it would drop the
/// entry that the guard leads to, so it waits for the verdict.
fn lock_flagged(cx: &Cx, images: &Images) -> Flow {
    if images.has_booted_staged_again() {
        if check_that_wants_guard(cx).is_none() {
            return Continue(());
        }
        if !cx.record.by_hand.is_held_back {
            return cx.save(|record| record.by_hand.is_held_back = true);
        }
    }
    cx.run_bootc(Op::Lock)?;
    Continue(())
}

/// If the unlock fails, the copy stays locked, and its owner stages it again in the next boot.
fn release_held_back(cx: &Cx) -> Flow {
    let (true, Some(images)) = (cx.record.by_hand.is_held_back, cx.images) else {
        return Continue(());
    };
    if images.staged_locked && images.has_booted_staged_again() {
        cx.run_bootc(Op::Unlock)?;
    }
    cx.save(|record| record.by_hand.is_held_back = false)
}

/// The check that the guard stands behind. Without bootc's status, the guard is the only way back.
fn guarded_check<'a>(cx: &Cx<'a>) -> Option<&'a Check> {
    let leads_back = cx.host.guard.flag.is_some()
        && cx.images.is_none_or(|images| guard::leads_back(cx, images));
    check_that_wants_guard(cx).filter(|_| leads_back)
}

fn check_that_wants_guard<'a>(cx: &Cx<'a>) -> Option<&'a Check> {
    let (Cycle::Verifying(check) | Cycle::Failed(check, _) | Cycle::RollingBack(check, ..)) =
        cx.cycle()
    else {
        return None;
    };
    let is_wanted =
        cx.host.policy.boot_guard && check.wants_rollback() && check.service == Service::Drained;
    Some(check).filter(|_| is_wanted)
}

/// When to start the guard's timer anew. An agent that keeps crashing does that too, so it ends
/// when the verdict is due.
pub fn put_off_at(cx: &Cx) -> Option<Uptime> {
    let (timeout, check) = (cx.host.guard.timer?, guarded_check(cx)?);
    let at = match cx.memory.host.timer_put_off_at {
        Some(last) => cx.now.max(last + timeout / 3),
        None => cx.now,
    };
    if at < check::deadline(cx, check) || cx.host.inhibitor.is_some() {
        Some(at)
    } else {
        None
    }
}

/// Notes why the guard has led back. A power cut in a good image's first boot ends like a panic, so
/// on the first try that is no verdict.
fn note_fallback(cx: &Cx, check: &mut Check, images: &Images) {
    let flag_state = cx.host.guard.flag.as_ref().map(|flag| flag.state);
    if flag_state == Some(Try::Failed) {
        check.running = Running::Other(TargetRun::Earlier);
    } else if check.failed_boot.is_none() && cx.cycle().failure().is_none() {
        check.running = Running::Other(TargetRun::missed_on(check.job.try_number));
        check.failed_boot = Some(match (flag_state, &images.failed_boot) {
            (Some(Try::Armed), _) => "it gave the image no try; if it cannot write to its disk, set boot_guard = false in agent.toml".into(),
            (_, Some(FailedBoot)) => clues::failed_boot(cx.host.policy.report_logs),
            (_, None) => {
                "no journal has an error of it, as after a kernel panic, a very early failure or a power cut".into()
            }
        });
    }
}
