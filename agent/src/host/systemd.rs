//! What systemd knows about the boot and about units.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use nix::time::ClockId;
use rollout_cycle::Uptime;
use rollout_cycle::host::{Boot, UnitState};

use super::bus::{self, Bus};
use super::text;

pub const GREENBOOT: &str = "greenboot-healthcheck.service";
/// A service fails again and again once systemd has restarted it so often.
const LOOP: u32 = 3;

pub fn uptime() -> Uptime {
    ClockId::CLOCK_MONOTONIC
        .now()
        .map_or(Duration::ZERO, Duration::from)
}

/// The facts about this boot that stay the same for as long as it lasts.
pub struct BootStart {
    id: String,
    began: Timestamp,
    began_at: Uptime,
    /// `None` before systemd 256, which is the first to count them.
    pub soft_reboots: Option<u32>,
}

impl BootStart {
    pub async fn read(bus: &Bus) -> Result<Self> {
        let id =
            fs::read_to_string("/proc/sys/kernel/random/boot_id").context("reading the boot ID")?;
        let systemd = &bus.systemd;
        let (began, began_at, soft_reboots) = tokio::join!(
            systemd.userspace_timestamp(),
            systemd.userspace_timestamp_monotonic(),
            systemd.soft_reboots_count()
        );
        let soft_reboots = match soft_reboots {
            Err(error)
                if bus::error_name(&error)
                    .is_some_and(|name| name.ends_with(".UnknownProperty")) =>
            {
                None
            }
            count => Some(count?),
        };
        let (began, began_at) = (
            Duration::from_micros(began?),
            Duration::from_micros(began_at?),
        );
        Ok(Self {
            id: id.trim().into(),
            began: Timestamp::UNIX_EPOCH + began,
            began_at,
            soft_reboots,
        })
    }

    pub fn boot(&self) -> Result<Boot> {
        // The clock may have been set since, and a container may have started before that or after.
        let inferred = Timestamp::now() - uptime().saturating_sub(self.began_at);
        let started = Timestamp::from_second(self.began.min(inferred).as_second())?;
        Ok(Boot {
            id: self.id.clone(),
            soft_reboots: self.soft_reboots.unwrap_or(0),
            started,
        })
    }
}

pub async fn is_stopping(bus: &Bus) -> Result<bool> {
    Ok(bus.systemd.system_state().await? == "stopping")
}

pub async fn states(bus: &Bus, units: &[String]) -> Result<BTreeMap<String, UnitState>> {
    let mut states = BTreeMap::new();
    for unit in units {
        states.insert(unit.clone(), state(bus, unit).await?);
    }
    Ok(states)
}

pub async fn state(bus: &Bus, unit: &str) -> Result<UnitState> {
    Ok(match loaded(bus, unit).await? {
        Some(unit) if matches!(unit.state.as_str(), "active" | "reloading" | "refreshing") => {
            UnitState::Active
        }
        Some(loaded) if loaded.is_masked => UnitState::Down("masked".into()),
        Some(loaded) if loaded.state == "failed" => UnitState::Down(loaded.state),
        Some(loaded) if loaded.awaits_restart && is_looping(bus, unit).await? => UnitState::Looping,
        Some(loaded) => UnitState::Other(loaded.state),
        None => match bus.systemd.get_unit_file_state(unit.into()).await {
            Ok(file) if file.starts_with("masked") => UnitState::Down("masked".into()),
            Ok(_) => UnitState::Other("inactive".into()),
            Err(_) => UnitState::Missing,
        },
    })
}

async fn is_looping(bus: &Bus, service: &str) -> Result<bool> {
    Ok(bus.service(service).await?.n_restarts().await? >= LOOP)
}

/// Whether greenboot is enabled, since what it does happens at the next shutdown and boot.
pub async fn has_greenboot(bus: &Bus) -> Result<bool> {
    Ok(loaded(bus, GREENBOOT).await?.is_some()
        && bus
            .unit(GREENBOOT)
            .await?
            .unit_file_state()
            .await?
            .starts_with("enabled"))
}

/// Whether a soft reboot would change to another root.
pub fn has_next_root() -> bool {
    let mounts = text::read("/proc/self/mountinfo").unwrap_or_default();
    mounts
        .lines()
        .any(|mount| mount.split(' ').nth(4) == Some("/run/nextroot"))
}

pub(super) struct Loaded {
    pub state: String,
    /// For a service that is active: whether its process still runs.
    pub is_running: bool,
    pub has_job: bool,
    is_masked: bool,
    /// A service that has ended, and that systemd will start again.
    awaits_restart: bool,
}

/// Never loads the unit: systemd would announce that, and so wake the agent again.
pub(super) async fn loaded(bus: &Bus, unit: &str) -> Result<Option<Loaded>> {
    match bus.systemd.get_unit(unit.into()).await {
        Err(error) if bus::error_name(&error).is_some_and(is_absence) => return Ok(None),
        found => found?,
    };
    let listed = bus
        .systemd
        .list_units_by_names(vec![unit.into()])
        .await?
        .into_iter()
        .next();
    let listed =
        listed.filter(|(_, _, load, state, ..)| load != "not-found" || state != "inactive");
    Ok(
        listed.map(|(_, _, load, state, sub, _, _, job, _, _)| Loaded {
            is_masked: load == "masked",
            awaits_restart: sub.starts_with("auto-restart"),
            state,
            is_running: sub == "running",
            has_job: job > 0,
        }),
    )
}

pub(super) fn is_absence(error: String) -> bool {
    error.ends_with(".NoSuchUnit") || error.ends_with(".InvalidArgs")
}
