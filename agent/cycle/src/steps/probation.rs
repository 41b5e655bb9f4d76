//! Watching an image after its node has passed Verify. This only reports: it holds no slot, and
//! reboots nothing.
//!
//! While the pool wants another image, or the node is in a cycle, the doubts stay as they are.
//! Otherwise the drain on the way back would clear the image, by removing the very pods that it had
//! broken.

use std::ops::ControlFlow::Continue;

use rollout_api::report::Doubts;
use rollout_api::{Fault, Reason, text};

use super::health::{self, NodeHealth};
use super::{slots, suspects};
use crate::Uptime;
use crate::context::{Cx, Goal};
use crate::flow::Flow;
use crate::record::Probation;
use crate::state::{Check, Cycle, Running};

/// The probation that follows `check`, if the node runs a new image.
pub fn begin(cx: &Cx, check: &Check) -> Option<Probation> {
    if check.running != Running::Target {
        return None;
    }
    let doubts = Doubts {
        digest: check.job.digest()?.clone(),
        fault: None,
        suspects: Vec::new(),
    };
    let mut before = check.before.clone();
    // From here on, a DaemonSet's pod is compared with its siblings like any other.
    before.node_pods.retain(|_, pod| pod.is_static);
    Some(Probation {
        doubts,
        health: check.job.health.clone(),
        before,
        since: cx.now,
    })
}

/// Goes on once the record has the probation as it is now.
pub fn follow(cx: &Cx) -> Flow {
    let (Some(old), Cycle::Idle) = (cx.record.probation.as_deref(), cx.cycle()) else {
        return Continue(());
    };
    let has_left_image = cx.images.is_some() && !cx.is_booted(&old.doubts.digest);
    let new = match cx.probation() {
        _ if has_left_image => None,
        Some((_, goal)) if goal.settings.rules.probation.is_zero() => None,
        Some((_, goal)) if cx.pods().is_some() => review(cx, old, goal),
        None if old.doubts.is_empty() && !cx.is_goal_unknown() => None,
        _ => return Continue(()),
    };
    if new.as_ref() == Some(old) {
        return Continue(());
    }
    cx.save(|record| record.probation = new.map(Box::new))
}

/// `None` once the probation is over. Trouble that began in time is followed to its end.
fn review(cx: &Cx, old: &Probation, goal: Goal) -> Option<Probation> {
    let (end, timeout) = (
        old.since + goal.settings.rules.probation,
        old.health.timeout,
    );
    let unhealthy_since = cx
        .memory
        .timers
        .unhealthy_in_probation
        .filter(|since| *since <= end);
    let is_overdue = unhealthy_since.is_some_and(|since| cx.now >= since + timeout);
    let fault = match examine(cx, old) {
        NodeHealth::Healthy => None,
        NodeHealth::Unhealthy(why) if is_overdue && old.doubts.fault.is_none() => {
            let (image, span) = (old.doubts.digest.short(), text::span(timeout));
            Some(Fault::new(
                Reason::FailedInProbation,
                format!("passed on {image}, and then waited {span} for {why}"),
            ))
        }
        NodeHealth::Unhealthy(_) | NodeHealth::Unknown(_) => old.doubts.fault.clone(),
    };
    let suspects = suspects::review(cx, old, end, slots::is_halted(goal));
    let doubts = Doubts {
        digest: old.doubts.digest.clone(),
        fault,
        suspects,
    };
    if cx.now >= end
        && doubts.is_empty()
        && unhealthy_since.is_none()
        && !suspects::is_any_starting(cx, old, end)
    {
        return None;
    }
    Some(Probation {
        doubts,
        health: goal.settings.health.clone(),
        ..old.clone()
    })
}

fn examine(cx: &Cx, probation: &Probation) -> NodeHealth {
    health::examine(cx, &probation.health, &probation.before, Running::Target)
}

/// Whether something that Verify has checked of the image is no longer true.
pub fn has_symptom(cx: &Cx) -> bool {
    let Some((probation, _)) = cx.probation() else {
        return false;
    };
    matches!(examine(cx, probation), NodeHealth::Unhealthy(why) if why.symptom().is_some())
}

/// When the probation can next change with no news from the cluster.
pub fn look_again_at(cx: &Cx) -> Option<Uptime> {
    let (probation, goal) = cx.probation()?;
    let end = probation.since + goal.settings.rules.probation;
    let fails_at = cx
        .memory
        .timers
        .unhealthy_in_probation
        .map(|since| since + probation.health.timeout);
    suspects::change_times(cx, probation)
        .chain([end])
        .chain(fails_at)
        .filter(|at| *at > cx.now)
        .min()
}
