//! The agent's side of its host.

mod bootc;
mod bus;
mod logind;
pub mod status;
pub mod store;
mod system;
mod systemd;

use rollout_cycle::host::Host;
use rollout_cycle::record::Record;
use rollout_cycle::{Action, Outcome, Uptime};
pub use system::System;

/// Everything that the loop needs of a host.
#[allow(async_fn_in_trait, reason = "the agent runs on one thread")]
pub trait Machine {
    /// The stored record, or why it cannot be read. A host without one has the default.
    fn load(&mut self) -> Result<Record, String>;

    fn uptime(&self) -> Uptime;

    /// The host's facts now, with the states of `units`.
    async fn observe(&mut self, units: &[String]) -> anyhow::Result<Host>;

    /// Takes any action that is not the cluster's, apart from `Wait`.
    async fn perform(&mut self, action: &Action) -> Outcome;

    /// Called before each wait.
    async fn rest(&mut self, host: &Host);

    /// Returns when a fact may have changed since the last `observe`. Loses nothing if it is cancelled.
    async fn changed(&mut self);

    /// Shows a person what the agent is doing, and shows the watchdog that it is alive.
    fn show(&mut self, line: &str);
}
