//! The rules of a pool. Each is a function of the [`Facts`] that returns a value, and
//! [`crate::offer`] puts the values together. All that a rule adds to the plan is a question, or a
//! time to look again.
//!
//! A rule that can stop the pool returns a [`Ruling`]. The others say how many nodes may go, or which.
//! With no rule set, a pool of workers has exactly `maxUnavailable` open slots.

pub mod control_plane;
pub mod dependencies;
pub mod gates;
pub mod order;
pub mod out_of_service;
pub mod shared_limit;
pub mod spec;
pub mod steps;
pub mod verdicts;
pub mod way_back;
pub mod zones;

use jiff::Timestamp;
use rollout_api::window::Opening;
use rollout_api::{Pool, Settings, status};

use crate::Cluster;
use crate::health::Findings;
use crate::ledger::Ledger;
use crate::roster::Roster;
use crate::wait::Wait;

/// What a rule may look at.
#[derive(Clone, Copy)]
pub struct Facts<'r, 'a> {
    pub cluster: &'r Cluster<'a>,
    pub roster: &'r Roster<'a>,
    pub findings: &'r Findings<'a>,
    pub ledger: &'r Ledger,
    pub pool: &'a Pool,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

pub enum Ruling<'a> {
    Go,
    /// An answer is on its way. Until then, what is on offer stays, and nothing is added.
    Undecided(Option<Wait<'a>>),
    /// Holders go on, but nobody joins them: free slots are deleted, and held ones become tickets. A
    /// holder that has failed and is still out of service waits for no hold but a dependency's.
    Hold(Wait<'a>),
    /// No reboot may start, not even a holder's.
    Close(Closure),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Closure {
    PoolDeleted,
    /// Names the field.
    Invalid(String),
    Halted,
    Doubt,
    Paused,
    TagUnresolved,
    /// Says when the next one opens.
    WindowShut(Opening),
}

impl Closure {
    /// The mark on each slot that it withdraws.
    pub fn mark(&self) -> &'static str {
        match self {
            Self::PoolDeleted => "PoolDeleted",
            Self::Invalid(_) => status::INVALID_SPEC,
            Self::Halted => status::HALTED,
            Self::Doubt => status::WAITING_FOR_WORKLOADS,
            Self::Paused => status::PAUSED,
            Self::TagUnresolved => status::RESOLVING_TAG,
            Self::WindowShut(_) => status::WINDOW_CLOSED,
        }
    }
}
