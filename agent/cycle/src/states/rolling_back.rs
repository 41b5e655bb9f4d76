//! Going back to the previous image, once, and even with the cluster out of reach.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::crd::FailurePolicy;
use rollout_api::{Fault, Reason};

use super::check;
use crate::context::{Cx, Decision, Flow, wait, wait_out};
use crate::host::{Flag, Images, Try};
use crate::state::{Check, Cycle, Rollback, Running, Service};
use crate::steps::{drain, guard, health, reboot};
use crate::wait::Wait;
use crate::{Action, GuardOp, Op};

/// bootc can fail for a while, as when someone else holds its lock. After this, another image gets its chance.
const PATIENCE: Duration = Duration::from_secs(300);

pub fn start(cx: &Cx, check: &Check, fault: &Fault) -> Flow {
    match cx.images.filter(|_| check.wants_rollback()).map(|images| hindrance(cx, check, images)) {
        None => Continue(()),
        Some(Some(why)) => give_up(cx, check, fault, why),
        Some(None) => cx.enter(Cycle::RollingBack(check.clone(), fault.clone(), Rollback::Started)),
    }
}

pub fn run(cx: &Cx, check: &Check, fault: &Fault, rollback: Rollback) -> Decision {
    let seen = check::observed(cx, check);
    if rollback == Rollback::Queued && seen.running == Running::Target && check.running != Running::Target {
        return give_up(cx, &seen, fault, "the host booted the same image again");
    }
    if !seen.may_roll_back {
        return cx.enter(Cycle::Failed(seen, fault.clone()));
    }
    check::keep_up(cx, check)?;
    reboot::await_logind(cx, true)?;
    if check.job.health.failure_policy == FailurePolicy::Hold {
        return cx.enter(Cycle::Failed(seen, fault.clone()));
    }
    if let Some(node) = cx.view.and(cx.node) {
        check::keep_cordon(cx, check)?;
        wait_out(drain::run(cx, node, &check.job.drain, None)?)?;
    } else if check.service != Service::Drained {
        return wait(Wait::NewDrain(cx.missing_view().into()), None);
    }
    let Some(images) = cx.images else { return wait(Wait::BootcStatus, None) };

    reboot::last_check(cx)?;
    cx.update_check(|check| check.service = Service::Drained)?;
    if let Some(why) = hindrance(cx, check, images) {
        return give_up(cx, check, fault, why);
    }
    if let Some(flag) = cx.host.guard.flag.as_ref().filter(|_| guard::leads_back(cx, images)) {
        // The reboot alone leads back, so no step needs this image to work, and none leaves it without the guard.
        if flag.state != Try::Failed {
            let (why, until) =
                guard::pending(guard::run(cx, GuardOp::Set(Flag { state: Try::Failed, ..flag.clone() }))?);
            if flag.state == Try::Armed {
                return wait(why, until);
            }
        }
    } else if !cx.record.armed {
        return cx.save(|record| record.armed = true);
    } else if !images.rollback_queued || (images.staged.is_some() && !images.staged_locked) {
        // `bootc rollback` is a toggle: a second call would undo the first. It also drops an image that would win.
        let (error, retry_at) = cx.run(Op::ToggleRollback)?;
        if cx.now < cx.memory.timers.rollback_failed.unwrap_or(cx.now) + PATIENCE {
            return wait(Wait::RollbackRetry(error.into()), Some(retry_at));
        }
        return give_up(cx, check, fault, error);
    }
    if rollback == Rollback::Started {
        let mut check = seen;
        health::note_starts(&cx.memory.view.pods, &mut check.before.residents);
        return cx.enter(Cycle::RollingBack(check, fault.clone(), Rollback::Queued));
    }
    Break(Action::Reboot)
}

fn hindrance(cx: &Cx, check: &Check, images: &Images) -> Option<&'static str> {
    match (&images.rollback, &check.before.booted) {
        _ if !check.job.digest().is_some_and(|digest| cx.is_booted(digest)) => {
            Some("the host no longer runs that image")
        }
        (Some(entry), Some(previous)) if entry.digest == previous.digest => {
            let failed = cx.record.failed.keys().any(|digest| cx.record.is_image(entry, digest));
            failed.then_some("the previous image failed here too")
        }
        (_, None) => Some("nothing shows which image ran before"),
        _ => Some("bootc's rollback entry is not the image that ran before"),
    }
}

fn give_up<T>(cx: &Cx, check: &Check, fault: &Fault, why: &str) -> Flow<T> {
    let fault = Fault::new(Reason::RollbackFailed, format!("{}; not rolled back: {why}", fault.message));
    cx.enter(Cycle::Failed(Check { may_roll_back: false, ..check.clone() }, fault))
}
