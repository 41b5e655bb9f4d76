//! Keeps tests that run side by side from starting more hosts than the machine can carry.

use std::sync::{Condvar, Mutex, PoisonError};
use std::{fs, thread};

/// A host spends most of its life waiting.
const PER_CORE: usize = 5;
const MOST: usize = 12;

/// All hosts share the machine's limit of inotify instances.
const INOTIFY_LIMIT: &str = "/proc/sys/fs/inotify/max_user_instances";
const INOTIFY_DEFAULT: usize = 128;
const INOTIFY_PER_HOST: usize = 14;
/// For the shared control plane and the machine's own programs.
const INOTIFY_SPARE: usize = 24;

static QUEUE: Mutex<()> = Mutex::new(());
static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

/// Room for some hosts, until it is dropped.
pub(crate) struct Seats(usize);

impl Seats {
    pub fn wait_for(count: usize) -> Self {
        let room = room().max(count);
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

fn room() -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let inotify = fs::read_to_string(INOTIFY_LIMIT).ok().and_then(|limit| limit.trim().parse().ok());
    let watched = inotify.unwrap_or(INOTIFY_DEFAULT).saturating_sub(INOTIFY_SPARE) / INOTIFY_PER_HOST;
    (cores * PER_CORE).min(watched).min(MOST)
}
