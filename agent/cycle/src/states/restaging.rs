//! A rollback that must not use bootc's rollback entry, as `/etc` has changed since the node was
//! uncordoned. The image before is staged like any target, and the shutdown then carries `/etc`
//! into it.

use std::ops::ControlFlow::Continue;

use crate::Op;
use crate::context::Cx;
use crate::flow::{Flow, wait};
use crate::host::{Backend, Images};
use crate::state::Check;
use crate::steps::{download, going_back, stage};
use crate::wait::Wait;

/// With their backoff these downloads take some minutes. After that, the node is free to take
/// another image.
const MOST_DOWNLOADS: u32 = 5;

/// How the host gets back to the image before.
pub enum WayBack {
    RollbackEntry,
    Staged,
    /// With the reason why there is none.
    Impossible(String),
}

/// Goes on once there is a way back that loses nothing, or none is to be had.
pub fn prepare(cx: &Cx, check: &Check, images: &Images) -> Flow<WayBack> {
    let (true, Some(loss)) = (check.has_served, going_back::etc_loss(images)) else {
        return Continue(WayBack::RollbackEntry);
    };
    let Err(why) = stage_previous(cx, check, images)? else {
        return Continue(WayBack::Staged);
    };
    // The files may have been put back since they were compared.
    cx.ask_bootc()?;
    Continue(WayBack::Impossible(format!("{loss}, and {why}")))
}

/// Goes on once the image before is staged, or with the reason why it cannot be.
fn stage_previous(cx: &Cx, check: &Check, images: &Images) -> Flow<Result<(), String>> {
    if images.backend == Backend::Composefs {
        return Continue(Err("composefs cannot stage its image a second time".into()));
    }
    let Some(target) = check.previous_image() else {
        return Continue(Err("its image did not come from a registry".into()));
    };
    if !cx.host.policy.allows_repository(&target.repository) {
        return Continue(Err(format!(
            "{} is not in allowed_repositories of agent.toml",
            target.repository
        )));
    }
    if cx.host.download.is_some() {
        return wait(Wait::Download(target), None);
    }
    // `/etc` can change after the rollback entry was queued.
    if images.rollback_queued {
        let failed = cx.run_bootc(Op::ToggleRollback)?;
        return Continue(Err(format!(
            "it cannot be taken off the queue: {}",
            failed.error
        )));
    }
    if stage::is_trusted(cx, &target) {
        return Continue(Ok(()));
    }
    if stage::is_half_staged(cx, &target.digest) {
        let failed = cx.run_bootc(Op::Undeploy)?;
        return Continue(Err(format!(
            "a half-staged image cannot be removed: {}",
            failed.error
        )));
    }
    if let Some(setback) = &cx.record.setbacks.staging
        && setback.revision.digest.as_ref() == Some(&target.digest)
    {
        if setback.count >= MOST_DOWNLOADS {
            return Continue(Err(setback.fault.message.clone()));
        }
        if cx.now < setback.until {
            return wait(Wait::StagingRetry, Some(setback.until));
        }
    }
    // Only the API server has the pull secret.
    if cx.view.is_none() {
        return wait(cx.missing_view(), None);
    }
    let error = download::start(cx, &target, false)?;
    download::back_off(cx, error)
}
