//! The writes that can wait: a mere change of a pool's counts, and the start of a holder's clock.

use std::collections::HashMap;
use std::time::Duration;

use rollout_api::Version;

use crate::{Change, Write};

/// If a holder is through with its step within this time, the write that times the step is never made.
/// That spares the holder a conflict, and every watcher an event.
const BEFORE_TIMING: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default)]
pub(crate) struct Deferral {
    /// By pool.
    statuses: HashMap<String, LastStatus>,
    /// By slot and version: when the write that times it is due.
    clocks: HashMap<(String, Version), Duration>,
}

#[derive(Clone, Copy, Debug)]
struct LastStatus {
    sent_at: Duration,
    /// The version of the pool that it was written over. While the pool is still at that, it has not landed.
    over: Version,
}

impl Deferral {
    /// Leaves the writes that are due, and returns when the first of the others is.
    pub fn hold_back(&mut self, writes: &mut Vec<Write>, now: Duration) -> Option<Duration> {
        let clocks_before = std::mem::take(&mut self.clocks);
        let mut later = Vec::new();
        writes.retain(|write| {
            let due = match write {
                Write::Update {
                    slot,
                    change: Change::Timed,
                    ..
                } => {
                    let key = (slot.name.clone(), slot.version);
                    let due = clocks_before
                        .get(&key)
                        .copied()
                        .unwrap_or(now + BEFORE_TIMING);
                    self.clocks.insert(key, due);
                    due
                }
                Write::Status {
                    pool,
                    version,
                    spacing,
                    ..
                } => self.status_due(pool, *version, *spacing, now),
                _ => now,
            };
            if due > now {
                later.push(due);
            }
            due <= now
        });
        later.into_iter().min()
    }

    fn status_due(
        &mut self,
        pool: &str,
        version: Version,
        spacing: Option<Duration>,
        now: Duration,
    ) -> Duration {
        let landed = self.statuses.get(pool).filter(|last| last.over != version);
        let due = landed
            .zip(spacing)
            .map_or(now, |(last, spacing)| last.sent_at + spacing);
        if due <= now {
            self.statuses.insert(
                pool.into(),
                LastStatus {
                    sent_at: now,
                    over: version,
                },
            );
        }
        due
    }
}
