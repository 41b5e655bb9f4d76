//! Whether the node is healthy, on evidence from this boot alone.

use rollout_api::NodeView;
use rollout_api::settings::Health;

use super::node_pods;
use crate::context::Cx;
use crate::host::UnitState;
use crate::state::{Before, Check, Running};
use crate::wait::Wait;

/// Kubernetes takes most of a minute to notice a dead kubelet, so its unit is asked too.
pub const KUBELETS: [&str; 8] = [
    "kubelet.service",
    "k3s.service",
    "k3s-agent.service",
    "rke2-server.service",
    "rke2-agent.service",
    "k0scontroller.service",
    "k0sworker.service",
    "microshift.service",
];

#[derive(PartialEq)]
pub enum NodeHealth {
    Healthy,
    Unhealthy(Wait),
    /// Nothing is known to be wrong, but the cluster or systemd cannot be asked.
    Unknown(Wait),
}

pub fn of_check(cx: &Cx, check: &Check) -> NodeHealth {
    examine(cx, &check.job.health, &check.before, check.running)
}

pub fn examine(cx: &Cx, health: &Health, before: &Before, running: Running) -> NodeHealth {
    // A unit or a condition that `health` lists may have come with the target, so another image
    // need not have it.
    let is_other_image = matches!(running, Running::Other(_));
    if let Some(error) = cx.bootc_error() {
        return NodeHealth::Unhealthy(Wait::Bootc(error.into()));
    }
    for unit in &health.units {
        let problem = match cx.host.units.get(unit) {
            Some(UnitState::Active) => continue,
            Some(UnitState::Missing) if is_other_image => continue,
            Some(UnitState::Missing) => "does not exist".into(),
            Some(UnitState::Other(state)) => format!("is {state}"),
            None => return NodeHealth::Unknown(Wait::UnitState(unit.clone())),
        };
        return NodeHealth::Unhealthy(Wait::Unit(unit.clone(), problem));
    }
    let (Some(node), Some(_), Running::Target | Running::Other(_)) = (cx.node, cx.pods(), running)
    else {
        return NodeHealth::Unknown(cx.missing_view());
    };
    match first_problem(cx, node, health, before, is_other_image) {
        Some(why) => NodeHealth::Unhealthy(why),
        None => NodeHealth::Healthy,
    }
}

fn first_problem(
    cx: &Cx,
    node: &NodeView,
    health: &Health,
    before: &Before,
    is_other_image: bool,
) -> Option<Wait> {
    if !cx.host.boot.is_node_ready(node) {
        return Some(Wait::NodeReady);
    }
    if let Some(unit) = &before.kubelet
        && let Some(UnitState::Other(state)) = cx.host.units.get(unit)
    {
        return Some(Wait::Kubelet(unit.clone(), state.clone()));
    }
    if node.condition("NetworkUnavailable") == Some("True") {
        return Some(Wait::Network);
    }
    if let Some(why) = node_pods::first_missing(cx, node, health, before) {
        return Some(why);
    }
    for (resource, had) in &before.resources {
        let has = allocatable(node, resource);
        if has < *had {
            return Some(Wait::Resource(resource.clone(), has, *had));
        }
    }
    for wanted in &health.conditions {
        let is_met = match node.condition(&wanted.kind) {
            Some(status) => status == wanted.status,
            None => is_other_image,
        };
        if !is_met {
            return Some(Wait::Condition(wanted.kind.clone(), wanted.status.clone()));
        }
    }
    // Otherwise the next boot could find an old record, which calls a node in service drained.
    if cx.host.unsaved.is_some() {
        return Some(Wait::SavedRecord);
    }
    None
}

fn allocatable(node: &NodeView, resource: &str) -> u64 {
    node.resources.get(resource).copied().unwrap_or(0)
}

/// For a retry: stops asking for what the node no longer has, as an image may have taken that away
/// on purpose.
pub fn forget_what_is_gone(cx: &Cx, node: &NodeView, before: &mut Before) {
    before
        .node_pods
        .retain(|name, pod| !pod.is_static || !node_pods::is_gone(cx, name));
    if node.ready {
        before
            .resources
            .retain(|resource, had| allocatable(node, resource) >= *had);
    }
    before.taints = None;
    before.kubelet = None;
}
