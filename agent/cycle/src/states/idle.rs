//! No cycle is under way. The node undoes what is left of the last one, and works toward the next.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::{NodeView, Pool, Revision, Slot};

use crate::context::Cx;
use crate::flow::{Decision, Flow, wait};
use crate::record::{HookRuns, Setbacks};
use crate::steps::{cordon, hooks};
use crate::wait::Wait;
use crate::{Action, queue};

pub fn run(cx: &Cx) -> Decision {
    // The end of a cycle, finished or aborted: first the Node as it was, then the hooks, and last
    // the slot.
    hooks::end_others(cx)?;
    if let Some(node) = cx.node {
        restore_node(cx, node)?;
    }
    hooks::after_uncordon(cx)?;
    release_slot(cx)?;

    if let Some(goal) = cx.work() {
        return queue::advance(cx, goal);
    }
    queue::give_up_claim(cx)?;
    if cx.view.is_none() || cx.node.is_none() {
        return wait(cx.missing_view(), None);
    }
    if let Some(why) = cx.pool.and_then(Pool::why_no_revision) {
        return wait(Wait::Revision(why), None);
    }
    if cx.record.setbacks != Setbacks::default() {
        return cx.save(|record| record.setbacks = Setbacks::default());
    }
    if cx.pool.is_some() && cx.awaits_retry() {
        return wait(cx.missing_retry(), None);
    }
    Break(Action::Wait {
        why: None,
        until: None,
    })
}

/// Goes on once the Node has no mark of a cycle.
fn restore_node(cx: &Cx, node: &NodeView) -> Flow {
    let Some(edit) = cordon::restore(node) else {
        return Continue(());
    };
    if cx.record.claim.is_none() {
        // If the record was lost, only the slots can show that this node has yet to prove its
        // health.
        if cordon::is_out(node) && cx.view.is_none() {
            return wait(cx.missing_view(), None);
        }
        let may_be_ours = |slot: &&Slot| slot.is_held_by(&node.name) && slot.holder_uid().is_none();
        if let Some(slot) = cx.memory.view.slots.iter().find(may_be_ours) {
            return wait(Wait::DoubtfulSlot(slot.name.clone()), None);
        }
    }
    // With no claim or no record, nothing says how the cycle that left these marks ended.
    let is_end_unknown = cx.record.claim.is_none() || cx.record.lost.is_some();
    if is_end_unknown && cordon::is_ours(node) && !cx.host.boot.is_node_ready(node) {
        return wait(Wait::NodeReadyToUncordon, None);
    }
    // A cordon whose reply was lost can land after the hooks of its cycle have run. They then run
    // again.
    let has_hooks = !cx.host.policy.hooks.after_uncordon.is_empty();
    if cordon::is_out(node) && has_hooks && !cx.record.hooks.owes_after_uncordon {
        return cx.save(|record| {
            record.hooks.owes_after_uncordon = true;
            record.attempts += 1;
        });
    }
    Break(Action::EditNode(edit))
}

/// Goes on once the node holds no slot.
fn release_slot(cx: &Cx) -> Flow {
    let Some(slot) = cx.slot else {
        return Continue(());
    };
    // A commit that was aborted was no turn in the pool's steps, unless the operation had run by
    // then.
    let was_turn = slot
        .revision
        .as_ref()
        .is_some_and(|revision| was_tried(cx, revision));
    let spent_by = if was_turn {
        slot.spent_by.clone()
    } else {
        None
    };
    Break(Action::WriteSlot(Slot {
        spent_by,
        ..slot.released()
    }))
}

fn was_tried(cx: &Cx, revision: &Revision) -> bool {
    let history = &cx.record.history;
    // A retry forgets a failure, but the operation that has run before it stays done.
    let has_done_operation = cx.goal().is_some_and(|goal| {
        goal.revision == revision && revision.operation.is_some() && !cx.needs_cycle(&goal)
    });
    cx.record.hooks.passed.contains(HookRuns::OPERATION)
        || has_done_operation
        || history.verified.as_ref() == Some(revision)
        || history.failure(revision).is_some()
        || revision
            .digest
            .as_ref()
            .is_some_and(|digest| history.had_no_verdict(digest))
}
