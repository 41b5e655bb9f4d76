//! Going back to the previous image, once, and even with the cluster out of reach.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::crd::FailurePolicy;
use rollout_api::{Fault, Reason};

use super::check;
use super::restaging::{self, Way};
use crate::context::{Cx, Decision, Flow, wait, wait_out};
use crate::host::{Flag, Images, Try};
use crate::state::{Check, Cycle, Rollback, Running, Service};
use crate::steps::{drain, going_back, guard, health, reboot};
use crate::wait::Wait;
use crate::{Action, GuardOp, Op};

/// bootc can fail for a while, as when someone else holds its lock. After this, another image gets its chance.
const PATIENCE: Duration = Duration::from_secs(300);

pub fn start(cx: &Cx, check: &Check, fault: &Fault) -> Flow {
    let Some(images) = cx.images.filter(|_| check.is_rollback_asked()) else { return Continue(()) };
    // A version that could not be read while the host was starting gets a second look.
    if check.is_one_way && cx.host.download.is_none() {
        cx.ask_bootc()?;
    }
    match hindrance(cx, check, images) {
        Some(why) => give_up(cx, check, fault, &why),
        None => cx.enter(Cycle::RollingBack(check.clone(), fault.clone(), Rollback::Started)),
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
    if cx.view.is_some() {
        check::keep_cordon(cx, check)?;
    }
    // This comes before the drain, so that a node with no way back keeps its pods. The last check starts from here again.
    let way = match cx.images {
        Some(images) => restaging::prepare(cx, check, images)?,
        None if check.has_served => return wait(Wait::BootcStatus, None),
        None => Way::RollbackEntry,
    };
    if let Way::Neither(why) = &way {
        return stay(cx, check, fault, Reason::EtcWouldBeLost, why);
    }
    if let Some(node) = cx.view.and(cx.node) {
        wait_out(drain::run(cx, node, &check.job.drain, None)?)?;
    } else if check.service != Service::Drained {
        return wait(Wait::NewDrain(cx.missing_view().into()), None);
    }
    let Some(images) = cx.images else { return wait(Wait::BootcStatus, None) };

    reboot::last_check(cx)?;
    cx.update_check(|check| check.service = Service::Drained)?;
    if let Some(why) = hindrance(cx, check, images) {
        return give_up(cx, check, fault, &why);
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
    } else if let Way::Staged = way {
        if images.staged_locked {
            let (error, _) = cx.run(Op::Unlock)?;
            return give_up(cx, check, fault, error);
        }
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

fn hindrance(cx: &Cx, check: &Check, images: &Images) -> Option<String> {
    match (&images.rollback, &check.before.booted) {
        _ if !check.job.digest().is_some_and(|digest| cx.is_booted(digest)) => {
            Some("the host no longer runs that image".into())
        }
        (Some(entry), Some(previous)) if entry.digest == previous.digest => {
            if cx.record.failed.keys().any(|digest| cx.record.is_image(entry, digest)) {
                return Some("the previous image failed here too".into());
            }
            going_back::downgrade(cx, &entry.digest, true)
        }
        (_, None) => Some("nothing shows which image ran before".into()),
        _ => Some("bootc's rollback entry is not the image that ran before".into()),
    }
}

fn give_up<T>(cx: &Cx, check: &Check, fault: &Fault, why: &str) -> Flow<T> {
    stay(cx, check, fault, Reason::RollbackFailed, why)
}

fn stay<T>(cx: &Cx, check: &Check, fault: &Fault, reason: Reason, why: &str) -> Flow<T> {
    let fault = Fault::new(reason, format!("{}; not rolled back: {why}", fault.message));
    cx.enter(Cycle::Failed(Check { may_roll_back: false, ..check.clone() }, fault))
}
