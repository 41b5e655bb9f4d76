//! The one fault and the one warning that a report has room for.

use rollout_api::{Fault, Reason};

use super::content::revision;
use crate::context::Cx;
use crate::record::Setback;
use crate::recover;
use crate::states::disarming;
use crate::steps::{going_back, obstacles, people, rivals};

/// The most urgent of the node's faults.
pub fn fault(cx: &Cx) -> Option<Fault> {
    with_record(cx)
        .or_else(|| disarming::fault(cx))
        .or_else(|| with_going_back(cx))
        .or_else(|| open_failure(cx).cloned())
        .or_else(|| earlier_failure(cx).cloned())
        .or_else(|| cx.record.hooks.fault.clone())
        .or_else(|| people::rolled_back_by_hand(cx))
        .or_else(|| obstacles::refusal(cx))
        .or_else(|| obstacles::unfit_image(cx))
        .or_else(|| obstacles::foreign_rollback(cx))
        .or_else(|| {
            cx.bootc_error()
                .map(|error| Fault::new(Reason::BootcUnavailable, error))
        })
        .or_else(|| standing_setback(cx).map(|setback| setback.fault.clone()))
}

pub fn warning(cx: &Cx) -> Option<Fault> {
    rivals::warning(cx).or_else(|| people::staged_by_hand(cx))
}

/// The failure of the cycle, until the node is healthy on another image.
fn open_failure<'a>(cx: &Cx<'a>) -> Option<&'a Fault> {
    cx.cycle().open_check()?;
    cx.cycle().failure()
}

/// A fault of the record is added to the cycle's failure, whose reason the pool must still hear.
fn with_record(cx: &Cx) -> Option<Fault> {
    let of_record = recover::fault(cx)?;
    Some(match open_failure(cx) {
        Some(failure) => joined(failure, &of_record),
        None => of_record,
    })
}

/// A node that has failed, and cannot follow its pool away from that image, says both.
fn with_going_back(cx: &Cx) -> Option<Fault> {
    let cannot_leave = going_back::fault(cx)?;
    Some(match open_failure(cx) {
        Some(failure) => joined(&cannot_leave, failure),
        None => cannot_leave,
    })
}

/// With the reason of the first.
fn joined(first: &Fault, second: &Fault) -> Fault {
    Fault::new(
        first.reason.clone(),
        format!("{}; {}", first.message, second.message),
    )
}

/// The failure on record for the pool's revision or, while the pool cannot be read, for the one
/// that was last tried.
fn earlier_failure<'a>(cx: &Cx<'a>) -> Option<&'a Fault> {
    let revision = match revision(cx) {
        Some(revision) => revision,
        None if cx.view.is_none() => &cx.cycle().check()?.job.revision,
        None => return None,
    };
    cx.record.history.failure(revision)
}

/// Trouble with staging ends with its image. Trouble with the drain or the reboot does not.
fn standing_setback<'a>(cx: &Cx<'a>) -> Option<&'a Setback> {
    cx.record.setbacks.iter().find(|setback| {
        let is_of_staging = matches!(
            setback.fault.reason,
            Reason::StagingFailed | Reason::CannotLock | Reason::ImageUnfit
        );
        !is_of_staging
            || revision(cx).is_some_and(|revision| revision.digest == setback.revision.digest)
    })
}
