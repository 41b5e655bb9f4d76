//! What becomes of a held slot. Time alone never takes it from its holder.

use jiff::Timestamp;
use rollout_api::{NodeView, Reason, Retry, Slot};

use crate::roster::{Roster, Seat};
use crate::{Plan, Premise, deadline};

pub fn plan(roster: &Roster, seat: &Seat, closed: Option<&str>, now: Timestamp, plan: &mut Plan) {
    let slot = seat.slot;
    let premise = || Some(Premise::new(roster.name, seat.holder, roster.pool, seat.namesake));
    if is_reclaimable(roster, seat) {
        return plan.update(slot.released().withdrawn_for("Reclaimed"), "reclaimed", premise());
    }
    let Some(node) = seat.node() else {
        if slot.degraded.is_none() {
            let degraded = slot.degraded_by(Reason::NodeDeleted, Retry::default());
            return plan.update(degraded, "degraded, as its holder's Node is gone", premise());
        }
        return withdraw(slot, closed, plan);
    };
    if let Some(again) = offered_again(roster, slot, node, closed) {
        return plan.update(again, "offered again to its holder", premise());
    }
    // One write at a time, and the one that stops reboots first.
    if closed.is_some() && slot.withdrawn.is_none() {
        return withdraw(slot, closed, plan);
    }
    deadline::plan(roster, slot, node, now, plan);
}

/// A committed slot outlasts its Node, or replacing failed nodes would feed the whole pool to a bad image.
pub fn is_reclaimable(roster: &Roster, seat: &Seat) -> bool {
    let slot = seat.slot;
    let has_moved_on = roster.settings().is_some() && slot.revision.is_some() && !is_current(roster, slot);
    match seat.node() {
        Some(node) => node.is_excluded() || (slot.release_asked && slot.is_unreadable()),
        None => slot.committed.is_none() || slot.release_asked || has_moved_on || roster.pool.is_none(),
    }
}

fn is_current(roster: &Roster, slot: &Slot) -> bool {
    slot.revision.as_ref() == roster.revision()
}

fn withdraw(slot: &Slot, closed: Option<&str>, plan: &mut Plan) {
    if let Some(why) = closed.filter(|_| slot.withdrawn.is_none()) {
        plan.update(slot.withdrawn_for(why), "withdrawn", None);
    }
}

/// A holder that failed keeps its slot, and may use it again for a new revision or after a retry.
fn offered_again(roster: &Roster, slot: &Slot, node: &NodeView, closed: Option<&str>) -> Option<Slot> {
    let pool = roster.pool.filter(|pool| pool.owns(slot) && pool.revision().is_some() && !slot.terminating)?;
    let is_due = match &slot.degraded {
        Some(mark) => !is_current(roster, slot) || Retry::of(pool, node).asked_since(&mark.retry),
        None if slot.is_standing_by() => !is_current(roster, slot) || (slot.withdrawn.is_some() && closed.is_none()),
        None => false,
    };
    is_due.then(|| Slot { revision: pool.revision().cloned(), withdrawn: closed.map(Into::into), ..slot.standing_by() })
}
