//! Whether the node is healthy, on evidence from this boot alone.

use std::collections::BTreeMap;
use std::time::Duration;

use rollout_api::NodeView;

use crate::Uptime;
use crate::context::Cx;
use crate::host::{Boot, UnitState};
use crate::pod::{Owner, Pod};
use crate::state::{Before, Check, Resident, Running};
use crate::wait::Wait;

/// A graceful shutdown fails a DaemonSet's pod, and its controller deletes it before it makes the next.
const DAEMON_WAIT: Duration = Duration::from_secs(30);

#[derive(PartialEq)]
pub enum Verdict {
    Healthy,
    Unhealthy(Wait),
    /// Nothing on the host is wrong, but the cluster cannot be asked.
    Unknown(Wait),
}

pub fn verdict(cx: &Cx, check: &Check) -> Verdict {
    if let Some(error) = cx.bootc_error() {
        return Verdict::Unhealthy(Wait::Bootc(error.into()));
    }
    for unit in &check.job.health.units {
        match cx.host.units.get(unit) {
            Some(UnitState::Active) => {}
            // The unit may have come with the new image.
            Some(UnitState::Missing) if matches!(check.running, Running::Other(_)) => {}
            Some(UnitState::Missing) => return Verdict::Unhealthy(Wait::Unit(unit.clone(), "does not exist".into())),
            Some(UnitState::Other(state)) => {
                return Verdict::Unhealthy(Wait::Unit(unit.clone(), format!("is {state}")));
            }
            None => return Verdict::Unknown(Wait::UnitState(unit.clone())),
        }
    }
    let (Some(node), Some(pods), Running::Target | Running::Other(_)) = (cx.node, cx.pods(), check.running) else {
        return Verdict::Unknown(cx.missing_view());
    };
    if !is_ready_in_this_boot(&cx.host.boot, node) {
        return Verdict::Unhealthy(Wait::NodeReady);
    }
    let absent = check.before.residents.iter().find(|(name, before)| !is_back(cx, check, pods, name, before));
    // Otherwise the next boot could find a record that calls a node in service drained.
    let unsaved = cx.host.unsaved.as_ref().map(|_| Wait::SavedRecord);
    absent.map(|(name, _)| Wait::Resident(name.clone())).or(unsaved).map_or(Verdict::Healthy, Verdict::Unhealthy)
}

/// A soft reboot keeps the boot ID, so there only the time of the heartbeat tells the boots apart.
pub fn is_ready_in_this_boot(boot: &Boot, node: &NodeView) -> bool {
    node.ready && node.boot_id == boot.id && (boot.soft_reboots == 0 || node.heartbeat > Some(boot.started))
}

/// A pod's Ready outlives a reboot, so its containers must have started since.
fn is_back(cx: &Cx, check: &Check, pods: &[Pod], name: &str, before: &Resident) -> bool {
    let mut same = pods.iter().filter(|pod| pod.resident_name().as_deref() == Some(name)).peekable();
    (same.peek().is_none() && !before.is_static && daemons_excused_at(cx, check).is_some_and(|at| at <= cx.now))
        || same.any(|pod| pod.ready && pod.started != before.started && pod.started >= Some(cx.host.boot.started))
}

/// A DaemonSet that has had no pod here for a while no longer wants this node.
pub fn daemons_excused_at(cx: &Cx, check: &Check) -> Option<Uptime> {
    Some(cx.memory.timers.daemon_gone? + DAEMON_WAIT.min(check.job.health.timeout / 2))
}

pub fn has_lost_daemon(pods: Option<&[Pod]>, before: &Before) -> bool {
    before.residents.iter().any(|(name, resident)| !resident.is_static && is_gone(pods, name))
}

/// Whether a resident is known to have no pod object.
pub fn is_gone(pods: Option<&[Pod]>, name: &str) -> bool {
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
