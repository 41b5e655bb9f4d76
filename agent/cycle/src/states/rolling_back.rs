//! Going back to the previous image, after a failure or for a trial: once, and even with the cluster out of reach.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::Reason;
use rollout_api::crd::FailurePolicy;

use super::restaging::{self, WayBack};
use super::{check, observing};
use crate::context::Cx;
use crate::flow::{Decision, Flow, wait, wait_out};
use crate::host::{Flag, Images, Try};
use crate::record::Record;
use crate::state::{Check, Rollback, Running, Service};
use crate::steps::{drain, going_back, guard, node_pods, reboot};
use crate::wait::Wait;
use crate::{Action, GuardOp, Op};

/// bootc can fail for a while, as when someone else holds its lock. After this, the node is free to
/// take another image.
const RETRY_FOR: Duration = Duration::from_secs(300);

/// For a node in `Failed`. Goes on if no rollback is asked for.
pub fn start(cx: &Cx, check: &Check) -> Flow {
    let (true, Some(images)) = (check.is_rollback_asked(), cx.images) else {
        return Continue(());
    };
    // A server's version that could not be read while the host was starting is read once more.
    if check.is_one_way && cx.host.download.is_none() {
        cx.ask_bootc()?;
    }
    match obstacle(cx, check, images) {
        Some(why) => give_up(cx, check, &why),
        None => cx.save(Record::start_rollback),
    }
}

pub fn run(cx: &Cx, check: &Check, rollback: Rollback) -> Decision {
    let observed = observing::observed(cx, check);
    let has_rebooted_into_target =
        observed.running == Running::Target && check.running != Running::Target;
    if rollback == Rollback::Queued && has_rebooted_into_target {
        return give_up(cx, &observed, "the host booted the same image again");
    }
    if !observed.may_roll_back {
        return cx.save(|record| record.end_rollback(observed));
    }
    observing::bring_up_to_date(cx, check)?;
    reboot::await_logind(cx, true)?;
    if check.job.health.failure_policy == FailurePolicy::Hold {
        return cx.save(|record| record.end_rollback(observed));
    }
    if cx.view.is_some() {
        check::keep_cordon(cx, check)?;
    }

    // This comes before the drain, so that a node with no way back keeps its pods.
    let way_back = match cx.images {
        Some(images) => restaging::prepare(cx, check, images)?,
        None if check.has_served => return wait(Wait::BootcStatus, None),
        None => WayBack::RollbackEntry,
    };
    if let WayBack::Impossible(why) = &way_back {
        return cx
            .save(|record| record.give_up_rollback(check.clone(), Reason::EtcWouldBeLost, why));
    }
    if let (Some(_), Some(node)) = (cx.view, cx.node) {
        wait_out(drain::run(cx, node, &check.job.drain, None)?)?;
    } else if check.service != Service::Drained {
        return wait(Wait::NewDrain(cx.missing_view().into()), None);
    }
    let Some(images) = cx.images else {
        return wait(Wait::BootcStatus, None);
    };

    reboot::last_check(cx)?;
    cx.update_check(|check| check.service = Service::Drained)?;
    if let Some(why) = obstacle(cx, check, images) {
        return give_up(cx, check, &why);
    }
    match &cx.host.guard.flag {
        Some(flag) if guard::leads_back(cx, images) => arm_through_guard(cx, flag)?,
        _ => arm_through_bootc(cx, check, images, &way_back)?,
    }
    if rollback == Rollback::Started {
        let mut check = observed;
        node_pods::note_starts(&cx.memory.view.pods, &mut check.before);
        return cx.save(|record| record.queue_rollback(check));
    }
    Break(Action::Reboot)
}

/// The reboot alone leads back, so no step needs this image to work, and none leaves the host
/// without the guard.
fn arm_through_guard(cx: &Cx, flag: &Flag) -> Flow {
    if flag.state == Try::Failed {
        return Continue(());
    }
    let failed = guard::run(
        cx,
        GuardOp::Set(Flag {
            state: Try::Failed,
            ..flag.clone()
        }),
    )?;
    // A spent try leads back too, but an armed one would boot the target again.
    if flag.state == Try::Armed {
        wait_out(Some(guard::pending(failed)))
    } else {
        Continue(())
    }
}

/// Goes on once the next boot is of the image before.
fn arm_through_bootc(cx: &Cx, check: &Check, images: &Images, way_back: &WayBack) -> Flow {
    if !cx.record.armed {
        return cx.save(|record| record.armed = true);
    }
    if let WayBack::Staged = way_back {
        if !images.staged_locked {
            return Continue(());
        }
        let failed = cx.run_bootc(Op::Unlock)?;
        return give_up(cx, check, failed.error);
    }
    // `bootc rollback` is a toggle: a second call would undo the first. It also drops an unlocked
    // image, which would win.
    let has_unlocked_image = images.staged.is_some() && !images.staged_locked;
    if images.rollback_queued && !has_unlocked_image {
        return Continue(());
    }
    let failed = cx.run_bootc(Op::ToggleRollback)?;
    if cx.now < cx.memory.timers.rollback_failed.unwrap_or(cx.now) + RETRY_FOR {
        return wait(
            Wait::RollbackRetry(failed.error.into()),
            Some(failed.retry_at),
        );
    }
    give_up(cx, check, failed.error)
}

fn obstacle(cx: &Cx, check: &Check, images: &Images) -> Option<String> {
    going_back::rollback_obstacle(cx, images, check.job.digest(), &check.before)
}

fn give_up<T>(cx: &Cx, check: &Check, why: &str) -> Flow<T> {
    cx.save(|record| record.give_up_rollback(check.clone(), Reason::RollbackFailed, why))
}
