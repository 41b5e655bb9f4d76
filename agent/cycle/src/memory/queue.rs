//! This node's wait for a slot: which slots it watches, and when it may next take one.

use std::time::Duration;

use rollout_api::{Revision, Slot};

use crate::Uptime;
use crate::backoff::{Backoff, Jitter, Streak};
use crate::record::Record;

/// Keeps apart two nodes that have both given a slot back, and slows one whose slot is withdrawn
/// whenever it takes it.
const RETAKE: Backoff = Backoff {
    first: Duration::from_secs(1),
    most: Duration::from_secs(60),
};
/// Keeps the nodes that have lost the race for one slot from all rushing to the next.
const AFTER_LOST_RACE: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub last_sleep: Sleep,
    /// The node takes no slot before this time.
    pub retake_at: Uptime,
    /// A take has met a conflict, and the slots have not been listed since.
    pub has_lost_race: bool,
    /// The slots in a row that the node has given back without passing Verify in them.
    unused_slots: Streak,
    /// This and `verified` are copies from the record.
    pub(super) has_claim: bool,
    verified: Option<Revision>,
}

/// Which slots are watched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    #[default]
    All,
    /// The slot of this name.
    One(String),
    /// The slots whose hint names the Node of this UID as the next.
    Next(String),
    Nothing,
}

/// What a sleeping agent watches, and what it wakes for.
#[derive(Clone, Debug, Default)]
pub struct Sleep {
    pub scope: Scope,
    /// Nothing but a free slot is missing for the node's next attempt.
    pub awaits_slot: bool,
    /// Only while the node waits for a hint.
    pub poll: Option<Poll>,
    /// When to wake and list the slots.
    pub list_at: Option<Uptime>,
    /// The node has put a request off until this time in the round. The request is then due until
    /// the next sleep.
    pub put_off_until: Option<Uptime>,
}

/// The next list of all slots, by which a waiter finds those that no hint brings to it.
#[derive(Clone, Copy, Debug)]
pub struct Poll {
    pub at: Uptime,
    /// This poll is to show whether a slot that the last one found free has stayed free.
    pub is_follow_up: bool,
}

impl Queue {
    pub(super) fn new(record: &Record) -> Self {
        Self {
            has_claim: record.claim.is_some(),
            ..Self::default()
        }
    }

    pub(super) fn follow_record(&mut self, record: &Record) {
        self.has_claim = record.claim.is_some();
        self.verified.clone_from(&record.history.verified);
    }

    /// The node has written `slot`, and does not hold it now. `before` is the slot as it was until
    /// that write.
    pub(super) fn note_release(
        &mut self,
        slot: &Slot,
        before: Option<&Slot>,
        jitter: Jitter,
        now: Uptime,
    ) {
        let was_committed = before.is_none_or(|before| before.committed.is_some());
        let was_used = was_committed && slot.revision == self.verified;
        let count = if was_used {
            1
        } else {
            self.unused_slots.add(now, &RETAKE)
        };
        self.retake_at = now + RETAKE.after(count, 0.0).mul_f64(jitter.of(now));
    }

    pub(super) fn note_lost_race(&mut self, jitter: Jitter, now: Uptime) {
        self.has_lost_race = true;
        self.retake_at = now + AFTER_LOST_RACE.mul_f64(jitter.of(now));
    }
}
