//! One `bootc switch`: starting it, noting how it ended, and backing off after an error.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::{Digest, Fault, Reason, Target};

use crate::Action;
use crate::backoff::Backoff;
use crate::context::Cx;
use crate::flow::Flow;
use crate::host::{Deployment, Download};
use crate::record::{Staging, StagingState};
use crate::state::Cycle;

const RESTAGE: Backoff = Backoff {
    first: Duration::from_secs(10),
    most: Duration::from_secs(600),
};

/// Why an image could not be staged.
pub struct StagingError {
    digest: Digest,
    pub fault: Fault,
}

impl StagingError {
    pub fn new(digest: &Digest, error: &str) -> Self {
        let fault = Fault::new(
            Reason::StagingFailed,
            format!("{} could not be staged: {error}", digest.short()),
        );
        Self {
            digest: digest.clone(),
            fault,
        }
    }
}

/// Announces the download in the record, and then starts it. Goes on only if that has failed.
pub fn start(cx: &Cx, target: &Target, in_slot: bool) -> Flow<StagingError> {
    let started = Staging {
        digest: target.digest.clone(),
        state: StagingState::Started,
        in_slot,
        signed: target.signed,
    };
    match &cx.record.staging {
        Some(staging) if *staging == started => match &cx.memory.bootc.download_error {
            Some(error) => Continue(StagingError::new(&target.digest, error)),
            None => Break(Action::StartDownload {
                target: target.clone(),
                lock: !in_slot,
            }),
        },
        Some(Staging {
            digest,
            state: StagingState::Complete,
            ..
        }) if *digest == target.digest => Continue(StagingError::new(
            digest,
            "bootc reported success, but the image is not staged",
        )),
        _ => {
            cx.ask_bootc()?;
            cx.save(|record| record.staging = Some(started))
        }
    }
}

/// The download that the record announces, until the record has its end.
fn announced<'a>(cx: &Cx<'a>) -> Option<&'a Staging> {
    cx.record
        .staging
        .as_ref()
        .filter(|staging| staging.state == StagingState::Started)
}

/// Notes a download that has ended well, and ends one that is noted or no longer wanted. One that
/// has failed is left for `error`.
pub fn follow(cx: &Cx) -> Flow {
    let Some(download) = &cx.host.download else {
        return Continue(());
    };
    let Some(staging) = announced(cx) else {
        return Break(Action::EndDownload);
    };
    match download {
        Download::Running if is_wanted(cx, staging) => Continue(()),
        Download::Running => Break(Action::EndDownload),
        Download::Succeeded => cx.save(|record| record.set_staging_state(StagingState::Complete)),
        Download::SameAsBooted => note_alias(cx, staging, cx.images.map(|images| &images.booted)),
        Download::SameAsRollback => note_alias(
            cx,
            staging,
            cx.images.and_then(|images| images.rollback.as_ref()),
        ),
        Download::Failed(_) => Continue(()),
    }
}

fn note_alias(cx: &Cx, staging: &Staging, same_as: Option<&Deployment>) -> Flow {
    // If bootc's status was never read, the next download has to find this out again.
    let Some(deployment) = same_as else {
        return Break(Action::EndDownload);
    };
    cx.save(|record| {
        record
            .history
            .aliases
            .insert(staging.digest.clone(), deployment.digest.clone());
        record.staging = None;
    })
}

/// The error of a download that has failed, until the record has it.
pub fn error(cx: &Cx) -> Option<StagingError> {
    let Some(Download::Failed(error)) = &cx.host.download else {
        return None;
    };
    Some(StagingError::new(&announced(cx)?.digest, error))
}

/// Whether the staged or downloading image still serves a purpose.
pub fn is_wanted(cx: &Cx, staging: &Staging) -> bool {
    let serves =
        |target: &Target| target.digest == staging.digest && (staging.signed || !target.signed);
    if let Cycle::RollingBack(check, ..) = cx.cycle() {
        return check.has_served && check.previous_image().is_some_and(|target| serves(&target));
    }
    if cx
        .cycle()
        .attempt()
        .and_then(|attempt| attempt.job.target.as_ref())
        .is_some_and(serves)
    {
        return true;
    }
    // What was staged in a slot is not locked, so it must not outlast its attempt.
    !staging.in_slot
        && (cx.is_goal_unknown() || cx.work().and_then(|goal| goal.image).is_some_and(serves))
}

/// Notes the error, and puts off the next download.
pub fn back_off<T>(cx: &Cx, StagingError { digest, fault }: StagingError) -> Flow<T> {
    let setback = cx.next_setback(
        cx.record.setbacks.staging.as_ref(),
        digest.into(),
        fault,
        &RESTAGE,
    );
    cx.save(|record| {
        record.set_staging_state(StagingState::Untrusted);
        record.setbacks.staging = Some(setback);
    })
}
