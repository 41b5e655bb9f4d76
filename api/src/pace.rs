//! Every time and limit that grows with the number of members, and the reason for each number.
//!
//! None of them keeps a promise. They only keep a large pool from asking too much of the API server
//! at once.

use std::time::Duration;

/// In a pool of more members than this, what all would do at once is spread out. An API server
/// takes a burst of a hundred requests without queueing.
pub const CROWD: usize = 100;
/// Up to this many members, telling every agent of every change costs too little to be worth saving.
pub const SMALL: usize = 20;

fn times(each: Duration, members: usize) -> Duration {
    each.saturating_mul(u32::try_from(members).unwrap_or(u32::MAX))
}

/// The time between two calls of a node to a free slot. Nodes that begin together slow each other,
/// and meet again after every reboot.
pub fn gap_between_calls(members: usize) -> Option<Duration> {
    // The API server tries each write of a slot on every waiter's watch, which takes about this long.
    const PER_MEMBER: Duration = Duration::from_micros(100);
    // Five turns a second still keep 300 slots busy, with reboots of a minute.
    const LONGEST: Duration = Duration::from_millis(200);
    (members > CROWD).then(|| times(PER_MEMBER, members).min(LONGEST))
}

/// The time between two writes of a status in which only the counts have changed.
pub fn gap_between_statuses(members: usize) -> Duration {
    // Every agent receives each status, so this makes twenty watch events a second in any pool.
    const PER_MEMBER: Duration = Duration::from_millis(50);
    // A person who watches the counts should still see them move.
    const LONGEST: Duration = Duration::from_secs(120);
    if members > SMALL { times(PER_MEMBER, members).min(LONGEST) } else { Duration::ZERO }
}

/// For how long a member's silence is no news, after it has joined or the revision has changed.
pub fn time_to_report(members: usize) -> Duration {
    // An agent that has just started, or has lost its connection, needs this long.
    const SHORTEST: Duration = Duration::from_secs(30);
    // The agents of a crowd report one after the other, in a round that is at most this long for
    // each member, and ten minutes in all.
    const PER_MEMBER: Duration = Duration::from_millis(120);
    const LONGEST_ROUND: Duration = Duration::from_secs(600);
    SHORTEST + times(PER_MEMBER, members).min(LONGEST_ROUND)
}

/// The most slots that a pool gets, whatever its `maxUnavailable`. More would only fill etcd with
/// Leases that nobody can take.
pub fn most_slots(members: usize) -> usize {
    members.max(CROWD)
}
