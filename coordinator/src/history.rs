//! What a replica has seen happen since it started. No decision reads this, so a restart may lose it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{Histogram, histogram_opts};
use rollout_api::text::plain;
use rollout_api::{NodeView, Phase, Slot};
use rollout_plan::news::{self, News};

use rollout_view::cache::Caches;

/// The upper bounds of the histogram of phases, in seconds.
const BUCKETS: [f64; 10] = [5., 15., 30., 60., 120., 300., 600., 1800., 3600., 14_400.];
/// A report names its pool, so a broken node could name any number of them.
const MOST_SERIES: usize = 5000;
const MOST_TURNS: usize = 5000;
const LONGEST_NAME: usize = 253;

#[derive(Clone, Default)]
pub struct History(Arc<Mutex<(Timings, Vec<Rollback>)>>);

#[derive(Clone, Default)]
pub struct Timings {
    /// By pool and phase.
    pub phases: BTreeMap<(String, Phase), Histogram>,
    /// By slot. The Lease has only the start of the current deadline.
    pub held: HashMap<String, Turn>,
    ended: VecDeque<Arc<Turn>>,
}

/// One node's time in a slot.
#[derive(Clone, serde::Serialize)]
pub struct Turn {
    pool: String,
    node: String,
    pub from: Timestamp,
    to: Option<Timestamp>,
    failed: bool,
}

impl Timings {
    pub fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.ended.iter().map(AsRef::as_ref).chain(self.held.values())
    }

    /// `None` for a slot that is gone.
    fn follow(&mut self, name: &str, slot: Option<&Slot>) {
        let now = Timestamp::now();
        let held = slot.and_then(|slot| Some((slot, plain(&slot.holder.as_ref()?.name, LONGEST_NAME))));
        // A holder that has failed keeps its slot, and its next try is a turn of its own.
        let goes_on = |it: &Turn| {
            held.as_ref().is_some_and(|(slot, node)| it.node == *node && (!it.failed || slot.degraded.is_some()))
        };
        if self.held.get(name).is_some_and(|turn| !goes_on(turn)) {
            self.ended.extend(self.held.remove(name).map(|turn| Turn { to: Some(now), ..turn }.into()));
            self.ended.drain(..self.ended.len().saturating_sub(MOST_TURNS));
        }
        if let Some((slot, node)) = held {
            let from = slot.clock.map_or(now, |clock| clock.since.min(now));
            let new = || Turn { pool: slot.pool.clone(), node, from, to: None, failed: false };
            self.held.entry(name.into()).or_insert_with(new).failed = slot.degraded.is_some();
        }
    }
}

pub struct Rollback {
    pub pool: String,
    pub node: String,
    pub news: News,
}

impl History {
    pub fn of(caches: &mut Caches) -> Self {
        let history = Self::default();
        let (of_nodes, of_slots) = (history.clone(), history.clone());
        caches.nodes.listen(move |old, new| of_nodes.node_changed(old, new));
        caches.slots.listen(move |_, new| of_slots.0.lock().0.follow(&new.name, Some(new)));
        history
    }

    pub fn take_rollbacks(&self) -> Vec<Rollback> {
        std::mem::take(&mut self.0.lock().1)
    }

    /// Catches up with what no listener hears of: objects that are new, or gone.
    pub fn timings(&self, caches: &Caches) -> Timings {
        let timings = &mut self.0.lock().0;
        timings.phases.retain(|(pool, _), _| caches.pools.get(pool).is_some());
        let slots = caches.slots.items().into_iter().flatten().map(|slot| &slot.name);
        for name in BTreeSet::from_iter(slots.chain(timings.held.keys()).cloned()) {
            timings.follow(&name, caches.slots.get(&name));
        }
        timings.clone()
    }

    fn node_changed(&self, before: &NodeView, node: &NodeView) {
        let (Some(old), Some(new)) = (before.report.get(), node.report.get()) else { return };
        if old.phase == new.phase || !rollout_api::settings::is_object_name(&old.pool) {
            return;
        }
        let (timings, rollbacks) = &mut *self.0.lock();
        let rollback = |news| Rollback { pool: new.pool.clone(), node: node.name.clone(), news };
        rollbacks.extend(news::rollback(&node.name, old, new).map(rollback));

        let seconds = old.since.zip(new.since).map(|(from, to)| to.duration_since(from).as_secs());
        let Some(seconds) = seconds.filter(|it| *it >= 0 && old.phase != Phase::UpToDate) else { return };
        let key = (old.pool.clone(), old.phase);
        if let (true, Entry::Vacant(entry)) = (timings.phases.len() < MOST_SERIES, timings.phases.entry(key.clone())) {
            let help = "How long members have spent in a phase that they left.";
            let options = histogram_opts!("phase_duration_seconds", help, BUCKETS.into());
            let options = options.const_label("pool", &old.pool).const_label("phase", old.phase.to_string());
            Histogram::with_opts(options).map(|histogram| entry.insert(histogram)).ok();
        }
        timings.phases.get(&key).into_iter().for_each(|histogram| histogram.observe(seconds as f64));
    }
}
