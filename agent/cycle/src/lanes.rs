//! Which slots a node watches, so that what it hears does not grow with its cluster.
//!
//! Among many waiters, each watches the one slot of its lane, and now and then looks at the others. No promise rests on
//! this: every slot is read afresh before the cordon and before the commit.

use std::iter::successors;
use std::time::Duration;

use rollout_api::Slot;

use crate::context::{Cx, Goal};
use crate::{Uptime, acquire, cordon, stage};

/// Up to this share of a crowd, a cluster is so small that every node watches every slot.
const SMALL_CLUSTER: usize = 5;
/// A lane can stand still for good, as behind a degraded holder. So a waiter also looks at a random time within this.
const PATIENCE: Duration = Duration::from_secs(600);
const SHORTEST_PATIENCE: Duration = Duration::from_secs(5);
/// With no more rivals than about the root of this, a waiter looks around at every turn that it loses. With more it
/// does so rarely, as no lane has run dry yet.
const CURIOSITY: f64 = 8.0;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    All,
    One(String),
    Nothing,
}

/// What a sleeping agent attends to.
#[derive(Clone, Debug, Default)]
pub struct Attention {
    pub scope: Scope,
    /// While it waits for the slot of its lane.
    pub queue: Option<Queue>,
}

#[derive(Clone, Debug)]
pub struct Queue {
    holder: Option<String>,
    pub look_at: Uptime,
}

fn wanted(cx: &Cx) -> Scope {
    let Some(view) = cx.view else { return cx.memory.attention.scope.clone() };
    let record = cx.record;
    let members: usize = view.pools.iter().map(|pool| pool.status.members()).sum();
    // Such a node can find that it holds any slot, or has to heed the others to use its own again.
    let is_troubled = record.lost.is_some()
        || record.trial.as_ref().is_some_and(|trial| trial.failure.is_some())
        || (record.claim.is_none() && cx.node.is_some_and(cordon::is_marked))
        || acquire::unclaimed(cx).is_some();
    if is_troubled || (1..=cx.memory.crowd / SMALL_CLUSTER).contains(&members) {
        return Scope::All;
    }
    match (&record.claim, cx.work()) {
        (Some(claim), _) if claim.tried_at.is_none() => Scope::One(claim.slot.clone()),
        (None, goal) if goal.is_none_or(|goal| stage::is_early(cx, goal)) => Scope::Nothing,
        (claim, goal) => goal
            .and_then(|goal| lane(cx, goal))
            .filter(|lane| claim.as_ref().is_none_or(|claim| claim.slot == *lane))
            .map_or(Scope::All, Scope::One),
    }
}

/// The name of this node's slot, if it is one of a crowd that waits for numbered slots.
pub fn lane(cx: &Cx, goal: Goal) -> Option<String> {
    let is_crowded = goal.pool.waiting() > cx.memory.crowd;
    if !is_crowded || goal.node.is_control_plane() || goal.pool.step().is_some() || acquire::is_held_up(goal) {
        return None;
    }
    // A jump consistent hash: a pool that gains a slot moves only the waiters of the new lane.
    let jump = |lane: &usize| Some(((*lane as f64 + 1.0) / (1.0 - cx.memory.chance(lane))) as usize);
    let number = successors(Some(0), jump).take_while(|lane| *lane < acquire::allowed(goal)).last();
    Some(Slot::name_of(goal.pool, number.unwrap_or(0)))
}

/// Whether another watch is due. It starts from a list, which also brings the slots that were out of sight.
pub fn needs_list(cx: &Cx) -> bool {
    let is_new = |scope| scope != Scope::Nothing && scope != cx.memory.attention.scope;
    !cx.memory.fresh.slots && is_new(wanted(cx))
}

/// Whether to look for a free slot in a lane that has run dry. Each lost turn is a chance to, so the looks keep pace
/// with the rollout, and cost little while it stands still.
pub fn is_looking(cx: &Cx, goal: Goal) -> bool {
    let Some(queue) = &cx.memory.attention.queue else { return false };
    let rivals = goal.pool.waiting() as f64 / acquire::allowed(goal).max(1) as f64;
    let winner = holder(cx, &cx.memory.attention.scope).filter(|holder| Some(*holder) != queue.holder.as_ref());
    cx.now >= queue.look_at || winner.is_some_and(|winner| cx.memory.chance(winner) * rivals * rivals < CURIOSITY)
}

/// For the sleep that begins now.
pub fn attention(cx: &Cx, awaits_slot: bool) -> Attention {
    let old = &cx.memory.attention;
    let scope = if needs_list(cx) { old.scope.clone() } else { wanted(cx) };
    let queue = (awaits_slot && matches!(scope, Scope::One(_))).then(|| {
        let pending = old.queue.as_ref().map(|queue| queue.look_at).filter(|_| !cx.memory.fresh.slots);
        let look_at =
            pending.unwrap_or_else(|| cx.now + PATIENCE.mul_f64(cx.memory.chance(cx.now)).max(SHORTEST_PATIENCE));
        Queue { holder: holder(cx, &scope).cloned(), look_at }
    });
    Attention { scope, queue }
}

fn holder<'a>(cx: &Cx<'a>, scope: &Scope) -> Option<&'a String> {
    let Scope::One(name) = scope else { return None };
    Some(&cx.view?.slot(name)?.holder.as_ref()?.name)
}
