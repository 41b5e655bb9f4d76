//! The agent's decisions, free of I/O.
//!
//! A driver asks [`Agent::next`] for one action, performs it, and hands the result to [`Agent::done`]. Each action is
//! at most one write, and each decision starts again from the facts, so the driver may die between any two.

mod action;
mod attention;
mod backoff;
pub mod clues;
mod context;
mod decide;
mod fate;
pub mod host;
pub mod leaving;
mod memory;
pub mod pod;
pub mod policy;
pub mod protection;
mod queue;
pub mod record;
mod recover;
mod report;
pub mod state;
mod states;
mod steps;
mod stopwatch;
mod stored;
mod summary;
mod timers;
pub mod view;
mod wait;

use std::time::Duration;

pub use action::{Action, Eviction, GuardOp, NodeEdit, Op, Outcome};
use context::Cx;
pub use fate::{Fate, first_fate};
use host::Host;
use memory::Memory;
pub use memory::Scope;
use record::Record;
use rollout_api::Report;
use state::Cycle;
pub use steps::cordon::restore as restore_node;
pub use steps::rivals;
pub use summary::Summary;
pub use view::Read;
use view::{Event, Versions};
pub use wait::Wait;

/// A moment on a clock that only moves forward within one boot. Only windows go by the time of day.
pub type Uptime = Duration;

#[derive(Clone, Debug)]
pub struct Agent {
    record: Record,
    memory: Memory,
}

/// What the driver should watch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Watches {
    /// Where each watch starts. One without a version is not wanted.
    pub from: Versions,
    pub slots: Scope,
    pub budgets: bool,
}

impl Agent {
    /// `stored` is the record on disk, or why it cannot be read. `seed` is all the randomness that the agent uses.
    pub fn new(stored: Result<Record, String>, seed: u64) -> Self {
        let record = stored.unwrap_or_else(|error| Record { lost: Some(error), ..Record::default() });
        Self { memory: Memory::new(seed, &record), record }
    }

    /// How many members make a pool a large one.
    pub fn with_crowd(mut self, crowd: usize) -> Self {
        self.memory.crowd = crowd;
        self
    }

    pub fn next(&mut self, host: &Host, now: Uptime) -> Action {
        self.memory.timers = timers::now(&Cx::new(&self.record, &self.memory, host, now));
        let cx = Cx::new(&self.record, &self.memory, host, now);
        let mut action = report::before(&cx, decide::decide(&cx));
        if let Action::Wait { why, until } = &mut action {
            let (wants_pods, attention) =
                (cx.wants_pods(), attention::attention(&cx, *why == Some(Wait::FreeSlot), *until));
            *until = until.iter().copied().chain(attention.wake).min();
            self.memory.rest(wants_pods, attention);
        }
        action
    }

    /// Takes the result of any action but `Wait`.
    pub fn done(&mut self, action: Action, outcome: Outcome, now: Uptime) {
        match (action, outcome) {
            (Action::Save(record), Outcome::Done) => {
                self.record = *record;
                self.memory.saved(&self.record, now);
            }
            (action, outcome) => self.memory.done(action, outcome, now),
        }
    }

    pub fn notice(&mut self, event: Event, now: Uptime) {
        self.memory.notice(event, now);
    }

    /// The API server has asked not to be called for this long. That counts only after a call that has failed.
    pub fn hold_off(&mut self, time: Duration, now: Uptime) {
        self.memory.hold_off(time, now);
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// The units whose state [`Host::units`] has to hold.
    pub fn units(&self) -> Vec<String> {
        let Record { cycle, probation, .. } = &self.record;
        let check = cycle.check().map(|check| (&check.job.health, &check.before));
        let watched = check.or(probation.as_ref().map(|it| (&it.health, &it.before)));
        let units = watched.into_iter().flat_map(|(health, before)| health.units.iter().chain(&before.kubelet));
        let is_unknown = matches!(cycle, Cycle::Committed(_, before) if before.kubelet.is_none());
        units.cloned().chain(steps::health::KUBELETS.into_iter().filter(|_| is_unknown).map(Into::into)).collect()
    }

    pub fn watches(&self) -> Watches {
        self.memory.watches()
    }

    pub fn summary(&self, action: &Action, host: &Host, now: Uptime) -> Summary {
        summary::of(&Cx::new(&self.record, &self.memory, host, now), action)
    }

    /// The report that the Node last had.
    pub fn reported(&self) -> Option<&Report> {
        self.memory.view.node.as_ref()?.report.get()
    }

    /// What the agent would report of its cycle, if the Node is out of reach.
    pub fn unsent_report(&self, host: &Host, now: Uptime) -> Option<Report> {
        let cx = Cx::new(&self.record, &self.memory, host, now);
        cx.node.is_none().then(|| report::report(&cx, None, None))?
    }
}
