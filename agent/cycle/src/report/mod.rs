//! When the agent writes the report on its Node. `content` has what the report says, and `fault`
//! its fault.

mod content;
mod fault;

use std::time::Duration;

pub use content::{build, phase, revision};
pub use fault::{fault, warning};
use rollout_api::report::{MESSAGE_LIMIT, WaitReason};
use rollout_api::{NodeView, Phase, Report, Reported, Slot, names, text};

use crate::context::Cx;
use crate::flow::earliest;
use crate::{Action, Op, Uptime, pacing};

/// A drain changes what it waits for with every pod. That alone is reported no more often than
/// this.
const WAITING_INTERVAL: Duration = Duration::from_secs(2);

/// Puts a report ahead of `action` if the Node says something else.
///
/// This also fences the cordon. A cordon is conditional on a version of the Node that shows a
/// disruptive phase, and the slot is released only once the Node shows none. So a cordon that timed
/// out cannot land after the release.
pub fn ahead_of(cx: &Cx, action: Action) -> Action {
    // A Node that cannot be written cannot say so, and the slot says it instead.
    let node_refusal = cx.memory.link.node_refusal.as_ref();
    if let Some(slot) = cx
        .slot
        .filter(|slot| slot.refusal.is_some() != node_refusal.is_some())
    {
        let refusal = node_refusal.map(|refusal| text::clip(refusal, MESSAGE_LIMIT));
        return Action::WriteSlot(Slot {
            refusal,
            ..slot.clone()
        });
    }
    let Some(node) = cx.node else { return action };
    // Outside a cycle, only the pool can say which revision a report is about.
    let knows_revision = cx.view.is_some() || cx.cycle().open_job().is_some();
    if !knows_revision || cx.host.shutting_down {
        return action;
    }
    let old = node.report.get();
    let waiting_for = match &action {
        Action::Wait { why, .. } => why
            .as_ref()
            .map(|why| (text::clip(&why.to_string(), MESSAGE_LIMIT), why.reason())),
        // These must not happen under an outdated phase. Within a phase, the last wait stays on
        // show.
        Action::WriteSlot(_)
        | Action::EditNode(_)
        | Action::Evict(_)
        | Action::StartHook { .. }
        | Action::Bootc(Op::Unlock | Op::UnlockSoft)
        | Action::Reboot
        | Action::SoftReboot => old.filter(|old| old.phase == phase(cx)).and_then(wait_in),
        _ => return action,
    };
    let new = build(cx, old, waiting_for);
    if is_on_node(node, new.as_ref()) {
        return action;
    }
    if let (Some(new), Action::Wait { why, until }) = (&new, &action)
        && let Some(due) = put_off_until(cx, node, new)
    {
        return Action::Wait {
            why: why.clone(),
            until: earliest([*until, Some(due)]),
        };
    }
    let was_degraded = node.degraded.as_ref().map(|condition| condition.status);
    let is_degraded = new.as_ref().map(|report| report.fault.is_some());
    Action::Report {
        uid: node.uid.clone(),
        report: new.map(Box::new),
        transition: was_degraded != is_degraded,
    }
}

/// Until when a report can wait that no action waits for.
fn put_off_until(cx: &Cx, node: &NodeView, new: &Report) -> Option<Uptime> {
    if is_routine(cx, node, new)
        && let Some(own_time) = pacing::put_off_until(cx)
    {
        return Some(own_time);
    }
    let due = cx.memory.link.reported_at? + WAITING_INTERVAL;
    if cx.now < due && differs_only_in_wait(node, new) {
        Some(due)
    } else {
        None
    }
}

/// The pool must hear at once of a fault, and of a node that it would wrongly count as updated or
/// as out of service. Every other report is routine.
fn is_routine(cx: &Cx, node: &NodeView, new: &Report) -> bool {
    let is_quiet = |report: &Report| {
        report.fault.is_none() && report.probation.is_none() && !report.phase.is_disruptive()
    };
    if cx.record.claim.is_some() || !is_quiet(new) || matches!(node.report, Reported::Unreadable(_))
    {
        return false;
    }
    let Some(old) = node.report.get() else {
        return true;
    };
    let counts_as_updated = old.phase == Phase::UpToDate && old.revision == new.revision;
    is_quiet(old) && old.boot == new.boot && !counts_as_updated
}

fn differs_only_in_wait(node: &NodeView, new: &Report) -> bool {
    let Some(old) = node.report.get() else {
        return false;
    };
    let (waiting_for, wait_reason) = wait_in(old).unzip();
    is_on_node(
        node,
        Some(&Report {
            waiting_for,
            wait_reason,
            ..new.clone()
        }),
    )
}

fn wait_in(report: &Report) -> Option<(String, WaitReason)> {
    report.waiting_for.clone().zip(report.wait_reason)
}

/// Whether the Node has `report`, and the label and the condition that mirror it.
fn is_on_node(node: &NodeView, report: Option<&Report>) -> bool {
    !matches!(node.report, Reported::Unreadable(_))
        && node.report.get() == report
        && node.labels.get(names::PHASE).cloned() == report.map(|report| report.phase.to_string())
        && node.degraded == report.map(Report::condition)
}
