//! The coordinator's decisions, free of I/O.
//!
//! [`plan`] compares the cluster with what it should be, and returns the writes that would close the gap. They are
//! independent and each is conditional, so a driver may lose any of them, plan from a stale cache, or run twice.

mod assessment;
mod calm;
mod conditions;
mod deadline;
mod downloads;
pub mod evidence;
pub mod health;
mod hints;
mod holders;
pub mod ledger;
pub mod lookups;
pub mod news;
mod offers;
mod pin;
mod premise;
mod probation;
pub mod quorum;
pub mod remedy;
pub mod roster;
mod rules;
mod standstill;
mod status;
mod steering;
mod timing;
mod undo;
pub mod versions;
pub mod wait;
pub mod words;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

pub use assessment::{Assessment, assess};
use jiff::Timestamp;
use ledger::{Ledger, Stored};
use lookups::{Answers, Ask};
pub use premise::Premise;
use rollout_api::{NodeView, Pool, PoolStatus, Slot, Version};
pub use timing::Timing;

/// The `change` of a write that only starts a holder's clock, or names the next.
pub const TIMED: &str = "timed";
/// A driver may put such a write off for this long. If the holder is through with its step by then, that spares it a
/// conflict and every watcher an event.
pub const UNTIMED: Duration = Duration::from_secs(1);

/// An API server that is away for less is only busy. Each outage starts the holders' deadlines anew.
pub const SHORTEST_OUTAGE: Duration = Duration::from_secs(10);

/// The coordinator's caches. Each may lag behind the others.
#[derive(Clone, Debug, Default)]
pub struct Cluster<'a> {
    pub pools: Vec<&'a Pool>,
    pub nodes: Vec<&'a NodeView>,
    /// Every Lease of the namespace.
    pub slots: Vec<&'a Slot>,
    /// `None` for a reader without the right to them. Each is then taken from its pool's status, and is not written.
    pub ledgers: Option<Vec<&'a Stored>>,
    /// By the UID of the pool.
    pub answers: BTreeMap<&'a str, &'a Answers>,
    /// When this coordinator last found the API server away.
    pub outage: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub writes: Vec<Write>,
    pub asks: Vec<Ask>,
    /// Free slots as they are to become if they stay at their versions for so long. [`Timing`] times that.
    pub passing_over: Vec<(Slot, Duration)>,
    /// By pool: how far apart [`Timing`] keeps the writes that call a node to a free slot.
    pub gaps: HashMap<String, Duration>,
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
    /// Give the Node the taint of one that is still to reboot in `pool`, or take that away.
    Taint { node: String, pool: Option<String> },
    /// Store the pool's ledger, if what is stored is still `over`.
    Ledger { pool: String, ledger: Ledger, over: Option<Stored> },
    /// Replace the pool's status, if the pool is still at `version`.
    Status {
        pool: String,
        version: Version,
        status: Box<PoolStatus>,
        /// The write may be dropped until the last one of this pool is so old.
        spacing: Duration,
    },
}

pub fn plan(stored: &Cluster, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let live = || stored.pools.iter().copied().filter(|pool| !pool.deleting);
    let requested: Vec<_> = live().map(|pool| undo::take_up_request(stored, pool, now)).collect();
    let complete = |pool| {
        lookups::complete(pool, pin::recall(stored, pool, now, &mut plan), stored.answers_for(pool), now, &mut plan)
    };
    let pools: Vec<_> = requested.iter().map(AsRef::as_ref).map(complete).collect();
    let cluster = &Cluster { pools: pools.iter().map(AsRef::as_ref).collect(), ..stored.clone() };

    let assessments = assess(cluster, now, &mut plan);
    let download = downloads::turn(&assessments);
    steering::plan(cluster, &assessments, &mut plan);
    for mut it in assessments {
        let Assessment { roster, offer, is_recorded, .. } = &mut it;
        let stored = live().find(|pool| pool.name == roster.name);
        // Agents learn of a new revision from the status, so the slots follow once that is written.
        if stored.and_then(Pool::revision) == roster.revision() {
            holders::plan(roster, offer, *is_recorded, now, &mut plan);
            offer.undecided |= !*is_recorded;
            offers::plan(roster, offer, &cluster.slots, &mut plan);
        }
        // What the status says is in the ledger by then, unless the status has to say why it is not.
        if let Some(stored) = stored.filter(|_| *is_recorded || roster.answers.ledger.is_some()) {
            status::plan(&it, &stored.status, download, now, &mut plan);
        }
    }
    plan
}

impl<'a> Cluster<'a> {
    fn answers_for(&self, pool: &Pool) -> &'a Answers {
        self.answers.get(pool.uid.as_str()).copied().unwrap_or_default()
    }
}

impl Plan {
    fn wake_at(&mut self, at: Timestamp) {
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
    }

    fn update(&mut self, slot: Slot, change: &'static str, premise: Option<Premise>) {
        self.writes.push(Write::Update { slot: Box::new(slot), change, premise: premise.map(Box::new) });
    }
}
