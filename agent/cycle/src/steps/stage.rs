//! Getting the target onto the host.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::{Digest, Fault, Reason, Target};

use super::slots;
use crate::backoff::Backoff;
use crate::context::{Cx, Flow, Goal, wait};
use crate::host::{Deployment, Download, Images};
use crate::record::{Record, Staging, StagingState};
use crate::wait::Wait;
use crate::{Action, Uptime};

const RESTAGE: Backoff = Backoff { first: Duration::from_secs(10), most: Duration::from_secs(600) };
const SPREAD_PER_MEMBER: Duration = Duration::from_secs(1);

/// Why an image could not be staged.
pub struct Failure {
    digest: Digest,
    pub fault: Fault,
}

impl Failure {
    pub fn new(digest: &Digest, error: &str) -> Self {
        let fault = Fault::new(Reason::StagingFailed, format!("{} could not be staged: {error}", digest.short()));
        Self { digest: digest.clone(), fault }
    }
}

/// Notes how a download ended, and cancels one that is no longer wanted.
pub fn follow_download(cx: &Cx, is_wanted: impl Fn(&Staging) -> bool) -> Flow<Option<Failure>> {
    let Some(download) = &cx.host.download else { return Continue(None) };
    let Some(staging) = cx.record.staging.as_ref().filter(|staging| staging.state == StagingState::Started) else {
        return Break(Action::EndDownload);
    };
    let same_as = |deployment: Option<&Deployment>| match deployment {
        Some(deployment) => cx.save(|record| {
            record.aliases.insert(staging.digest.clone(), deployment.digest.clone());
            record.staging = None;
        }),
        // The status was never read, so the next download has to find this out again.
        None => Break(Action::EndDownload),
    };
    match download {
        Download::Running if is_wanted(staging) => Continue(None),
        Download::Running => Break(Action::EndDownload),
        Download::Succeeded => {
            cx.save(|it| it.staging = Some(Staging { state: StagingState::Complete, ..staging.clone() }))
        }
        Download::SameAsBooted => same_as(cx.images.map(|images| &images.booted)),
        Download::SameAsRollback => same_as(cx.images.and_then(|images| images.rollback.as_ref())),
        Download::Failed(error) => Continue(Some(Failure::new(&staging.digest, error))),
    }
}

/// Whether a cycle can start: the target is staged, or will be staged after the commit.
pub fn is_ready(cx: &Cx, target: &Target) -> bool {
    let is_here = |images: &Images| !images.can_lock || is_trusted(cx, target) || is_way_back(cx, target);
    cx.host.download.is_none() && cx.images.is_some_and(is_here)
}

/// Whether the pool goes back to what is still bootc's rollback entry, and that has all changes to `/etc`.
pub fn is_way_back(cx: &Cx, target: &Target) -> bool {
    cx.pool.is_some_and(|pool| pool.undone().is_some())
        && cx.is_rollback(&target.digest)
        && !cx.is_staged(&target.digest)
        && cx.images.is_some_and(|images| images.etc_lost.is_empty())
}

/// Staged as the pool demands, and not by a switch of ours that failed or was cut short.
pub fn is_trusted(cx: &Cx, target: &Target) -> bool {
    let is_verified = !target.signed || cx.images.is_some_and(|images| images.staged_signed);
    is_verified && cx.is_staged(&target.digest) && !is_half_staged(cx, &target.digest)
}

pub fn is_half_staged(cx: &Cx, digest: &Digest) -> bool {
    let doubtful = |staging: &Staging| staging.digest == *digest && staging.state != StagingState::Complete;
    cx.is_staged(digest) && cx.record.staging.as_ref().is_some_and(doubtful)
}

/// Goes on once the target is ready.
pub fn ensure(cx: &Cx, goal: Goal) -> Flow {
    if let (Some(_), Some(target)) = (&cx.host.download, goal.image) {
        return wait(Wait::Download(target.clone()), None);
    }
    let Some(images) = cx.images else { return wait(Wait::BootcStatus, None) };
    let Some(target) = goal.image else { return Continue(()) };
    let digest = &target.digest;
    if is_ready(cx, target) {
        note_if_booted(cx, target, images)?;
        return match cx.record.staging_setback {
            Some(_) => cx.save(|record| record.staging_setback = None),
            None => Continue(()),
        };
    }
    match &cx.record.staging_setback {
        Some(setback) if setback.revision.digest.as_ref() != Some(digest) => {
            return cx.save(|record| record.staging_setback = None);
        }
        Some(setback) if cx.now < setback.until => return wait(Wait::StagingRetry, Some(setback.until)),
        _ => {}
    }
    if let Some(other) = cx.memory.displaced_by.clone().filter(|_| cx.record.staging.is_some()) {
        return cx.save(|record| (record.staging, record.by_hand.staged) = (None, Some(other)));
    }
    if is_half_staged(cx, digest) {
        return wait(Wait::HalfStagedImage, None);
    }
    if slots::is_halted(goal) {
        return wait(Wait::HaltEnd, None);
    }
    if let Some(why) = other_download(goal, digest).filter(|_| cx.slot.is_none()) {
        return wait(why, None);
    }
    let start = turn(cx, goal, digest);
    if cx.now < start && cx.slot.is_none() {
        return wait(Wait::DownloadTurn, Some(start));
    }
    back_off(cx, start_download(cx, target, false)?)
}

/// A download competes with etcd for the disk, so control-plane nodes have theirs one at a time.
fn other_download(Goal { node, pool, .. }: Goal, digest: &Digest) -> Option<Wait> {
    let status = Some(&pool.status).filter(|_| node.is_control_plane())?;
    match &status.control_plane_download {
        turn if status.target_digest != Some(digest.to_string()) || turn.as_deref() == Some("") => {
            Some(Wait::DownloadOrder)
        }
        turn => turn.clone().filter(|name| *name != node.name).map(Wait::ControlPlaneDownload),
    }
}

/// When this node may begin its download.
fn turn(cx: &Cx, goal: Goal, digest: &Digest) -> Uptime {
    let members = u32::try_from(goal.pool.status.members()).unwrap_or(0);
    let spread = goal.settings.staging_spread.unwrap_or(SPREAD_PER_MEMBER * members);
    let spread = if goal.node.is_control_plane() { Duration::ZERO } else { spread };
    let seen = cx.memory.timers.target.as_ref().map_or(cx.now, |(_, seen)| *seen);
    seen + spread.mul_f64(cx.memory.chance(digest))
}

/// Whether the slots are of no interest yet: the target is not staged, and it is not this node's turn to download or
/// the pool is too new to have halted.
pub fn is_early(cx: &Cx, goal: Goal) -> bool {
    let is_new = goal.pool.status.observed_generation == 0;
    goal.image.is_some_and(|target| !is_ready(cx, target) && (is_new || cx.now < turn(cx, goal, &target.digest)))
}

/// A staged target with the content that runs now needs no reboot.
pub fn note_if_booted(cx: &Cx, target: &Target, images: &Images) -> Flow {
    if !is_trusted(cx, target) || images.staged.as_ref().is_none_or(|staged| staged.digest != images.booted.digest) {
        return Continue(());
    }
    // The image stays ours, so that it is removed as unwanted.
    cx.save(|record| drop(record.aliases.insert(target.digest.clone(), images.booted.digest.clone())))
}

/// Goes on only if that has failed.
pub fn start_download(cx: &Cx, target: &Target, in_slot: bool) -> Flow<Failure> {
    let started =
        Staging { digest: target.digest.clone(), state: StagingState::Started, in_slot, signed: target.signed };
    match &cx.record.staging {
        Some(staging) if *staging == started => match &cx.memory.start_error {
            Some(error) => Continue(Failure::new(&target.digest, error)),
            None => Break(Action::StartDownload { target: target.clone(), lock: !in_slot }),
        },
        Some(Staging { digest, state: StagingState::Complete, .. }) if *digest == target.digest => {
            Continue(Failure::new(digest, "bootc reported success, but the image is not staged"))
        }
        _ => {
            cx.ask_bootc()?;
            cx.save(|record| record.staging = Some(started))
        }
    }
}

pub fn back_off<T>(cx: &Cx, Failure { digest, fault }: Failure) -> Flow<T> {
    cx.save(|record| {
        distrust(record);
        record.staging_setback = Some(cx.setback(&record.staging_setback, digest.into(), fault, &RESTAGE));
    })
}

pub fn distrust(record: &mut Record) {
    record.staging.iter_mut().for_each(|staging| staging.state = StagingState::Untrusted);
}
