//! Outside a committed slot, a reboot by anyone must bring back the image that runs now. Others can
//! unlock an image at any time, so `disarm` runs in every state.

use std::ops::ControlFlow::Continue;

use rollout_api::{Fault, Reason};

use super::abort;
use crate::Op;
use crate::context::Cx;
use crate::flow::{BOOTC_RETRY, Decision, Flow, Pending, wait};
use crate::host::Images;
use crate::record::{Staging, StagingState};
use crate::steps::download::{self, StagingError};
use crate::wait::Wait;

/// An abort goes no further until `disarm` has found the host safe, so that the slot covers the
/// host until then.
pub fn run(cx: &Cx) -> Decision {
    let (why, until) = pending(cx);
    wait(why, until)
}

/// The wait until bootc's commands are tried again.
pub fn pending(cx: &Cx) -> Pending {
    let retries = cx
        .memory
        .bootc
        .ineffective
        .values()
        .map(|command| command.at + BOOTC_RETRY);
    (Wait::Disarmed, retries.filter(|at| *at > cx.now).min())
}

/// Locks the staged target, and removes an image of ours that is untrusted, unwanted or cannot be
/// locked.
pub fn disarm(cx: &Cx) -> Flow {
    let Some(images) = images_to_disarm(cx) else {
        return Continue(());
    };
    if let Some(op) = op_to_take_back(cx, images) {
        cx.run_bootc(op)?;
        return Continue(());
    }
    let ours = our_staged_image(cx);
    let is_unlocked = images.staged.is_some() && !images.staged_locked;
    if is_unlocked && images.can_lock && (ours.is_some() || is_target_staged(cx)) {
        lock(cx, ours)?;
    }
    if let Some(staging) = ours {
        if staging.state != StagingState::Complete {
            discard(cx, images)?;
        } else if !download::is_wanted(cx, staging) {
            // If the image is wanted again once it is gone, the record must not say that it is
            // staged.
            return cx.save(|record| record.set_staging_state(StagingState::Untrusted));
        }
        if is_unlocked {
            return Continue(());
        }
    }

    // The next boot is safe.
    let is_staging_over = ours.is_none()
        && cx
            .record
            .staging
            .as_ref()
            .is_some_and(|staging| !download::is_wanted(cx, staging));
    if !cx.record.armed && !is_staging_over {
        return Continue(());
    }
    cx.save(|record| {
        if is_staging_over {
            record.staging = None;
        }
        record.finish_disarming();
    })
}

/// The fault of a host on which the next shutdown would apply an image.
pub fn fault(cx: &Cx) -> Option<Fault> {
    let images = images_to_disarm(cx)?;
    let is_unlocked =
        !images.staged_locked && (our_staged_image(cx).is_some() || is_target_staged(cx));
    if !is_unlocked && op_to_take_back(cx, images).is_none() {
        return None;
    }
    let failed_command = cx.memory.bootc.ineffective.values().next();
    let cause = failed_command.map_or("this host's bootc has no lock", |command| &command.error);
    Some(Fault::new(
        Reason::CannotLock,
        format!("any reboot would change this host's image: {cause}"),
    ))
}

/// bootc's status, unless the state needs the host armed or a download is about to change the
/// status.
fn images_to_disarm<'a>(cx: &Cx<'a>) -> Option<&'a Images> {
    if cx.cycle().may_be_armed() || cx.host.download.is_some() {
        None
    } else {
        cx.images
    }
}

fn our_staged_image<'a>(cx: &Cx<'a>) -> Option<&'a Staging> {
    cx.record
        .staging
        .as_ref()
        .filter(|staging| cx.is_staged(&staging.digest))
}

fn is_target_staged(cx: &Cx) -> bool {
    let target = cx.goal().and_then(|goal| goal.revision.digest.as_ref());
    target.is_some_and(|digest| cx.is_staged(digest))
        && !cx.images.is_some_and(Images::has_booted_staged_again)
}

/// Goes on only if the lock has failed, and the record has nothing more to note of that.
fn lock(cx: &Cx, ours: Option<&Staging>) -> Flow {
    let failed = cx.run_bootc(Op::Lock)?;
    let target = cx.goal().and_then(|goal| goal.revision.digest.clone());
    match (ours, target) {
        (
            Some(Staging {
                digest,
                state: StagingState::Complete,
                ..
            }),
            _,
        ) => {
            let mut error =
                StagingError::new(digest, &format!("it cannot be locked: {}", failed.error));
            error.fault.reason = Reason::CannotLock;
            abort::fail_staging(cx, error)
        }
        // The image may be the lost record's. Once the target changes, nothing would tell it from
        // someone else's.
        (None, Some(digest)) if cx.record.lost.is_some() => {
            let staging = Staging {
                digest,
                state: StagingState::Untrusted,
                in_slot: false,
                signed: false,
            };
            cx.save(|record| record.staging = Some(staging))
        }
        _ => Continue(()),
    }
}

/// The command that takes back a queued rollback or a next root of ours.
fn op_to_take_back(cx: &Cx, images: &Images) -> Option<Op> {
    // A boot loader or a person at the console can pick the old entry for one boot. The target then
    // stays the default, which bootc also shows as a queued rollback.
    let target = cx.cycle().check().and_then(|check| check.job.digest());
    let was_target_passed_over =
        target.is_some_and(|digest| cx.is_rollback_entry(digest) && !cx.is_booted(digest));
    if images.rollback_queued && (cx.record.armed || was_target_passed_over) {
        Some(Op::ToggleRollback)
    } else if cx.record.armed && cx.host.has_next_root {
        Some(Op::DropNextRoot)
    } else {
        None
    }
}

/// Without `Op::Undeploy`, composefs can drop a staged image only by queueing a rollback, which
/// `disarm` then takes back.
fn discard(cx: &Cx, images: &Images) -> Flow {
    if images.can_undeploy() {
        cx.run_bootc(Op::Undeploy)?;
    } else if cx.record.armed {
        cx.run_bootc(Op::ToggleRollback)?;
    } else {
        return cx.save(|record| record.armed = true);
    }
    Continue(())
}
