//! Running someone else's unit, and knowing how it went even after the agent has restarted.
//!
//! systemd forgets a unit that has succeeded. So the agent starts it through a unit of its own that
//! wants it, which keeps it loaded and records which run this is.

use std::fs;

use anyhow::{Context, Result};
use rollout_cycle::Uptime;
use rollout_cycle::host::{Hook, HookState};

use super::bus::Bus;
use super::transient::{Program, RunState, Transient};

pub const UNIT: &str = "bootc-rollout-hook.service";
const ENVIRONMENT_FILE: &str = "/run/bootc-rollout/cycle.env";

pub async fn start(
    bus: &Bus,
    key: &str,
    unit: &str,
    environment: &[(&str, String)],
    now: Uptime,
) -> Result<()> {
    // The values are names and image references. Whatever else bootc may say must not become
    // another variable.
    let plain = |value: &str| {
        value.replace(
            |c: char| !c.is_ascii_alphanumeric() && !"._-/:@".contains(c),
            "_",
        )
    };
    let lines = environment
        .iter()
        .map(|(name, value)| format!("{name}={}\n", plain(value)));
    fs::write(ENVIRONMENT_FILE, lines.collect::<String>())
        .with_context(|| format!("writing {ENVIRONMENT_FILE}"))?;
    // Starting a unit that has remained active since its last run would do nothing.
    let earlier = Transient { bus, unit };
    if earlier.state().await?.is_some() {
        earlier.remove().await?;
    }
    let description = Some(format!("{key} {unit} {}", now.as_micros()));
    let program = Program {
        command: vec!["/usr/bin/true"],
        description,
        wants: Some(unit),
        ..Program::default()
    };
    Transient { bus, unit: UNIT }.start(&program).await
}

/// The run that the agent has asked for, as the description of its own unit records it.
struct Run {
    key: String,
    unit: String,
    /// In microseconds of uptime.
    asked_at: u64,
}

async fn current(bus: &Bus) -> Result<Option<Run>> {
    if (Transient { bus, unit: UNIT }).state().await?.is_none() {
        return Ok(None);
    }
    let description = bus.unit(UNIT).await?.description().await?;
    let mut words = description.split(' ');
    let mut word = || words.next().unwrap_or_default().to_owned();
    Ok(Some(Run {
        key: word(),
        unit: word(),
        asked_at: word().parse().unwrap_or(u64::MAX),
    }))
}

pub async fn observe(bus: &Bus) -> Result<Option<Hook>> {
    let Some(Run {
        key,
        unit,
        asked_at,
    }) = current(bus).await?
    else {
        return Ok(None);
    };
    let state = match (Transient { bus, unit: &unit }).state().await? {
        Some(RunState::Running) => HookState::Running,
        Some(RunState::Succeeded) => HookState::Succeeded,
        Some(RunState::Failed(how)) => {
            HookState::Failed(format!("{how}; see `journalctl -u {unit}`"))
        }
        None => of_inactive_unit(bus, &unit, asked_at).await?,
    };
    Ok(Some(Hook { key, state }))
}

/// An inactive unit has either finished or never begun.
async fn of_inactive_unit(bus: &Bus, name: &str, asked_at: u64) -> Result<HookState> {
    let unit = bus.unit(name).await?;
    let failed = |how: &str| Ok(HookState::Failed(how.into()));
    match unit.load_state().await?.as_str() {
        "loaded" => {}
        "not-found" => return failed("does not exist"),
        state => return failed(&format!("cannot be loaded ({state})")),
    }
    if unit.assert_timestamp_monotonic().await? >= asked_at && !unit.assert_result().await? {
        return failed("failed an assertion");
    }
    // A unit whose condition is not met has been told that it has nothing to do here.
    let tried_at = unit
        .inactive_exit_timestamp_monotonic()
        .await?
        .max(unit.condition_timestamp_monotonic().await?);
    if tried_at >= asked_at {
        Ok(HookState::Succeeded)
    } else {
        failed("did not start; a unit that it needs may have failed")
    }
}

pub async fn end(bus: &Bus) -> Result<()> {
    if let Some(run) = current(bus).await? {
        let unit = Transient {
            bus,
            unit: &run.unit,
        };
        if matches!(unit.state().await?, Some(RunState::Running)) {
            unit.remove().await?;
        }
    }
    Transient { bus, unit: UNIT }.remove().await
}
