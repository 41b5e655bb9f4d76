//! What all members of a large pool would otherwise ask of the API server in the same moment, each asks in its own.

use std::time::Duration;

use crate::Uptime;
use crate::context::Cx;

const PER_MEMBER: Duration = Duration::from_millis(40);
const SHORTEST_ROUND: Duration = Duration::from_secs(3);
const LONGEST_ROUND: Duration = Duration::from_secs(120);
/// Until a pool's first status, which as a rule follows at once, its size is unknown.
const NEW_POOL_ROUND: Duration = Duration::from_secs(10);
const MOMENT: Duration = Duration::from_secs(1);

/// When this node's moment next comes. `None` if that is now, or if the pool is small.
pub fn put_off_until(cx: &Cx) -> Option<Uptime> {
    let status = &cx.pool?.status;
    let round = match u32::try_from(status.members()).unwrap_or(u32::MAX) {
        _ if status.observed_generation == 0 => NEW_POOL_ROUND,
        _ if status.members() <= cx.memory.crowd => return None,
        members => (PER_MEMBER * members).clamp(SHORTEST_ROUND, LONGEST_ROUND),
    };
    let shifted = cx.now + round.mul_f64(cx.memory.chance("moment"));
    let since = Duration::from_nanos_u128(shifted.as_nanos() % round.as_nanos());
    (since >= MOMENT).then(|| cx.now + round - since)
}
