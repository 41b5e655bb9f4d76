//! Waits that grow with each failure, and the randomness that keeps agents apart.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use crate::Uptime;

/// A streak ends after this long without a failure, beyond the longest wait of its backoff.
const STREAK_ENDS_AFTER: Duration = Duration::from_secs(60);
/// More doublings than this could overflow.
const MOST_DOUBLINGS: u32 = 20;

pub struct Backoff {
    pub first: Duration,
    pub most: Duration,
}

impl Backoff {
    /// The wait doubles with each failure. `jitter`, from 0 to 1, adds up to as much again.
    pub fn after(&self, failures: u32, jitter: f64) -> Duration {
        let doublings = failures.saturating_sub(1).min(MOST_DOUBLINGS);
        self.first
            .saturating_mul(1 << doublings)
            .min(self.most)
            .mul_f64(1.0 + jitter)
    }
}

/// Counts failures that follow each other closely.
#[derive(Clone, Debug, Default)]
pub struct Streak {
    count: u32,
    last: Uptime,
}

impl Streak {
    /// Counts one more failure, and returns the length of the streak.
    pub fn add(&mut self, now: Uptime, backoff: &Backoff) -> u32 {
        let is_unbroken = now < self.last + backoff.most * 2 + STREAK_ENDS_AFTER;
        self.count = if is_unbroken { self.count + 1 } else { 1 };
        self.last = now;
        self.count
    }
}

/// All the randomness of one agent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Jitter {
    pub seed: u64,
}

impl Jitter {
    /// A number from 0 to 1 that differs between agents, and stays the same for the same
    /// `occasion`.
    pub fn of(self, occasion: impl Hash) -> f64 {
        let mut hasher = DefaultHasher::new();
        (self.seed, occasion).hash(&mut hasher);
        // An `f64` holds 53 bits exactly.
        (hasher.finish() >> 11) as f64 / (1u64 << 53) as f64
    }
}
