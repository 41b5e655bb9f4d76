//! What becomes of a held slot. Time alone never takes it from its holder.

use jiff::Timestamp;
use rollout_api::slot::Terms;
use rollout_api::{NodeView, Reason, Retry, Slot};

use crate::roster::{Roster, Seat};
use crate::rules::Offer;
use crate::{Plan, Premise, deadline};

/// Holders that failed come first in line, so they use up turns of `offer`.
pub fn plan(roster: &Roster, offer: &mut Offer, is_recorded: bool, now: Timestamp, plan: &mut Plan) {
    let mut seats: Vec<&Seat> = roster.seats.iter().collect();
    seats.sort_by_key(|seat| (!seat.slot.is_control_plane(), !seat.node().is_some_and(|node| node.ready)));
    seats.into_iter().for_each(|seat| plan_one(roster, seat, offer, is_recorded, now, plan));
}

fn plan_one(roster: &Roster, seat: &Seat, offer: &mut Offer, is_recorded: bool, now: Timestamp, plan: &mut Plan) {
    let is_needed = seat.slot.is_control_plane() && offer.control_plane.is_needed(seat.holder);
    let closed = offer.closed.or(is_needed.then_some("ControlPlaneNotReady"));
    let slot = seat.slot;
    let closed = closed.or((offer.is_overfull && slot.committed.is_none() && !slot.reoffered).then_some("OverBudget"));
    // An agent that knows of holds gives its slot back by itself.
    let misses_hold =
        |node: &NodeView| node.is_kept_back() && node.report.get().is_some_and(|report| report.level == 0);
    let closed = closed.or((slot.committed.is_none() && seat.node().is_some_and(misses_hold)).then_some("Held"));
    let premise = || Some(Premise::new(roster.name, seat.holder, roster.pool, seat.namesake));
    if !is_recorded && slot.degraded.is_some() {
        return withdraw(slot, closed, plan);
    }
    if roster.is_reclaimable(seat) {
        return plan.update(slot.released().withdrawn_for("Reclaimed"), "reclaimed", premise());
    }
    let Some(node) = seat.node() else {
        if slot.degraded.is_none() {
            let degraded = slot.degraded_by(Reason::NodeDeleted, Retry::default());
            return plan.update(degraded, "degraded, as its holder's Node is gone", premise());
        }
        return withdraw(slot, closed, plan);
    };
    if let Some(again) = offered_again(roster, seat, node, closed, offer) {
        return plan.update(again, "offered again to its holder", premise());
    }
    // One write at a time, and the one that stops reboots first.
    if closed.is_some() && slot.withdrawn.is_none() {
        return withdraw(slot, closed, plan);
    }
    // The rule may be newer than the take, and the slot must not come free past it.
    if is_last_use(roster, node, offer) && !slot.terms.single_use {
        let terms = Terms { single_use: true, shared_limit: offer.terms.shared_limit.clone(), ..slot.terms.clone() };
        return plan.update(Slot { terms, ..slot.clone() }, "for this one use", None);
    }
    deadline::plan(roster, slot, node, now, plan);
}

/// Whether the slot that `holder` gives back must not come free.
fn is_last_use(roster: &Roster, holder: &NodeView, offer: &Offer) -> bool {
    let is_one_too_many = !offer.away.is_empty() && roster.seats.len() > offer.allowed;
    let will_stay_away = holder.is_cordoned_by_others() && roster.settings().is_some_and(|it| it.rules.count_not_ready);
    offer.is_by_name || offer.held_back || offer.terms.shared_limit.is_some() || is_one_too_many || will_stay_away
}

fn withdraw(slot: &Slot, closed: Option<&str>, plan: &mut Plan) {
    if let Some(why) = closed.filter(|_| slot.withdrawn.is_none()) {
        plan.update(slot.withdrawn_for(why), "withdrawn", None);
    }
}

/// A holder that failed keeps its slot, and may use it again for a new revision or after a retry.
fn offered_again(
    roster: &Roster,
    seat: &Seat,
    node: &NodeView,
    closed: Option<&str>,
    offer: &mut Offer,
) -> Option<Slot> {
    let slot = seat.slot;
    let pool = roster.pool.filter(|pool| pool.owns(slot) && pool.revision().is_some() && !slot.terminating)?;
    if slot.degraded.is_none() && !slot.is_standing_by() {
        return None;
    }
    let is_current = slot.revision.as_ref() == pool.revision();
    let spent_by = slot.spent_by.clone().filter(|_| is_current);
    let has_had_turn = spent_by.is_some() || roster.slots().any(|it| roster.turn_spent_in(it) == Some(&node.name));
    let is_surplus = offer.surplus > 0 && !has_had_turn && slot.is_standing_by() && slot.is_open_for(pool);
    offer.surplus -= usize::from(is_surplus);
    let has_its_turn = slot.is_open_for(pool) && !is_surplus;
    let is_due = match &slot.degraded {
        Some(mark) => !roster.is_still_asked(slot) || Retry::of(pool, node).asked_since(&mark.retry),
        None => !(has_its_turn && slot.admits(pool, node)),
    };
    if !is_due {
        return None;
    }
    let zone = offer.terms.zone.as_ref().filter(|_| !slot.is_control_plane());
    // A worker's slot that came free again would let the next worker pass the control plane.
    let guards_control_plane = slot.is_control_plane() || offer.control_plane.goes_first;
    let terms = Terms {
        single_use: offer.terms.single_use || guards_control_plane || is_last_use(roster, node, offer),
        zone: zone.map(|(key, _)| (key.clone(), node.zone(key).into())),
        node: None,
        ..offer.terms.clone()
    };
    let needs_turn = !has_had_turn && !has_its_turn;
    // Waiting for the control plane would never end if the holders that wait leave it no slot, or no turn.
    let has_turn = offer.turns > 0 || offer.again.is_some() || roster.seats.iter().any(|it| it.slot.is_control_plane());
    let can_go = has_turn && roster.seats.len() < offer.allowed;
    let yields = offer.control_plane.goes_first && !slot.is_control_plane() && can_go;
    // A holder that is still out may be the very thing that keeps a gate closed, and takes nothing more away.
    let is_out = !node.ready || node.unschedulable;
    let is_held_back = if is_out { offer.awaits_dependency } else { offer.held_back };
    let has_no_room = seat.is_at_rest() && offer.second_tries == 0;
    let is_unsure = offer.undecided || (slot.is_control_plane() && !offer.control_plane.can_spare(&node.name));
    let waits = is_held_back
        || is_unsure
        || has_no_room
        || yields
        || terms.zone.as_ref() != zone
        || (needs_turn && offer.turns == 0);
    let withdrawn = closed.or(waits.then_some("Waiting")).map(String::from);
    offer.turns -= usize::from(needs_turn && withdrawn.is_none());
    offer.second_tries -= usize::from(seat.is_at_rest() && withdrawn.is_none());
    // The reason for a withdrawal is not worth a write of its own.
    let withdrawn = withdrawn.map(|why| slot.withdrawn.clone().unwrap_or(why));
    Some(Slot { revision: pool.revision().cloned(), terms, spent_by, withdrawn, ..slot.standing_by() })
        .filter(|it| it != slot)
}
