//! Which node each slot names as the next. A waiter watches only for its own name, so a release wakes one node.

use std::collections::HashMap;
use std::time::Duration;

use rollout_api::{NodeView, Report, Slot};

use crate::roster::Roster;
use crate::rules::Offer;
use crate::{Plan, TIMED, Write};

/// For how long a free slot waits for the node that it names.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
/// An agent that knows no hints may see the slot only when it next looks around.
const PATIENCE_WITH_OLD_AGENT: Duration = Duration::from_secs(660);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Called {
    No,
    /// By a slot that has yet to be looked at, and that may lose it to a free one.
    SoFar,
    /// By a slot that is still held.
    Ahead,
    Yes,
}

pub struct Hints<'r, 'a> {
    roster: &'r Roster<'a>,
    line: Vec<(&'a NodeView, Called)>,
    /// In `line`, by UID.
    places: HashMap<&'a str, usize>,
    is_by_name: bool,
}

impl<'r, 'a> Hints<'r, 'a> {
    pub fn new(roster: &'r Roster<'a>, offer: &Offer<'a>) -> Self {
        // An agent that knows no hints comes by itself.
        let is_by_name = offer.is_by_name;
        let heeds = |node: &&NodeView| is_by_name || node.report.get().is_some_and(|report| report.level > 0);
        let line = Vec::from_iter(offer.line.iter().copied().filter(heeds).map(|node| (node, Called::No)));
        let places = line.iter().enumerate().map(|(place, (node, _))| (node.uid.as_str(), place)).collect();
        let mut hints = Self { roster, line, places, is_by_name };
        for slot in roster.slots().filter(|slot| !slot.is_withdrawn() && (!slot.is_held() || comes_free(slot))) {
            hints.place_of(slot).into_iter().for_each(|place| hints.line[place].1 = Called::SoFar);
        }
        hints
    }

    fn place_of(&self, slot: &Slot) -> Option<usize> {
        self.places.get(slot.next.as_deref()?).copied().filter(|place| self.fits(slot, *place))
    }

    fn fits(&self, slot: &Slot, place: usize) -> bool {
        let (node, called) = self.line[place];
        node.is_control_plane() == slot.is_control_plane() && called != Called::Yes
    }

    /// The first that no slot names, from `start` round to it again.
    fn uncalled(&self, slot: &Slot, start: usize) -> Option<usize> {
        (start..self.line.len())
            .chain(0..start)
            .find(|place| self.line[*place].1 == Called::No && self.fits(slot, *place))
    }

    fn naming(&self, mut slot: Slot, place: usize) -> Slot {
        let node = self.line[place].0;
        (slot.next, slot.terms.node) = (Some(node.uid.clone()), self.is_by_name.then(|| node.name.clone()));
        slot
    }

    /// A free slot with its hint. `None` if slots go by name, and there is nobody to name.
    pub fn call(&mut self, slot: Slot) -> Option<Slot> {
        if let Some(name) = &slot.terms.node {
            // A node's watch begins with no list of the slots before it, so a hint has to come after its report.
            let node = self.roster.node(name).filter(|node| node.report.get().is_some_and(Report::is_in_line));
            return Some(Slot { next: node.map(|node| node.uid.clone()), ..slot });
        }
        let of_another = || (0..self.line.len()).find(|place| self.fits(&slot, *place));
        let Some(place) = self.place_of(&slot).or_else(|| self.uncalled(&slot, 0)).or_else(of_another) else {
            return (!self.is_by_name).then_some(slot);
        };
        self.line[place].1 = Called::Yes;
        Some(self.naming(slot, place))
    }

    /// What a free slot is to become if the node that it names does not come, and after how long.
    pub fn pass_over(&mut self, slot: &Slot) -> Option<(Slot, Duration)> {
        let after = self.places.get(slot.next.as_deref()?)? + 1;
        let of_held = || (after..self.line.len()).chain(0..after).find(|place| self.fits(slot, *place));
        let place = self.uncalled(slot, after).or_else(of_held)?;
        self.line[place].1 = Called::Yes;
        let named = self.line[after - 1].0;
        let is_old = named.ready && named.report.get().is_some_and(|report| report.level == 0);
        Some((self.naming(slot.clone(), place), if is_old { PATIENCE_WITH_OLD_AGENT } else { PATIENCE }))
    }

    /// A slot names its next holder during the reboot of this one, so that the handover needs no coordinator.
    pub fn call_ahead(&mut self, plan: &mut Plan) {
        for slot in self.roster.seats.iter().map(|seat| seat.slot).filter(|slot| comes_free(slot)) {
            let own = self.place_of(slot).filter(|place| self.line[*place].1 != Called::Ahead);
            let Some(place) = own.or_else(|| self.uncalled(slot, 0)) else { continue };
            self.line[place].1 = Called::Ahead;
            let next = Some(self.line[place].0.uid.clone());
            if next == slot.next {
                continue;
            }
            let planned = plan.writes.iter_mut().find_map(|write| match write {
                Write::Update { slot: planned, .. } if planned.name == slot.name => Some(planned),
                _ => None,
            });
            match planned {
                Some(planned) => planned.next = next,
                None => plan.update(Slot { next, ..slot.clone() }, TIMED, None),
            }
        }
    }
}

fn comes_free(slot: &Slot) -> bool {
    slot.committed.is_some() && slot.degraded.is_none() && !slot.is_withdrawn() && !slot.terms.single_use
}
