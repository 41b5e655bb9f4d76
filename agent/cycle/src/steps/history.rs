//! Keeps the record's history, and with it the report, from growing over years of rollouts.

use std::ops::ControlFlow::Continue;

use rollout_api::{Digest, Revision};

use crate::context::Cx;
use crate::flow::Flow;

/// Goes on once the history is within its limits. Without the goal and bootc's status nothing is
/// dropped, since only they say what is still needed.
pub fn trim(cx: &Cx) -> Flow {
    if !cx.record.history.is_too_long() {
        return Continue(());
    }
    let (Some(goal), Some(images)) = (cx.goal(), cx.images) else {
        return Continue(());
    };
    let mut revisions: Vec<&Revision> = vec![goal.revision];
    revisions.extend(cx.cycle().attempt().map(|attempt| &attempt.job.revision));
    revisions.extend(cx.cycle().check().map(|check| &check.job.revision));
    revisions.extend(cx.slot.and_then(|slot| slot.revision.as_ref()));

    let is_wanted = |digest: &Digest| {
        revisions
            .iter()
            .any(|revision| revision.digest.as_ref() == Some(digest))
    };
    // A rollback must not go to an image that has failed here.
    let is_failed_deployment = |digest: &Digest| {
        cx.record.history.failed.contains_key(digest)
            && images
                .deployments()
                .any(|deployment| cx.record.is_image(deployment, digest))
    };
    let mut history = cx.record.history.clone();
    history.trim(
        |digest| is_wanted(digest) || is_failed_deployment(digest),
        |id| {
            revisions
                .iter()
                .any(|revision| revision.operation.as_ref() == Some(id))
        },
    );
    if history == cx.record.history {
        return Continue(());
    }
    cx.save(|record| record.history = history)
}
