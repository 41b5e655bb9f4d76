//! What keeps a node from following its pool.

use rollout_api::window::State;
use rollout_api::{Fault, Reason, text};

use super::{going_back, slots, stage};
use crate::context::{Cx, Goal};
use crate::host::{Backend, GREENBOOT_FIX};
use crate::wait::Wait;

/// What stands against a reboot now, before the take and again before the commit.
pub fn first(cx: &Cx, goal: Goal) -> Option<Wait> {
    // In a pool without an image, what the next boot runs is its owner's business.
    let others = cx.images.filter(|_| !cx.record.armed && goal.settings.target.is_some());
    if cx.host.unsaved.is_some() {
        Some(Wait::SavedRecord)
    } else if let Some(why) = going_back::obstacle(cx) {
        Some(why)
    } else if unfit(cx).is_some() {
        Some(Wait::FitImage)
    } else if let Some((key, why)) = goal.node.hold() {
        Some(Wait::Hold(key.clone(), why.clone()))
    } else if let Some(taint) = goal.node.removal() {
        Some(Wait::Removal(taint.clone()))
    } else if goal.settings.paused {
        Some(Wait::Resume)
    } else if slots::is_halted(goal) {
        Some(Wait::HaltEnd)
    } else if let State::Shut(_, when) = goal.pool.window(cx.host.time_of_day) {
        Some(Wait::Window(when))
    } else if goal.node.deleting {
        Some(Wait::NodeDeletion)
    } else if others.is_some_and(|images| images.rollback_queued) {
        Some(Wait::ForeignRollback)
    } else if goal.image.is_none() && others.is_some_and(|images| images.staged.is_some() && !images.staged_locked) {
        Some(Wait::ForeignImage)
    } else {
        cx.host.inhibitor.clone().map(Wait::Inhibitor)
    }
}

pub fn unfit(cx: &Cx) -> Option<Fault> {
    let flaws = &cx.images?.inspection.as_ref().filter(|it| !it.flaws.is_empty())?.flaws;
    let target = cx.goal().filter(|goal| goal.settings.inspect)?.image.filter(|it| stage::is_trusted(cx, it))?;
    let flaws = Vec::from_iter(flaws.iter().map(ToString::to_string)).join(", and ");
    Some(Fault::new(Reason::ImageUnfit, format!("{} {flaws}", target.digest.short())))
}

pub fn foreign_rollback(cx: &Cx) -> Option<Fault> {
    cx.images.filter(|images| images.rollback_queued && !cx.record.armed).and(cx.goal()?.settings.target.as_ref())?;
    let what =
        "has queued a rollback, so the next reboot would start the previous image; take it back with `bootc rollback`";
    let message = match cx.host.has_greenboot {
        true => format!("greenboot or a person {what}; then {GREENBOOT_FIX}"),
        false => format!("someone {what}"),
    };
    Some(Fault::new(Reason::RollbackQueued, message))
}

/// Why this agent will not do what its pool asks.
pub fn refusal(cx: &Cx) -> Option<Fault> {
    let pool = cx.pool.filter(|_| cx.is_selected)?;
    if !pool.too_new.is_empty() {
        let fields: Vec<String> = pool.too_new.iter().map(|field| format!("spec.{field}")).collect();
        let (version, fields) = (env!("CARGO_PKG_VERSION"), text::some_of(&fields, 5));
        return Some(Fault::new(Reason::AgentTooOld, format!("agent {version} does not know {fields}")));
    }
    let (goal, policy) = (cx.goal()?, &cx.host.policy);
    let is_composefs = cx.images.is_some_and(|images| images.backend == Backend::Composefs);
    if is_composefs && goal.image.is_some_and(|target| target.signed) {
        return Some(Fault::new(Reason::NotAllowed, "bootc cannot enforce spec.image.signaturePolicy on composefs"));
    }
    let forbid =
        |what: &str, key: &str| Fault::new(Reason::NotAllowed, format!("{what} is not in {key} of agent.toml"));
    let repository = goal.image.map(|target| &target.repository).filter(|it| !policy.allows_repository(it));
    let unit = goal.operation.and_then(|it| it.unit.as_ref()).filter(|unit| !policy.allowed_operations.contains(unit));
    repository.map(|it| forbid(it, "allowed_repositories")).or(unit.map(|it| forbid(it, "allowed_operations")))
}
