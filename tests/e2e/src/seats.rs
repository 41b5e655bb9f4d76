//! Keeps tests that run side by side from starting more hosts than the machine can carry.

use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

/// A host spends most of its life waiting.
const PER_CORE: usize = 5;
/// All hosts share the machine's limit of inotify instances, which is 128 by default.
const MOST: usize = 12;

static QUEUE: Mutex<()> = Mutex::new(());
static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

/// Room for some hosts, until it is dropped.
pub(crate) struct Seats(usize);

impl Seats {
    pub fn wait_for(count: usize) -> Self {
        let room = (thread::available_parallelism().map_or(1, usize::from) * PER_CORE).min(MOST).max(count);
        // One waiter at a time, or small tests would keep a large one out for ever.
        let _turn = QUEUE.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        *FREED.wait_while(taken, |taken| *taken + count > room).unwrap_or_else(PoisonError::into_inner) += count;
        Self(count)
    }
}

impl Drop for Seats {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap_or_else(PoisonError::into_inner) -= self.0;
        FREED.notify_all();
    }
}
