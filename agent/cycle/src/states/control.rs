//! The old image is the control, as in an experiment: what fails on it too is not held against the
//! new one.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use rollout_api::Fault;
use rollout_api::slot::AFTER_OUTAGE;

use crate::Uptime;
use crate::context::Cx;
use crate::flow::Flow;
use crate::state::{Check, Running, Service, Symptom, TargetRun};

/// Every boot begins without a kubelet and without pods, so they get this long however short
/// `health.timeout` is.
const KUBELET_START: Duration = Duration::from_secs(300);
const POD_START: Duration = Duration::from_secs(30);

/// Takes the failure back if it says nothing about the image. Goes on with the time at which to
/// compare again.
pub fn compare(cx: &Cx, check: &Check, fault: &Fault) -> Flow<Option<Uptime>> {
    let Some(symptom) = &check.symptom else {
        return Continue(None);
    };
    let is_back_from_target = check.running == Running::Other(TargetRun::Earlier);
    if !is_back_from_target || !may_take_back(cx, check) {
        return Continue(None);
    }
    if *symptom == Symptom::Cluster && cx.slot.is_some_and(|slot| slot.interrupted) {
        let why = format!(
            "{}; but the API server was away for the coordinator too",
            fault.message
        );
        return cx.save(|record| record.fail_without_verdict(why));
    }
    if check.service == Service::Restored {
        return await_word_of_outage(cx, symptom);
    }
    let Some(since) = cx.memory.timers.fails_alike else {
        return Continue(None);
    };
    let start = if matches!(symptom, Symptom::Cluster | Symptom::Kubelet) {
        KUBELET_START
    } else {
        POD_START
    };
    let due = since + check.job.health.timeout.max(start);
    if cx.now < due {
        return Continue(Some(due));
    }
    cx.ask_cluster()?;
    let why = format!("{}; but the image before fails alike", fault.message);
    cx.save(|record| record.fail_without_verdict(why))
}

/// A verdict on a digest is taken back once at most, or the node could try that digest for ever.
fn may_take_back(cx: &Cx, check: &Check) -> bool {
    let history = &cx.record.history;
    check.job.digest().is_some_and(|digest| {
        history.failed.contains_key(digest) && !history.had_no_verdict(digest)
    })
}

/// The node is healthy on the old image. If it had lost the API server, the coordinator may still
/// mark the slot as interrupted, since it can be the later to reconnect. An outage after that says
/// nothing about this failure.
fn await_word_of_outage(cx: &Cx, symptom: &Symptom) -> Flow<Option<Uptime>> {
    let (Symptom::Cluster, Some(healthy_since)) = (symptom, cx.memory.timers.soaking) else {
        return Continue(None);
    };
    let ends_at = healthy_since + AFTER_OUTAGE;
    if cx.now >= ends_at {
        cx.update_check(|check| check.symptom = None)?;
    }
    Continue(Some(ends_at))
}
