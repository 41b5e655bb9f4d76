//! A kubelet whose unit keeps failing. That needs less patience than a slow start, and it can be told
//! without the cluster, whose API server may have died with the kubelet.

use std::time::Duration;

use crate::Uptime;
use crate::context::Cx;
use crate::host::UnitState;
use crate::memory::FailingKubelet;
use crate::state::{Before, Check};
use crate::wait::Wait;

/// A remediator replaces a machine that is NotReady for five minutes, and the rollback has to fit in those.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(120);

/// What to wait for, if the unit is failing.
pub fn problem(cx: &Cx, before: &Before) -> Option<Wait> {
    let unit = before.kubelet.clone()?;
    let timer = cx.memory.timers.failing_kubelet;
    let is_between_restarts = timer.is_some_and(|timer| timer.last_restart.is_some());
    match cx.host.units.get(&unit)? {
        UnitState::Down(how) => Some(Wait::Kubelet(unit, how.clone())),
        state if *state != UnitState::Looping && !is_between_restarts => None,
        // A server's program also ends when it cannot reach the datastore.
        _ if cx.node.is_none() => Some(Wait::KubeletAndCluster(unit)),
        _ => Some(Wait::Kubelet(unit, UnitState::Looping.to_string())),
    }
}

/// The timer for the decision that is about to be made. A unit in a loop runs for a while each time, so
/// only a Ready Node ends that.
pub fn timer(cx: &Cx) -> Option<FailingKubelet> {
    let state = cx
        .host
        .units
        .get(cx.cycle().check()?.before.kubelet.as_ref()?)?;
    let old = cx.memory.timers.failing_kubelet;
    let failing = |last_restart| FailingKubelet {
        since: old.map_or(cx.now, |old| old.since),
        last_restart,
    };
    match state {
        UnitState::Down(_) => Some(failing(None)),
        UnitState::Looping => Some(failing(Some(cx.now))),
        _ if cx.node.is_some_and(|node| cx.host.boot.is_node_ready(node)) => None,
        _ => old.filter(|old| old.last_restart.is_some()),
    }
}

/// For how long the unit may keep failing.
pub fn patience(check: &Check) -> Duration {
    SHORTEST_PATIENCE.max(check.job.health.timeout / 5)
}

/// When the unit will have failed for long enough, if that is before `health.timeout`. Of a loop, only a
/// restart can show that, as the last one may have worked.
pub fn hopeless_at(cx: &Cx, check: &Check) -> Option<Uptime> {
    let FailingKubelet {
        since,
        last_restart,
    } = cx.memory.timers.failing_kubelet?;
    let due = since + patience(check);
    let is_shown = last_restart.is_none_or(|at| at >= due);
    (is_shown && patience(check) < check.job.health.timeout).then_some(due)
}
