//! Going back to the previous image, once, and even with the cluster out of reach.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::crd::FailurePolicy;
use rollout_api::{Fault, Reason};

use crate::context::{Cx, Decision, Flow, wait};
use crate::host::Images;
use crate::record::{Rollback, Trial};
use crate::{Action, Op, commit, drain, health, verify};

/// bootc can fail for a while, as when someone else holds its lock. After this, another image gets its chance.
const PATIENCE: Duration = Duration::from_secs(300);

pub fn start(cx: &Cx, trial: &Trial) -> Flow {
    let wanted = trial.rollback == Rollback::Available && trial.health.failure_policy == FailurePolicy::Rollback;
    match cx.images.filter(|_| wanted).map(|images| hindrance(cx, trial, images)) {
        None => Continue(()),
        Some(Some(why)) => give_up(cx, trial, why),
        Some(None) => cx.save_trial(|trial| trial.rollback = Rollback::Started),
    }
}

pub fn run(cx: &Cx, trial: &Trial) -> Decision {
    commit::await_shutdown(cx)?;
    commit::await_logind(cx)?;
    if trial.health.failure_policy == FailurePolicy::Hold {
        return cx.save_trial(|trial| trial.rollback = Rollback::Available);
    }
    let online = cx.view.and(cx.node);
    if let Some(node) = online {
        verify::keep_cordon(cx, trial)?;
        if let Some(pending) = drain::run(cx, node, &trial.drain, None)? {
            return wait(pending.why, pending.until);
        }
    } else if !trial.drained {
        return wait(format!("a new drain, which needs {}", cx.missing_view()), None);
    }
    let Some(images) = cx.images else { return wait("bootc to report its status", None) };

    commit::last_check(cx)?;
    if !trial.drained {
        return cx.save_trial(|trial| trial.drained = true);
    }
    if let Some(why) = hindrance(cx, trial, images) {
        return give_up(cx, trial, why);
    }
    if !cx.record.armed {
        return cx.save(|record| record.armed = true);
    }
    // `bootc rollback` is a toggle: a second call would undo the first. It also drops an image that would win.
    if !images.rollback_queued || (images.staged.is_some() && !images.staged_locked) {
        let (error, retry_at) = cx.run(Op::ToggleRollback)?;
        if cx.now < cx.memory.timers.rollback_failed.unwrap_or(cx.now) + PATIENCE {
            return wait(format!("another try at the rollback: {error}"), Some(retry_at));
        }
        return give_up(cx, trial, error);
    }
    if trial.rollback != Rollback::Queued {
        return cx.save_trial(|trial| {
            trial.rollback = Rollback::Queued;
            health::note_starts(cx, &mut trial.before.residents);
        });
    }
    Break(Action::Reboot)
}

fn hindrance(cx: &Cx, trial: &Trial, images: &Images) -> Option<&'static str> {
    match (&images.rollback, &trial.before.booted) {
        _ if !trial.digest().is_some_and(|digest| cx.is_booted(digest)) => Some("the host no longer runs that image"),
        (Some(entry), Some(previous)) if entry.digest == previous.digest => {
            let failed = cx.record.failed.keys().any(|digest| cx.record.is_image(entry, digest));
            failed.then_some("the previous image failed here too")
        }
        _ => Some("bootc's rollback entry is not the image that ran before"),
    }
}

pub fn fault(trial: &Trial, why: &str) -> Fault {
    let cause = trial.failure.as_ref().map_or("", |failure| &failure.message);
    Fault::new(Reason::RollbackFailed, format!("{cause}; not rolled back: {why}"))
}

fn give_up<T>(cx: &Cx, trial: &Trial, why: &str) -> Flow<T> {
    let fault = fault(trial, why);
    cx.save_trial(|trial| (trial.rollback, trial.failure) = (Rollback::Spent, Some(fault)))
}
