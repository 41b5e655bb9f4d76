//! When each condition that has a deadline began.

use crate::context::Cx;
use crate::memory::{Link, Scope};
use crate::state::{Check, Cycle, Lack, Running, Service};
use crate::steps::health::{self, Verdict};
use crate::steps::{cordon, drain, hooks, probation, slots, suspects};
use crate::stopwatch::Timers;
use crate::{Op, Uptime};

pub fn now(cx: &Cx) -> Timers {
    let old = &cx.memory.timers;
    if cx.memory.link == Link::Stale {
        return old.clone();
    }
    let since = |holds: bool, old: Option<Uptime>| holds.then(|| old.unwrap_or(cx.now));
    let target = cx.goal().and_then(|goal| goal.revision.digest.as_ref());
    let terminating = cx.memory.view.pods.iter().filter(|pod| pod.terminating.is_some());
    let (cycle, check) = (&cx.record.cycle, cx.record.cycle.check());
    let restored = check.filter(|check| check.service == Service::Restored);
    let is_healthy =
        restored.is_some_and(|it| cycle.attempt().is_none() && health::verdict(cx, it) == Verdict::Healthy);
    let is_soaking = is_healthy && !cx.node.is_some_and(cordon::is_out);
    let draining = cycle.job().filter(|_| cycle.attempt().is_some() || cycle.is_rolling_back());
    let has_pods = cx.record.probation.is_some() || check.is_some_and(Check::is_in_service);
    let is_blind = has_pods && cx.pods().is_none();
    Timers {
        fails_alike: since(matches!(cycle, Cycle::Failed(check, _) if fails_alike(cx, check)), old.fails_alike),
        lacking: if is_blind { old.lacking } else { since(probation::is_lacking(cx), old.lacking) },
        ailments: match (has_pods, is_blind) {
            (_, true) => old.ailments.clone(),
            (true, _) => suspects::ailments(cx),
            _ => Default::default(),
        },
        target: match (target, &old.target) {
            (Some(new), old) if old.as_ref().is_none_or(|(old, _)| old != new) => Some((new.clone(), cx.now)),
            (_, old) => old.clone(),
        },
        free_slots: match cx.memory.attention.scope {
            Scope::Next(_) if !cx.memory.fresh.slots => old.free_slots.clone(),
            _ => (cx.work().into_iter().flat_map(slots::free))
                .map(|slot| (slot.version, old.free_slots.get(&slot.version).copied().unwrap_or(cx.now)))
                .collect(),
        },
        terminating: terminating
            .map(|pod| (pod.id.uid.clone(), old.terminating.get(&pod.id.uid).copied().unwrap_or(cx.now)))
            .collect(),
        emptied: since(draining.is_some_and(|job| drain::is_emptied(cx, &job.drain)), old.emptied),
        hook_failed: since(hooks::has_failed(cx), old.hook_failed),
        refused: since(matches!(cx.memory.link, Link::Partial { .. }), old.refused),
        healthy: since(is_soaking, old.healthy),
        relapsed: since(!is_soaking && restored.is_some(), old.relapsed),
        daemon_gone: since(check.is_some_and(|it| health::has_lost_daemon(cx, &it.before)), old.daemon_gone),
        rollback_failed: since(cx.memory.tried.contains_key(&Op::ToggleRollback), old.rollback_failed),
    }
}

fn fails_alike(cx: &Cx, check: &Check) -> bool {
    let lack = || match health::verdict(cx, check) {
        Verdict::Unhealthy(why) | Verdict::Unknown(why) => why.lack(),
        // Only its hook can keep such a node out of service.
        Verdict::Healthy => Some(Lack::Hook),
    };
    let is_control = matches!(check.running, Running::Other(_)) && check.service != Service::Restored;
    is_control && check.lack.is_some() && lack() == check.lack
}
