//! The agent's side of its host.

mod auth;
pub(crate) mod bootc;
pub(crate) mod bus;
mod clues;
pub(crate) mod composefs;
pub(crate) mod display;
pub(crate) mod guard;
pub(crate) mod hooks;
pub(crate) mod inspect;
pub(crate) mod loader;
mod logind;
mod logs;
pub(crate) mod luks;
mod progress;
mod ran;
mod reboot_required;
pub(crate) mod request;
pub(crate) mod rivals;
pub(crate) mod service;
pub mod status;
pub mod store;
pub(crate) mod survey;
mod system;
pub(crate) mod systemd;
mod text;
mod transient;

use rollout_api::Target;
use rollout_api::credentials::Credentials;
use rollout_cycle::host::Host;
use rollout_cycle::record::Record;
use rollout_cycle::{Action, Outcome, Summary, Uptime};
pub use system::System;

pub(crate) const AGENT_UNIT: &str = "bootc-rollout.service";
pub(crate) const BOOTC: &str = "/usr/bin/bootc";
const OSTREE: &str = "/usr/bin/ostree";

/// Everything that the loop needs of a host.
#[allow(async_fn_in_trait, reason = "the agent runs on one thread")]
pub trait Machine {
    /// The stored record, or why it cannot be read. A host without one has the default.
    fn load(&mut self) -> Result<Record, String>;

    fn uptime(&self) -> Uptime;

    /// The host's facts now, with the states of `units`.
    async fn observe(&mut self, units: &[String]) -> anyhow::Result<Host>;

    /// Takes any action that is not the cluster's, apart from `Wait` and `StartDownload`.
    async fn perform(&mut self, action: &Action) -> Outcome;

    async fn start_download(
        &mut self,
        target: &Target,
        lock: bool,
        credentials: Option<Credentials>,
    ) -> Outcome;

    /// Called before each wait.
    async fn rest(&mut self, host: &Host);

    /// Returns when a fact may have changed since the last `observe`. Loses nothing if it is
    /// cancelled.
    async fn changed(&mut self);

    /// Shows a person what the agent is doing, and shows the watchdog that it is alive.
    fn show(&mut self, summary: &Summary);
}
