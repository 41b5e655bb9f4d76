//! Keeps track of when each condition that has a deadline began.

use std::collections::BTreeMap;

use rollout_api::workload::WorkloadId;
use rollout_api::{Digest, Version};

use crate::context::Cx;
use crate::memory::{LinkState, Scope, SteadyPod, Timers};
use crate::state::{Cycle, Service, Symptom};
use crate::steps::health::{self, NodeHealth};
use crate::steps::{cordon, drain, hooks, kubelet, node_pods, slots, trial};
use crate::{Op, Uptime};

/// The timers for the decision that is about to be made.
pub fn updated(cx: &Cx) -> Timers {
    let old = &cx.memory.timers;
    if cx.memory.link.state == LinkState::Stale {
        return old.clone();
    }
    let since =
        |holds: bool, began: Option<Uptime>| if holds { began.or(Some(cx.now)) } else { None };
    let check = cx.cycle().check();
    let was_healthy = check.is_some_and(|check| check.service == Service::Restored);
    let is_soaking = is_soaking(cx);

    Timers {
        target: target(cx),
        free_slots: free_slots(cx),
        terminating: terminating(cx),
        emptied: since(is_emptied(cx), old.emptied),
        soaking: since(is_soaking, old.soaking),
        relapsed: since(was_healthy && !is_soaking, old.relapsed),
        fails_alike: since(fails_alike(cx), old.fails_alike),
        steady_pods: steady_pods(cx),
        pod_came: pod_came(cx),
        failing_kubelet: kubelet::timer(cx),
        daemon_gone: since(
            check.is_some_and(|check| node_pods::has_lost_daemon(cx, &check.before)),
            old.daemon_gone,
        ),
        rollback_failed: since(
            cx.memory
                .bootc
                .ineffective
                .contains_key(&Op::ToggleRollback),
            old.rollback_failed,
        ),
        hook_failed: since(hooks::has_failed(cx), old.hook_failed),
        refused: since(
            matches!(cx.memory.link.state, LinkState::Partial { .. }),
            old.refused,
        ),
    }
}

/// The last target stays while the pool's is unknown.
fn target(cx: &Cx) -> Option<(Digest, Uptime)> {
    let old = &cx.memory.timers.target;
    match cx.goal().and_then(|goal| goal.revision.digest.as_ref()) {
        Some(new) if old.as_ref().is_none_or(|(digest, _)| digest != new) => {
            Some((new.clone(), cx.now))
        }
        _ => old.clone(),
    }
}

fn free_slots(cx: &Cx) -> BTreeMap<Version, Uptime> {
    let old = &cx.memory.timers.free_slots;
    // Between its polls, a waiter does not see the slots that it has found free.
    if matches!(cx.memory.queue.last_sleep.scope, Scope::Next(_)) && !cx.memory.fresh.slots {
        return old.clone();
    }
    let free = cx.work().into_iter().flat_map(slots::free);
    free.map(|slot| {
        (
            slot.version,
            old.get(&slot.version).copied().unwrap_or(cx.now),
        )
    })
    .collect()
}

fn terminating(cx: &Cx) -> BTreeMap<String, Uptime> {
    let old = &cx.memory.timers.terminating;
    let pods = cx
        .memory
        .view
        .pods
        .iter()
        .filter(|pod| pod.terminating.is_some());
    pods.map(|pod| {
        (
            pod.id.uid.clone(),
            old.get(&pod.id.uid).copied().unwrap_or(cx.now),
        )
    })
    .collect()
}

fn pod_came(cx: &Cx) -> BTreeMap<WorkloadId, Uptime> {
    let Cycle::OnTrial(check) = cx.cycle() else {
        return BTreeMap::new();
    };
    let mut came = cx.memory.timers.pod_came.clone();
    for (uid, steady) in &cx.memory.timers.steady_pods {
        if let Some(workload) = steady.workload
            && trial::pods_of(cx, workload).all(|pod| pod.id.uid != *uid)
        {
            came.remove(&workload);
        }
    }
    for watched in &check.watched {
        if let Some(workload) = watched.subject.workload
            && trial::has_pod_to_watch(cx, watched)
        {
            came.entry(workload).or_insert(cx.now);
        }
    }
    came
}

fn steady_pods(cx: &Cx) -> BTreeMap<String, SteadyPod> {
    let old = &cx.memory.timers.steady_pods;
    let pods = match (cx.cycle(), cx.pods()) {
        (Cycle::OnTrial(_), Some(pods)) => pods,
        // An outage hides no crash, as the count of restarts shows that afterwards.
        (Cycle::OnTrial(_), None) => return old.clone(),
        _ => return BTreeMap::new(),
    };
    let mut steady = BTreeMap::new();
    for pod in pods {
        // A pod's Ready outlives a reboot, so its containers must have started since.
        let Some(runs) = pod
            .runs
            .as_ref()
            .filter(|runs| runs.is_ready && runs.started >= Some(cx.host.boot.started))
        else {
            continue;
        };
        let known = old
            .get(&pod.id.uid)
            .filter(|known| known.restarts == runs.restarts);
        let new = SteadyPod {
            workload: pod.workload,
            since: cx.now,
            restarts: runs.restarts,
        };
        steady.insert(pod.id.uid.clone(), known.copied().unwrap_or(new));
    }
    steady
}

fn is_emptied(cx: &Cx) -> bool {
    let drains = cx.cycle().attempt().is_some() || cx.cycle().is_rolling_back();
    drains
        && cx
            .cycle()
            .job()
            .is_some_and(|job| drain::is_emptied(cx, &job.drain))
}

fn is_soaking(cx: &Cx) -> bool {
    let Some(check) = cx.cycle().check() else {
        return false;
    };
    check.service == Service::Restored
        && cx.cycle().attempt().is_none()
        && health::of_check(cx, check) == NodeHealth::Healthy
        && !cx.node.is_some_and(cordon::is_out)
}

/// Whether the node has, on another image, the symptom that it had on the target. In a trial, that
/// can take as long to show as it did there.
fn fails_alike(cx: &Cx) -> bool {
    let check = match cx.cycle() {
        Cycle::Failed(check, _) if check.service != Service::Restored => check,
        Cycle::OnTrial(check) => check,
        _ => return false,
    };
    if check.symptom.is_none() || !check.is_on_another_image() {
        return false;
    }
    let symptom = match health::of_check(cx, check) {
        NodeHealth::Unhealthy(why) | NodeHealth::Unknown(why) => why.symptom(),
        // Only its hook can keep such a node out of service.
        NodeHealth::Healthy => Some(Symptom::Hook),
    };
    symptom == check.symptom
}
