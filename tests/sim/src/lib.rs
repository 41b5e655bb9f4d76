//! A deterministic simulator of the rollout protocol. `docs/contributing/simulator.md` describes it.
//!
//! The shipped decisions of the agent and the coordinator run in `drivers`, against the cluster and hosts of `model`.
//! `check` watches the model, never the beliefs of those decisions. [`chaos`] and [`search`] choose what goes wrong.

pub mod chaos;
mod check;
mod drivers;
mod edit;
mod edit_pool;
mod fault;
pub mod milestone;
pub mod model;
pub mod odds;
mod person;
pub mod scale;
pub mod search;
mod setup;
mod trace;
mod world;

use std::time::Duration;

pub use check::{Rule, Violation};
pub use drivers::Mishap;
pub use edit::Edit;
pub use fault::Fault;
pub use model::image::Image;
pub use setup::{CONTROL_PLANE, GROUP, LABEL, OTHER_POOL, POOL, Setup, ZONE};
pub use world::{World, clock};

/// The true time since the run began. No clock in the simulation shows it.
pub type Time = Duration;

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn mins(minutes: u64) -> Duration {
    secs(minutes * 60)
}
