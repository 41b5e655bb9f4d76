//! The old image is the control: what fails on it too is not held against the new one.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use rollout_api::slot::AFTER_OUTAGE;
use rollout_api::{Fault, Reason};

use crate::Uptime;
use crate::context::{Cx, Flow};
use crate::state::{Check, Cycle, Lack, Running, Service, TargetRun};

/// Every boot begins without these, however short `health.timeout` is.
const KUBELET_START: Duration = Duration::from_secs(300);
const POD_START: Duration = Duration::from_secs(30);

/// Takes the failure back if it says nothing about the image. Goes on with the time at which that may be so.
pub fn compare(cx: &Cx, check: &Check, fault: &Fault) -> Flow<Option<Uptime>> {
    let is_first = |digest: &_| cx.record.failed.contains_key(digest) && !cx.record.untried.contains(digest);
    let lack = check.lack.as_ref().filter(|_| check.running == Running::Other(TargetRun::Earlier));
    let Some(lack) = lack.filter(|_| check.job.digest().is_some_and(is_first)) else { return Continue(None) };
    if *lack == Lack::Cluster && cx.slot.is_some_and(|slot| slot.interrupted) {
        return no_verdict(
            cx,
            check,
            format!("{}; but the API server was away for the coordinator too", fault.message),
        );
    }
    if check.service == Service::Restored {
        // The coordinator may be the later to reconnect. An outage after that says nothing about this failure.
        let settled = cx.memory.timers.healthy.filter(|_| *lack == Lack::Cluster).map(|since| since + AFTER_OUTAGE);
        if settled.is_some_and(|at| cx.now >= at) {
            cx.update_check(|check| check.lack = None)?;
        }
        return Continue(settled);
    }
    let start = if matches!(lack, Lack::Cluster | Lack::Kubelet) { KUBELET_START } else { POD_START };
    match cx.memory.timers.fails_alike.map(|since| since + check.job.health.timeout.max(start)) {
        Some(due) if cx.now >= due => {
            cx.ask_cluster()?;
            no_verdict(cx, check, format!("{}; but the image before fails alike", fault.message))
        }
        due => Continue(due),
    }
}

/// The node keeps its slot, and the target gets one more try.
pub fn no_verdict<T>(cx: &Cx, check: &Check, why: String) -> Flow<T> {
    cx.save(|record| {
        record.failed.retain(|digest, _| Some(digest) != check.job.digest());
        record.untried.extend(check.job.digest().cloned());
        record.cycle = Cycle::Failed(Check { lack: None, ..check.clone() }, Fault::new(Reason::NoVerdict, why));
    })
}
