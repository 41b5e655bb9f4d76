//! Which slots a node watches, and when it speaks, so that its cost does not grow with its cluster.
//!
//! A waiter watches only the slots that name it as the next, and now and then looks at the others. No promise rests on
//! this: every slot is read afresh before the cordon and before the commit.

use std::time::Duration;

use crate::context::{Cx, Goal};
use crate::memory::{Attention, Look, Scope};
use crate::steps::{cordon, stage};
use crate::{Read, Uptime, recover};

/// Up to this share of a crowd, a cluster is so small that every node watches every slot.
const SMALL_CLUSTER: usize = 5;
/// A slot that stays free for this long gets no good hint, as with the coordinator down. Then any waiter may take it.
pub const ABANDONED: Duration = Duration::from_secs(10);
/// A waiter looks for such a slot at a random time within this, so that a pool of any size looks as often.
const LOOK_PER_WAITER: Duration = Duration::from_millis(500);
const LONGEST_LOOK: Duration = Duration::from_secs(2500);
const MOMENT: Duration = Duration::from_secs(1);
/// The nodes that have had their moment already reboot meanwhile, and need their share of the API server.
const ROUNDS: u32 = 2;
/// Beyond so many members the API server has less to spare, as it tries each write of a slot on every waiter's watch.
const HUGE: usize = 2000;
/// Until a pool's first status, which as a rule follows at once, its size is unknown.
const NEW_POOL_ROUND: Duration = Duration::from_secs(60);

/// What all members of a large pool would otherwise ask at once, each asks in its own moment. This is when that next
/// comes: `None` if it is now, or if the pool is small.
pub fn put_off_until(cx: &Cx) -> Option<Uptime> {
    let status = &cx.pool?.status;
    let rounds = ROUNDS + u32::from(status.members() > HUGE);
    let round =
        if status.observed_generation == 0 { NEW_POOL_ROUND } else { cx.memory.round(status.members())? * rounds };
    let shifted = cx.now + round.mul_f64(cx.memory.chance("moment"));
    let since = Duration::from_nanos_u128(shifted.as_nanos() % round.as_nanos());
    // Each change of the pool's size moves the moments, so one that is awaited stays.
    let next = cx.memory.attention.moment.or((since >= MOMENT).then(|| cx.now + round - since));
    next.filter(|at| cx.now < *at)
}

fn wanted(cx: &Cx) -> Scope {
    let Some(view) = cx.view else { return cx.memory.attention.scope.clone() };
    let record = cx.record;
    // Such a node can find that it holds any slot, or has to heed the others to use its own again.
    let is_troubled = record.lost.is_some()
        || record.cycle.failure().is_some()
        || (record.claim.is_none() && cx.node.is_some_and(cordon::is_marked))
        || recover::unclaimed(cx).is_some();
    match (&record.claim, cx.work()) {
        _ if is_troubled || (1..=cx.memory.crowd / SMALL_CLUSTER).contains(&view.members()) => Scope::All,
        (Some(claim), _) => Scope::One(claim.slot.clone()),
        (None, Some(goal)) if !stage::is_early(cx, goal) && joins_at(cx).is_none() => {
            Scope::Next(goal.node.uid.clone())
        }
        (None, _) => Scope::Nothing,
    }
}

/// When a waiter that does not watch for its hint yet lists the slots to begin that.
fn joins_at(cx: &Cx) -> Option<Uptime> {
    let is_outside = cx.memory.attention.scope == Scope::Nothing && !cx.memory.fresh.slots;
    put_off_until(cx).filter(|_| is_outside && cx.work().is_some())
}

/// Whether another watch is due. It starts from a list, which also brings the slots that were out of sight.
pub fn needs_list(cx: &Cx) -> bool {
    let is_new = |scope| scope != Scope::Nothing && scope != cx.memory.attention.scope;
    !cx.memory.fresh.slots && is_new(wanted(cx))
}

/// A staged node of a crowd is in line only once it has reported, so no slot can name it yet.
pub fn list(cx: &Cx) -> Read {
    let is_ready = |goal: Goal| {
        goal.pool.status.members() > cx.memory.crowd
            && goal.image.is_none_or(|target| stage::is_ready(cx, target))
            && goal.node.report.get().is_none_or(|report| !report.is_in_line())
    };
    if matches!(wanted(cx), Scope::Next(_)) && cx.work().is_some_and(is_ready) {
        Read::SlotsVersion
    } else {
        Read::Slots
    }
}

pub fn is_look_due(cx: &Cx) -> bool {
    !cx.memory.fresh.slots && cx.memory.attention.look.is_some_and(|look| cx.now >= look.at)
}

fn next_look(cx: &Cx) -> Look {
    let waiters = cx.pool.map_or(0, |pool| u32::try_from(pool.waiting()).unwrap_or(u32::MAX));
    let is_second = !cx.memory.timers.free_slots.is_empty() && cx.memory.attention.look.is_some_and(|it| !it.is_second);
    let within = if is_second { ABANDONED } else { (LOOK_PER_WAITER * waiters).clamp(ABANDONED, LONGEST_LOOK) };
    Look { at: cx.now + ABANDONED + within.mul_f64(cx.memory.chance(cx.now)), is_second }
}

/// For the sleep that begins now.
pub fn attention(cx: &Cx, awaits_slot: bool, until: Option<Uptime>) -> Attention {
    let old = &cx.memory.attention;
    let scope = if needs_list(cx) { old.scope.clone() } else { wanted(cx) };
    let look = (awaits_slot && matches!(scope, Scope::Next(_)))
        .then(|| old.look.filter(|_| !cx.memory.fresh.slots).unwrap_or_else(|| next_look(cx)));
    let wake = look.map(|look| look.at).or(joins_at(cx).filter(|_| scope == Scope::Nothing));
    let is_counted = cx.pool.is_some_and(|pool| pool.status.observed_generation > 0);
    let moment = put_off_until(cx).filter(|at| is_counted && [until, wake, old.moment].contains(&Some(*at)));
    Attention { scope, awaits_slot, look, wake, moment }
}
