//! Whether the node is healthy, on evidence from this boot alone.

use rollout_api::NodeView;
use rollout_api::node::burden_name;
use rollout_api::settings::Health;

use super::{kubelet, node_pods};
use crate::context::Cx;
use crate::host::UnitState;
use crate::state::{Before, Check, Running, Symptom};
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

/// How much of `health` an image is held to.
#[derive(Clone, Copy, PartialEq)]
pub enum Standard {
    NewImage,
    /// A unit or a condition that `health` lists may have come with the new image, so this one need
    /// not have it.
    OldImage,
}

pub fn of_check(cx: &Cx, check: &Check) -> NodeHealth {
    let standard = if check.is_on_another_image() || check.job.drain.is_way_back {
        Standard::OldImage
    } else {
        Standard::NewImage
    };
    let is_all_known = cx.pods().is_some() && !matches!(check.running, Running::Unknown(_));
    match host_problem(cx, &check.job.health, &check.before, standard) {
        Some(health) => health,
        None if is_all_known => cluster_problem(cx, &check.job.health, &check.before, standard),
        None => NodeHealth::Unknown(cx.missing_view()),
    }
}

pub fn examine(cx: &Cx, health: &Health, before: &Before, standard: Standard) -> NodeHealth {
    host_problem(cx, health, before, standard)
        .unwrap_or_else(|| cluster_problem(cx, health, before, standard))
}

fn cluster_problem(cx: &Cx, health: &Health, before: &Before, standard: Standard) -> NodeHealth {
    let knows_pods = cx.pods().is_some() || before.node_pods.is_empty();
    let Some(node) = cx.node.filter(|_| knows_pods) else {
        return NodeHealth::Unknown(cx.missing_view());
    };
    match first_problem(cx, node, health, before, standard) {
        Some(why) => NodeHealth::Unhealthy(why),
        None => NodeHealth::Healthy,
    }
}

/// What can be told without the cluster.
fn host_problem(
    cx: &Cx,
    health: &Health,
    before: &Before,
    standard: Standard,
) -> Option<NodeHealth> {
    if let Some(error) = cx.bootc_error() {
        return Some(NodeHealth::Unhealthy(Wait::Bootc(error.into())));
    }
    if let Some(why) = kubelet::problem(cx, before) {
        return Some(NodeHealth::Unhealthy(why));
    }
    for unit in &health.units {
        let problem = match cx.host.units.get(unit) {
            Some(UnitState::Active) => continue,
            Some(UnitState::Missing) if standard == Standard::OldImage => continue,
            Some(UnitState::Missing) => "does not exist".into(),
            Some(state) => format!("is {state}"),
            None => return Some(NodeHealth::Unknown(Wait::UnitState(unit.clone()))),
        };
        return Some(NodeHealth::Unhealthy(Wait::Unit(unit.clone(), problem)));
    }
    None
}

fn first_problem(
    cx: &Cx,
    node: &NodeView,
    health: &Health,
    before: &Before,
    standard: Standard,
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
    if let Some(known) = &before.taints
        && let Some(key) = node
            .burdens()
            .find(|key| !known.iter().any(|other| other == key))
    {
        return Some(Wait::Burden(key.into()));
    }
    for (resource, had) in &before.resources {
        let has = allocatable(node, resource);
        if has < *had {
            return Some(Wait::Resource(resource.clone(), has, *had));
        }
    }
    for (driver, had) in &before.devices {
        let has = devices(cx, driver);
        if has < *had {
            return Some(Wait::Devices(driver.clone(), has, *had));
        }
    }
    for wanted in &health.conditions {
        let is_met = match node.condition(&wanted.kind) {
            Some(status) => status == wanted.status,
            None => standard == Standard::OldImage,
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

fn devices(cx: &Cx, driver: &str) -> u64 {
    cx.memory.view.devices.get(driver).copied().unwrap_or(0)
}

/// Whether `symptom` is a taint or a pressure that the Node has now.
pub fn is_burden(cx: &Cx, symptom: &Symptom) -> bool {
    let mut burdens = cx.node.into_iter().flat_map(NodeView::burdens);
    burdens.any(|key| burden_name(key) == symptom.subject())
}

/// Stops asking that the node be as it was before, as far as `symptom` goes. What the pool asks for
/// stays.
pub fn accept(cx: &Cx, before: &mut Before, symptom: &Symptom) {
    let subject = symptom.subject();
    let burdens = cx.node.into_iter().flat_map(NodeView::burdens);
    before.note_taints(burdens.filter(|key| burden_name(key) == subject));
    before.node_pods.remove(&subject);
    before.resources.remove(&subject);
    before.devices.remove(&subject);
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
        before
            .devices
            .retain(|driver, had| devices(cx, driver) >= *had);
    }
    before.taints = None;
    before.kubelet = None;
}
