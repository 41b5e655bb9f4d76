//! Spreads the requests that all members of a large pool would otherwise make at once.
//!
//! Time is cut into rounds, whose length grows with the pool. Each node has its own second in every
//! round.

use std::time::Duration;

use rollout_api::{NodeView, pace};

use crate::Uptime;
use crate::context::Cx;

/// How long a node's own time in a round lasts.
const OWN_TIME: Duration = Duration::from_secs(1);
/// Until a pool's first status, which as a rule follows at once, its size is unknown.
const NEW_POOL_ROUND: Duration = Duration::from_secs(60);

/// When this node's own time next comes. `None` if that is now, if the pool is small, or if pods
/// may be waiting for this node.
pub fn put_off_until(cx: &Cx) -> Option<Uptime> {
    if cx.node.is_some_and(NodeView::is_new) {
        return None;
    }
    let round = round(cx)?;
    // Each change of the pool's size moves the nodes' times, so a time that is already awaited
    // stays.
    if let Some(awaited) = cx.memory.queue.last_sleep.put_off_until {
        return if cx.now < awaited {
            Some(awaited)
        } else {
            None
        };
    }
    let shifted = cx.now + round.mul_f64(cx.memory.jitter.of("own time"));
    let since_own_time = Duration::from_nanos_u128(shifted.as_nanos() % round.as_nanos());
    if since_own_time < OWN_TIME {
        None
    } else {
        Some(cx.now + round - since_own_time)
    }
}

fn round(cx: &Cx) -> Option<Duration> {
    let status = &cx.pool?.status;
    if status.observed_generation == 0 {
        return Some(NEW_POOL_ROUND);
    }
    if status.members() > cx.memory.large_pool {
        Some(pace::round_to_report(status.members()))
    } else {
        None
    }
}
