//! Getting the target onto the host before the node takes a slot.

use std::ops::ControlFlow::Continue;

use rollout_api::{Digest, Target, pace};

use super::{download, slots};
use crate::Uptime;
use crate::context::{Cx, Goal};
use crate::flow::{Flow, wait};
use crate::host::{Backend, Images};
use crate::record::{Staging, StagingState};
use crate::wait::Wait;

/// Whether a cycle can start: the target is on the host, or will be staged after the commit.
pub fn is_ready(cx: &Cx, target: &Target) -> bool {
    let Some(images) = cx.images else {
        return false;
    };
    cx.host.download.is_none()
        && (!images.can_lock || is_trusted(cx, target) || can_use_rollback_entry(cx, target))
}

/// Whether the pool goes back to what is still bootc's rollback entry, and that entry has all
/// changes to `/etc`. composefs has no other way to that image.
pub fn can_use_rollback_entry(cx: &Cx, target: &Target) -> bool {
    let is_undo = cx.pool.is_some_and(|pool| pool.undone().is_some());
    let is_composefs = cx
        .images
        .is_some_and(|images| images.backend == Backend::Composefs);
    (is_undo || is_composefs)
        && cx.is_rollback_entry(&target.digest)
        && !cx.is_staged(&target.digest)
        && cx.images.is_some_and(|images| images.etc_lost.is_empty())
}

/// Whether the target is staged as the pool demands, and not by a switch of ours that failed or was
/// cut short.
pub fn is_trusted(cx: &Cx, target: &Target) -> bool {
    let is_verified = !target.signed || cx.images.is_some_and(|images| images.staged_signed);
    is_verified && cx.is_staged(&target.digest) && !is_half_staged(cx, &target.digest)
}

pub fn is_half_staged(cx: &Cx, digest: &Digest) -> bool {
    let is_incomplete =
        |staging: &Staging| staging.digest == *digest && staging.state != StagingState::Complete;
    cx.is_staged(digest) && cx.record.staging.as_ref().is_some_and(is_incomplete)
}

/// Goes on once the target is ready.
pub fn ensure(cx: &Cx, goal: Goal) -> Flow {
    if let (Some(_), Some(target)) = (&cx.host.download, goal.image) {
        return wait(Wait::Download(target.clone()), None);
    }
    let Some(images) = cx.images else {
        return wait(Wait::BootcStatus, None);
    };
    let Some(target) = goal.image else {
        return forget_setback(cx);
    };
    let digest = &target.digest;
    let is_ready = is_ready(cx, target);
    if is_ready {
        note_if_booted(cx, target, images)?;
    }
    if let Some(setback) = &cx.record.setbacks.staging {
        if is_ready || setback.revision.digest.as_ref() != Some(digest) {
            return forget_setback(cx);
        }
        if cx.now < setback.until {
            return wait(Wait::StagingRetry, Some(setback.until));
        }
    }
    if is_ready {
        return Continue(());
    }

    if let (Some(other), Some(_)) = (&cx.memory.bootc.displaced_by, &cx.record.staging) {
        return cx.save(|record| {
            record.staging = None;
            record.by_hand.staged = Some(other.clone());
        });
    }
    if is_half_staged(cx, digest) {
        return wait(Wait::HalfStagedImage, None);
    }
    if slots::is_halted(goal) {
        return wait(Wait::HaltEnd, None);
    }
    // A node that holds a slot keeps others waiting, so it does not wait for its turn.
    if cx.slot.is_none() {
        if let Some(why) = control_plane_order(goal, digest) {
            return wait(why, None);
        }
        let start = download_at(cx, goal, digest);
        if cx.now < start {
            return wait(Wait::DownloadTurn, Some(start));
        }
    }
    let error = download::start(cx, target, false)?;
    download::back_off(cx, error)
}

fn forget_setback(cx: &Cx) -> Flow {
    match cx.record.setbacks.staging {
        Some(_) => cx.save(|record| record.setbacks.staging = None),
        None => Continue(()),
    }
}

/// A download competes with etcd for the disk, so control-plane nodes have theirs one at a time.
fn control_plane_order(Goal { node, pool, .. }: Goal, digest: &Digest) -> Option<Wait> {
    if !node.is_control_plane() {
        return None;
    }
    if pool.status.target_digest != Some(digest.to_string()) {
        return Some(Wait::DownloadOrder);
    }
    match pool.status.control_plane_download.as_deref()? {
        "" => Some(Wait::DownloadOrder),
        name if name == node.name => None,
        name => Some(Wait::ControlPlaneDownload(name.into())),
    }
}

/// When this node may begin its download.
fn download_at(cx: &Cx, goal: Goal, digest: &Digest) -> Uptime {
    let target_seen_at = cx
        .memory
        .timers
        .target
        .as_ref()
        .map_or(cx.now, |(_, seen_at)| *seen_at);
    if goal.node.is_control_plane() || goal.node.is_new() {
        return target_seen_at;
    }
    let spread = goal
        .settings
        .staging_spread
        .unwrap_or(pace::staging_spread(goal.pool.status.members()));
    target_seen_at + spread.mul_f64(cx.memory.jitter.of(digest))
}

/// Whether the slots are of no interest yet: the target is not staged, and it is not this node's
/// turn to download or the pool is too new to have halted.
pub fn is_too_early_for_slots(cx: &Cx, goal: Goal) -> bool {
    let Some(target) = goal.image else {
        return false;
    };
    let is_new_pool = goal.pool.status.observed_generation == 0;
    !is_ready(cx, target) && (is_new_pool || cx.now < download_at(cx, goal, &target.digest))
}

/// A staged target with the content that runs now is only another name for the booted image, and
/// needs no reboot.
pub fn note_if_booted(cx: &Cx, target: &Target, images: &Images) -> Flow {
    if !is_trusted(cx, target)
        || images
            .staged
            .as_ref()
            .is_none_or(|staged| staged.digest != images.booted.digest)
    {
        return Continue(());
    }
    // The record still names the staged image as ours, so that it is removed as unwanted.
    cx.save(|record| {
        record
            .history
            .aliases
            .insert(target.digest.clone(), images.booted.digest.clone());
    })
}
