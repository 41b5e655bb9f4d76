//! Work other than an image: a pool's operation, and a reboot that was asked for on the host.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::{Fault, Reason};

use crate::Action;
use crate::context::{Cx, Flow, wait};
use crate::hooks::{self, Point, Stall};
use crate::record::{Attempt, Progress};

/// In `Record::ran`: the unit has run in this attempt.
pub const RAN: &str = "operation";

/// A unit is never stopped halfway, so nothing aborts the attempt while it runs.
pub fn is_running(cx: &Cx, attempt: &Attempt) -> bool {
    let progress = attempt.operation.as_ref().and_then(|operation| cx.record.operations.get(&operation.id));
    progress == Some(&Progress::Started) && hooks::at(cx, Point::Operation).is_some()
}

/// Whether the attempt ends in a reboot.
pub fn needs_reboot(cx: &Cx, attempt: &Attempt) -> bool {
    attempt.target.is_some() || needs_full_reboot(cx, attempt)
}

/// Whoever asks for a reboot expects the kernel to restart.
pub fn needs_full_reboot(cx: &Cx, attempt: &Attempt) -> bool {
    cx.host.reboot_requested || attempt.operation.as_ref().is_some_and(|operation| operation.reboot)
}

/// Goes on once the attempt's unit, if it has one, has succeeded.
pub fn run(cx: &Cx, attempt: &Attempt) -> Flow {
    let Some((operation, unit)) = attempt.operation.as_ref().and_then(|it| Some((it, it.unit.as_ref()?))) else {
        return Continue(());
    };
    let id = operation.id.clone();
    match cx.record.operations.get(&id) {
        None => return cx.save(|record| record.operations.extend([(id, Progress::Started)])),
        Some(Progress::Started) => {}
        Some(Progress::Ran | Progress::Done) => return Continue(()),
    }
    match hooks::follow(cx, Point::Operation, unit)? {
        Some(Stall::Running(why)) => wait(why, None),
        Some(Stall::Failed(how)) => cx.save(|record| record.spoil(Fault::new(Reason::OperationFailed, how), cx.now)),
        None => cx.save(|record| {
            record.operations.insert(id, if operation.reboot { Progress::Ran } else { Progress::Done });
            record.ran.insert(RAN.into());
            if !needs_reboot(cx, attempt) {
                record.verify_in_this_boot(cx.now);
            }
        }),
    }
}

/// A request is for the Node and the pool that the agent knew when it was made.
pub fn vet_request(cx: &Cx) -> Flow {
    let (true, Some(_), Some(node)) = (cx.host.reboot_requested, cx.view, cx.node) else { return Continue(()) };
    let is_known = cx.record.node_uid.as_ref() == Some(&node.uid)
        && cx.pool.is_some_and(|pool| cx.is_selected && cx.record.retry_pool.as_ref() == Some(&pool.uid));
    if is_known { Continue(()) } else { Break(Action::DropRequest) }
}
