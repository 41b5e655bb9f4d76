//! The cycle has failed. The node keeps its slot, or the bad image would go on to the next node.

use rollout_api::{Fault, Pool};

use super::check::{self, Unwell};
use super::{control, rolling_back};
use crate::context::{Cx, Decision, Goal, no_later_than, wait};
use crate::queue;
use crate::state::{Check, Cycle, Running, Service};
use crate::steps::{cordon, hooks, slots};
use crate::wait::Wait;

pub fn run(cx: &Cx, check: &Check, fault: &Fault) -> Decision {
    let compare_again = control::compare(cx, check, fault)?;
    check::keep_up(cx, check)?;
    if cx.record.cycle.open_check().is_none() && !cx.node.is_some_and(cordon::is_out) {
        return no_later_than(compare_again, in_service_on_another_image(cx));
    }
    let Unwell { why, counts, look_again } = check::pass(cx, check)?;
    if counts && check.running == Running::Target {
        if check.is_in_service() {
            return cx.enter(Cycle::Failed(Check { service: Service::Undrained, ..check.clone() }, fault.clone()));
        }
        rolling_back::start(cx, check, fault)?;
    }
    check::keep_cordon(cx, check)?;
    let look_again = look_again.into_iter().chain(compare_again).min();
    // That try would fail for the same cause.
    let is_too_early = |goal: &Goal| goal.image.is_some_and(|target| cx.record.untried.contains(&target.digest));
    if let Some(goal) = cx.work().filter(|goal| !is_too_early(goal)) {
        return no_later_than(look_again, queue::advance(cx, goal));
    }
    queue::give_up_claim(cx)?;
    no_later_than(look_again, wait(why, Some(check::deadline(cx, check)).filter(|deadline| cx.now < *deadline)))
}

fn in_service_on_another_image(cx: &Cx) -> Decision {
    hooks::end_others(cx)?;
    hooks::after_uncordon(cx)?;
    if cx.view.is_none() || (cx.node.is_none() && cx.slot.is_some()) {
        return wait(cx.missing_view(), None);
    }
    let Some(slot) = cx.slot else { return cx.enter(Cycle::Idle) };
    if let Some(why) = cx.pool.and_then(Pool::doubt) {
        return wait(Wait::Revision(why), None);
    }
    let Some(goal) = cx.goal().filter(|goal| goal.pool.owns(slot) && cx.owes(goal)) else {
        return cx.enter(Cycle::Idle);
    };
    if cx.work().is_none() {
        return wait(cx.missing_retry(), None);
    }
    // This slot can never be used again, or not without exceeding the budget.
    let has_changed_role = slot.is_control_plane() != goal.node.is_control_plane();
    // The pool that this one waits for may need the one slot of the control plane, or the limit that both share.
    let is_waiting = slot.is_standing_by() && slot.is_withdrawn() && !goal.settings.rules.depends_on.is_empty();
    let is_in_the_way = is_waiting && (slot.is_control_plane() || goal.settings.rules.shared_limit.is_some());
    if slot.terminating || slot.is_unreadable() || has_changed_role || is_in_the_way || slots::is_over_budget(goal) {
        return cx.enter(Cycle::Idle);
    }
    queue::advance(cx, goal)
}
