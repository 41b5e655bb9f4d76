//! What keeps a node from following its pool.

use rollout_api::window::State;
use rollout_api::{Fault, Reason, text};

use super::{going_back, skew, slots, stage, trial};
use crate::context::{Cx, Goal};
use crate::host::{Backend, GREENBOOT_FIX};
use crate::wait::Wait;

/// What stands against a reboot now, before the take and again before the commit.
pub fn first(cx: &Cx, goal: Goal) -> Option<Wait> {
    // What someone else has done to the next boot. In a pool without an image, that is the business
    // of the host's owner.
    let foreign = if cx.record.armed || goal.settings.target.is_none() {
        None
    } else {
        cx.images
    };
    if cx.host.unsaved.is_some() {
        Some(Wait::SavedRecord)
    } else if let Some(why) = going_back::obstacle(cx) {
        Some(why)
    } else if let Some(why) = trial::obstacle(cx, goal) {
        Some(Wait::WayBack(why))
    } else if unfit_image(cx).is_some() {
        Some(Wait::FitImage)
    } else if let Some((key, why)) = goal.node.hold() {
        Some(Wait::Hold(key.clone(), why.clone()))
    } else if let Some(taint) = goal.node.removal() {
        Some(Wait::Removal(taint.clone()))
    } else if goal.settings.paused {
        Some(Wait::Resume)
    } else if goal.trial.is_none() && slots::is_halted(goal) {
        Some(Wait::HaltEnd)
    } else if let Some(why) = shut_window(cx, goal) {
        Some(why)
    } else if goal.node.deleting {
        Some(Wait::NodeDeletion)
    } else if foreign.is_some_and(|images| images.rollback_queued) {
        Some(Wait::ForeignRollback)
    } else if goal.image.is_none()
        && foreign.is_some_and(|images| {
            images.staged.is_some() && !images.staged_locked && !images.has_booted_staged_again()
        })
    {
        Some(Wait::ForeignImage)
    } else {
        cx.host.inhibitor.clone().map(Wait::Inhibitor)
    }
}

/// A trial needs no window, and nor does a new node.
fn shut_window(cx: &Cx, goal: Goal) -> Option<Wait> {
    if goal.trial.is_some() || slots::new_node_ticket(goal).is_some() {
        return None;
    }
    match goal.pool.window(cx.host.time_of_day) {
        State::Open(_) => None,
        State::Shut(_, when) => Some(Wait::Window(when)),
    }
}

/// The fault of a staged target that has not passed inspection.
pub fn unfit_image(cx: &Cx) -> Option<Fault> {
    let (images, goal) = (cx.images?, cx.goal()?);
    let target = goal.image?;
    let in_files = images
        .inspection
        .iter()
        .flat_map(|inspection| &inspection.flaws);
    let flaws = in_files.copied().chain(skew::flaw(cx, images));
    let flaws = Vec::from_iter(flaws.map(|flaw| flaw.to_string())).join(", and ");
    if flaws.is_empty() || !goal.settings.inspect || !stage::is_trusted(cx, target) {
        return None;
    }
    Some(Fault::new(
        Reason::ImageUnfit,
        format!("{} {flaws}", target.digest.short()),
    ))
}

/// The fault of a host on which someone else has queued a rollback.
pub fn foreign_rollback(cx: &Cx) -> Option<Fault> {
    if !cx.images?.rollback_queued || cx.record.armed || cx.goal()?.settings.target.is_none() {
        return None;
    }
    let what = "has queued a rollback, so the next reboot would start the previous image; take it back with `bootc rollback`";
    let message = if cx.host.has_greenboot {
        format!("greenboot or a person {what}; then {GREENBOOT_FIX}")
    } else {
        format!("someone {what}")
    };
    Some(Fault::new(Reason::RollbackQueued, message))
}

/// Why this agent will not do what its pool asks.
pub fn refusal(cx: &Cx) -> Option<Fault> {
    let (true, Some(pool)) = (cx.is_selected, cx.pool) else {
        return None;
    };
    if !pool.too_new.is_empty() {
        let fields: Vec<String> = pool
            .too_new
            .iter()
            .map(|field| format!("spec.{field}"))
            .collect();
        let (version, fields) = (env!("CARGO_PKG_VERSION"), text::some_of(&fields, 5));
        return Some(Fault::new(
            Reason::AgentTooOld,
            format!("agent {version} does not know {fields}"),
        ));
    }
    if pool.needs_later_agent() {
        let version = env!("CARGO_PKG_VERSION");
        return Some(Fault::new(
            Reason::AgentTooOld,
            format!("agent {version} is below the pool's status.requiredLevel"),
        ));
    }
    let (goal, policy) = (cx.goal()?, &cx.host.policy);
    let is_composefs = cx
        .images
        .is_some_and(|images| images.backend == Backend::Composefs);
    if is_composefs && goal.image.is_some_and(|target| target.signed) {
        return Some(Fault::new(
            Reason::NotAllowed,
            "bootc cannot enforce spec.image.signaturePolicy on composefs",
        ));
    }
    let forbid = |what: &str, key: &str| {
        Fault::new(
            Reason::NotAllowed,
            format!("{what} is not in {key} of agent.toml"),
        )
    };
    if let Some(target) = goal.image
        && !policy.allows_repository(&target.repository)
    {
        return Some(forbid(&target.repository, "allowed_repositories"));
    }
    if let Some(unit) = goal.operation.and_then(|operation| operation.unit.as_ref())
        && !policy.allowed_operations.contains(unit)
    {
        return Some(forbid(unit, "allowed_operations"));
    }
    None
}
