//! The coordinator's decisions, free of I/O.
//!
//! [`plan`] compares the cluster with what it should be, and returns the writes that would close the gap. They are
//! independent and each is conditional, so a driver may lose any of them, plan from a stale cache, or run twice.

mod all_pools;
mod assessment;
mod conditions;
mod deadline;
mod deferral;
mod downloads;
pub mod evidence;
mod grace;
pub mod health;
mod hints;
mod holders;
mod kind;
pub mod ledger;
pub mod lookups;
mod new_nodes;
pub mod news;
mod offer;
mod offers;
mod pin;
mod premise;
pub mod quorum;
pub mod remedy;
mod reoffer;
pub mod roster;
mod rules;
mod standstill;
mod status;
mod steering;
pub mod stop;
mod timing;
mod undo;
pub mod verdict;
pub mod versions;
pub mod wait;
pub mod words;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

pub use all_pools::assess;
pub use assessment::Assessment;
use jiff::Timestamp;
use ledger::Stored;
use lookups::{Answers, Ask};
pub use premise::Premise;
use rollout_api::{NodeView, Pool, Slot};
pub use timing::{Call, Timing};
pub use verdict::Pods;
pub use write::{Change, Write};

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
    pub pods: Pods<'a>,
    /// By the UID of the pool.
    pub answers: BTreeMap<&'a str, &'a Answers>,
    /// When this coordinator last found the API server away.
    pub outage: Option<Timestamp>,
    /// From [`Timing::no_shows`].
    pub no_shows: Vec<String>,
    /// The pools that have another revision here than in the API server. [`plan`] sets this, as
    /// it takes up undos and the answers about tags.
    pub new_revisions: Vec<&'a str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub writes: Vec<Write>,
    pub asks: Vec<Ask>,
    /// The free slots that wait for a node. [`Timing`] times them.
    pub calls: Vec<Call>,
    /// By pool: how far apart [`Timing`] keeps the writes that call a node to a free slot.
    pub gaps: HashMap<String, Duration>,
    /// Whether the driver is to watch the cluster's pods.
    pub wants_pods: bool,
    /// When to plan again even if nothing changes.
    pub wake: Option<Timestamp>,
}

pub fn plan(stored: &Cluster, now: Timestamp) -> Plan {
    let mut plan = Plan::default();
    let live = || stored.pools.iter().copied().filter(|pool| !pool.deleting);
    let requested: Vec<_> = live()
        .map(|pool| undo::take_up_request(stored, pool, now))
        .collect();
    let complete = |pool| {
        let pin = pin::recall(stored, pool, now, &mut plan);
        lookups::complete(stored, pool, pin, now, &mut plan)
    };
    let pools: Vec<_> = requested.iter().map(AsRef::as_ref).map(complete).collect();
    let changed = live()
        .zip(&pools)
        .filter(|(stored, pool)| stored.revision() != pool.revision());
    let cluster = &Cluster {
        pools: pools.iter().map(AsRef::as_ref).collect(),
        new_revisions: changed.map(|(pool, _)| pool.name.as_str()).collect(),
        ..stored.clone()
    };

    let assessments = assess(cluster, now, &mut plan);
    let download = downloads::turn(&assessments);
    steering::plan(cluster, &assessments, &mut plan);
    new_nodes::admit_outsiders(cluster, &assessments, now, &mut plan);
    for assessment in &assessments {
        let Assessment {
            roster,
            is_ledger_stored,
            ..
        } = assessment;
        let stored = live().find(|pool| pool.name == roster.name);
        // Agents learn of a new revision from the status, so the slots follow once that is written.
        if !roster.has_new_revision {
            let turns_left = holders::plan(assessment, now, &mut plan);
            offers::plan(assessment, turns_left, &cluster.slots, &mut plan);
            new_nodes::plan(assessment, now, &mut plan);
        }
        // What the status says is in the ledger by then, unless the status has to say why it is not.
        if let Some(stored) =
            stored.filter(|_| *is_ledger_stored || roster.answers.ledger.is_some())
        {
            status::plan(assessment, &stored.status, download, now, &mut plan);
        }
    }
    plan
}

impl<'a> Cluster<'a> {
    fn ledger_of(&self, pool: &str) -> Option<&'a Stored> {
        self.ledgers
            .iter()
            .flatten()
            .copied()
            .find(|stored| stored.pool == pool)
    }

    fn answers_for(&self, pool: &Pool) -> &'a Answers {
        self.answers
            .get(pool.uid.as_str())
            .copied()
            .unwrap_or_default()
    }
}

impl Plan {
    fn wake_at(&mut self, at: Timestamp) {
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
    }

    fn update(&mut self, slot: Slot, change: Change) {
        self.writes.push(Write::Update {
            slot: Box::new(slot),
            change,
            premises: Vec::new(),
        });
    }

    fn update_if(&mut self, premise: Premise, slot: Slot, change: Change) {
        self.writes.push(Write::Update {
            slot: Box::new(slot),
            change,
            premises: vec![premise],
        });
    }
}
