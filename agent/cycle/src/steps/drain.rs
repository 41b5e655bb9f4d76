//! Emptying a cordoned node.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use rollout_api::crd::{DrainPolicy, PodPolicy};
use rollout_api::settings::{Drain, any_matches};
use rollout_api::{NodeView, Settings};

use crate::context::{Cx, Flow, Pending};
use crate::pod::{Owner, Pod};
use crate::state::Cycle;
use crate::wait::Wait;
use crate::{Action, Uptime};

/// A detach takes seconds. After this long it is stuck, and keeping the node out longer will not help it.
const DETACH_WAIT: Duration = Duration::from_secs(120);

/// What a drain does about a pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Stays,
    Evict,
    Terminating,
    /// It matches `waitForPodSelectors`.
    Finishes,
    /// The named field of the pool says `Block`.
    Blocks(&'static str),
}

/// The fate of a pod that is there when the drain begins.
pub fn first_fate(drain: &Drain, pod: &Pod) -> Fate {
    if drain.policy == DrainPolicy::None
        || pod.finished
        || matches!(pod.owner, Owner::Static | Owner::DaemonSet { .. })
        || any_matches(&drain.skip, &pod.labels)
    {
        Fate::Stays
    } else if pod.terminating.is_some() {
        Fate::Terminating
    } else if any_matches(&drain.wait_for, &pod.labels) {
        Fate::Finishes
    } else if pod.owner == Owner::Nobody && drain.unmanaged_pods == PodPolicy::Block {
        Fate::Blocks("unmanagedPods")
    } else if pod.has_empty_dir && drain.empty_dir_pods == PodPolicy::Block {
        Fate::Blocks("emptyDirPods")
    } else {
        Fate::Evict
    }
}

fn fate(cx: &Cx, drain: &Drain, pod: &Pod) -> Fate {
    let first = || tolerating_owner(pod).and_then(|uid| cx.record.tolerating.get(uid));
    match first_fate(drain, pod) {
        // Evicting a replacement that tolerates the cordon would only bring another.
        Fate::Evict if first().is_some_and(|first| !first.contains(&pod.id.uid)) => Fate::Stays,
        fate => fate,
    }
}

fn tolerating_owner(pod: &Pod) -> Option<&String> {
    match &pod.owner {
        Owner::Controller { uid } if pod.tolerates_cordon => Some(uid),
        _ => None,
    }
}

/// The pods that still have to go. A kubelet that is down confirms nothing, so there the grace period has to do.
fn remaining<'a>(cx: &Cx<'a>, drain: &Drain) -> Vec<(&'a Pod, Fate)> {
    let fates = cx.pods().unwrap_or_default().iter().map(|pod| (pod, fate(cx, drain, pod)));
    fates.filter(|(pod, fate)| *fate != Fate::Stays && given_up_at(cx, pod).is_none_or(|at| cx.now < at)).collect()
}

fn given_up_at(cx: &Cx, pod: &Pod) -> Option<Uptime> {
    cx.node.filter(|node| !node.ready)?;
    Some(*cx.memory.timers.terminating.get(&pod.id.uid)? + pod.terminating?)
}

/// A pod that keeps the node from taking a slot.
pub fn blocker(cx: &Cx, settings: &Settings) -> Option<Wait> {
    let blocks = |(pod, fate)| matches!(fate, Fate::Blocks(_)).then(|| awaited(cx, pod, fate));
    blocking_pod(cx, &settings.rules.blocking_pods)
        .or_else(|| remaining(cx, &settings.drain).into_iter().find_map(blocks))
}

/// A pod that matches `blockingPodSelectors`. One that slips in before the cordon ends the attempt.
pub fn blocking_pod(cx: &Cx, selectors: &[LabelSelector]) -> Option<Wait> {
    let pod = cx.pods()?.iter().find(|pod| !pod.finished && any_matches(selectors, &pod.labels))?;
    Some(Wait::PodEnd(pod.id.clone(), "rollout.blockingPodSelectors"))
}

/// Whether pods run here that a drain would remove.
pub fn has_workload(cx: &Cx, drain: &Drain) -> bool {
    remaining(cx, drain).iter().any(|(_, fate)| *fate != Fate::Terminating)
}

pub fn is_emptied(cx: &Cx, drain: &Drain) -> bool {
    cx.pods().is_some() && remaining(cx, drain).is_empty()
}

/// Evicts what is due, unless `deadline` has passed. Goes on with `None` once the node is drained.
pub fn run(cx: &Cx, node: &NodeView, drain: &Drain, deadline: Option<Uptime>) -> Flow<Option<Pending>> {
    let mut remaining = remaining(cx, drain);
    if remaining.is_empty() {
        return Continue(volumes(cx, node, drain, deadline));
    }
    // The others may need them in order to stop.
    if remaining.iter().any(|(pod, _)| !pod.is_critical) {
        remaining.retain(|(pod, fate)| !pod.is_critical || *fate != Fate::Evict);
    }
    let to_evict = || remaining.iter().filter(|(_, fate)| *fate == Fate::Evict).map(|(pod, _)| *pod);
    let unnoted = |pod: &&Pod| tolerating_owner(pod).is_some_and(|owner| !cx.record.tolerating.contains_key(owner));
    if to_evict().any(|pod| unnoted(&pod)) {
        // A pod that came just before the cordon would pass for a replacement, if the watch has yet to bring it.
        if cx.view.is_some() && node.unschedulable && !cx.memory.fresh.cordoned {
            return cx.refresh();
        }
        return cx.save(|record| {
            for (owner, pod) in to_evict().filter_map(|pod| Some((tolerating_owner(pod)?, pod))) {
                record.tolerating.entry(owner.clone()).or_default().insert(pod.id.uid.clone());
            }
        });
    }
    let again_at = |pod: &Pod| cx.memory.evictions.get(&pod.id.uid).map(|asked| asked.again_at);
    let due: Vec<_> =
        to_evict().filter(|pod| again_at(pod).is_none_or(|at| at <= cx.now)).map(|pod| pod.id.clone()).collect();
    if !due.is_empty() && deadline.is_none_or(|deadline| cx.now < deadline) {
        return Break(Action::Evict(due));
    }
    let given_up = remaining.iter().filter_map(|(pod, _)| given_up_at(cx, pod));
    let until = to_evict().filter_map(again_at).chain(given_up).chain(deadline).min();
    // Those that will not go by themselves come first, as the message has room for few.
    remaining.sort_by_key(|(pod, fate)| (refusal(cx, pod).is_none(), *fate == Fate::Terminating, &pod.id));
    Continue(Some((Wait::Pods(remaining.iter().map(|(pod, fate)| awaited(cx, pod, *fate)).collect()), until)))
}

fn volumes(cx: &Cx, node: &NodeView, drain: &Drain, deadline: Option<Uptime>) -> Option<Pending> {
    let staying = cx.pods()?.iter().filter(|pod| !pod.finished && fate(cx, drain, pod) == Fate::Stays);
    let claims = staying.flat_map(|pod| pod.claims.iter().map(|claim| (pod.id.namespace.clone(), claim.clone())));
    let kept: Vec<&String> = claims.filter_map(|claim| cx.memory.view.volumes.get(&claim)).collect();
    let attached: Vec<String> = node.attached_volumes.iter().filter(|it| !kept.contains(it)).cloned().collect();
    let until = (cx.memory.timers.emptied.unwrap_or(cx.now) + DETACH_WAIT).min(deadline.unwrap_or(Uptime::MAX));
    let is_due = drain.policy == DrainPolicy::Evict && !matches!(cx.record.cycle, Cycle::Committed(..));
    (is_due && !attached.is_empty() && cx.now < until).then_some((Wait::Volumes(attached), Some(until)))
}

fn refusal<'a>(cx: &Cx<'a>, pod: &Pod) -> Option<&'a String> {
    cx.memory.evictions.get(&pod.id.uid).filter(|_| pod.terminating.is_none())?.refusal.as_ref()
}

fn awaited(cx: &Cx, pod: &Pod, fate: Fate) -> Wait {
    match (fate, refusal(cx, pod)) {
        (Fate::Blocks(field), _) => Wait::PodRemoval(pod.id.clone(), field),
        (Fate::Finishes, _) => Wait::PodEnd(pod.id.clone(), "drain.waitForPodSelectors"),
        (_, Some(refusal)) => Wait::Eviction(pod.id.clone(), refusal.clone()),
        (_, None) => Wait::PodStop(pod.id.clone()),
    }
}
