//! The cycle has failed. The node keeps its slot, or the bad image would go on to the next node.

use rollout_api::slot::LENT;
use rollout_api::{Fault, Pool, Slot};

use super::check::{self, NotHealthy};
use super::{control, observing, rolling_back};
use crate::context::{Cx, Goal};
use crate::flow::{Decision, earliest, no_later_than, wait};
use crate::queue;
use crate::record::Record;
use crate::state::{Check, Running, Service};
use crate::steps::{cordon, hooks, slots};
use crate::wait::Wait;

pub fn run(cx: &Cx, check: &Check, fault: &Fault) -> Decision {
    let compare_again_at = control::compare(cx, check, fault)?;
    observing::bring_up_to_date(cx, check)?;
    if cx.cycle().open_check().is_none() && !cx.node.is_some_and(cordon::is_out) {
        return no_later_than(compare_again_at, in_service_on_another_image(cx));
    }
    let NotHealthy {
        why,
        counts,
        look_again_at,
    } = check::finish_if_healthy(cx, check)?;
    if counts && check.running == Running::Target {
        if check.is_in_service() {
            cx.update_check(|check| check.service = Service::Undrained)?;
        }
        rolling_back::start(cx, check)?;
    }
    check::keep_cordon(cx, check)?;

    let wake = earliest([look_again_at, compare_again_at]);
    // A second try before the node is healthy would fail for the same cause as the first.
    let is_second_try = |goal: &Goal| {
        goal.image
            .is_some_and(|target| cx.record.history.had_no_verdict(&target.digest))
    };
    if let Some(goal) = cx.work().filter(|goal| !is_second_try(goal)) {
        return no_later_than(wake, queue::advance(cx, goal));
    }
    queue::give_up_claim(cx)?;
    no_later_than(wake, check::wait_until_deadline(cx, check, why))
}

/// The node only holds its slot now, for a retry or another image.
fn in_service_on_another_image(cx: &Cx) -> Decision {
    hooks::end_others(cx)?;
    hooks::after_uncordon(cx)?;
    if cx.view.is_none() || (cx.node.is_none() && cx.slot.is_some()) {
        return wait(cx.missing_view(), None);
    }
    // The coordinator goes on counting a slot that is lent as this node's.
    let Some(slot) = cx
        .slot
        .filter(|slot| slot.withdrawn.as_deref() != Some(LENT))
    else {
        return cx.save(Record::end_failed_cycle);
    };
    if let Some(why) = cx.pool.and_then(Pool::why_no_revision) {
        return wait(Wait::Revision(why), None);
    }
    let Some(goal) = cx
        .goal()
        .filter(|goal| goal.pool.owns(slot) && cx.needs_cycle(goal))
    else {
        return cx.save(Record::end_failed_cycle);
    };
    if cx.awaits_retry() {
        return wait(cx.missing_retry(), None);
    }
    if is_unusable(goal, slot) || blocks_another_pool(goal, slot) {
        return cx.save(Record::end_failed_cycle);
    }
    queue::advance(cx, goal)
}

/// Whether the slot can never be used again, or not without exceeding the budget.
fn is_unusable(goal: Goal, slot: &Slot) -> bool {
    let has_changed_role = slot.is_control_plane() != goal.node.is_control_plane();
    slot.terminating
        || slot.is_unreadable()
        || has_changed_role
        || slots::is_over_budget(goal, slot)
}

/// A pool that this one depends on may need the one slot of the control plane, or the limit that
/// both share.
fn blocks_another_pool(goal: Goal, slot: &Slot) -> bool {
    let rules = &goal.settings.rules;
    let may_wait_for_pool =
        slot.is_standing_by() && slot.is_withdrawn() && !rules.depends_on.is_empty();
    may_wait_for_pool && (slot.is_control_plane() || rules.shared_limit.is_some())
}
