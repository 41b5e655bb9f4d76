//! No cycle is under way. The node undoes what is left of the last one, and works toward the next.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::{Pool, Revision, Slot};

use crate::context::{Cx, Decision, Flow, wait};
use crate::record::OPERATION_RAN;
use crate::steps::{cordon, health, hooks};
use crate::wait::Wait;
use crate::{Action, queue};

pub fn run(cx: &Cx) -> Decision {
    close(cx)?;
    if let Some(goal) = cx.work() {
        return queue::advance(cx, goal);
    }
    queue::give_up_claim(cx)?;
    if cx.view.is_none() || cx.node.is_none() {
        return wait(cx.missing_view(), None);
    }
    if let Some(why) = cx.pool.and_then(Pool::doubt) {
        return wait(Wait::Revision(why), None);
    }
    if cx.record.staging_setback.is_some() || cx.record.cycle_setback.is_some() {
        return cx.save(|record| (record.staging_setback, record.cycle_setback) = (None, None));
    }
    let failed = cx.goal().is_some_and(|goal| cx.record.failure(goal.revision).is_some());
    if cx.pool.is_some() && (failed || cx.record.lost.is_some() || cx.left_by_hand().is_some()) {
        return wait(cx.missing_retry(), None);
    }
    Break(Action::Wait { why: None, until: None })
}

/// Ends a cycle, finished or aborted: first the Node as it was, then the slot.
fn close(cx: &Cx) -> Flow {
    hooks::end_others(cx)?;
    if let Some((node, edit)) = cx.node.and_then(|node| Some((node, cordon::restore(node)?))) {
        // If the record was lost, only the slots can show that this node has yet to prove its health.
        if cx.record.claim.is_none() && cordon::is_out(node) && cx.view.is_none() {
            return wait(cx.missing_view(), None);
        }
        let is_unsure = |slot: &&Slot| slot.is_held_by(&node.name) && slot.holder_uid().is_none();
        if let Some(slot) = cx.memory.view.slots.iter().find(is_unsure).filter(|_| cx.record.claim.is_none()) {
            return wait(Wait::DoubtfulSlot(slot.name.clone()), None);
        }
        // With no claim or no record, nothing says how the cycle that left these marks ended.
        let is_unknown = cx.record.claim.is_none() || cx.record.lost.is_some();
        if is_unknown && cordon::is_ours(node) && !health::is_ready_in_this_boot(&cx.host.boot, node) {
            return wait(Wait::NodeReadyToUncordon, None);
        }
        // A cordon whose reply was lost can land after the hooks of its cycle have run.
        if cordon::is_out(node) && !cx.record.owes_after_uncordon && !cx.host.policy.hooks.after_uncordon.is_empty() {
            return cx.save(|record| (record.owes_after_uncordon, record.attempts) = (true, record.attempts + 1));
        }
        return Break(Action::EditNode(edit));
    }
    hooks::after_uncordon(cx)?;
    let Some(slot) = cx.slot else { return Continue(()) };
    // A commit that was called off was no turn in the pool's steps, unless the operation had run by then.
    let has_run = cx.record.ran.contains(OPERATION_RAN);
    let has_verdict = |it| cx.record.verified.as_ref() == Some(it) || cx.record.failure(it).is_some();
    let is_untried = |it: &Revision| it.digest.as_ref().is_some_and(|it| cx.record.untried.contains(it));
    let was_tried = |it| has_run || has_verdict(it) || is_untried(it);
    let spent_by = slot.spent_by.clone().filter(|_| slot.revision.as_ref().is_some_and(was_tried));
    Break(Action::WriteSlot(Slot { spent_by, ..slot.released() }))
}
