//! A rollback that must not use bootc's rollback entry, as `/etc` has changed since the node was uncordoned. The image
//! before is staged like any target, and the shutdown then carries `/etc` into it.

use std::ops::ControlFlow::Continue;

use rollout_api::image::Reference;
use rollout_api::{Digest, Target};

use crate::Op;
use crate::context::{Cx, Flow, wait};
use crate::host::{Backend, Images};
use crate::state::Check;
use crate::steps::{going_back, stage};
use crate::wait::Wait;

/// With their backoff these take some minutes. After that, another image gets its chance.
const MOST_TRIES: u32 = 5;

pub enum Way {
    RollbackEntry,
    Staged,
    /// Says why.
    Neither(String),
}

/// The image that ran before. It is pulled as the pool's image was, if it comes from the same repository.
pub fn previous(check: &Check) -> Option<Target> {
    let booted = check.before.booted.as_ref()?;
    let digest = Digest::of_reference(&booted.reference).unwrap_or_else(|| booted.digest.clone());
    // bootc takes a repository alone for its tag `latest`.
    let name = booted.reference.split('@').next()?;
    let repository = format!("{name}@{digest}").parse::<Reference>().ok()?.repository;
    match &check.job.target {
        Some(failed) if failed.repository == repository => Some(Target { digest, ..failed.clone() }),
        _ => Some(Target { repository, digest, secret: None, signed: false }),
    }
}

/// Goes on once there is a way back that loses nothing, or none is to be had.
pub fn prepare(cx: &Cx, check: &Check, images: &Images) -> Flow<Way> {
    let Some(loss) = going_back::etc_loss(images).filter(|_| check.has_served) else {
        return Continue(Way::RollbackEntry);
    };
    let Some(why) = stage_previous(cx, check, images)? else { return Continue(Way::Staged) };
    // The files may have been put back since they were compared.
    cx.ask_bootc()?;
    Continue(Way::Neither(format!("{loss}, and {why}")))
}

/// Goes on once the image before is staged, or with the reason why it cannot be.
fn stage_previous(cx: &Cx, check: &Check, images: &Images) -> Flow<Option<String>> {
    if images.backend == Backend::Composefs {
        return Continue(Some("composefs cannot stage its image a second time".into()));
    }
    let Some(target) = previous(check) else {
        return Continue(Some("its image did not come from a registry".into()));
    };
    if !cx.host.policy.allows_repository(&target.repository) {
        return Continue(Some(format!("{} is not in allowed_repositories of agent.toml", target.repository)));
    }
    if cx.host.download.is_some() {
        return wait(Wait::Download(target), None);
    }
    // `/etc` can change after the entry was queued.
    if images.rollback_queued {
        let (error, _) = cx.run(Op::ToggleRollback)?;
        return Continue(Some(format!("it cannot be taken off the queue: {error}")));
    }
    if stage::is_trusted(cx, &target) {
        return Continue(None);
    }
    if stage::is_half_staged(cx, &target.digest) {
        let (error, _) = cx.run(Op::Undeploy)?;
        return Continue(Some(format!("a half-staged image cannot be removed: {error}")));
    }
    match cx.record.staging_setback.as_ref().filter(|setback| setback.revision.digest.as_ref() == Some(&target.digest))
    {
        Some(setback) if setback.count >= MOST_TRIES => return Continue(Some(setback.fault.message.clone())),
        Some(setback) if cx.now < setback.until => return wait(Wait::StagingRetry, Some(setback.until)),
        _ => {}
    }
    // Only the API server has the pull secret.
    if cx.view.is_none() {
        return wait(cx.missing_view(), None);
    }
    stage::back_off(cx, stage::start_download(cx, &target, false)?)
}
