//! The agent's decisions, free of I/O.
//!
//! A driver asks [`Agent::next`] for one action, performs it, and hands the result to
//! [`Agent::done`]. Each action is at most one write, and each decision starts again from the
//! facts, so the driver may die between any two.

mod action;
mod backoff;
mod catch_up;
pub mod cleanup;
pub mod clues;
mod context;
mod decide;
mod fate;
mod flow;
pub mod host;
mod memory;
mod pacing;
pub mod pod;
pub mod policy;
pub mod protection;
mod queue;
pub mod record;
mod recover;
mod report;
mod slot_watch;
pub mod state;
mod states;
mod steps;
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

/// A time on a clock that only moves forward within one boot. Only windows go by the time of day.
pub type Uptime = Duration;

#[derive(Clone, Debug)]
pub struct Agent {
    record: Record,
    memory: Memory,
}

/// What the driver should watch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Watches {
    /// Where each watch starts. A kind that has no version is not to be watched.
    pub from: Versions,
    pub slots: Scope,
    pub budgets: bool,
}

impl Agent {
    /// `stored` is the record on disk, or why it cannot be read. `seed` is all the randomness that
    /// the agent uses.
    pub fn new(stored: Result<Record, String>, seed: u64) -> Self {
        let record = stored.unwrap_or_else(Record::after_loss);
        Self {
            memory: Memory::new(seed, &record),
            record,
        }
    }

    /// Sets the number of members beyond which a pool is a large one.
    pub fn with_large_pool(mut self, members: usize) -> Self {
        self.memory.large_pool = members;
        self
    }

    pub fn next(&mut self, host: &Host, now: Uptime) -> Action {
        self.memory.timers = timers::updated(&Cx::new(&self.record, &self.memory, host, now));
        let cx = Cx::new(&self.record, &self.memory, host, now);
        let mut action = report::ahead_of(&cx, decide::decide(&cx));
        if let Action::Wait { why, until } = &mut action {
            let sleep = slot_watch::plan_sleep(&cx, *why == Some(Wait::FreeSlot), *until);
            let watches_pods = cx.wants_pods();
            *until = flow::earliest([*until, sleep.list_at]);
            self.memory.fall_asleep(watches_pods, sleep);
        }
        action
    }

    /// Takes the result of any action but `Wait`.
    pub fn done(&mut self, action: Action, outcome: Outcome, now: Uptime) {
        match (action, outcome) {
            (Action::Save(record), Outcome::Done) => {
                self.record = *record;
                self.memory.follow_record(&self.record, now);
            }
            (action, outcome) => self.memory.note_outcome(action, outcome, now),
        }
    }

    /// Takes an event of a watch.
    pub fn notice(&mut self, event: Event, now: Uptime) {
        self.memory.notice(event, now);
    }

    /// The API server has asked not to be called for this long. That counts only after a call that
    /// has failed.
    pub fn hold_off(&mut self, time: Duration, now: Uptime) {
        let with_jitter = time.mul_f64(1.0 + self.memory.jitter.of(now));
        self.memory.link.hold_off(now + with_jitter);
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    /// The units whose state [`Host::units`] has to hold.
    pub fn units(&self) -> Vec<String> {
        let cycle = self.record.cycle();
        let judged_by = match (cycle.check(), &self.record.probation) {
            (Some(check), _) => Some((&check.job.health, &check.before)),
            (None, Some(probation)) if !probation.is_over => {
                Some((&probation.health, &probation.before))
            }
            (None, _) => None,
        };
        let mut units = Vec::new();
        if let Some((health, before)) = judged_by {
            units.extend(health.units.iter().cloned());
            units.extend(before.kubelet.clone());
        }
        // Before the reboot, the agent finds out in which unit the kubelet runs.
        if matches!(cycle, Cycle::Committed(_, before) if before.kubelet.is_none()) {
            units.extend(steps::health::KUBELETS.map(String::from));
        }
        units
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
        if cx.node.is_none() {
            report::build(&cx, None, None)
        } else {
            None
        }
    }
}
