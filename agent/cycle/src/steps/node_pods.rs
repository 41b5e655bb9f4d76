//! The pods that belong to the node: its DaemonSet pods and static pods. Those that were Ready
//! before a reboot have to be Ready again after it.

use std::time::Duration;

use rollout_api::NodeView;
use rollout_api::settings::{Health, any_matches};

use crate::Uptime;
use crate::context::Cx;
use crate::pod::{Owner, Pod};
use crate::state::{Before, NodePod};
use crate::wait::Wait;

/// A graceful shutdown fails a DaemonSet's pod, and its controller deletes that before it makes the
/// next.
const DAEMON_WAIT: Duration = Duration::from_secs(30);

/// Those among `pods` that are Ready now, by name.
pub fn ready(pods: &[Pod]) -> impl Iterator<Item = (String, NodePod)> {
    let ready = pods
        .iter()
        .filter(|pod| pod.ready && pod.terminating.is_none());
    ready.filter_map(|pod| {
        Some((
            pod.node_pod_name()?,
            NodePod {
                is_static: pod.owner == Owner::Static,
                started: pod.started,
            },
        ))
    })
}

/// Notes when each pod has last started. If the reboot sets the clock back, only these times tell
/// the pods of this boot from those of the next.
pub fn note_starts(pods: &[Pod], before: &mut Before) {
    for pod in pods {
        if let Some(noted) = pod
            .node_pod_name()
            .and_then(|name| before.node_pods.get_mut(&name))
        {
            noted.started = pod.started;
        }
    }
}

/// The wait for the first pod that is not back.
pub fn first_missing(cx: &Cx, node: &NodeView, health: &Health, before: &Before) -> Option<Wait> {
    let (name, noted) = before
        .node_pods
        .iter()
        .find(|(name, noted)| !is_back(cx, health, name, noted))?;
    match new_taint(node, before) {
        Some(taint) if !noted.is_static && is_gone(cx, name) => {
            Some(Wait::Tainted(name.clone(), taint.clone()))
        }
        _ => Some(Wait::NodePod(name.clone())),
    }
}

fn is_back(cx: &Cx, health: &Health, name: &str, noted: &NodePod) -> bool {
    if is_gone(cx, name) {
        return !noted.is_static && daemons_excused_at(cx, health).is_some_and(|at| at <= cx.now);
    }
    // A pod's Ready outlives a reboot, so its containers must have started since.
    let has_restarted =
        |pod: &Pod| pod.started != noted.started && pod.started >= Some(cx.host.boot.started);
    let mut pods = cx
        .pods()
        .unwrap_or_default()
        .iter()
        .filter(|pod| has_name(pod, name));
    pods.any(|pod| {
        (pod.ready && has_restarted(pod)) || any_matches(&health.ignored_pods, &pod.labels)
    })
}

/// A DaemonSet that has had no pod here until this time no longer wants this node.
pub fn daemons_excused_at(cx: &Cx, health: &Health) -> Option<Uptime> {
    Some(cx.memory.timers.daemon_gone? + DAEMON_WAIT.min(health.timeout / 2))
}

/// Whether a DaemonSet has no pod here, though nothing that the Node shows would keep one away.
pub fn has_lost_daemon(cx: &Cx, before: &Before) -> bool {
    let Some(node) = cx.node else { return false };
    before
        .node_pods
        .iter()
        .any(|(name, noted)| !noted.is_static && is_gone(cx, name))
        && cx.host.boot.is_node_ready(node)
        && new_taint(node, before).is_none()
}

/// Whether the node is known to have no pod of this name.
pub fn is_gone(cx: &Cx, name: &str) -> bool {
    cx.pods()
        .is_some_and(|pods| !pods.iter().any(|pod| has_name(pod, name)))
}

fn has_name(pod: &Pod, name: &str) -> bool {
    pod.node_pod_name().as_deref() == Some(name)
}

fn new_taint<'a>(node: &'a NodeView, before: &Before) -> Option<&'a String> {
    let known = before.taints.as_ref()?;
    node.taints.iter().find(|taint| !known.contains(taint))
}
