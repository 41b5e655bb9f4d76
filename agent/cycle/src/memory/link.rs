//! The link to the API server.

use std::time::Duration;

use crate::Uptime;
use crate::backoff::{Backoff, Streak};
use crate::host::Minor;

/// Short at first, as the network is often a little late after a boot.
const RECONNECT: Backoff = Backoff {
    first: Duration::from_millis(250),
    most: Duration::from_secs(10),
};
/// After so many conflicts in a row the agent backs off. Until then it reads again at once.
const MOST_CONFLICTS: u32 = 5;

#[derive(Clone, Debug, Default)]
pub struct Link {
    pub state: LinkState,
    /// When the last outage ended.
    pub reconnected_at: Uptime,
    /// The length of all outages that have ended.
    pub downtime: Duration,
    /// Why the last write of the Node was turned down, if it was.
    pub node_refusal: Option<String>,
    /// When the report was last written.
    pub reported_at: Option<Uptime>,
    /// Which Kubernetes the API server is, and when that was read.
    pub server_version: Option<(Minor, Uptime)>,
    down_since: Option<Uptime>,
    failures: Streak,
    conflicts: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LinkState {
    /// The view has to be read before it is used.
    #[default]
    Stale,
    Up,
    /// The API server refuses the pools or the slots, so the view holds only the Node and its pods.
    Partial {
        retry_at: Uptime,
    },
    Down {
        error: String,
        retry_at: Uptime,
    },
}

impl Link {
    /// Counts a failure, and returns when to try again. The tries of all nodes are spread over
    /// `round`.
    pub(super) fn back_off(&mut self, round: Duration, jitter: f64, now: Uptime) -> Uptime {
        let backoff = Backoff {
            first: RECONNECT.first,
            most: RECONNECT.most.max(round),
        };
        let failures = self.failures.add(now, &backoff);
        now + backoff.after(failures, jitter) + round.mul_f64(jitter)
    }

    pub(super) fn go_down(&mut self, error: String, retry_at: Uptime, now: Uptime) {
        self.state = LinkState::Down { error, retry_at };
        self.down_since.get_or_insert(now);
        self.conflicts = 0;
    }

    /// The API server has answered a read of the whole view, and `state` says how fully.
    pub(super) fn come_up(&mut self, state: LinkState, now: Uptime) {
        self.state = state;
        if let Some(since) = self.down_since.take() {
            self.reconnected_at = now;
            self.downtime += now.saturating_sub(since);
        }
    }

    /// Puts off the next try, if the link waits for one.
    pub fn hold_off(&mut self, until: Uptime) {
        if let LinkState::Down { retry_at, .. } | LinkState::Partial { retry_at } = &mut self.state
        {
            *retry_at = until.max(*retry_at);
        }
    }

    pub(super) fn has_too_many_conflicts(&self) -> bool {
        self.conflicts >= MOST_CONFLICTS
    }

    pub(super) fn note_conflict(&mut self) {
        self.conflicts += 1;
    }

    pub(super) fn note_write(&mut self) {
        self.conflicts = 0;
    }

    pub(super) fn fall_asleep(&mut self) {
        if self.state == LinkState::Up {
            self.conflicts = 0;
        }
    }
}
