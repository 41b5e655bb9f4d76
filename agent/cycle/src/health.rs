//! Whether the node is healthy, on evidence from this boot alone.

use std::collections::BTreeMap;

use rollout_api::NodeView;

use crate::context::Cx;
use crate::host::UnitState;
use crate::pod::{Owner, Pod};
use crate::record::{Resident, Trial};

/// Each text completes "waiting for".
#[derive(PartialEq)]
pub enum Verdict {
    Healthy,
    Unhealthy(String),
    /// Nothing on the host is wrong, but the cluster cannot be asked.
    Unknown(String),
}

pub fn verdict(cx: &Cx, trial: &Trial) -> Verdict {
    if let Some(error) = cx.bootc_error() {
        return Verdict::Unhealthy(format!("bootc: {error}"));
    }
    for unit in &trial.health.units {
        match cx.host.units.get(unit) {
            Some(UnitState::Active) => {}
            // The unit may have come with the new image.
            Some(UnitState::Missing) if trial.on_target == Some(false) => {}
            Some(UnitState::Missing) => return Verdict::Unhealthy(format!("{unit}, which does not exist")),
            Some(UnitState::Other(state)) => return Verdict::Unhealthy(format!("{unit}, which is {state}")),
            None => return Verdict::Unknown(format!("the state of {unit}")),
        }
    }
    let (Some(node), Some(pods), Some(_)) = (cx.node, cx.pods(), trial.on_target) else {
        return Verdict::Unknown(cx.missing_view());
    };
    if !is_ready_in_this_boot(cx, node) {
        return Verdict::Unhealthy("the kubelet to report the Node Ready in this boot".into());
    }
    let absent = trial.before.residents.iter().find(|(name, before)| !is_back(cx, pods, name, before));
    absent.map_or(Verdict::Healthy, |(name, _)| Verdict::Unhealthy(format!("{name} to be Ready")))
}

/// A soft reboot keeps the boot ID, so there only the time of the heartbeat tells the boots apart.
pub fn is_ready_in_this_boot(cx: &Cx, node: &NodeView) -> bool {
    let boot = &cx.host.boot;
    node.ready && node.boot_id == boot.id && (boot.soft_reboots == 0 || node.heartbeat > Some(boot.started))
}

/// A pod's Ready outlives a reboot, so its containers must have started since.
fn is_back(cx: &Cx, pods: &[Pod], name: &str, before: &Resident) -> bool {
    let mut same = pods.iter().filter(|pod| pod.resident_name().as_deref() == Some(name)).peekable();
    // No reboot removes a DaemonSet's pod object. Without one, the DaemonSet no longer wants this node.
    (same.peek().is_none() && !before.is_static)
        || same.any(|pod| pod.ready && pod.started != before.started && pod.started >= Some(cx.host.boot.started))
}

/// Before another reboot. If that sets the clock back, only these times tell the pods of this boot from the next.
pub fn note_starts(cx: &Cx, residents: &mut BTreeMap<String, Resident>) {
    for pod in cx.pods().unwrap_or_default() {
        if let Some(resident) = pod.resident_name().and_then(|name| residents.get_mut(&name)) {
            resident.started = pod.started;
        }
    }
}

/// The DaemonSet and static pods that are Ready now.
pub fn residents(cx: &Cx) -> impl Iterator<Item = (String, Resident)> {
    let ready = cx.pods().unwrap_or_default().iter().filter(|pod| pod.ready && pod.terminating.is_none());
    ready.filter_map(|pod| {
        Some((pod.resident_name()?, Resident { is_static: pod.owner == Owner::Static, started: pod.started }))
    })
}
