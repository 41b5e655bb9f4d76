//! Which free slots a pool has: it keeps those that it wants, deletes the others, and creates what is
//! missing.

use std::collections::HashSet;

use rollout_api::slot::{State, Terms};
use rollout_api::{Pool, Slot, names, pace};

use crate::hints::Hints;
use crate::kind::{self, Kind};
use crate::ledger::{ticket_name, ticket_number};
use crate::{Assessment, Call, Change, Plan, Write};

/// What is to become of a free slot.
enum Fate {
    /// It stays on offer, as this.
    Keep(Box<Slot>),
    /// A holder's marks are removed. Its finalizer would keep the Lease from being deleted.
    Clear,
    Delete,
    /// Nothing, for now.
    Leave,
}

/// Adds to the plan the writes of the free slots, and for [`crate::Timing`] the nodes that they wait for
/// and how far apart the pool's calls are. While the slots are open, it also names the next holder of each held one.
///
/// `turns_left` is how many more nodes the current step lets go, and `leases` are those of all pools.
pub fn plan(assessment: &Assessment, turns_left: Option<usize>, leases: &[&Slot], plan: &mut Plan) {
    let Assessment { roster, offer, .. } = assessment;
    let kind = kind::of(roster, offer, offer.purpose());
    let mut hints = Hints::new(roster, offer, kind);
    let mut missing = offer.room(roster, turns_left);
    let mut may_change = assessment.is_ledger_stored && !offer.is_undecided;
    let is_in_step = roster.pool.is_some_and(|pool| pool.step().is_some());

    let (mut unchanged, mut is_deleting_an_offer) = (Vec::new(), false);
    for slot in roster.free.iter().copied() {
        match fate(assessment, slot, missing > 0, &mut hints) {
            Fate::Keep(wanted) => {
                missing -= 1;
                if *wanted == *slot {
                    unchanged.push(slot);
                } else if may_change {
                    let change = change(slot, &wanted);
                    plan.update(*wanted, change);
                }
            }
            Fate::Clear => plan.update(slot.released(), Change::Cleared),
            Fate::Delete => {
                is_deleting_an_offer |= slot.is_on_offer();
                // A stale cache could make a turn seem to be in the ledger, or of another revision.
                let premises = Vec::from_iter(
                    slot.spent_by
                        .is_some()
                        .then(|| assessment.premise_of_turns()),
                );
                plan.writes.push(Write::Delete {
                    name: slot.name.clone(),
                    version: slot.version,
                    premises,
                });
            }
            Fate::Leave => {}
        }
    }

    // A slot that seems free may have been taken, so its turn goes to another only once it is deleted.
    may_change &= !(is_in_step && is_deleting_an_offer);
    if may_change && let Some(spec) = roster.pool {
        for name in new_names(assessment, spec, missing, leases) {
            let Some(slot) = hints.call(Slot {
                terms: terms(assessment),
                ..Slot::named(spec, name)
            }) else {
                break;
            };
            let premises = Vec::from_iter(is_in_step.then(|| assessment.premise_of_turns()));
            plan.writes.push(Write::Offer { slot, premises });
        }
        if kind == Kind::Open && offer.is_open() {
            hints.call_ahead(plan);
        }
    }
    for call in unchanged
        .into_iter()
        .filter_map(|slot| hints.pending_call(slot))
    {
        plan.calls.push(Call {
            passed_on: call.passed_on.filter(|_| may_change),
            ..call
        });
    }
    plan.gaps
        .extend(pace::gap_between_calls(roster.members.len()).map(|gap| (roster.name.into(), gap)));
}

fn fate(assessment: &Assessment, slot: &Slot, is_one_missing: bool, hints: &mut Hints) -> Fate {
    let roster = &assessment.roster;
    match slot.state() {
        State::Abandoned => Fate::Clear,
        State::OnOffer if is_one_missing && has_fitting_name(assessment, slot) => {
            let wanted = Slot {
                revision: roster.revision().cloned(),
                terms: terms(assessment),
                spent_by: None,
                ..slot.clone()
            };
            hints
                .call(wanted)
                .map_or(Fate::Delete, |wanted| Fate::Keep(wanted.into()))
        }
        State::OnOffer => Fate::Delete,
        State::Ended if slot.terminating => Fate::Leave,
        // The ledger learns from it that a turn was spent, and that the gates have to be asked again. It
        // takes that in only while the pool has a revision.
        State::Ended
            if !assessment.is_ledger_stored
                || (roster.owns(slot) && roster.revision().is_none()) =>
        {
            Fate::Leave
        }
        State::Ended => Fate::Delete,
        State::Taken | State::Committed | State::Degraded | State::StandingBy => Fate::Leave,
    }
}

/// The terms of a free slot, before it names a node. The control plane has no zones.
fn terms(Assessment { offer, .. }: &Assessment) -> Terms {
    let zone = offer
        .terms
        .zone
        .clone()
        .filter(|_| !offer.control_plane.goes_first);
    Terms {
        zone,
        ..offer.terms.clone()
    }
}

/// Whether the Lease is the pool's, and has the sort of name that [`new_names`] would give it now.
fn has_fitting_name(Assessment { roster, offer, .. }: &Assessment, slot: &Slot) -> bool {
    let Some(pool) = roster.pool.filter(|pool| pool.owns(slot)) else {
        return false;
    };
    if offer.control_plane.goes_first || slot.is_control_plane() {
        return offer.control_plane.goes_first && slot.is_control_plane();
    }
    ticket_number(pool, &slot.name).is_some() == pool.step().is_some()
}

/// Up to `count` names for new Leases. They are the first that are free, so that a coordinator which
/// has not yet seen its last offers makes the same again, and not further ones.
fn new_names(assessment: &Assessment, spec: &Pool, count: usize, leases: &[&Slot]) -> Vec<String> {
    let existing: HashSet<&str> = leases.iter().map(|slot| slot.name.as_str()).collect();
    let is_free = |name: &String| !existing.contains(name.as_str());
    if assessment.offer.control_plane.goes_first {
        return [names::CONTROL_PLANE_SLOT.into()]
            .into_iter()
            .filter(is_free)
            .take(count)
            .collect();
    }
    let Some(revision) = spec.revision().filter(|_| spec.step().is_some()) else {
        return (0..)
            .map(|number| Slot::name_of(spec, number))
            .filter(is_free)
            .take(count)
            .collect();
    };
    // A number whose Lease is about to be deleted is waited for, and not passed over. Otherwise two
    // coordinators could give one turn under two names.
    let spent = assessment
        .ledger
        .turns(spec)
        .iter()
        .filter_map(|turn| turn.number);
    let in_use = assessment
        .roster
        .slots()
        .filter(|slot| slot.state() != State::Ended);
    let taken: HashSet<usize> = spent
        .chain(in_use.filter_map(|slot| ticket_number(spec, &slot.name)))
        .collect();
    let numbers = (1..).filter(|number| !taken.contains(number)).take(count);
    numbers
        .map(|number| ticket_name(spec, revision, number))
        .filter(is_free)
        .collect()
}

/// A write that only names another node is a call. Agents keep to one zone by themselves, so it may
/// change the zone too.
fn change(old: &Slot, new: &Slot) -> Change {
    let has_same_terms = Terms {
        zone: old.terms.zone.clone(),
        ..new.terms.clone()
    } == old.terms;
    if new.next != old.next && has_same_terms {
        Change::Called
    } else {
        Change::NewTerms
    }
}
