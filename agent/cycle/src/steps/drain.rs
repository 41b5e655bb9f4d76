//! Emptying a cordoned node.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use rollout_api::crd::DrainPolicy;
use rollout_api::settings::{Drain, any_matches};
use rollout_api::{NodeView, Settings};

use crate::context::{Cx, Flow, Pending};
use crate::fate::{self, Fate, first_fate};
use crate::pod::{Owner, Pod};
use crate::state::Cycle;
use crate::wait::Wait;
use crate::{Action, Uptime};

/// A detach takes seconds. After this long it is stuck, and keeping the node out longer will not help it.
const DETACH_WAIT: Duration = Duration::from_secs(120);
/// A budget as a rule allows an eviction within this time. If not, it may be waiting for a critical pod to go.
const LONG_REFUSAL: Duration = Duration::from_secs(60);

fn fate(cx: &Cx, drain: &Drain, pod: &Pod) -> Fate {
    let first = || tolerating_owner(pod).and_then(|uid| cx.record.tolerating.get(uid));
    // The host's clock can be ahead. So in a cycle, no pod hangs before its grace period has passed by the uptime too.
    let is_in_grace = cx.record.cycle.job().is_some() && grace_ends(cx, pod).is_none_or(|end| cx.now < end);
    match first_fate(drain, pod, if is_in_grace { Timestamp::MIN } else { cx.host.time_of_day }) {
        // Evicting a replacement that tolerates the cordon would only bring another.
        Fate::Evict if first().is_some_and(|first| !first.contains(&pod.id.uid)) => Fate::Stays,
        // A kubelet that is down ends no pod, and `given_up_at` deals with that.
        Fate::Hangs if cx.node.is_some_and(|node| !node.ready) => Fate::Terminating,
        fate if cx.record.cycle.is_rolling_back() => fate.on_the_way_back(),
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
    grace_ends(cx, pod)
}

/// Counted from when this agent first saw the pod terminating.
fn grace_ends(cx: &Cx, pod: &Pod) -> Option<Uptime> {
    Some(*cx.memory.timers.terminating.get(&pod.id.uid)? + pod.terminating?)
}

/// A pod that keeps the node from taking a slot.
pub fn blocker(cx: &Cx, settings: &Settings) -> Option<Wait> {
    let blocks = |(pod, fate): (_, Fate)| fate.prevents_drain().then(|| awaited(cx, pod, fate));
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
    remaining(cx, drain).iter().any(|(_, fate)| !matches!(fate, Fate::Terminating | Fate::Hangs))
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
    // The others may need the critical pods in order to stop. But one that is refused may be waiting for them to go.
    let patience_ends = |pod: &Pod| Some(refused_since(cx, pod)? + LONG_REFUSAL.min(drain.timeout / 4));
    let goes_before = |pod: &Pod| !pod.is_critical && patience_ends(pod).is_none_or(|at| cx.now < at);
    if remaining.iter().any(|(pod, _)| goes_before(pod)) {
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
    let turning_points =
        remaining.iter().flat_map(|(pod, _)| [given_up_at(cx, pod), patience_ends(pod), hangs_at(cx, pod)]);
    let turning_points = turning_points.flatten().filter(|at| cx.now < *at);
    let until = to_evict().filter_map(again_at).chain(turning_points).chain(deadline).min();
    // Those that will not go by themselves come first, as the message has room for few.
    remaining.sort_by_key(|(pod, fate)| {
        (*fate != Fate::Hangs, refusal(cx, pod).is_none(), *fate == Fate::Terminating, &pod.id)
    });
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

fn refused_since(cx: &Cx, pod: &Pod) -> Option<Uptime> {
    refusal(cx, pod)?;
    Some(cx.memory.evictions.get(&pod.id.uid)?.first_asked)
}

fn hangs_at(cx: &Cx, pod: &Pod) -> Option<Uptime> {
    let left = fate::hangs_from(pod)?.duration_since(cx.host.time_of_day);
    Some(grace_ends(cx, pod)?.max(cx.now + Duration::try_from(left).unwrap_or_default()))
}

fn awaited(cx: &Cx, pod: &Pod, fate: Fate) -> Wait {
    match (fate, refusal(cx, pod)) {
        (Fate::Blocks(field), _) => Wait::PodRemoval(pod.id.clone(), field),
        (Fate::Hangs, _) => Wait::HungPod(pod.id.clone(), pod.force_removal()),
        (Fate::Finishes, _) => Wait::PodEnd(pod.id.clone(), "drain.waitForPodSelectors"),
        (_, Some(refusal)) => Wait::Eviction(pod.id.clone(), refusal.clone()),
        (_, None) => Wait::PodStop(pod.id.clone()),
    }
}
