//! Has tests that run side by side wait for room, where the lab would refuse their hosts.

use std::env;
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result};

/// What the machine could carry before the first test began.
static ROOM: OnceLock<usize> = OnceLock::new();
static QUEUE: Mutex<()> = Mutex::new(());
static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

/// Room for some hosts, until it is dropped.
pub(crate) struct Seats(usize);

impl Seats {
    pub fn wait_for(count: usize) -> Result<Self> {
        let now = lab::room()?.min(most_hosts()?);
        // A test that can never fit gets its turn alone, and the lab's own refusal.
        let room = count.max(*ROOM.get_or_init(|| now));
        // One waiter at a time, or small tests would keep a large one out for ever.
        let _turn = QUEUE.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        *FREED
            .wait_while(taken, |taken| *taken + count > room)
            .unwrap_or_else(PoisonError::into_inner) += count;
        Ok(Self(count))
    }
}

/// A person can leave room for other labs.
fn most_hosts() -> Result<usize> {
    const VARIABLE: &str = "BOOTC_ROLLOUT_E2E_HOSTS";
    env::var(VARIABLE).map_or(Ok(usize::MAX), |most| most.parse().context(VARIABLE))
}

impl Drop for Seats {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap_or_else(PoisonError::into_inner) -= self.0;
        FREED.notify_all();
    }
}
