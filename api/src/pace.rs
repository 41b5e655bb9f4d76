//! Every time and limit that grows with the number of members, and the reason for each number.
//!
//! None of them keeps a promise. They only keep a large pool from asking too much of the API server
//! at once.

use std::time::Duration;

/// In a pool of more members than this, what all would do at once is spread out. An API server
/// takes a burst of a hundred requests without queueing.
pub const LARGE_POOL: usize = 100;

/// Up to this many members, it costs too little to be worth saving that each waiter watches every
/// slot and its own pods, and hears of every change of the status. `large_pool` is [`LARGE_POOL`],
/// except in simulations.
pub fn small_pool(large_pool: usize) -> usize {
    large_pool / 5
}

fn times(each: Duration, members: usize) -> Duration {
    each.saturating_mul(u32::try_from(members).unwrap_or(u32::MAX))
}

/// The time between two calls of a node to a free slot. Nodes that begin together slow each other,
/// and meet again after every reboot.
pub fn gap_between_calls(members: usize) -> Option<Duration> {
    // The API server tries each write of a slot on every waiter's watch, which takes about this
    // long.
    const PER_MEMBER: Duration = Duration::from_micros(100);
    // Five turns a second still keep 300 slots busy, with reboots of a minute.
    const LONGEST: Duration = Duration::from_millis(200);
    if members > LARGE_POOL {
        Some(times(PER_MEMBER, members).min(LONGEST))
    } else {
        None
    }
}

/// The time between two writes of a status in which only the counts have changed.
pub fn gap_between_statuses(members: usize) -> Duration {
    // Every agent receives each status, so this makes twenty watch events a second in any pool.
    const PER_MEMBER: Duration = Duration::from_millis(50);
    // A person who watches the counts should still see them move.
    const LONGEST: Duration = Duration::from_secs(120);
    if members > small_pool(LARGE_POOL) {
        times(PER_MEMBER, members).min(LONGEST)
    } else {
        Duration::ZERO
    }
}

/// The time over which the members of a large pool come back after the API server was away.
pub fn round_to_reconnect(members: usize) -> Duration {
    // Each lists and watches several kinds, and 25 nodes a second leave room for the slots'
    // holders.
    const PER_MEMBER: Duration = Duration::from_millis(40);
    const SHORTEST: Duration = Duration::from_secs(3);
    // That of 5,000 nodes, the most that Kubernetes supports.
    const LONGEST: Duration = Duration::from_secs(200);
    times(PER_MEMBER, members).clamp(SHORTEST, LONGEST)
}

/// The time over which the members of a large pool report, and begin to watch for their slots. It
/// is longer than the round to reconnect, since the nodes that are through reboot meanwhile.
pub fn round_to_report(members: usize) -> Duration {
    // Beyond this the API server has less to spare, as it tries each write of a slot on every
    // waiter's watch.
    const HUGE_POOL: usize = 2000;
    round_to_reconnect(members) * if members > HUGE_POOL { 3 } else { 2 }
}

/// For how long the pool waits for an agent that has work to do. One that systemd restarts, or whose host
/// reboots, is back by then.
pub fn longest_silence(members: usize) -> Duration {
    time_to_report(members).max(Duration::from_secs(120))
}

/// For how long a member's silence is no news, after it has joined or the revision has changed.
pub fn time_to_report(members: usize) -> Duration {
    // An agent that has just started, or has lost its connection, needs this long.
    const SHORTEST: Duration = Duration::from_secs(30);
    // No round to report is longer than this for each member, or ten minutes in all.
    const PER_MEMBER: Duration = Duration::from_millis(120);
    const LONGEST_ROUND: Duration = Duration::from_secs(600);
    SHORTEST + times(PER_MEMBER, members).min(LONGEST_ROUND)
}

/// A waiter that watches only for its own name lists all slots at a random time within this, to
/// find one that names nobody. So a pool of any size lists about four times a second.
pub fn time_between_polls(waiters: usize) -> Duration {
    const PER_WAITER: Duration = Duration::from_millis(500);
    // That of 5,000 waiters.
    const LONGEST: Duration = Duration::from_secs(2500);
    times(PER_WAITER, waiters).min(LONGEST)
}

/// The default of `image.stagingSpread`. The registry sees one new download a second.
pub fn staging_spread(members: usize) -> Duration {
    times(Duration::from_secs(1), members)
}

/// The most slots that a pool gets, whatever its `maxUnavailable`. More would only fill etcd with
/// Leases that nobody can take.
pub fn most_slots(members: usize) -> usize {
    members.max(LARGE_POOL)
}
