//! Which slots a node watches, so that what it hears does not grow with its cluster.
//!
//! Among many waiters, each watches the one slot of its lane, and now and then looks at the others. No promise rests on
//! this: every slot is read afresh before the cordon and before the commit.

use std::iter::successors;
use std::time::Duration;

use rollout_api::Slot;

use crate::context::{Cx, Goal};
use crate::{Uptime, acquire, cordon, pace, stage};

/// Up to this share of a crowd, a cluster is so small that every node watches every slot.
const SMALL_CLUSTER: usize = 5;
/// A lane can stand still for good, as behind a degraded holder. So a waiter also looks at a random time within this.
const PATIENCE: Duration = Duration::from_secs(600);
const SHORTEST_PATIENCE: Duration = Duration::from_secs(5);
/// Slots tend to come free together, and a look just then would only meet the waiters of other lanes.
const AFTER_LOST_TURN: Duration = Duration::from_secs(5);
/// With no more rivals than about the root of this, a waiter looks around at every turn that it loses. With more it
/// does so rarely, as no lane has run dry yet.
const CURIOSITY: f64 = 24.0;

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
    pub awaits_slot: bool,
    /// While it waits for the slot of its lane.
    queue: Option<Queue>,
    joins_at: Option<Uptime>,
}

impl Attention {
    pub fn wake(&self) -> Option<Uptime> {
        self.queue.as_ref().map(|queue| queue.look_at).or(self.joins_at)
    }
}

#[derive(Clone, Debug)]
struct Queue {
    holder: Option<String>,
    look_at: Uptime,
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
    pace::put_off_until(cx).filter(|_| is_outside && cx.work().is_some_and(|goal| lane(cx, goal).is_some()))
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

/// Whether to look for a free slot in a lane that has run dry.
pub fn is_looking(cx: &Cx) -> bool {
    cx.memory.attention.queue.as_ref().is_some_and(|queue| cx.now >= queue.look_at)
}

/// Each lost turn is a chance to look, so the looks keep pace with the rollout, and are rare while it stands still.
fn look_after_lost_turn(cx: &Cx, queue: &Queue) -> Option<Uptime> {
    let winner = holder(cx, &cx.memory.attention.scope).filter(|holder| Some(*holder) != queue.holder.as_ref())?;
    let goal = cx.work()?;
    let rivals = goal.pool.waiting() as f64 / acquire::allowed(goal).max(1) as f64;
    let is_curious = cx.memory.chance(winner) * rivals * rivals < CURIOSITY;
    is_curious.then(|| cx.now + AFTER_LOST_TURN.mul_f64(cx.memory.chance(cx.now)))
}

/// For the sleep that begins now.
pub fn attention(cx: &Cx, awaits_slot: bool) -> Attention {
    let old = &cx.memory.attention;
    let scope = if needs_list(cx) { old.scope.clone() } else { wanted(cx) };
    let queue = (awaits_slot && matches!(scope, Scope::One(_))).then(|| {
        let pending = old.queue.as_ref().filter(|_| !cx.memory.fresh.slots);
        let pending = pending.map(|queue| queue.look_at.min(look_after_lost_turn(cx, queue).unwrap_or(Uptime::MAX)));
        let look_at =
            pending.unwrap_or_else(|| cx.now + PATIENCE.mul_f64(cx.memory.chance(cx.now)).max(SHORTEST_PATIENCE));
        Queue { holder: holder(cx, &scope).cloned(), look_at }
    });
    Attention { joins_at: joins_at(cx).filter(|_| scope == Scope::Nothing), scope, awaits_slot, queue }
}

fn holder<'a>(cx: &Cx<'a>, scope: &Scope) -> Option<&'a String> {
    let Scope::One(name) = scope else { return None };
    Some(&cx.view?.slot(name)?.holder.as_ref()?.name)
}
