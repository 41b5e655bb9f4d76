//! The coordinator's decisions, free of I/O.
//!
//! [`plan`] compares the cluster with what it should be, and returns the writes that would close the gap. They are
//! independent and each is conditional, so a driver may lose any of them, plan from a stale cache, or run twice.

mod advice;
mod deadline;
mod health;
mod holders;
mod offers;
mod premise;
mod roster;
mod status;

use std::time::Duration;

use jiff::Timestamp;
pub use premise::Premise;
use rollout_api::{NodeView, Pool, PoolStatus, Slot, Version};
use roster::Roster;

/// The coordinator's caches. Each may lag behind the others.
#[derive(Clone, Debug, Default)]
pub struct Cluster<'a> {
    pub pools: Vec<&'a Pool>,
    pub nodes: Vec<&'a NodeView>,
    /// Every Lease of the namespace.
    pub slots: Vec<&'a Slot>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub writes: Vec<Write>,
    /// When to plan again even if nothing changes.
    pub wake: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a plan holds few writes, and not for long")]
pub enum Write {
    /// Create the Lease of a free slot.
    Offer(Slot),
    /// Delete the Lease of a free slot, if it is still at `version`.
    Delete { name: String, version: Version },
    /// Make the Lease say this, if it is still at the slot's version.
    Update {
        slot: Box<Slot>,
        /// Completes "slot NAME is", for the log.
        change: &'static str,
        /// To be confirmed first, past every cache.
        premise: Option<Box<Premise>>,
    },
    /// Replace the pool's status, if the pool is still at `version`.
    Status {
        pool: String,
        version: Version,
        status: Box<PoolStatus>,
        /// The write may be dropped until the last one of this pool is so old.
        spacing: Duration,
    },
}

pub fn plan(cluster: &Cluster, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    for roster in Roster::of(cluster) {
        let findings = health::examine(&roster, now, &mut plan);
        let closed = offers::closed(&roster, &findings);
        offers::plan(&roster, closed, &cluster.slots, &mut plan);
        for seat in &roster.seats {
            holders::plan(&roster, seat, closed, now, &mut plan);
        }
        status::plan(&roster, &findings, now, &mut plan);
    }
    plan
}

impl Plan {
    fn wake_at(&mut self, at: Timestamp) {
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
    }

    fn update(&mut self, slot: Slot, change: &'static str, premise: Option<Premise>) {
        self.writes.push(Write::Update { slot: Box::new(slot), change, premise: premise.map(Box::new) });
    }
}
