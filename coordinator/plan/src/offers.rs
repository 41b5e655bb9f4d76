//! Which free slots a pool has.

use std::collections::HashSet;

use rollout_api::slot::{Terms, USED};
use rollout_api::{Pool, Slot, names};

use crate::hints::Hints;
use crate::roster::Roster;
use crate::rules::Offer;
use crate::timing::{self, CALLED};
use crate::{Plan, Premise, Write};

pub fn plan<'a>(roster: &Roster<'a>, offer: &Offer<'a>, leases: &[&Slot], plan: &mut Plan) {
    plan.gaps.extend(timing::gap(roster.members.len()).map(|gap| (roster.name.into(), gap)));
    let room = offer.room(roster);
    let turn = &offer.control_plane;
    let mut for_control_plane =
        Kind { wanted: usize::from(room > 0 && turn.terms.is_some()), terms: turn.terms.as_ref() };
    let mut for_workers = Kind { wanted: if turn.goes_first { 0 } else { room }, terms: Some(&offer.terms) };
    let used: HashSet<&str> = leases.iter().map(|slot| slot.name.as_str()).collect();
    let is_in_step = roster.pool.is_some_and(|pool| pool.step().is_some());
    let step_prefix =
        roster.pool.and_then(|pool| Some(format!("{}-step-{}-", pool.name, pool.revision()?.fingerprint())));

    let (mut is_withdrawing, mut deleted) = (false, HashSet::new());
    let (mut hints, mut waiting) = (Hints::new(roster, offer), Vec::new());
    for slot in roster.free.iter().copied() {
        let kind = if slot.is_control_plane() { &mut for_control_plane } else { &mut for_workers };
        let is_step = step_prefix.as_ref().is_some_and(|prefix| slot.name.starts_with(prefix));
        let is_usable = roster.owns(slot) && !slot.is_withdrawn() && (slot.is_control_plane() || is_step == is_in_step);
        let terms = kind.terms.filter(|_| is_usable && kind.wanted > 0);
        let revision = roster.revision().cloned();
        let wanted = terms.and_then(|terms| hints.call(Slot { revision, terms: terms.clone(), ..slot.clone() }));
        kind.wanted -= usize::from(wanted.is_some());
        if slot.vacated() != *slot {
            // Someone removed the holder by hand. The finalizer would keep the Lease from being deleted.
            plan.update(slot.released(), "cleared of its last holder's marks", None);
        } else if wanted.is_some() && !is_in_step && is_stray(roster, slot, &used) {
            plan.writes.push(Write::Delete { name: slot.name.clone(), version: slot.version });
        } else if let Some(wanted) = wanted {
            if wanted == *slot {
                waiting.extend(terms.is_some_and(|terms| terms.node.is_none()).then_some(slot));
            } else if !offer.undecided {
                // Agents keep to one zone by themselves.
                let is_call = wanted.next != slot.next
                    && Terms { zone: slot.terms.zone.clone(), ..wanted.terms.clone() } == slot.terms;
                plan.update(wanted, if is_call { CALLED } else { "offered on new terms" }, None);
            }
        } else if slot.terminating || (offer.undecided && slot.is_withdrawn()) {
            // A used slot is what shows that the gates' last answer is too old.
        } else if let Some(premise) = premise_of_expiry(roster, slot) {
            plan.update(Slot { spent_by: None, ..slot.clone() }, "cleared of a turn that has lapsed", Some(premise));
        } else if !is_ledger(roster, offer, slot) {
            is_withdrawing |= !slot.is_withdrawn();
            deleted.insert(slot.name.as_str());
            plan.writes.push(Write::Delete { name: slot.name.clone(), version: slot.version });
        } else if let (true, Some(pool), Some(prefix)) = (slot.is_control_plane(), roster.pool, &step_prefix) {
            // The next control-plane node needs this name, so the turn is entered under another.
            let name = (1..).map(|number| format!("{prefix}{number}")).find(|name| !used.contains(name.as_str()));
            let entry = Slot {
                spent_by: slot.spent_by.clone(),
                withdrawn: Some(USED.into()),
                ..Slot::named(pool, name.unwrap_or_default())
            };
            plan.writes.push(Write::Offer(entry));
        }
    }

    // A slot that seems free may have been taken, so its turn goes to a slot of another name only once it is deleted.
    let is_waiting = offer.undecided || (is_in_step && is_withdrawing);
    let Some(pool) = roster.pool.filter(|_| !is_waiting) else { return };
    let mut new = for_control_plane.slots(pool, [names::CONTROL_PLANE_SLOT.into()].into_iter(), &used);
    new.extend(match step_prefix.filter(|_| is_in_step) {
        // A used Lease that is being deleted keeps its number, so that no two coordinators offer one turn twice.
        Some(prefix) => {
            let kept = roster.slots().filter(|slot| slot.name.starts_with(&prefix));
            let kept =
                kept.filter(|slot| slot.is_held() || !slot.is_withdrawn() || roster.turn_spent_in(slot).is_some());
            let numbers = 1..=kept.count() + for_workers.wanted;
            for_workers.slots(pool, numbers.map(|number| format!("{prefix}{number}")), &used)
        }
        // Agents that know no hints wait at the lowest numbers, so a name that is being deleted is worth waiting for.
        None => {
            let names = (0..).map(|number| Slot::name_of(pool, number));
            let names = names.filter(|name| !used.contains(name.as_str()) || deleted.contains(name.as_str()));
            for_workers.slots(pool, names.take(for_workers.wanted), &used)
        }
    });
    plan.writes.extend(new.into_iter().filter_map(|slot| hints.call(slot)).map(Write::Offer));
    if offer.is_open() && !turn.goes_first && !offer.terms.single_use {
        hints.call_ahead(plan);
    }
    plan.passing_over.extend(waiting.into_iter().filter_map(|slot| hints.pass_over(slot)));
}

struct Kind<'a> {
    wanted: usize,
    terms: Option<&'a Terms>,
}

impl Kind<'_> {
    /// Takes the first unused names, so that a coordinator that has not yet seen its last offers makes the same again.
    fn slots(&self, pool: &Pool, names: impl Iterator<Item = String>, used: &HashSet<&str>) -> Vec<Slot> {
        let unused = names.filter(|name| !used.contains(name.as_str())).take(self.wanted);
        unused.filter_map(|name| Some(Slot { terms: self.terms?.clone(), ..Slot::named(pool, name) })).collect()
    }
}

/// Whether a free slot has a number at which no agent without hints waits, and can have a lower one. A lowered limit leaves such.
fn is_stray(roster: &Roster, slot: &Slot, used: &HashSet<&str>) -> bool {
    let number = slot.name.rsplit_once("-slot-").and_then(|(_, number)| number.parse::<usize>().ok());
    let has_gap = |pool| (0..roster.allowed()).any(|lower| !used.contains(Slot::name_of(pool, lower).as_str()));
    number.is_some_and(|number| number >= roster.allowed()) && roster.pool.is_some_and(has_gap)
}

/// A turn lapses with its pool or rollout, or when its node is excluded. A cache that is behind can make each seem so.
fn premise_of_expiry(roster: &Roster, slot: &Slot) -> Option<Premise> {
    let name = slot.spent_by.as_deref()?;
    if roster.pool.is_none() {
        return Some(Premise::new(roster.name, "", None, None));
    }
    let revision = roster.revision()?;
    let is_current = roster.owns(slot) && slot.revision.as_ref() == Some(revision);
    let member = roster.position(name).filter(|_| !is_current).map(|index| roster.members[index].node);
    let node = member.or(roster.excluded_node(name))?;
    Some(Premise::new(roster.name, name, roster.pool, Some(node)))
}

/// Whether a spent slot has to stay, as the record of a turn in the steps.
fn is_ledger(roster: &Roster, offer: &Offer, slot: &Slot) -> bool {
    if roster.revision().is_none() {
        return roster.owns(slot) && slot.spent_by.is_some();
    }
    let is_entered =
        |node| roster.free.iter().any(|it| !it.is_control_plane() && roster.turn_spent_in(it) == Some(node));
    // After the last step, the numbered slots that gates use up would otherwise all stay.
    let is_counted = slot.is_control_plane() || !slot.name.starts_with(&format!("{}-slot-", roster.name));
    offer.steps.as_ref().is_some_and(|steps| !steps.finished)
        && (is_counted || roster.pool.is_some_and(|pool| pool.step().is_some()))
        && roster.turn_spent_in(slot).is_some_and(|node| !slot.is_control_plane() || !is_entered(node))
}
