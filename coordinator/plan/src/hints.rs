//! Which node each slot names. A waiter watches only for its own name, so a release wakes one node.
//!
//! On an open slot the name is a hint, which no promise rests on. On a ticket it is a term.

use std::collections::HashMap;

use rollout_api::slot::State;
use rollout_api::{NodeView, Slot};

use crate::kind::Kind;
use crate::offer::Offer;
use crate::roster::Roster;
use crate::{Call, Change, Plan, Write};

/// Whether a slot names a node.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Named {
    No,
    /// By a slot that has yet to be looked at, and that may lose the node to a free one.
    SoFar,
    /// By a slot that is still held.
    Ahead,
    /// By a free slot.
    Yes,
}

/// The nodes that may take a slot, in their order. Each is named by one slot at most.
pub struct Hints<'r, 'a> {
    roster: &'r Roster<'a>,
    kind: Kind,
    line: Vec<(&'a NodeView, Named)>,
    /// Each node's place in `line`, by its UID.
    places: HashMap<&'a str, usize>,
}

impl<'r, 'a> Hints<'r, 'a> {
    pub fn new(roster: &'r Roster<'a>, offer: &Offer<'a>, kind: Kind) -> Self {
        let line = Vec::from_iter(offer.takers().map(|node| (node, Named::No)));
        let places = line
            .iter()
            .enumerate()
            .map(|(place, (node, _))| (node.uid.as_str(), place))
            .collect();
        let mut hints = Self {
            roster,
            kind,
            line,
            places,
        };
        for slot in roster
            .slots()
            .filter(|slot| slot.is_on_offer() || comes_free(slot))
        {
            if let Some(place) = hints.place_named_by(slot) {
                hints.line[place].1 = Named::SoFar;
            }
        }
        hints
    }

    /// Unless a free slot has taken that node over.
    fn place_named_by(&self, slot: &Slot) -> Option<usize> {
        self.places
            .get(slot.next.as_deref()?)
            .copied()
            .filter(|place| self.line[*place].1 != Named::Yes)
    }

    /// The first place from `start` on, and then from the front, whose node no slot names.
    fn first_unnamed(&self, start: usize) -> Option<usize> {
        self.round_from(start)
            .find(|place| self.line[*place].1 == Named::No)
    }

    /// The same, but failing that a node which only a held slot names. A free slot serves it sooner.
    fn first_for_free_slot(&self, start: usize) -> Option<usize> {
        self.first_unnamed(start).or_else(|| {
            self.round_from(start)
                .find(|place| self.line[*place].1 != Named::Yes)
        })
    }

    fn round_from(&self, start: usize) -> impl Iterator<Item = usize> {
        (start..self.line.len()).chain(0..start)
    }

    fn name(&mut self, slot: Slot, place: usize) -> Slot {
        let node = self.line[place].0;
        self.line[place].1 = Named::Yes;
        let terms = match self.kind {
            Kind::Open => slot.terms.clone(),
            Kind::Ticket => slot.terms.as_ticket_for(&node.name),
        };
        Slot {
            next: Some(node.uid.clone()),
            terms,
            ..slot
        }
    }

    /// The free slot with the node that it is to name: the one that it names now, if that still waits.
    /// With nobody to name, an open slot stays as it is, and a ticket is `None`.
    pub fn call(&mut self, slot: Slot) -> Option<Slot> {
        match self
            .place_named_by(&slot)
            .or_else(|| self.first_for_free_slot(0))
        {
            Some(place) => Some(self.name(slot, place)),
            None if self.kind == Kind::Open => Some(slot),
            None => None,
        }
    }

    /// The node that a free slot waits for, and where the slot goes if that does not come.
    pub fn pending_call(&mut self, slot: &Slot) -> Option<Call> {
        let place = *self.places.get(slot.next.as_deref()?)?;
        let node = self.line[place].0.name.clone();
        let passed_on = self
            .first_for_free_slot(place + 1)
            .map(|next| self.name(slot.clone(), next));
        Some(Call {
            slot: slot.name.clone(),
            version: slot.version,
            node,
            passed_on,
        })
    }

    /// An open slot names its next holder during the reboot of this one, so that the handover needs no
    /// coordinator.
    pub fn call_ahead(&mut self, plan: &mut Plan) {
        for slot in self
            .roster
            .held
            .iter()
            .map(|held| held.slot)
            .filter(|slot| comes_free(slot))
        {
            let named_now = self
                .place_named_by(slot)
                .filter(|place| self.line[*place].1 != Named::Ahead);
            let Some(place) = named_now.or_else(|| self.first_unnamed(0)) else {
                continue;
            };
            self.line[place].1 = Named::Ahead;
            let next = Some(self.line[place].0.uid.clone());
            if next == slot.next {
                continue;
            }
            // Of two writes of one version, one would fail.
            match planned_update(plan, &slot.name) {
                Some(planned) => planned.next = next,
                None => plan.update(
                    Slot {
                        next,
                        ..slot.clone()
                    },
                    Change::Timed,
                ),
            }
        }
    }
}

fn planned_update<'p>(plan: &'p mut Plan, name: &str) -> Option<&'p mut Slot> {
    plan.writes.iter_mut().find_map(|write| match write {
        Write::Update { slot, .. } if slot.name == name => Some(&mut **slot),
        _ => None,
    })
}

/// Whether the slot will be on offer again once its holder is back from its reboot.
fn comes_free(slot: &Slot) -> bool {
    slot.state() == State::Committed && !slot.is_withdrawn() && !slot.is_ticket()
}
