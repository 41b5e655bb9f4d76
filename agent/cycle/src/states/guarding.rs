//! After the reboot, the guard stays only while a drained node is on trial. `settle` runs in every state, since a flag
//! that is left set would turn the next reboot, or a `bootc rollback`, toward the wrong image.

use std::ops::ControlFlow::{Break, Continue};

use super::check;
use crate::context::{Cx, Flow, Pending};
use crate::host::{FailedBoot, Images, Try};
use crate::state::{Check, Cycle, Running, Service, TargetRun};
use crate::steps::guard;
use crate::wait::Wait;
use crate::{Action, GuardOp, Op, Uptime, clues};

/// Goes on with a wait if the guard is still to be disarmed. No deployment and no cordon may change until then.
pub fn settle(cx: &Cx) -> Flow<Option<Pending>> {
    if cx.record.armed || cx.host.guard == Default::default() {
        return Continue(None);
    }
    if on_trial(cx).is_some() {
        return match put_off_at(cx) {
            Some(at) if at <= cx.now => Break(Action::Guard(GuardOp::PutOff)),
            _ => Continue(None),
        };
    }
    if cx.host.guard.flag.is_some() {
        let Some(images) = cx.images else { return Continue(Some((Wait::BootcStatus, None))) };
        if images.rollback_queued && guard::is_flagged(cx, images.rollback.as_ref()) {
            cx.update_check(|check| note_fallback(cx, check, images))?;
            // With the try spent, `bootc rollback` would make the failed image the one that boots.
            return Continue(Some(guard::pending(cx.run(Op::Undeploy)?)));
        }
        if !images.staged_locked && guard::is_flagged(cx, images.staged.as_ref()) {
            cx.run(Op::Lock)?;
        }
    }
    Continue(guard::disarm(cx)?.map(guard::pending))
}

/// The check that the guard stands behind. Without bootc's status, the guard is the only way back.
fn on_trial<'a>(cx: &Cx<'a>) -> Option<&'a Check> {
    let (Cycle::Verifying(check) | Cycle::Failed(check, _) | Cycle::RollingBack(check, ..)) = &cx.record.cycle else {
        return None;
    };
    let is_set = cx.host.guard.flag.is_some() && cx.images.is_none_or(|images| guard::leads_back(cx, images));
    (check.wants_rollback() && is_set && check.service == Service::Drained && cx.host.policy.boot_guard)
        .then_some(check)
}

/// An agent that keeps crashing gets here too, so the timer is put off only until the verdict is due.
pub fn put_off_at(cx: &Cx) -> Option<Uptime> {
    let (timeout, check) = (cx.host.guard.timer?, on_trial(cx)?);
    let at = cx.memory.timer_put_off.map_or(cx.now, |last| cx.now.max(last + timeout / 3));
    (at < check::deadline(cx, check) || cx.host.inhibitor.is_some()).then_some(at)
}

/// A power cut in a good image's first boot ends like a panic, so the first fallback is no verdict.
fn note_fallback(cx: &Cx, check: &mut Check, images: &Images) {
    let state = cx.host.guard.flag.as_ref().map(|flag| flag.state);
    if state == Some(Try::Failed) {
        check.running = Running::Other(TargetRun::Earlier);
    } else if check.failed_boot.is_none() && cx.record.cycle.failure().is_none() {
        check.running = Running::Other(if check.is_first { TargetRun::OneTryLeft } else { TargetRun::Never });
        check.failed_boot = Some(match (state, &images.failed_boot) {
            (Some(Try::Armed), _) => "GRUB could not write grubenv, so set boot_guard = false in agent.toml".into(),
            (_, Some(FailedBoot)) => clues::failed_boot(cx.host.policy.report_logs),
            (_, None) => {
                "no journal has an error of it, as after a kernel panic, a very early failure or a power cut".into()
            }
        });
    }
}
