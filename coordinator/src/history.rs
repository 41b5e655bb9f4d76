//! What a replica has seen happen since it started. No decision reads this, so a restart may lose it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{Histogram, histogram_opts};
use rollout_api::{NodeView, Phase, Slot};
use rollout_plan::news::{self, News};

use rollout_view::cache::Caches;

/// The upper bounds of the histogram of phases, in seconds.
const BUCKETS: [f64; 10] = [5., 15., 30., 60., 120., 300., 600., 1800., 3600., 14_400.];
/// A report names its pool, so a broken node could name any number of them.
const MOST_SERIES: usize = 5000;

#[derive(Clone, Default)]
pub struct History(Arc<Mutex<(Timings, Vec<Rollback>)>>);

#[derive(Clone, Default)]
pub struct Timings {
    /// By pool and phase.
    pub phases: BTreeMap<(String, Phase), Histogram>,
    /// By slot: when its holder took it. The Lease has only the start of the current deadline.
    pub taken: HashMap<String, Timestamp>,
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
        caches.slots.listen(move |old, new| of_slots.slot_changed(old, new));
        history
    }

    pub fn take_rollbacks(&self) -> Vec<Rollback> {
        std::mem::take(&mut self.0.lock().1)
    }

    /// Forgets the pools and slots that are gone.
    pub fn timings(&self, caches: &Caches) -> Timings {
        let timings = &mut self.0.lock().0;
        timings.phases.retain(|(pool, _), _| caches.pools.get(pool).is_some());
        timings.taken.retain(|slot, _| caches.slots.get(slot).is_some_and(Slot::is_held));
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

    fn slot_changed(&self, old: &Slot, new: &Slot) {
        if old.holder != new.holder {
            let taken = &mut self.0.lock().0.taken;
            taken.remove(&new.name);
            taken.extend(new.is_held().then(|| (new.name.clone(), Timestamp::now())));
        }
    }
}
