//! Getting the target onto the host.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::{Digest, Fault, Reason, Target};

use crate::context::{Cx, Flow, Goal, wait};
use crate::host::{Deployment, Download, Images};
use crate::memory::Backoff;
use crate::record::{Record, Staging, StagingState};
use crate::{Action, Uptime, acquire};

const RESTAGE: Backoff = Backoff { first: Duration::from_secs(10), most: Duration::from_secs(600) };
const SPREAD_PER_MEMBER: Duration = Duration::from_secs(1);

/// Notes how a download ended, and cancels one that is no longer wanted.
pub fn follow_download(cx: &Cx) -> Flow {
    let Some(download) = &cx.host.download else { return Continue(()) };
    let Some(staging) = cx.record.staging.as_ref().filter(|staging| staging.state == StagingState::Started) else {
        return Break(Action::EndDownload);
    };
    let digest = &staging.digest;
    let same_as = |deployment: Option<&Deployment>| match deployment {
        Some(deployment) => cx.save(|record| alias(record, digest, deployment)),
        // The status was never read, so the next download has to find this out again.
        None => Break(Action::EndDownload),
    };
    match download {
        Download::Running if is_wanted(cx, staging) => Continue(()),
        Download::Running => Break(Action::EndDownload),
        Download::Succeeded => cx.save(|record| set_state(record, StagingState::Complete)),
        Download::SameAsBooted => same_as(cx.images.map(|images| &images.booted)),
        Download::SameAsRollback => same_as(cx.images.and_then(|images| images.rollback.as_ref())),
        Download::Failed(error) => fail(cx, digest, Reason::StagingFailed, error),
    }
}

/// Whether the staged or downloading image still serves a purpose.
pub fn is_wanted(cx: &Cx, staging: &Staging) -> bool {
    let is_it = |target: &&Target| target.digest == staging.digest && (staging.signed || !target.signed);
    let attempt = cx.record.attempt.as_ref().and_then(|attempt| attempt.target.as_ref()).filter(is_it);
    if staging.in_slot || attempt.is_some() {
        return attempt.is_some();
    }
    !cx.record.trial.as_ref().is_some_and(|trial| trial.is_rolling_back())
        && (cx.is_in_doubt() || cx.work().and_then(|goal| goal.image).filter(is_it).is_some())
}

/// Whether a cycle can start: the target is staged, or will be staged after the commit.
pub fn is_ready(cx: &Cx, target: &Target) -> bool {
    cx.host.download.is_none() && cx.images.is_some_and(|images| !images.can_lock || is_trusted(cx, target))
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
        return wait(format!("the download of {target}"), None);
    }
    let Some(images) = cx.images else { return wait("bootc to report its status", None) };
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
        Some(setback) if cx.now < setback.until => return wait("the next try at staging", Some(setback.until)),
        _ => {}
    }
    if is_half_staged(cx, digest) {
        return wait("the removal of a half-staged image; try `ostree admin undeploy 0`", None);
    }
    if acquire::is_halted(goal) {
        return wait("the halt to end", None);
    }
    let start = turn(cx, goal, digest);
    if cx.now < start && cx.slot.is_none() {
        return wait("its turn to download (image.stagingSpread)", Some(start));
    }
    start_download(cx, target, false)
}

/// When this node may begin its download.
fn turn(cx: &Cx, goal: Goal, digest: &Digest) -> Uptime {
    let members = u32::try_from(goal.pool.status.members()).unwrap_or(0);
    let spread = goal.settings.staging_spread.unwrap_or(SPREAD_PER_MEMBER * members);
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

pub fn start_download<T>(cx: &Cx, target: &Target, in_slot: bool) -> Flow<T> {
    let started =
        Staging { digest: target.digest.clone(), state: StagingState::Started, in_slot, signed: target.signed };
    match &cx.record.staging {
        Some(staging) if *staging == started => match &cx.memory.start_error {
            Some(error) => fail(cx, &target.digest, Reason::StagingFailed, error),
            None => Break(Action::StartDownload { target: target.clone(), lock: !in_slot }),
        },
        Some(Staging { digest, state: StagingState::Complete, .. }) if *digest == target.digest => {
            fail(cx, digest, Reason::StagingFailed, "bootc reported success, but the image is not staged")
        }
        _ => {
            cx.ask_bootc()?;
            cx.save(|record| record.staging = Some(started))
        }
    }
}

/// Marks what is staged as untrusted, and backs off. In a slot this aborts, and backs off as a drain does.
pub fn fail<T>(cx: &Cx, digest: &Digest, reason: Reason, error: &str) -> Flow<T> {
    let fault = Fault::new(reason, format!("{} could not be staged: {error}", digest.short()));
    cx.save(|record| {
        set_state(record, StagingState::Failed);
        match &cx.record.attempt {
            Some(attempt) => {
                record.abort();
                record.cycle_setback = Some(crate::commit::setback(cx, attempt, fault));
            }
            None => {
                record.staging_setback =
                    Some(cx.setback(&record.staging_setback, digest.clone().into(), fault, &RESTAGE))
            }
        }
    })
}

fn set_state(record: &mut Record, state: StagingState) {
    if let Some(staging) = &mut record.staging {
        staging.state = state;
    }
}

fn alias(record: &mut Record, digest: &Digest, deployment: &Deployment) {
    record.aliases.insert(digest.clone(), deployment.digest.clone());
    record.staging = None;
}
