//! Which slots a node watches, so that what it hears does not grow with its cluster.
//!
//! Among many waiters, each watches the one slot of its lane, and now and then looks at the others. No promise rests on
//! this: every slot is read afresh before the cordon and before the commit.

use std::iter::successors;
use std::time::Duration;

use rollout_api::Slot;

use crate::context::{Cx, Goal};
use crate::memory::{Attention, Scope};
use crate::steps::{cordon, slots, stage};
use crate::{Uptime, recover};

/// Up to this share of a crowd, a cluster is so small that every node watches every slot.
const SMALL_CLUSTER: usize = 5;
/// A lane can stand still for good, as behind a degraded holder. So a waiter also looks at a random time within this.
const PATIENCE: Duration = Duration::from_secs(600);
const SHORTEST_PATIENCE: Duration = Duration::from_secs(5);
/// Slots tend to come free together, and a look just then would only meet the waiters of other lanes.
const AFTER_LOST_TURN: Duration = Duration::from_secs(5);
/// With no more rivals than about the root of this, a waiter looks around at every turn that it loses. With more it
/// does so rarely, as no lane has run dry yet.
const FEW_RIVALS_SQUARED: f64 = 24.0;
const ROUND_PER_MEMBER: Duration = Duration::from_millis(40);
const SHORTEST_ROUND: Duration = Duration::from_secs(3);
const LONGEST_ROUND: Duration = Duration::from_secs(120);
/// Until a pool's first status, which as a rule follows at once, its size is unknown.
const NEW_POOL_ROUND: Duration = Duration::from_secs(10);
const MOMENT: Duration = Duration::from_secs(1);

/// What all members of a large pool would otherwise ask at once, each asks in its own moment. This is when that next
/// comes: `None` if it is now, or if the pool is small.
pub fn put_off_until(cx: &Cx) -> Option<Uptime> {
    let status = &cx.pool?.status;
    let round = match u32::try_from(status.members()).unwrap_or(u32::MAX) {
        _ if status.observed_generation == 0 => NEW_POOL_ROUND,
        _ if status.members() <= cx.memory.crowd => return None,
        members => (ROUND_PER_MEMBER * members).clamp(SHORTEST_ROUND, LONGEST_ROUND),
    };
    let shifted = cx.now + round.mul_f64(cx.memory.chance("moment"));
    let since = Duration::from_nanos_u128(shifted.as_nanos() % round.as_nanos());
    (since >= MOMENT).then(|| cx.now + round - since)
}

fn wanted(cx: &Cx) -> Scope {
    let Some(view) = cx.view else { return cx.memory.attention.scope.clone() };
    let record = cx.record;
    let members: usize = view.pools.iter().map(|pool| pool.status.members()).sum();
    // Such a node can find that it holds any slot, or has to heed the others to use its own again.
    let is_troubled = record.lost.is_some()
        || record.cycle.failure().is_some()
        || (record.claim.is_none() && cx.node.is_some_and(cordon::is_marked))
        || recover::unclaimed(cx).is_some();
    if is_troubled || (1..=cx.memory.crowd / SMALL_CLUSTER).contains(&members) {
        return Scope::All;
    }
    match (&record.claim, cx.work()) {
        (Some(claim), _) if claim.tried_at.is_none() => Scope::One(claim.slot.clone()),
        (None, goal) if goal.is_none_or(|goal| stage::is_early(cx, goal)) || joins_at(cx).is_some() => Scope::Nothing,
        (claim, goal) => goal
            .and_then(|goal| lane(cx, goal))
            .filter(|lane| claim.as_ref().is_none_or(|claim| claim.slot == *lane))
            .map_or(Scope::All, Scope::One),
    }
}

/// When a waiter that is not yet in its lane lists the slots to join it.
fn joins_at(cx: &Cx) -> Option<Uptime> {
    let is_outside = !matches!(cx.memory.attention.scope, Scope::One(_)) && !cx.memory.fresh.slots;
    put_off_until(cx).filter(|_| is_outside && cx.work().is_some_and(|goal| lane(cx, goal).is_some()))
}

/// The name of this node's slot, if it is one of a crowd that waits for numbered slots.
pub fn lane(cx: &Cx, goal: Goal) -> Option<String> {
    let is_crowded = goal.pool.waiting() > cx.memory.crowd;
    if !is_crowded || goal.node.is_control_plane() || goal.pool.step().is_some() || slots::is_held_up(goal) {
        return None;
    }
    // A jump consistent hash: a pool that gains a slot moves only the waiters of the new lane.
    let jump = |lane: &usize| Some(((*lane as f64 + 1.0) / (1.0 - cx.memory.chance(lane))) as usize);
    let number = successors(Some(0), jump).take_while(|lane| *lane < slots::allowed(goal)).last();
    Some(Slot::name_of(goal.pool, number.unwrap_or(0)))
}

/// Whether another watch is due. It starts from a list, which also brings the slots that were out of sight.
pub fn needs_list(cx: &Cx) -> bool {
    let is_new = |scope| scope != Scope::Nothing && scope != cx.memory.attention.scope;
    !cx.memory.fresh.slots && is_new(wanted(cx))
}

/// Whether to look for a free slot in a lane that has run dry.
pub fn is_looking(cx: &Cx) -> bool {
    cx.memory.attention.lane.as_ref().is_some_and(|(_, look_at)| cx.now >= *look_at)
}

/// Each lost turn is a chance to look, so the looks keep pace with the rollout, and are rare while it stands still.
fn look_after_lost_turn(cx: &Cx, last: &Option<String>) -> Option<Uptime> {
    let winner = holder(cx, &cx.memory.attention.scope).filter(|holder| Some(*holder) != last.as_ref())?;
    let goal = cx.work()?;
    let rivals = goal.pool.waiting() as f64 / slots::allowed(goal).max(1) as f64;
    let looks = cx.memory.chance(winner) * rivals * rivals < FEW_RIVALS_SQUARED;
    looks.then(|| cx.now + AFTER_LOST_TURN.mul_f64(cx.memory.chance(cx.now)))
}

/// For the sleep that begins now.
pub fn attention(cx: &Cx, awaits_slot: bool) -> Attention {
    let old = &cx.memory.attention;
    let scope = if needs_list(cx) { old.scope.clone() } else { wanted(cx) };
    let lane = (awaits_slot && matches!(scope, Scope::One(_))).then(|| {
        let look_at = match old.lane.as_ref().filter(|_| !cx.memory.fresh.slots) {
            Some((last, at)) => look_after_lost_turn(cx, last).map_or(*at, |sooner| sooner.min(*at)),
            None => cx.now + PATIENCE.mul_f64(cx.memory.chance(cx.now)).max(SHORTEST_PATIENCE),
        };
        (holder(cx, &scope).cloned(), look_at)
    });
    let wake = lane.as_ref().map(|(_, look_at)| *look_at).or(joins_at(cx).filter(|_| scope == Scope::Nothing));
    Attention { scope, awaits_slot, lane, wake }
}

fn holder<'a>(cx: &Cx<'a>, scope: &Scope) -> Option<&'a String> {
    let Scope::One(name) = scope else { return None };
    Some(&cx.view?.slot(name)?.holder.as_ref()?.name)
}
