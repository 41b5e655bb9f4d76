//! Emptying a cordoned node.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use rollout_api::crd::DrainPolicy;
use rollout_api::settings::{Drain, any_matches};
use rollout_api::{NodeView, Settings, names};

use super::trial;
use crate::context::Cx;
use crate::fate::{self, Fate, first_fate};
use crate::flow::{Flow, Pending};
use crate::pod::{Owner, Pod};
use crate::state::Cycle;
use crate::wait::Wait;
use crate::{Action, Uptime};

/// A detach takes seconds. After this long it is stuck, and keeping the node out longer will not
/// help it.
const DETACH_WAIT: Duration = Duration::from_secs(120);
/// A budget as a rule allows an eviction within this time. If not, it may be waiting for a critical
/// pod to go.
const LONG_REFUSAL: Duration = Duration::from_secs(60);

/// Evicts what is due, unless `deadline` has passed. Goes on with `None` once the node is drained.
pub fn run(
    cx: &Cx,
    node: &NodeView,
    drain: &Drain,
    deadline: Option<Uptime>,
) -> Flow<Option<Pending>> {
    let mut remaining = remaining(cx, drain);
    if remaining.is_empty() {
        return Continue(attached_volumes(cx, node, drain, deadline));
    }
    // Other pods may need the critical ones in order to stop. But a refused pod may be waiting for
    // those to go.
    let refused_too_long_at =
        |pod: &Pod| Some(refused_since(cx, pod)? + LONG_REFUSAL.min(drain.timeout / 4));
    let goes_first =
        |pod: &Pod| !pod.is_critical && refused_too_long_at(pod).is_none_or(|at| cx.now < at);
    if remaining.iter().any(|(pod, _)| goes_first(pod)) {
        remaining.retain(|(pod, fate)| !pod.is_critical || *fate != Fate::Evict);
    }
    let to_evict: Vec<&Pod> = remaining
        .iter()
        .filter(|(_, fate)| *fate == Fate::Evict)
        .map(|(pod, _)| *pod)
        .collect();
    note_tolerating_pods(cx, node, &to_evict)?;

    let again_at = |pod: &Pod| cx.memory.drain.of(pod).map(|asked| asked.again_at);
    let due = to_evict
        .iter()
        .filter(|pod| again_at(pod).is_none_or(|at| at <= cx.now));
    let due: Vec<_> = due.map(|pod| pod.id.clone()).collect();
    if !due.is_empty() && deadline.is_none_or(|deadline| cx.now < deadline) {
        return Break(Action::Evict(due));
    }

    let changes = remaining.iter().flat_map(|(pod, _)| {
        [
            given_up_at(cx, pod),
            refused_too_long_at(pod),
            hangs_at(cx, pod),
        ]
    });
    let changes = changes.flatten().filter(|at| cx.now < *at);
    let until = to_evict
        .into_iter()
        .filter_map(again_at)
        .chain(changes)
        .chain(deadline)
        .min();
    remaining.sort_by_key(|(pod, fate)| (Urgency::of(cx, pod, *fate), &pod.id));
    let pods = remaining
        .iter()
        .map(|(pod, fate)| wait_for(cx, pod, *fate))
        .collect();
    Continue(Some((Wait::Pods(pods), until)))
}

/// The order of the pods in a message. That has room for few, so those that will not go by
/// themselves come first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Hangs,
    Refused,
    Running,
    Terminating,
}

impl Urgency {
    fn of(cx: &Cx, pod: &Pod, fate: Fate) -> Self {
        match fate {
            Fate::Hangs => Self::Hangs,
            _ if refusal(cx, pod).is_some() => Self::Refused,
            Fate::Terminating => Self::Terminating,
            _ => Self::Running,
        }
    }
}

/// The wait for a pod that keeps the node from taking a slot.
pub fn blocker(cx: &Cx, settings: &Settings) -> Option<Wait> {
    if let Some(why) = blocking_pod(cx, &settings.rules.blocking_pods) {
        return Some(why);
    }
    if let Some(pod) = served_though_new(cx) {
        return Some(Wait::NewNodeServes(pod.id.clone()));
    }
    let (pod, fate) = remaining(cx, &settings.drain)
        .into_iter()
        .find(|(_, fate)| fate.prevents_drain())?;
    Some(wait_for(cx, pod, fate))
}

/// A new node goes outside the windows and the budget, because it serves nobody. But a kubelet
/// that registers again, or a person, can set that taint on a node that has pods.
fn served_though_new<'a>(cx: &Cx<'a>) -> Option<&'a Pod> {
    cx.node.filter(|node| node.is_new())?;
    cx.pods()?.iter().find(|pod| {
        let is_workload = matches!(pod.owner, Owner::Nobody | Owner::Controller { .. });
        // The coordinator tolerates the taint, as it may have no other node.
        let is_coordinator = pod.id.namespace == names::SYSTEM_NAMESPACE;
        is_workload && !is_coordinator && !pod.finished && pod.terminating.is_none()
    })
}

/// The wait for a pod that matches `blockingPodSelectors`. Such a pod that slips in before the
/// cordon ends the attempt.
pub fn blocking_pod(cx: &Cx, selectors: &[LabelSelector]) -> Option<Wait> {
    let pod = cx
        .pods()?
        .iter()
        .find(|pod| !pod.finished && any_matches(selectors, &pod.labels))?;
    Some(Wait::PodEnd(pod.id.clone(), "rollout.blockingPodSelectors"))
}

/// Whether pods run here that a drain would remove.
pub fn has_workload(cx: &Cx, drain: &Drain) -> bool {
    remaining(cx, drain)
        .iter()
        .any(|(_, fate)| !matches!(fate, Fate::Terminating | Fate::Hangs))
}

pub fn is_emptied(cx: &Cx, drain: &Drain) -> bool {
    cx.pods().is_some() && remaining(cx, drain).is_empty()
}

/// The pods that still have to go.
fn remaining<'a>(cx: &Cx<'a>, drain: &Drain) -> Vec<(&'a Pod, Fate)> {
    let fates = cx
        .pods()
        .unwrap_or_default()
        .iter()
        .map(|pod| (pod, fate(cx, drain, pod)));
    fates
        .filter(|(pod, fate)| {
            *fate != Fate::Stays && given_up_at(cx, pod).is_none_or(|at| cx.now < at)
        })
        .collect()
}

fn fate(cx: &Cx, drain: &Drain, pod: &Pod) -> Fate {
    if trial::keeps(cx, pod) || is_stuck_on_the_way_back(cx, drain, pod) {
        return Fate::Stays;
    }
    // The host's clock can be ahead. So in a cycle, no pod hangs before its grace period has passed by
    // the uptime too.
    let is_in_grace =
        cx.cycle().job().is_some() && grace_ends(cx, pod).is_none_or(|end| cx.now < end);
    match first_fate(
        drain,
        pod,
        if is_in_grace {
            Timestamp::MIN
        } else {
            cx.host.time_of_day
        },
    ) {
        // Evicting a replacement that tolerates the cordon would only bring another.
        Fate::Evict if is_replacement(cx, pod) => Fate::Stays,
        // A kubelet that is down ends no pod, and `given_up_at` deals with that.
        Fate::Hangs if is_kubelet_down(cx) => Fate::Terminating,
        Fate::Hangs if trial::is_under_way(cx) => Fate::Stays,
        fate if cx.cycle().is_rolling_back() => fate.on_the_way_back(),
        fate => fate,
    }
}

/// The pods that an image has broken use their budget up, and only the way back can mend them.
fn is_stuck_on_the_way_back(cx: &Cx, drain: &Drain, pod: &Pod) -> bool {
    (drain.is_way_back || cx.cycle().is_rolling_back() || trial::is_under_way(cx))
        && !pod.ready
        && refusal(cx, pod).is_some()
}

fn is_kubelet_down(cx: &Cx) -> bool {
    cx.node.is_some_and(|node| !node.ready)
}

/// A kubelet that is down confirms the end of no pod, so there a pod counts as gone at the end of
/// its grace period.
fn given_up_at(cx: &Cx, pod: &Pod) -> Option<Uptime> {
    if !is_kubelet_down(cx) {
        return None;
    }
    grace_ends(cx, pod)
}

/// Counted from when this agent first saw the pod terminating.
fn grace_ends(cx: &Cx, pod: &Pod) -> Option<Uptime> {
    Some(*cx.memory.timers.terminating.get(&pod.id.uid)? + pod.terminating?)
}

/// The UID of the pod's controller, if the pod tolerates the cordon.
fn tolerating_owner(pod: &Pod) -> Option<&String> {
    match &pod.owner {
        Owner::Controller { uid } if pod.tolerates_cordon => Some(uid),
        _ => None,
    }
}

fn is_replacement(cx: &Cx, pod: &Pod) -> bool {
    let originals = tolerating_owner(pod).and_then(|owner| cx.record.tolerating.get(owner));
    originals.is_some_and(|originals| !originals.contains(&pod.id.uid))
}

/// Goes on once the record has the pods that tolerate the cordon, so that their replacements can be
/// told from them.
fn note_tolerating_pods(cx: &Cx, node: &NodeView, to_evict: &[&Pod]) -> Flow {
    let mut owners = to_evict.iter().filter_map(|pod| tolerating_owner(pod));
    if owners.all(|owner| cx.record.tolerating.contains_key(owner)) {
        return Continue(());
    }
    // A pod that came just before the cordon would pass for a replacement, if the watch has yet to
    // bring it.
    if cx.view.is_some() && node.unschedulable && !cx.memory.fresh.pods_after_cordon {
        return cx.refresh();
    }
    cx.save(|record| {
        for pod in to_evict {
            if let Some(owner) = tolerating_owner(pod) {
                record
                    .tolerating
                    .entry(owner.clone())
                    .or_default()
                    .insert(pod.id.uid.clone());
            }
        }
    })
}

/// The wait for the volumes of the evicted pods to detach, while that wait lasts.
fn attached_volumes(
    cx: &Cx,
    node: &NodeView,
    drain: &Drain,
    deadline: Option<Uptime>,
) -> Option<Pending> {
    let until = (cx.memory.timers.emptied.unwrap_or(cx.now) + DETACH_WAIT)
        .min(deadline.unwrap_or(Uptime::MAX));
    if drain.policy != DrainPolicy::Evict
        || matches!(cx.cycle(), Cycle::Committed(..))
        || cx.now >= until
    {
        return None;
    }
    let staying = cx
        .pods()?
        .iter()
        .filter(|pod| !pod.finished && fate(cx, drain, pod) == Fate::Stays);
    let claims = staying.flat_map(|pod| {
        pod.claims
            .iter()
            .map(|claim| (pod.id.namespace.clone(), claim.clone()))
    });
    let in_use: Vec<&String> = claims
        .filter_map(|claim| cx.memory.view.volumes.get(&claim))
        .collect();
    let attached: Vec<String> = node
        .attached_volumes
        .iter()
        .filter(|volume| !in_use.contains(volume))
        .cloned()
        .collect();
    if attached.is_empty() {
        None
    } else {
        Some((Wait::Volumes(attached), Some(until)))
    }
}

/// Why the eviction of a pod that still runs was refused.
fn refusal<'a>(cx: &Cx<'a>, pod: &Pod) -> Option<&'a String> {
    if pod.terminating.is_some() {
        return None;
    }
    cx.memory.drain.of(pod)?.refusal.as_ref()
}

fn refused_since(cx: &Cx, pod: &Pod) -> Option<Uptime> {
    refusal(cx, pod)?;
    Some(cx.memory.drain.of(pod)?.first_at)
}

fn hangs_at(cx: &Cx, pod: &Pod) -> Option<Uptime> {
    let left = fate::hangs_from(pod)?.duration_since(cx.host.time_of_day);
    Some(grace_ends(cx, pod)?.max(cx.now + Duration::try_from(left).unwrap_or_default()))
}

fn wait_for(cx: &Cx, pod: &Pod, fate: Fate) -> Wait {
    match (fate, refusal(cx, pod)) {
        (Fate::Blocks(field), _) => Wait::PodRemoval(pod.id.clone(), field),
        (Fate::Hangs, _) => Wait::HungPod(pod.id.clone(), pod.force_removal()),
        (Fate::Finishes, _) => Wait::PodEnd(pod.id.clone(), "drain.waitForPodSelectors"),
        (_, Some(refusal)) => Wait::Eviction(pod.id.clone(), refusal.clone()),
        (_, None) => Wait::PodStop(pod.id.clone()),
    }
}
