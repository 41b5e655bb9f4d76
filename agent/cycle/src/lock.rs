//! Outside a committed slot, a reboot by anyone must bring back the image that runs now.

use std::ops::ControlFlow::Continue;

use rollout_api::{Fault, Reason};

use crate::context::{Cx, Flow, wait};
use crate::host::{Backend, Images};
use crate::record::{Staging, StagingState};
use crate::{Op, stage};

/// Locks the staged target, and removes an image of ours that is doubtful, unwanted or cannot be locked.
pub fn disarm(cx: &Cx) -> Flow {
    let Some(images) = cx.images.filter(|_| !may_be_armed(cx) && cx.host.download.is_none()) else {
        return Continue(());
    };
    if is_wrongly_queued(cx, images) {
        cx.run(Op::ToggleRollback)?;
        return Continue(());
    }
    if cx.record.armed && cx.host.has_next_root {
        cx.run(Op::DropNextRoot)?;
        return Continue(());
    }
    let ours = cx.record.staging.as_ref().filter(|staging| cx.is_staged(&staging.digest));
    let unlocked = images.staged.is_some() && !images.staged_locked;
    if unlocked && images.can_lock && (ours.is_some() || is_target_staged(cx)) {
        let (error, _) = cx.run(Op::Lock)?;
        match (ours, cx.goal().and_then(|goal| goal.revision.digest.clone())) {
            (Some(Staging { digest, state: StagingState::Complete, .. }), _) => {
                return stage::fail(cx, digest, Reason::CannotLock, &format!("it cannot be locked: {error}"));
            }
            // It may be the lost record's. Once the target changes, nothing would tell it from someone else's.
            (None, Some(digest)) if cx.record.lost.is_some() => {
                let staging = Staging { digest, state: StagingState::Failed, in_slot: false, signed: false };
                return cx.save(|record| record.staging = Some(staging));
            }
            _ => {}
        }
    }
    if let Some(staging) = ours {
        if staging.state != StagingState::Complete || !stage::is_wanted(cx, staging) {
            discard(cx, images)?;
        }
        if unlocked {
            return Continue(());
        }
    }
    let is_over = ours.is_none() && cx.record.staging.as_ref().is_some_and(|staging| !stage::is_wanted(cx, staging));
    if cx.record.armed || is_over {
        return cx.save(|record| {
            (record.armed, record.aborted) = (false, None);
            record.staging.take_if(|_| is_over);
        });
    }
    Continue(())
}

/// An abort goes no further until the host is known to be safe, so that the slot covers it until then.
pub fn hold_while_armed(cx: &Cx) -> Flow {
    if cx.record.armed && !may_be_armed(cx) {
        let retry_at = cx.memory.tried.values().map(|(at, _)| *at + crate::context::OP_RETRY).filter(|at| *at > cx.now);
        return wait("the next boot to be set back to the running image", retry_at.min());
    }
    Continue(())
}

/// The fault of a host on which the next shutdown would apply an image.
pub fn fault(cx: &Cx) -> Option<Fault> {
    let images = cx.images.filter(|_| !may_be_armed(cx) && cx.host.download.is_none())?;
    let ours = cx.record.staging.as_ref().is_some_and(|staging| cx.is_staged(&staging.digest));
    let unlocked = !images.staged_locked && (ours || is_target_staged(cx));
    (unlocked || is_wrongly_queued(cx, images) || (cx.record.armed && cx.host.has_next_root)).then(|| {
        let cause = cx.memory.tried.values().next().map_or("this host's bootc has no lock", |(_, error)| error);
        Fault::new(Reason::CannotLock, format!("any reboot would change this host's image: {cause}"))
    })
}

/// Whether someone else has queued a rollback. In a pool without an image, that is the owner's business.
pub fn has_foreign_rollback(cx: &Cx) -> bool {
    let has_image = cx.goal().is_some_and(|goal| goal.settings.target.is_some());
    has_image && !cx.record.armed && cx.images.is_some_and(|images| images.rollback_queued)
}

/// Whether an abort could not take back what has been staged.
pub fn is_irrevocable(cx: &Cx) -> bool {
    let stuck = |images: &Images| images.backend == Backend::Composefs && images.rollback.is_none();
    cx.record.staging.as_ref().is_some_and(|staging| {
        staging.in_slot && (cx.host.download.is_some() || cx.is_staged(&staging.digest)) && cx.images.is_none_or(stuck)
    })
}

/// A boot loader or a person at the console can pick the old entry for one boot. The target then stays the default,
/// which bootc shows as a queued rollback.
fn is_wrongly_queued(cx: &Cx, images: &Images) -> bool {
    let target = cx.record.trial.as_ref().and_then(|trial| trial.digest());
    images.rollback_queued && (cx.record.armed || target.is_some_and(|it| cx.is_rollback(it) && !cx.is_booted(it)))
}

fn may_be_armed(cx: &Cx) -> bool {
    match (&cx.record.attempt, &cx.record.trial) {
        (Some(attempt), _) => attempt.before.is_some() && attempt.target.is_some(),
        (None, trial) => trial.as_ref().is_some_and(|trial| trial.is_rolling_back()),
    }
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
