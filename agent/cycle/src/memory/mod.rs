//! What the agent knows only until it restarts: the results of its actions, and when things began.

mod bootc;
mod drain;
mod fresh;
mod host;
mod link;
mod outcomes;
mod queue;
mod timers;

use std::time::Duration;

pub use host::HOST_RETRY;
pub use link::LinkState;
pub use queue::{Poll, Scope, Sleep};
use rollout_api::pace;
pub use timers::{FailingKubelet, SteadyPod, Timers};

use crate::backoff::Jitter;
use crate::record::Record;
use crate::view::{Change, Event, View};
use crate::{Uptime, Watches};

#[derive(Clone, Debug, Default)]
pub struct Memory {
    pub jitter: Jitter,
    /// A pool with more members than this is a large one.
    pub large_pool: usize,
    pub view: View,
    pub fresh: fresh::Fresh,
    pub link: link::Link,
    pub bootc: bootc::Bootc,
    pub host: host::HostActions,
    pub drain: drain::Evictions,
    pub queue: queue::Queue,
    pub timers: Timers,
}

impl Memory {
    pub fn new(seed: u64, record: &Record) -> Self {
        let queue = queue::Queue::new(record);
        Self {
            jitter: Jitter { seed },
            large_pool: pace::LARGE_POOL,
            queue,
            ..Self::default()
        }
    }

    /// The time over which so many nodes spread a request that they all have to make. `None` if
    /// they are few.
    pub fn round(&self, members: usize) -> Option<Duration> {
        if members > self.large_pool {
            Some(pace::round_to_reconnect(members))
        } else {
            None
        }
    }

    /// Forgets what would go stale during the sleep, as nothing watches it.
    pub fn fall_asleep(&mut self, watches_pods: bool, sleep: Sleep) {
        self.fresh = fresh::Fresh::default();
        self.link.fall_asleep();
        match &sleep.scope {
            Scope::All => {}
            Scope::One(name) => self.view.slots.retain(|slot| slot.name == *name),
            Scope::Next(uid) => self
                .view
                .slots
                .retain(|slot| slot.next.as_ref() == Some(uid)),
            Scope::Nothing => {
                self.view.slots = Vec::new();
                self.view.versions.slots = None;
            }
        }
        // The wait for an abandoned slot begins for this node only once nothing else is in its way.
        if !sleep.awaits_slot {
            self.timers.free_slots.clear();
        }
        self.queue.last_sleep = sleep;
        if !watches_pods {
            self.view.pods = Vec::new();
            self.view.versions.pods = None;
        }
        self.drain.keep_only(&self.view.pods);
    }

    /// Forgets what the record that has just been saved makes out of date.
    pub fn follow_record(&mut self, record: &Record, now: Uptime) {
        self.host.saved_at = now;
        self.queue.follow_record(record);
        self.bootc.follow_record(record);
        if record.cycle().attempt().is_none() && !record.cycle().is_rolling_back() {
            self.host.reboot = None;
            self.drain.clear();
        }
    }

    pub fn watches(&self) -> Watches {
        if let LinkState::Down { .. } = self.link.state {
            return Watches::default();
        }
        Watches {
            from: self.view.versions,
            slots: self.queue.last_sleep.scope.clone(),
            budgets: self.view.refused.is_none() && self.drain.is_any_refused(),
        }
    }

    pub fn notice(&mut self, event: Event, now: Uptime) {
        let watches_hint = matches!(self.queue.last_sleep.scope, Scope::Next(_));
        match event {
            Event::Lost(error) => self.disconnect(error, now),
            Event::BudgetOpen(namespace) => self.drain.retry_refused_in(&namespace, now),
            // A watch by label also reports a deletion when only the hint has moved on. Such a slot
            // still counts.
            Event::Slot(Change {
                object,
                deleted: true,
            }) if watches_hint => {
                for slot in &mut self.view.slots {
                    if slot.name == object.name && slot.version <= object.version {
                        slot.next = None;
                    }
                }
            }
            event => self.view.apply(event),
        }
    }

    fn disconnect(&mut self, error: String, now: Uptime) {
        let retry_at = self.reconnect_at(now);
        self.link.go_down(error, retry_at, now);
    }

    /// In a large cluster the holders come back first, and the others over a whole round.
    fn reconnect_at(&mut self, now: Uptime) -> Uptime {
        let round = if self.queue.has_claim {
            None
        } else {
            self.round(self.view.members())
        };
        self.link
            .back_off(round.unwrap_or_default(), self.jitter.of(now), now)
    }
}

#[cfg(test)]
mod tests;
