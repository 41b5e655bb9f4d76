//! Whether the node is healthy, on evidence from this boot alone.

use std::collections::BTreeMap;
use std::time::Duration;

use rollout_api::NodeView;

use crate::Uptime;
use crate::context::Cx;
use crate::host::UnitState;
use crate::pod::{Owner, Pod};
use crate::record::{Resident, Trial};

/// A graceful shutdown fails a DaemonSet's pod, and its controller deletes it before it makes the next.
const DAEMON_WAIT: Duration = Duration::from_secs(30);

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
    let absent = trial.before.residents.iter().find(|(name, before)| !is_back(cx, trial, pods, name, before));
    absent.map_or(Verdict::Healthy, |(name, _)| Verdict::Unhealthy(format!("{name} to be Ready")))
}

/// A soft reboot keeps the boot ID, so there only the time of the heartbeat tells the boots apart.
pub fn is_ready_in_this_boot(cx: &Cx, node: &NodeView) -> bool {
    let boot = &cx.host.boot;
    node.ready && node.boot_id == boot.id && (boot.soft_reboots == 0 || node.heartbeat > Some(boot.started))
}

/// A pod's Ready outlives a reboot, so its containers must have started since.
fn is_back(cx: &Cx, trial: &Trial, pods: &[Pod], name: &str, before: &Resident) -> bool {
    let mut same = pods.iter().filter(|pod| pod.resident_name().as_deref() == Some(name)).peekable();
    (same.peek().is_none() && !before.is_static && daemons_excused_at(cx, trial).is_some_and(|at| at <= cx.now))
        || same.any(|pod| pod.ready && pod.started != before.started && pod.started >= Some(cx.host.boot.started))
}

/// A DaemonSet that has had no pod here for a while no longer wants this node.
pub fn daemons_excused_at(cx: &Cx, trial: &Trial) -> Option<Uptime> {
    Some(cx.memory.timers.daemon_gone? + DAEMON_WAIT.min(trial.health.timeout / 2))
}

pub fn has_lost_daemon(cx: &Cx, trial: &Trial) -> bool {
    trial.before.residents.iter().any(|(name, before)| !before.is_static && is_gone(cx, name))
}

/// Whether a resident is known to have no pod object.
pub fn is_gone(cx: &Cx, name: &str) -> bool {
    cx.pods().is_some_and(|pods| pods.iter().all(|pod| pod.resident_name().as_deref() != Some(name)))
}

/// Before another reboot. If that sets the clock back, only these times tell the pods of this boot from the next.
pub fn note_starts(cx: &Cx, residents: &mut BTreeMap<String, Resident>) {
    // What was read counts even if the link has broken since.
    for pod in &cx.memory.view.pods {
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
