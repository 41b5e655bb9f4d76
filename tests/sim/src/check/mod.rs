//! The promises, checked against the model as each thing happens. Every excuse is named where it applies.

mod changes;
mod cluster;
mod doubts;
mod false_verdicts;
mod finish;
mod history;
mod host;
mod order;
mod reboots;
mod restore;
mod steps;
mod undo;
mod units;
mod verdicts;
mod waiting;
mod way_back;
mod witness;

use std::fmt;

pub(crate) use history::History;
pub(crate) use restore::Backup;
pub(crate) use verdicts::asked;
pub(crate) use witness::Witness;

use crate::{Time, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Budget,
    Drained,
    Halt,
    OnlyTheTarget,
    Clean,
    NoLoops,
    Evidence,
    StaysBad,
    Undo,
    WayBack,
    NoFalseVerdict,
    Doubts,
    Judged,
    ControlPlane,
    Steps,
    Zones,
    Order,
    SharedLimit,
    Dependencies,
    Windows,
    Gates,
    BlockingPods,
    Tags,
    Hooks,
    Operations,
    SoftReboot,
    TruthfulStatus,
    NoSpinning,
    Finishes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    pub at: Time,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} is broken at {:.3}s: {}",
            self.rule,
            self.at.as_secs_f64(),
            self.what
        )
    }
}

impl World {
    pub(crate) fn require(&mut self, holds: bool, rule: Rule, what: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() && !self.is_excused_by_restore(rule) {
            self.violation = Some(Violation {
                rule,
                at: self.now,
                what: what(),
            });
        }
    }

    fn require_of(&mut self, host: usize, holds: bool, rule: Rule, what: &str) {
        self.require(holds, rule, || format!("n{host} {what}"));
    }
}

/// The rule of a halt, written out again so that a fault in the shipped one shows.
fn halts(settings: &rollout_api::Settings, failed: usize, turns: usize) -> bool {
    failed >= settings.failure_threshold && !settings.rules.tolerates(failed, turns)
}
