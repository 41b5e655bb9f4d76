//! Which slots a node may use, by its own count.

use std::collections::BTreeSet;

use rollout_api::Slot;
use rollout_api::halt::{self, Tally};
use rollout_api::shared_limit::Shared;
use rollout_api::status::{DEGRADED, HALTED};

use crate::context::Goal;

/// The slots are counted here too, so that a halt holds without the coordinator.
pub fn is_halted(goal: Goal) -> bool {
    let pool = goal.pool;
    let status = pool
        .status
        .condition(DEGRADED)
        .filter(|_| pool.status.observed_generation == pool.generation);
    let failed = goal
        .view
        .slots
        .iter()
        .filter(|slot| slot.counts_against(pool))
        .count();
    let turns = usize::try_from(pool.status.updated_count).unwrap_or(0) + held(goal);
    let was_halted = status.is_some_and(|condition| condition.reason == HALTED);
    halt::is_halted(goal.settings, was_halted, &[Tally { failed, turns }])
}

/// The free slots that this node may take.
pub fn free<'a>(goal: Goal<'a>) -> impl Iterator<Item = &'a Slot> {
    // A node with a ticket of its own leaves the budget to the others.
    let ticket = new_node_ticket(goal);
    let has_room = ticket.is_none() && room(goal) > 0 && !exceeds_step(goal);
    let free = goal.view.slots.iter().filter(|slot| !slot.is_held());
    free.filter(move |slot| has_room || ticket == Some(slot))
        .filter(move |slot| may_use(goal, slot) && !crosses_zones(goal, slot))
}

/// The ticket, held or on offer, that lets this node go outside the windows and the budget.
pub fn new_node_ticket<'a>(goal: Goal<'a>) -> Option<&'a Slot> {
    let mut slots = goal.view.slots.iter();
    slots.find(|slot| slot.is_outside_budget() && may_use(goal, slot))
}

/// Whether the Leases alone show that this node's turn would be one more than the pool's step allows.
/// Earlier turns are in the ledger, which only the coordinator reads.
///
/// An offer that lands late, or that a second coordinator makes, can be one turn too many. Holders
/// that see each other both stand back, as either may have committed by now.
pub fn exceeds_step(
    Goal {
        view,
        node,
        pool,
        trial,
        ..
    }: Goal,
) -> bool {
    if trial.is_some() {
        return false;
    }
    pool.step_limit(pool.status.members()).is_some_and(|limit| {
        let current = view
            .slots
            .iter()
            .filter(|slot| pool.owns(slot) && slot.revision.as_ref() == pool.revision());
        let working = current
            .clone()
            .filter(|slot| !slot.is_withdrawn())
            .filter_map(|slot| slot.holder.as_ref());
        let spent = current.filter_map(|slot| slot.spent_by.as_ref());
        let others = working
            .map(|holder| &holder.name)
            .filter(|name| **name != node.name);
        let turns: BTreeSet<&String> = spent.chain(others).collect();
        turns.len() >= limit && !turns.contains(&node.name)
    })
}

pub fn may_use(goal: Goal, slot: &Slot) -> bool {
    slot.is_usable_for(goal.pool)
        && slot.admits(goal.pool, goal.node)
        && slot.terms.trial == goal.trial.map(|trial| trial.number)
}

/// Whether a node of another zone is out. An offer for the next zone can overtake the last take in
/// this one.
pub fn crosses_zones(goal: Goal, own: &Slot) -> bool {
    let Some((own_key, own_zone)) = &own.terms.zone else {
        return false;
    };
    goal.view.slots.iter().any(|slot| {
        let is_out = slot.is_held() && !(slot.is_standing_by() && slot.is_withdrawn());
        let is_in_other_zone = slot
            .terms
            .zone
            .as_ref()
            .is_some_and(|(key, zone)| key == own_key && zone != own_zone);
        slot.pool == own.pool && is_out && is_in_other_zone
    })
}

pub fn is_over_budget(goal: Goal, own: &Slot) -> bool {
    !own.is_outside_budget() && room(goal) < 0
}

/// How many more slots may be held, under the pool's own limit and the one that it shares.
fn room(goal @ Goal { view, pool, .. }: Goal) -> isize {
    let left = |most: usize, held: usize| most.cast_signed() - held.cast_signed();
    let in_pool = left(allowed(goal), held(goal));
    let Some(shared) = Shared::of(pool, view.pools.iter()) else {
        return in_pool;
    };
    let held_in_all = view
        .slots
        .iter()
        .filter(|slot| slot.is_held() && shared.covers(slot))
        .count();
    in_pool.min(left(shared.most, held_in_all))
}

/// The slots of an earlier pool of this name count too, as their holders are still out.
fn held(goal: Goal) -> usize {
    goal.view
        .slots
        .iter()
        .filter(|slot| slot.is_held() && slot.pool == goal.pool.name && !slot.is_outside_budget())
        .count()
}

/// The pool's `maxUnavailable`, as a number of nodes.
pub fn allowed(goal: Goal) -> usize {
    goal.settings.max_unavailable.of(goal.pool.status.members())
}
