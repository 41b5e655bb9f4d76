//! A holder that has failed keeps its slot. After a new revision or a retry, the slot is offered to it
//! again in place, so that no other node can slip in. The holder then stands by until the rules let it go.

use rollout_api::slot::{State, Terms};
use rollout_api::{NodeView, Pool, Retry, Slot};

use crate::Assessment;
use crate::kind::{self, Kind, Purpose};
use crate::roster::Held;

/// The mark on a slot whose holder stands by, while the pool is not closed.
const WAITING: &str = "Waiting";

/// Decides for the holders of one pool, one after the other, and counts down what they use up.
pub struct Reoffers<'r, 'a> {
    pool: &'r Assessment<'a>,
    /// In the current step. `None` for any number.
    pub turns_left: Option<usize>,
    /// How many turns have been given beyond the step's, and are to be taken back.
    surplus: usize,
    /// How many holders that are in service may still go out. `None` for any number.
    room_left: Option<usize>,
}

/// Where a holder stands in the count of a step's turns.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    /// It has committed to this revision before, and going again is no further turn.
    Spent,
    /// Its slot is open for this revision, so it is counted already.
    Granted,
    /// It can go only if a turn is left.
    Needed,
}

impl<'r, 'a> Reoffers<'r, 'a> {
    pub fn new(pool: &'r Assessment<'a>) -> Self {
        let offer = &pool.offer;
        Self {
            pool,
            turns_left: offer.steps.turns_left,
            surplus: offer.steps.surplus,
            room_left: offer.capacity.reoffers,
        }
    }

    /// The slot as it is to become, or `None` if it is to stay as it is. `withdrawal` says why the holder
    /// may start no reboot, if it may not.
    pub fn offer(
        &mut self,
        held: &Held<'a>,
        node: &NodeView,
        withdrawal: Option<&str>,
    ) -> Option<Slot> {
        let slot = held.slot;
        let pool = self
            .pool
            .roster
            .pool
            .filter(|pool| pool.owns(slot) && pool.revision().is_some())?;
        if slot.terminating || !matches!(slot.state(), State::Degraded | State::StandingBy) {
            return None;
        }
        let turn = self.settle_turn(pool, slot, node);
        let is_due = match &slot.degraded {
            // The failure stands until the pool asks for something else, or a person for a retry.
            Some(mark) => {
                !self.pool.roster.is_still_asked(slot)
                    || Retry::of(pool, node).asked_since(&mark.retry)
            }
            // A slot that its holder can use is left alone, as the holder may be draining.
            None => {
                !(slot.is_usable_for(pool)
                    && turn != Turn::Needed
                    && slot.admits(pool, node)
                    && slot.terms.trial.is_none())
            }
        };
        if !is_due {
            return None;
        }

        let terms = self.terms(slot, node);
        let withdrawn = withdrawal.or(self.must_wait(held, node, turn, &terms).then_some(WAITING));
        if withdrawn.is_none() {
            self.use_up(held, turn);
        }
        let again = Slot {
            revision: pool.revision().cloned(),
            terms,
            spent_by: slot
                .spent_by
                .clone()
                .filter(|_| slot.revision.as_ref() == pool.revision()),
            // Another reason for a withdrawal is not worth a write of its own.
            withdrawn: withdrawn.map(|why| slot.withdrawn.clone().unwrap_or(why.into())),
            ..slot.standing_by()
        };
        (again != *slot).then_some(again)
    }

    /// If the step has given too many turns, this takes back that of a holder which has not used it yet.
    fn settle_turn(&mut self, pool: &Pool, slot: &Slot, node: &NodeView) -> Turn {
        let Assessment { roster, ledger, .. } = self.pool;
        let is_recorded = ledger.turns(pool).iter().any(|turn| turn.node == node.name);
        if is_recorded
            || roster
                .slots()
                .any(|slot| roster.turn_spent_in(slot) == Some(&node.name))
        {
            Turn::Spent
        } else if !slot.is_usable_for(pool) {
            Turn::Needed
        } else if self.surplus > 0 && slot.is_standing_by() {
            self.surplus -= 1;
            Turn::Needed
        } else {
            Turn::Granted
        }
    }

    /// The pool's terms, for the holder's own zone.
    fn terms(&self, slot: &Slot, node: &NodeView) -> Terms {
        let Assessment { roster, offer, .. } = self.pool;
        let key = offer
            .terms
            .zone
            .as_ref()
            .map(|(key, _)| key)
            .filter(|_| !slot.is_control_plane());
        let terms = Terms {
            zone: key.map(|key| (key.clone(), node.zone(key).into())),
            trial: None,
            ..offer.terms.clone()
        };
        // That is always a ticket, but only `kind` may say so.
        match kind::of(roster, offer, Purpose::Reoffer) {
            Kind::Ticket => terms.as_ticket_for(&node.name),
            Kind::Open => terms,
        }
    }

    /// Whether some rule that is no closure keeps the holder from going now.
    fn must_wait(&self, held: &Held, node: &NodeView, turn: Turn, terms: &Terms) -> bool {
        let offer = &self.pool.offer;
        // A holder that is still out takes nothing more away, and may be the very cause of a hold, as of a
        // closed gate. So it waits only for the pools that this one depends on.
        let is_out = !node.ready || node.unschedulable;
        let is_held_back = if is_out {
            offer.awaits_dependency()
        } else {
            offer.is_held_back
        };
        let waits_in_its_role = if held.slot.is_control_plane() {
            !offer.control_plane.health.can_spare(&node.name)
        } else {
            terms.zone != offer.terms.zone || self.is_control_plane_next()
        };
        let has_no_room = held.is_at_rest() && self.room_left == Some(0);
        let has_no_turn = turn == Turn::Needed && self.turns_left == Some(0);
        is_held_back
            || offer.terms.trial.is_some()
            || offer.is_undecided
            || waits_in_its_role
            || has_no_room
            || has_no_turn
    }

    /// Workers wait for the control plane only if it can go. That wait would never end if they left it
    /// no slot, or no turn.
    fn is_control_plane_next(&self) -> bool {
        let Assessment { roster, offer, .. } = self.pool;
        let has_turn = self.turns_left != Some(0)
            || offer.reserved_for.is_some()
            || roster.held.iter().any(|held| held.slot.is_control_plane());
        offer.control_plane.goes_first && has_turn && roster.held.len() < offer.capacity.slots
    }

    fn use_up(&mut self, held: &Held, turn: Turn) {
        if turn == Turn::Needed {
            self.turns_left = self.turns_left.map(|turns| turns.saturating_sub(1));
        }
        if held.is_at_rest() {
            self.room_left = self.room_left.map(|room| room.saturating_sub(1));
        }
    }
}
