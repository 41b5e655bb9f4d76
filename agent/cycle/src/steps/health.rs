//! Whether the node is healthy, on evidence from this boot alone.

use std::collections::BTreeMap;
use std::time::Duration;

use rollout_api::NodeView;
use rollout_api::settings::Health;

use crate::Uptime;
use crate::context::Cx;
use crate::host::{Boot, UnitState};
use crate::pod::{Owner, Pod};
use crate::state::{Before, Check, Resident, Running};
use crate::wait::Wait;

/// A graceful shutdown fails a DaemonSet's pod, and its controller deletes it before it makes the next.
const DAEMON_WAIT: Duration = Duration::from_secs(30);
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
pub enum Verdict {
    Healthy,
    Unhealthy(Wait),
    /// Nothing on the host is wrong, but the cluster cannot be asked.
    Unknown(Wait),
}

pub fn verdict(cx: &Cx, check: &Check) -> Verdict {
    examine(cx, &check.job.health, &check.before, check.running)
}

pub fn examine(cx: &Cx, health: &Health, before: &Before, running: Running) -> Verdict {
    let is_other = matches!(running, Running::Other(_));
    if let Some(error) = cx.bootc_error() {
        return Verdict::Unhealthy(Wait::Bootc(error.into()));
    }
    for unit in &health.units {
        match cx.host.units.get(unit) {
            Some(UnitState::Active) => {}
            // The unit may have come with the new image.
            Some(UnitState::Missing) if is_other => {}
            Some(UnitState::Missing) => return Verdict::Unhealthy(Wait::Unit(unit.clone(), "does not exist".into())),
            Some(UnitState::Other(state)) => {
                return Verdict::Unhealthy(Wait::Unit(unit.clone(), format!("is {state}")));
            }
            None => return Verdict::Unknown(Wait::UnitState(unit.clone())),
        }
    }
    let (Some(node), Some(pods), Running::Target | Running::Other(_)) = (cx.node, cx.pods(), running) else {
        return Verdict::Unknown(cx.missing_view());
    };
    if !is_ready_in_this_boot(&cx.host.boot, node) {
        return Verdict::Unhealthy(Wait::NodeReady);
    }
    if let Some((unit, UnitState::Other(state))) =
        before.kubelet.as_ref().and_then(|it| cx.host.units.get_key_value(it))
    {
        return Verdict::Unhealthy(Wait::Kubelet(unit.clone(), state.clone()));
    }
    let network = (node.condition("NetworkUnavailable") == Some("True")).then_some(Wait::Network);
    let resident = || {
        let (name, it) = before.residents.iter().find(|(name, it)| !is_back(cx, health, pods, name, it))?;
        let taint = new_taint(node, before).filter(|_| !it.is_static && is_gone(Some(pods), name));
        Some(taint.map_or_else(|| Wait::Resident(name.clone()), |taint| Wait::Tainted(name.clone(), taint.clone())))
    };
    let resource = || {
        let (name, was) = before.resources.iter().find(|(name, was)| allocatable(node, name) < **was)?;
        Some(Wait::Resource(name.clone(), allocatable(node, name), *was))
    };
    // As with a unit, what sets the condition may have come with the new image.
    let unmet = health.conditions.iter().find(|it| node.condition(&it.kind).map_or(!is_other, |is| is != it.status));
    let condition = unmet.map(|it| Wait::Condition(it.kind.clone(), it.status.clone()));
    // Otherwise the next boot could find a record that calls a node in service drained.
    let unsaved = cx.host.unsaved.as_ref().map(|_| Wait::SavedRecord);
    network.or_else(resident).or_else(resource).or(condition).or(unsaved).map_or(Verdict::Healthy, Verdict::Unhealthy)
}

fn allocatable(node: &NodeView, resource: &str) -> u64 {
    node.resources.get(resource).copied().unwrap_or(0)
}

fn new_taint<'a>(node: &'a NodeView, before: &Before) -> Option<&'a String> {
    let known = before.taints.as_ref()?;
    node.taints.iter().find(|taint| !known.contains(taint))
}

/// After a retry: an image may have taken these away on purpose.
pub fn forget_what_is_gone(cx: &Cx, node: &NodeView, before: &mut Before) {
    before.residents.retain(|name, it| !it.is_static || !is_gone(cx.pods(), name));
    before.resources.retain(|name, was| !node.ready || allocatable(node, name) >= *was);
    (before.taints, before.kubelet) = (None, None);
}

/// A soft reboot keeps the boot ID, so there only the time of the heartbeat tells the boots apart.
pub fn is_ready_in_this_boot(boot: &Boot, node: &NodeView) -> bool {
    node.ready && node.boot_id == boot.id && (boot.soft_reboots == 0 || node.heartbeat > Some(boot.started))
}

/// A pod's Ready outlives a reboot, so its containers must have started since.
fn is_back(cx: &Cx, health: &Health, pods: &[Pod], name: &str, before: &Resident) -> bool {
    let mut same = pods.iter().filter(|pod| pod.resident_name().as_deref() == Some(name)).peekable();
    (same.peek().is_none() && !before.is_static && daemons_excused_at(cx, health).is_some_and(|at| at <= cx.now))
        || same.any(|pod| pod.ready && pod.started != before.started && pod.started >= Some(cx.host.boot.started))
}

/// A DaemonSet that has had no pod here for a while no longer wants this node.
pub fn daemons_excused_at(cx: &Cx, health: &Health) -> Option<Uptime> {
    Some(cx.memory.timers.daemon_gone? + DAEMON_WAIT.min(health.timeout / 2))
}

/// Whether a DaemonSet has no pod here, though nothing that the Node shows would keep one away.
pub fn has_lost_daemon(cx: &Cx, before: &Before) -> bool {
    let is_open = |node: &NodeView| is_ready_in_this_boot(&cx.host.boot, node) && new_taint(node, before).is_none();
    before.residents.iter().any(|(name, it)| !it.is_static && is_gone(cx.pods(), name)) && cx.node.is_some_and(is_open)
}

/// Whether a resident is known to have no pod object.
fn is_gone(pods: Option<&[Pod]>, name: &str) -> bool {
    pods.is_some_and(|pods| pods.iter().all(|pod| pod.resident_name().as_deref() != Some(name)))
}

/// Before another reboot. If that sets the clock back, only these times tell the pods of this boot from the next.
pub fn note_starts(last_read: &[Pod], residents: &mut BTreeMap<String, Resident>) {
    for pod in last_read {
        if let Some(resident) = pod.resident_name().and_then(|name| residents.get_mut(&name)) {
            resident.started = pod.started;
        }
    }
}

/// The DaemonSet and static pods that are Ready now.
pub fn residents(pods: &[Pod]) -> impl Iterator<Item = (String, Resident)> {
    let ready = pods.iter().filter(|pod| pod.ready && pod.terminating.is_none());
    ready.filter_map(|pod| {
        Some((pod.resident_name()?, Resident { is_static: pod.owner == Owner::Static, started: pod.started }))
    })
}
