//! What a replica has seen happen since it started. No decision reads this, so a restart may lose
//! it.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::{Histogram, histogram_opts};
use rollout_api::text::plain;
use rollout_api::{NodeView, Phase, Report, Slot};
use rollout_plan::news::{self, News};
use rollout_view::cache::Caches;

/// The upper bounds of the histogram of phases, in seconds.
const BUCKETS: [f64; 10] = [5., 15., 30., 60., 120., 300., 600., 1800., 3600., 14_400.];
/// Each pool and phase has a histogram. A report names its own pool, so a broken node could make
/// any number of them.
const MOST_SERIES: usize = 5000;
const MOST_TURNS: usize = 5000;
const LONGEST_NAME: usize = 253;

#[derive(Clone, Default)]
pub struct History(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    timings: Timings,
    /// The rollbacks that the loop has not taken yet.
    rollbacks: Vec<Rollback>,
}

#[derive(Clone, Default)]
pub struct Timings {
    /// How long members have spent in each phase, by pool and phase.
    pub phases: BTreeMap<(String, Phase), Histogram>,
    /// The turns that are under way, by slot. The Lease cannot say when a turn began, as it has
    /// only the start of the holder's current deadline.
    pub held: HashMap<String, Turn>,
    /// The oldest is first.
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

impl Turn {
    /// The turn of the slot's holder, as far as the Lease shows it. `None` if the slot is free.
    fn in_slot(slot: &Slot, now: Timestamp) -> Option<Self> {
        let holder = slot.holder.as_ref()?;
        Some(Self {
            pool: slot.pool.clone(),
            node: plain(&holder.name, LONGEST_NAME),
            from: slot.clock.map_or(now, |clock| clock.since.min(now)),
            to: None,
            failed: slot.degraded.is_some(),
        })
    }

    /// A holder that has failed keeps its slot, and its next try is a turn of its own.
    fn continues_as(&self, current: &Self) -> bool {
        let is_next_try = self.failed && !current.failed;
        self.node == current.node && !is_next_try
    }
}

impl Timings {
    pub fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.ended
            .iter()
            .map(AsRef::as_ref)
            .chain(self.held.values())
    }

    /// Ends, begins or updates the turn in the slot called `name`. `slot` is `None` if it is gone.
    fn follow_slot(&mut self, name: &str, slot: Option<&Slot>) {
        let now = Timestamp::now();
        let Some(current) = slot.and_then(|slot| Turn::in_slot(slot, now)) else {
            self.end_turn(name, now);
            return;
        };
        if self
            .held
            .get(name)
            .is_some_and(|known| !known.continues_as(&current))
        {
            self.end_turn(name, now);
        }
        match self.held.get_mut(name) {
            Some(known) => known.failed = current.failed,
            None => {
                self.held.insert(name.into(), current);
            }
        }
    }

    fn end_turn(&mut self, slot_name: &str, now: Timestamp) {
        let Some(turn) = self.held.remove(slot_name) else {
            return;
        };
        self.ended.push_back(Arc::new(Turn {
            to: Some(now),
            ..turn
        }));
        if self.ended.len() > MOST_TURNS {
            self.ended.pop_front();
        }
    }

    /// Records how long a node was in the phase of `old`, which it has left for that of `new`.
    fn record_phase(&mut self, old: &Report, new: &Report) {
        let (Some(from), Some(to)) = (old.since, new.since) else {
            return;
        };
        let seconds = to.duration_since(from).as_secs();
        if seconds < 0 || old.phase == Phase::UpToDate {
            return;
        }
        let key = (old.pool.clone(), old.phase);
        if !self.phases.contains_key(&key)
            && self.phases.len() < MOST_SERIES
            && let Ok(histogram) = phase_histogram(&old.pool, old.phase)
        {
            self.phases.insert(key.clone(), histogram);
        }
        if let Some(histogram) = self.phases.get(&key) {
            histogram.observe(seconds as f64);
        }
    }
}

pub fn phase_histogram(pool: &str, phase: Phase) -> prometheus::Result<Histogram> {
    let help = "How long members have spent in a phase that they left.";
    let options = histogram_opts!("phase_duration_seconds", help, BUCKETS.into());
    Histogram::with_opts(
        options
            .const_label("pool", pool)
            .const_label("phase", phase.to_string()),
    )
}

pub struct Rollback {
    pub pool: String,
    pub node: String,
    pub news: News,
}

impl History {
    /// Starts to listen to the changes of Nodes and slots in `caches`.
    pub fn of(caches: &mut Caches) -> Self {
        let history = Self::default();
        let for_nodes = history.clone();
        caches
            .nodes
            .listen(move |old, new| for_nodes.node_changed(old, new));
        let for_slots = history.clone();
        caches
            .slots
            .listen(move |_, new| for_slots.slot_changed(new));
        history
    }

    pub fn take_rollbacks(&self) -> Vec<Rollback> {
        std::mem::take(&mut self.0.lock().rollbacks)
    }

    /// A copy of the timings. No listener hears of objects that are new or gone, so this first
    /// catches up with those.
    pub fn timings(&self, caches: &Caches) -> Timings {
        let timings = &mut self.0.lock().timings;
        timings
            .phases
            .retain(|(pool, _), _| caches.pools.get(pool).is_some());
        let mut slot_names: BTreeSet<String> = timings.held.keys().cloned().collect();
        for slot in caches.slots.items().unwrap_or_default() {
            slot_names.insert(slot.name.clone());
        }
        for name in slot_names {
            timings.follow_slot(&name, caches.slots.get(&name));
        }
        timings.clone()
    }

    fn slot_changed(&self, slot: &Slot) {
        self.0.lock().timings.follow_slot(&slot.name, Some(slot));
    }

    fn node_changed(&self, before: &NodeView, node: &NodeView) {
        let (Some(old), Some(new)) = (before.report.get(), node.report.get()) else {
            return;
        };
        if old.phase == new.phase || !rollout_api::settings::is_object_name(&old.pool) {
            return;
        }
        let mut seen = self.0.lock();
        if let Some(news) = news::rollback(&node.name, old, new) {
            seen.rollbacks.push(Rollback {
                pool: new.pool.clone(),
                node: node.name.clone(),
                news,
            });
        }
        seen.timings.record_phase(old, new);
    }
}
