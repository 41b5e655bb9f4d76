//! Watching the node after it has passed Verify on a new image. This only reports. The coordinator
//! stops the rollout for it, and orders a trial if the trouble lasts.
//!
//! While the pool wants another image, or the node is in a cycle, the doubt stays as it is.

use std::ops::ControlFlow::Continue;

use rollout_api::report::Doubts;
use rollout_api::{Fault, Reason};

use super::health::{self, NodeHealth, Standard};
use crate::Uptime;
use crate::context::{Cx, Goal};
use crate::flow::Flow;
use crate::record::{Probation, Trouble};
use crate::state::{Check, Cycle, Running};

/// The probation that follows `check`, if the node runs a new image. The way back has none.
pub fn begin(cx: &Cx, check: &Check) -> Option<Probation> {
    if check.running != Running::Target || check.job.drain.is_way_back {
        return None;
    }
    let mut before = check.before.clone();
    // From here on, the coordinator compares a DaemonSet like any other workload.
    before.node_pods.retain(|_, pod| pod.is_static);
    // No watch shows them. A pod that needs one does, as it fits on no node.
    before.devices.clear();
    Some(Probation {
        doubts: Doubts::none(check.job.digest()?.clone()),
        health: check.job.health.clone(),
        before,
        since: cx.now,
        trouble: None,
        is_over: false,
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
        Some((_, goal)) => Some(review(cx, old, goal)),
        None => return Continue(()),
    };
    if new.as_ref() == Some(old) {
        return Continue(());
    }
    cx.save(|record| record.probation = new.map(Box::new))
}

/// Trouble that began in time is followed to its end. So is trouble that only the coordinator has
/// seen in time, because the agent was cut off.
fn review(cx: &Cx, old: &Probation, goal: Goal) -> Probation {
    let length = goal.settings.rules.probation;
    let is_due_to_end = cx.now >= old.since + length && old.doubts.fault.is_none();
    if length.is_zero() || (is_due_to_end && !is_in_doubt(goal)) {
        return old.ended();
    }
    let mut new = old.clone();
    new.health = old.health.following(&goal.settings.health);
    let trouble = match health::examine(cx, &new.health, &new.before, Standard::NewImage) {
        NodeHealth::Unknown(_) => None,
        NodeHealth::Healthy => {
            new = new.cleared();
            None
        }
        NodeHealth::Unhealthy(why) => why.symptom().map(|symptom| (symptom, why)),
    };
    let Some((symptom, why)) = trouble else {
        return if is_due_to_end { old.ended() } else { new };
    };
    if old
        .trouble
        .as_ref()
        .is_none_or(|known| known.symptom != symptom)
    {
        let message = format!("it passed Verify, and then waited for {why}");
        new.doubts.fault = Some(Fault::new(Reason::FailedInProbation, message));
        new.doubts.subject = Some(symptom.subject());
        let took = cx.now.saturating_sub(old.since) + old.health.soak;
        new.trouble = Some(Trouble { symptom, took });
    }
    new
}

fn is_in_doubt(Goal { pool, node, .. }: Goal) -> bool {
    let mut doubts = pool
        .verdict()
        .into_iter()
        .flat_map(|verdict| &verdict.doubts);
    doubts.any(|doubt| doubt.stage.is_open() && doubt.nodes.contains(&node.name))
}

/// When the probation ends, unless there is trouble by then.
pub fn ends_at(cx: &Cx) -> Option<Uptime> {
    let (probation, goal) = cx.probation()?;
    Some(probation.since + goal.settings.rules.probation)
}
