//! What the states after the reboot share: the way back into service, and the deadline for it.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::Fault;
use rollout_api::report::LastFailure;
use rollout_api::settings::Health;

use crate::context::Cx;
use crate::flow::{Decision, Flow, wait, wait_out};
use crate::state::{Check, Running, Service, Symptom};
use crate::steps::health::{self, NodeHealth};
use crate::steps::hooks::{self, Point};
use crate::steps::{cordon, guard, kubelet, node_pods, probation};
use crate::wait::Wait;
use crate::{Action, Uptime};

/// Each boot starts `health.timeout` anew, so without this limit an image that keeps crashing the
/// host would never fail.
pub const MOST_RESTARTS: u32 = 3;
/// No watch follows the ResourceSlices.
const DEVICE_POLL: Duration = Duration::from_secs(10);

/// Why a node is not healthy.
pub struct NotHealthy {
    pub why: Wait,
    /// Whether that counts against the image. It does not if only the API server is away during the
    /// soak.
    pub counts: bool,
    pub look_again_at: Option<Uptime>,
}

/// Takes a healthy node back into service and on to `Idle`. Goes on only with a node that is not
/// healthy.
pub fn finish_if_healthy(cx: &Cx, check: &Check) -> Flow<NotHealthy> {
    if let Some(not_healthy) = until_soaked(cx, check)? {
        return Continue(not_healthy);
    }
    cx.ask_node()?;
    cx.save(|record| {
        if let Some(probation) = probation::begin(cx, check) {
            record.probation = Some(Box::new(probation));
        }
        record.pass(cx.host.time_of_day);
    })
}

/// Takes a healthy node back into service, and goes on with `None` after its soak. Goes on at once
/// with a node that is not healthy.
pub fn until_soaked(cx: &Cx, check: &Check) -> Flow<Option<NotHealthy>> {
    let (why, look_again_at) = match health::of_check(cx, check) {
        NodeHealth::Healthy => {
            match hooks::run_until_passed(cx, Point::Health, &cx.host.policy.hooks.health)? {
                None => return return_to_service(cx, check).map_continue(|()| None),
                Some(pending) => pending,
            }
        }
        NodeHealth::Unhealthy(why @ Wait::Devices(..)) => {
            cx.ask_node()?;
            (why, Some(cx.now + DEVICE_POLL))
        }
        NodeHealth::Unhealthy(why) => (
            why,
            node_pods::daemons_excused_at(cx, &check.job.health).filter(|at| cx.now < *at),
        ),
        NodeHealth::Unknown(why) => {
            return Continue(Some(NotHealthy {
                why,
                counts: check.service != Service::Restored,
                look_again_at: None,
            }));
        }
    };
    if may_need_evicted_pods(&why) {
        uncordon_early(cx, check)?;
    }
    Continue(Some(NotHealthy {
        why,
        counts: true,
        look_again_at,
    }))
}

fn may_need_evicted_pods(why: &Wait) -> bool {
    match why.symptom() {
        None | Some(Symptom::Cluster | Symptom::Kubelet) => false,
        Some(Symptom::Network | Symptom::Hook) => true,
        Some(Symptom::Named(_)) => !matches!(why, Wait::Unit(..)),
    }
}

/// If the evicted pods have no other node to go to, they have to come back before this one can be
/// healthy.
fn uncordon_early(cx: &Cx, check: &Check) -> Flow {
    let has_failed_here = cx.cycle().failure().is_some() && check.running == Running::Target;
    let is_ready = cx.node.is_some_and(|node| cx.host.boot.is_node_ready(node));
    if !check.before.pods_at_cordon.are_stranded
        || has_failed_here
        || !is_ready
        || check.service == Service::Restored
    {
        return Continue(());
    }
    wait_out(guard::disarm(cx)?.map(guard::pending))?;
    cx.update_check(|check| check.service = Service::Opened)?;
    let Some(edit) = cx.node.and_then(cordon::lift) else {
        return Continue(());
    };
    cx.ask_node()?;
    Break(Action::EditNode(edit))
}

fn return_to_service(cx: &Cx, check: &Check) -> Flow {
    if check.service != Service::Restored {
        cx.ask_node()?;
        wait_out(guard::disarm(cx)?.map(guard::pending))?;
        return cx.save(|record| {
            record.tolerating.clear();
            if let Some(check) = record.check_mut() {
                check.service = Service::Restored;
            }
        });
    }
    // With nothing to wait for in service, one patch lifts the cordon and the protection from
    // autoscalers.
    let soak = check.job.health.soak;
    let keeps_slot = cx.cycle().failure().is_some()
        || check.job.trial.is_some()
        || !soak.is_zero()
        || !cx.host.policy.hooks.after_uncordon.is_empty();
    if let Some(edit) = cx.node.and_then(if keeps_slot {
        cordon::lift
    } else {
        cordon::restore
    }) {
        cx.ask_node()?;
        return Break(Action::EditNode(edit));
    }
    hooks::after_uncordon(cx)?;
    let soak_ends = cx.memory.timers.soaking.unwrap_or(cx.now) + soak;
    if cx.now < soak_ends {
        return wait(Wait::Soak(soak), Some(soak_ends));
    }
    Continue(())
}

/// When a node that is not healthy has failed.
///
/// A node that has been healthy has time to recover, but not again and again. An outage of the API
/// server starts the time anew, within a limit, since the Node and its pods can look unhealthy for
/// a while after one.
pub fn deadline(cx: &Cx, check: &Check) -> Uptime {
    if check.restarts >= MOST_RESTARTS {
        return check.since;
    }
    let Health { timeout, soak, .. } = check.job.health;
    let link = &cx.memory.link;
    let (start, most_delay) = match cx.memory.timers.relapsed {
        Some(relapsed) => (
            relapsed.min(check.since + soak),
            link.downtime + timeout * MOST_RESTARTS,
        ),
        None => (check.since, timeout),
    };
    let usual = link.reconnected_at.clamp(start, start + most_delay) + timeout;
    kubelet::hopeless_at(cx, check).map_or(usual, |at| at.min(usual))
}

pub fn wait_until_deadline(cx: &Cx, check: &Check, why: Wait) -> Decision {
    let deadline = deadline(cx, check);
    wait(
        why,
        if cx.now < deadline {
            Some(deadline)
        } else {
            None
        },
    )
}

/// Cordons a node again that is to be out of service, if it holds a slot or rolls back.
pub fn keep_cordon(cx: &Cx, check: &Check) -> Flow {
    let Some(node) = cx.node else {
        return Continue(());
    };
    let may_cordon = cx.slot.is_some() || cx.cycle().is_rolling_back();
    if !may_cordon || check.is_in_service() || node.is_excluded() {
        return Continue(());
    }
    let Some(edit) = cordon::set(node, check.job.drain.exclude_from_load_balancers) else {
        return Continue(());
    };
    hooks::owe_after_uncordon(cx)?;
    Break(Action::EditNode(edit))
}

/// What the report keeps of a check that has failed with `fault`.
pub fn failure(cx: &Cx, check: &Check, fault: Fault) -> LastFailure {
    let revision = &check.job.revision;
    let digest = revision.digest.as_ref();
    LastFailure {
        revision: revision.clone(),
        image_version: digest.and_then(|digest| cx.version_of(digest)).cloned(),
        at: cx.host.time_of_day,
        fault,
        units: Vec::new(),
        log: Vec::new(),
    }
}
