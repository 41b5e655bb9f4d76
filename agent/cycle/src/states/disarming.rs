//! Outside a committed slot, a reboot by anyone must bring back the image that runs now. Others can unlock an image at
//! any time, so `disarm` runs in every state.

use std::ops::ControlFlow::Continue;

use rollout_api::{Fault, Reason, Target};

use super::attempt::fail_staging;
use super::restaging;
use crate::Op;
use crate::context::{Cx, Decision, Flow, OP_RETRY, wait};
use crate::host::{Backend, Images};
use crate::record::{Staging, StagingState};
use crate::state::Cycle;
use crate::steps::stage;
use crate::wait::Wait;

/// An abort goes no further until the host is known to be safe, so that the slot covers it until then.
pub fn run(cx: &Cx) -> Decision {
    wait(Wait::Disarmed, cx.memory.tried.values().map(|(at, _)| *at + OP_RETRY).filter(|at| *at > cx.now).min())
}

/// Locks the staged target, and removes an image of ours that is doubtful, unwanted or cannot be locked.
pub fn disarm(cx: &Cx) -> Flow {
    let Some(images) = cx.images.filter(|_| !may_be_armed(cx) && cx.host.download.is_none()) else {
        return Continue(());
    };
    if let Some(op) = undoing(cx, images) {
        return cx.run(op).map_continue(drop);
    }
    let ours = cx.record.staging.as_ref().filter(|staging| cx.is_staged(&staging.digest));
    let unlocked = images.staged.is_some() && !images.staged_locked;
    if unlocked && images.can_lock && (ours.is_some() || is_target_staged(cx)) {
        let (error, _) = cx.run(Op::Lock)?;
        match (ours, cx.goal().and_then(|goal| goal.revision.digest.clone())) {
            (Some(Staging { digest, state: StagingState::Complete, .. }), _) => {
                let mut failure = stage::Failure::new(digest, &format!("it cannot be locked: {error}"));
                failure.fault.reason = Reason::CannotLock;
                return fail_staging(cx, failure);
            }
            // It may be the lost record's. Once the target changes, nothing would tell it from someone else's.
            (None, Some(digest)) if cx.record.lost.is_some() => {
                let staging = Staging { digest, state: StagingState::Untrusted, in_slot: false, signed: false };
                return cx.save(|record| record.staging = Some(staging));
            }
            _ => {}
        }
    }
    if ours.is_some_and(|staging| staging.state != StagingState::Complete || !is_wanted(cx, staging)) {
        // If it is wanted again once it is gone, the record must not say that it is staged.
        if ours.is_some_and(|staging| staging.state == StagingState::Complete) {
            return cx.save(stage::distrust);
        }
        discard(cx, images)?;
    }
    let is_over = ours.is_none() && cx.record.staging.as_ref().is_some_and(|staging| !is_wanted(cx, staging));
    if (ours.is_some() && unlocked) || !(cx.record.armed || is_over) {
        return Continue(());
    }
    cx.save(|record| {
        record.armed = false;
        record.staging.take_if(|_| is_over);
        if let Cycle::Disarming(attempt, _) = &cx.record.cycle {
            record.cycle = attempt.clone().called_off();
        }
    })
}

/// Whether the staged or downloading image still serves a purpose.
pub fn is_wanted(cx: &Cx, staging: &Staging) -> bool {
    let is_it = |target: &Target| target.digest == staging.digest && (staging.signed || !target.signed);
    if let Cycle::RollingBack(check, ..) = &cx.record.cycle {
        return check.has_served && restaging::previous(check).is_some_and(|target| is_it(&target));
    }
    let is_attempted = cx.record.cycle.attempt().and_then(|it| it.job.target.as_ref()).is_some_and(is_it);
    let is_to_come = || cx.is_in_doubt() || cx.work().and_then(|goal| goal.image).is_some_and(is_it);
    is_attempted || (!staging.in_slot && is_to_come())
}

/// The fault of a host on which the next shutdown would apply an image.
pub fn fault(cx: &Cx) -> Option<Fault> {
    let images = cx.images.filter(|_| !may_be_armed(cx) && cx.host.download.is_none())?;
    let ours = cx.record.staging.as_ref().is_some_and(|staging| cx.is_staged(&staging.digest));
    ((!images.staged_locked && (ours || is_target_staged(cx))) || undoing(cx, images).is_some()).then(|| {
        let cause = cx.memory.tried.values().next().map_or("this host's bootc has no lock", |(_, error)| error);
        Fault::new(Reason::CannotLock, format!("any reboot would change this host's image: {cause}"))
    })
}

pub fn may_be_armed(cx: &Cx) -> bool {
    match &cx.record.cycle {
        Cycle::Committed(attempt, _) => attempt.job.target.is_some(),
        cycle => cycle.is_rolling_back(),
    }
}

/// What takes back a queued rollback or a next root of ours. A boot loader or a person at the console can pick the old
/// entry for one boot. The target then stays the default, which bootc also shows as a queued rollback.
fn undoing(cx: &Cx, images: &Images) -> Option<Op> {
    let target = cx.record.cycle.check().and_then(|check| check.job.digest());
    let is_ours = cx.record.armed || target.is_some_and(|it| cx.is_rollback(it) && !cx.is_booted(it));
    let next_root = (cx.record.armed && cx.host.has_next_root).then_some(Op::DropNextRoot);
    (images.rollback_queued && is_ours).then_some(Op::ToggleRollback).or(next_root)
}

fn is_target_staged(cx: &Cx) -> bool {
    cx.goal().and_then(|goal| goal.revision.digest.as_ref()).is_some_and(|digest| cx.is_staged(digest))
}

/// composefs can drop a staged image only by queueing a rollback, which `disarm` then takes back.
fn discard(cx: &Cx, images: &Images) -> Flow {
    match images.backend {
        Backend::Ostree => cx.run(Op::Undeploy)?,
        Backend::Composefs if !cx.record.armed => return cx.save(|record| record.armed = true),
        Backend::Composefs => cx.run(Op::ToggleRollback)?,
    };
    Continue(())
}
