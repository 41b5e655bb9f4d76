//! Waits that grow with each failure.

use std::time::Duration;

use crate::Uptime;

/// Failures further apart than this do not add to a backoff.
const CALM: Duration = Duration::from_secs(60);

pub struct Backoff {
    pub first: Duration,
    pub most: Duration,
}

impl Backoff {
    /// Doubles with each failure. `chance`, from 0 to 1, adds up to as much again.
    pub fn after(&self, failures: u32, chance: f64) -> Duration {
        self.first.saturating_mul(1 << failures.saturating_sub(1).min(20)).min(self.most).mul_f64(1.0 + chance)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Streak {
    count: u32,
    last: Uptime,
}

impl Streak {
    pub fn add(&mut self, now: Uptime, backoff: &Backoff) -> u32 {
        let unbroken = now < self.last + backoff.most * 2 + CALM;
        *self = Self { count: if unbroken { self.count + 1 } else { 1 }, last: now };
        self.count
    }
}
