//! The old image is the control, as in an experiment: what fails on it too is not held against the
//! new one. That is so after a failed Verify, and in a trial.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use rollout_api::Fault;
use rollout_api::report::{Answer, Finding};
use rollout_api::slot::AFTER_OUTAGE;
use rollout_api::status::Subject;

use crate::Uptime;
use crate::context::Cx;
use crate::flow::Flow;
use crate::state::{Check, Running, Service, Symptom, TargetRun};
use crate::steps::{health, kubelet};

/// Every boot begins without a kubelet and without pods, so they get this long however short
/// `health.timeout` is.
const KUBELET_START: Duration = Duration::from_secs(300);
const POD_START: Duration = Duration::from_secs(30);

/// While the node has, on the image before, the symptom that it had on the target: when that will
/// have lasted long enough to count.
pub fn alike_at(cx: &Cx, check: &Check) -> Option<Uptime> {
    let start = match check.symptom.as_ref()? {
        Symptom::Cluster | Symptom::Kubelet => KUBELET_START,
        Symptom::Network | Symptom::Hook | Symptom::Named(_) => POD_START,
    };
    let since = cx.memory.timers.fails_alike?;
    // On a node that had been healthy, it is no matter of starting up, and may come and go.
    if check.service == Service::Restored {
        Some(since)
    } else {
        let usual = since + check.job.health.timeout.max(start);
        // The image before must not get longer than the target got, or it could pass what that failed.
        Some(kubelet::hopeless_at(cx, check).map_or(usual, |at| at.min(usual)))
    }
}

/// Whether outages have hidden the image before for so long that the trouble may have gone on
/// there, and then ended by itself.
pub fn was_blind_too_long(cx: &Cx, check: &Check) -> bool {
    cx.memory.link.downtime >= check.job.health.timeout.max(KUBELET_START)
}

/// The host itself shows the state of its units, the kubelet's included, and of its link.
fn shows_only_in_cluster(check: &Check, symptom: &Symptom) -> bool {
    match symptom {
        Symptom::Cluster | Symptom::Kubelet => false,
        Symptom::Network | Symptom::Hook => true,
        Symptom::Named(name) => !check.job.health.units.contains(name),
    }
}

/// Takes a failed Verify back if it says nothing about the image. Goes on with the time at which to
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
        return take_back(
            cx,
            check,
            fault,
            "the API server was away for the coordinator too",
        );
    }
    excuse_if_elsewhere(cx, check, fault)?;
    if check.service == Service::Restored {
        return await_word_of_outage(cx, symptom);
    }
    if was_blind_too_long(cx, check) && shows_only_in_cluster(check, symptom) {
        cx.ask_cluster()?;
        let why = "an outage kept the node from comparing the image before";
        return take_back(cx, check, fault, why);
    }
    match alike_at(cx, check) {
        Some(due) if cx.now >= due => {
            cx.ask_cluster()?;
            take_back(cx, check, fault, "the image before fails alike")
        }
        due => Continue(due),
    }
}

/// Goes on unless the check's symptom has shown on nodes that are not updated too. That is no verdict,
/// once.
pub fn excuse_if_elsewhere(cx: &Cx, check: &Check, fault: &Fault) -> Flow {
    let (Some(slot), Some(symptom), Some(digest)) = (cx.slot, &check.symptom, check.job.digest())
    else {
        return Continue(());
    };
    if slot.fails_elsewhere.contains(&symptom.subject())
        && !cx.record.history.had_no_verdict(digest)
    {
        return take_back(cx, check, fault, "nodes that are not updated failed alike");
    }
    Continue(())
}

/// A taint or a pressure that is not the image's may stay for good, and must not keep the node from
/// its next try. The coordinator is told, and stops the pool if it follows the image to other nodes.
fn take_back<T>(cx: &Cx, check: &Check, fault: &Fault, why: &str) -> Flow<T> {
    let burden = check
        .symptom
        .as_ref()
        .filter(|symptom| health::is_burden(cx, symptom));
    cx.save(|record| {
        if let (Some(symptom), Some(stored)) = (burden, record.check_mut()) {
            health::accept(cx, &mut stored.before, symptom);
            let subject = Subject::of_node(symptom.subject());
            let finding = Finding {
                subject,
                answer: Answer::NoBetter,
                message: why.into(),
            };
            record.note_findings(check, vec![finding]);
        }
        record.fail_without_verdict(format!("{}; but {why}", fault.message));
    })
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
