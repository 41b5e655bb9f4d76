//! The running agent, as the other commands see it.

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use rollout_cycle::host::{Boot, UnitState};

use super::bus::Bus;
use super::{AGENT_UNIT, systemd};

pub async fn is_running() -> Result<bool> {
    Ok(systemd::state(&Bus::connect().await?, AGENT_UNIT).await? == UnitState::Active)
}

pub async fn boot() -> Result<Boot> {
    systemd::BootStart::read(&Bus::connect().await?)
        .await?
        .boot()
}

/// Makes the agent look at its host again.
pub async fn wake() -> Result<()> {
    let bus = Bus::connect().await?;
    bus.systemd
        .kill_unit(AGENT_UNIT.into(), "main".into(), Signal::SIGUSR1 as i32)
        .await
        .context("waking the agent")
}
