//! Which slots a node watches, so that its cost does not grow with its cluster.
//!
//! A waiter watches only the slots whose hint names it, and now and then polls the others. No
//! promise rests on this: every slot is read afresh before the cordon and before the commit.

use std::time::Duration;

use rollout_api::{Pool, pace};

use crate::context::{Cx, Goal};
use crate::memory::{Poll, Scope, Sleep};
use crate::steps::{cordon, stage};
use crate::{Read, Uptime, pacing, recover};

/// A slot that stays free for this long gets no good hint, as with the coordinator down. Then any
/// waiter may take it.
pub const ABANDONED_AFTER: Duration = Duration::from_secs(10);

fn wanted_scope(cx: &Cx) -> Scope {
    let Some(view) = cx.view else {
        return cx.memory.queue.last_sleep.scope.clone();
    };
    let is_small_cluster = (1..=pace::small_pool(cx.memory.large_pool)).contains(&view.members());
    if is_small_cluster || needs_every_slot(cx) {
        return Scope::All;
    }
    if let Some(claim) = &cx.record.claim {
        return Scope::One(claim.slot.clone());
    }
    match cx.work() {
        Some(goal) if !stage::is_too_early_for_slots(cx, goal) && first_list_at(cx).is_none() => {
            Scope::Next(goal.node.uid.clone())
        }
        _ => Scope::Nothing,
    }
}

/// Whether the node may find that it holds any slot, or has to count the others in order to use its
/// own again.
fn needs_every_slot(cx: &Cx) -> bool {
    cx.record.lost.is_some()
        || cx.cycle().failure().is_some()
        || (cx.record.claim.is_none() && cx.node.is_some_and(cordon::is_marked))
        || recover::unclaimed_slot(cx).is_some()
}

/// The time until which a waiter that watches no slot yet puts off the list that begins its watch.
fn first_list_at(cx: &Cx) -> Option<Uptime> {
    let sees_no_slot = cx.memory.queue.last_sleep.scope == Scope::Nothing && !cx.memory.fresh.slots;
    if sees_no_slot && cx.work().is_some() {
        pacing::put_off_until(cx)
    } else {
        None
    }
}

/// Whether the slots have to be listed before the next sleep, since another watch is due and starts
/// from a list.
pub fn needs_list(cx: &Cx) -> bool {
    if cx.memory.fresh.slots {
        return false;
    }
    let wanted = wanted_scope(cx);
    wanted != Scope::Nothing && wanted != cx.memory.queue.last_sleep.scope
}

/// Whether the slots have to be listed before the next decision, since the view lacks some that
/// matter.
pub fn misses_slots(cx: &Cx) -> bool {
    let queue = &cx.memory.queue;
    if cx.view.is_none() {
        return false;
    }
    // A take needs no list: it is conditional, and all slots are read after it.
    let is_taking = matches!(wanted_scope(cx), Scope::One(_));
    queue.has_lost_race || (queue.last_sleep.scope != Scope::All && !is_taking && needs_list(cx))
}

/// How to list the slots. In a large pool no hint can name a staged node before it has reported
/// that it is in line, so such a node needs only the version from which to watch.
pub fn list(cx: &Cx) -> Read {
    let is_about_to_join = |goal: Goal| {
        goal.pool.status.members() > cx.memory.large_pool
            && goal.image.is_none_or(|target| stage::is_ready(cx, target))
            && goal
                .node
                .report
                .get()
                .is_none_or(|report| !report.is_in_line())
    };
    if matches!(wanted_scope(cx), Scope::Next(_)) && cx.work().is_some_and(is_about_to_join) {
        Read::SlotsVersion
    } else {
        Read::Slots
    }
}

pub fn is_poll_due(cx: &Cx) -> bool {
    !cx.memory.fresh.slots
        && cx
            .memory
            .queue
            .last_sleep
            .poll
            .is_some_and(|poll| cx.now >= poll.at)
}

fn next_poll(cx: &Cx) -> Poll {
    let last = cx.memory.queue.last_sleep.poll;
    if let Some(planned) = last
        && !cx.memory.fresh.slots
    {
        return planned;
    }
    let has_found_free_slot = !cx.memory.timers.free_slots.is_empty();
    let is_follow_up = has_found_free_slot && last.is_some_and(|poll| !poll.is_follow_up);
    let within = if is_follow_up {
        ABANDONED_AFTER
    } else {
        pace::time_between_polls(cx.pool.map_or(0, Pool::waiting)).max(ABANDONED_AFTER)
    };
    Poll {
        at: cx.now + ABANDONED_AFTER + within.mul_f64(cx.memory.jitter.of(cx.now)),
        is_follow_up,
    }
}

/// Plans the sleep that begins now, and that the decision wants to last `until`.
pub fn plan_sleep(cx: &Cx, awaits_slot: bool, until: Option<Uptime>) -> Sleep {
    let last = &cx.memory.queue.last_sleep;
    let scope = if needs_list(cx) {
        last.scope.clone()
    } else {
        wanted_scope(cx)
    };
    let (poll, list_at) = match scope {
        Scope::Next(_) if awaits_slot => {
            let poll = next_poll(cx);
            (Some(poll), Some(poll.at))
        }
        Scope::Nothing => (None, first_list_at(cx)),
        _ => (None, None),
    };
    // The node's own time is kept only if something waits for it, and if it comes from the pool's
    // true size.
    let is_size_known = cx
        .pool
        .is_some_and(|pool| pool.status.observed_generation > 0);
    let is_awaited = |time: &Uptime| [until, list_at, last.put_off_until].contains(&Some(*time));
    let put_off_until = pacing::put_off_until(cx).filter(|time| is_size_known && is_awaited(time));
    Sleep {
        scope,
        awaits_slot,
        poll,
        list_at,
        put_off_until,
    }
}
