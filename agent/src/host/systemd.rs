//! What systemd knows, and the programs that it runs for the agent.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rollout_api::text;
use rollout_cycle::Uptime;
use rollout_cycle::host::{Boot, UnitState};
use sd_notify::NotifyState;
use tokio::time::{Instant, timeout_at};
use zbus::{OwnedVariant, Variant};

use super::bus::{self, Bus};

const OUTPUT_DIRECTORY: &str = "/run/bootc-rollout";
/// From SIGTERM to SIGKILL, and again for the command that runs afterwards.
const STOP_DEADLINE: Duration = Duration::from_secs(20);
/// The status with which systemd says that it could not start the program.
const EXIT_EXEC: i32 = 203;

pub async fn boot(bus: &Bus, uptime: Uptime) -> Result<Boot> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").context("reading the boot ID")?;
    let systemd = &bus.systemd;
    let (began, began_at, soft_reboots) = tokio::join!(
        systemd.userspace_timestamp(),
        systemd.userspace_timestamp_monotonic(),
        systemd.soft_reboots_count()
    );
    // The clock may have been set since, and a container may have started before that or after.
    let recorded = Timestamp::UNIX_EPOCH + Duration::from_micros(began?);
    let inferred = Timestamp::now() - uptime.saturating_sub(Duration::from_micros(began_at?));
    let soft_reboots = match soft_reboots {
        // systemd counts them since 256.
        Err(error) if bus::error_name(&error).is_some_and(|name| name.ends_with(".UnknownProperty")) => 0,
        count => count?,
    };
    let started = Timestamp::from_second(recorded.min(inferred).as_second())?;
    Ok(Boot { id: id.trim().into(), soft_reboots, started })
}

pub async fn is_stopping(bus: &Bus) -> Result<bool> {
    Ok(bus.systemd.system_state().await? == "stopping")
}

pub async fn states(bus: &Bus, units: &[String]) -> Result<BTreeMap<String, UnitState>> {
    let mut states = BTreeMap::new();
    for unit in units {
        let state = match loaded(bus, unit).await? {
            Some(unit) if matches!(unit.state.as_str(), "active" | "reloading" | "refreshing") => UnitState::Active,
            Some(unit) => UnitState::Other(unit.state),
            None if bus.systemd.get_unit_file_state(unit.clone()).await.is_ok() => UnitState::Other("inactive".into()),
            None => UnitState::Missing,
        };
        states.insert(unit.clone(), state);
    }
    Ok(states)
}

struct Loaded {
    state: String,
    has_job: bool,
}

/// Never loads the unit: systemd would announce that, and so wake the agent again.
async fn loaded(bus: &Bus, unit: &str) -> Result<Option<Loaded>> {
    match bus.systemd.get_unit(unit.into()).await {
        Err(error) if bus::error_name(&error).is_some_and(is_absence) => return Ok(None),
        found => found?,
    };
    let listed = bus.systemd.list_units_by_names(vec![unit.into()]).await?.into_iter().next();
    let listed = listed.filter(|(_, _, load, state, ..)| load != "not-found" || state != "inactive");
    Ok(listed.map(|(_, _, _, state, _, _, _, job, ..)| Loaded { state, has_job: job != 0 }))
}

fn is_absence(error: String) -> bool {
    error.ends_with(".NoSuchUnit") || error.ends_with(".InvalidArgs")
}

/// A program for systemd to run, outside the agent's sandbox.
#[derive(Default)]
pub struct Program<'a> {
    /// The unit's own `ExecStart`. A shell in between would miss bootc's SELinux transition.
    pub command: Vec<&'a str>,
    pub deadline: Duration,
    /// Runs however the command ends, and may fail.
    pub afterwards: Option<Vec<&'a str>>,
    pub in_background: bool,
}

pub enum Progress {
    Running,
    Succeeded,
    /// With how it ended.
    Failed(String),
}

/// A unit of a fixed name, so that an agent that has restarted finds it. It stays until it is removed.
#[derive(Clone, Copy)]
pub struct Transient<'a> {
    pub bus: &'a Bus,
    pub unit: &'a str,
}

impl Transient<'_> {
    pub async fn start(self, program: &Program<'_>) -> Result<()> {
        let command = |argv: &[&str], may_fail: bool| {
            let argv: Vec<String> = argv.iter().map(|word| (*word).into()).collect();
            Variant::from(vec![(argv.first().cloned().unwrap_or_default(), argv, may_fail)])
        };
        let micros = |duration: Duration| Variant::from(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX));
        let mut properties = vec![
            ("Description", program.command.join(" ").into()),
            ("Type", "oneshot".into()),
            ("RemainAfterExit", true.into()),
            ("ExecStart", command(&program.command, false)),
            ("TimeoutStartUSec", micros(program.deadline)),
            ("TimeoutStopUSec", micros(STOP_DEADLINE)),
            ("StandardOutputFileToAppend", self.new_output("out")?.into()),
            ("StandardErrorFileToAppend", self.new_output("err")?.into()),
        ];
        if let Some(afterwards) = &program.afterwards {
            // A shutdown stops units in reverse order, so `afterwards` runs before the staged image is applied.
            properties.push(("After", vec!["ostree-finalize-staged.service"].into()));
            properties.extend(["ExecStartPost", "ExecStopPost"].map(|name| (name, command(afterwards, true))));
        }
        if program.in_background {
            // Best effort at the lowest priority. The idle class could starve on a busy disk.
            properties.extend([("IOSchedulingClass", 2), ("IOSchedulingPriority", 7)].map(|(k, v)| (k, v.into())));
            properties.push(("Nice", 10.into()));
        }
        let owned = properties.into_iter().map(|(name, value)| Ok((name.into(), OwnedVariant::try_from(value)?)));
        let properties = owned.collect::<Result<_>>()?;
        let started = self.bus.systemd.start_transient_unit(self.unit.into(), "fail".into(), properties, Vec::new());
        started.await.map(drop).with_context(|| format!("starting {}", self.unit))
    }

    pub async fn progress(self) -> Result<Option<Progress>> {
        let Some(Loaded { state, has_job }) = loaded(self.bus, self.unit).await? else { return Ok(None) };
        Ok(Some(match state.as_str() {
            _ if has_job => Progress::Running,
            "active" => Progress::Succeeded,
            "failed" => Progress::Failed(self.ending().await?),
            "inactive" => return Ok(None),
            _ => Progress::Running,
        }))
    }

    async fn ending(self) -> Result<String> {
        let service = self.bus.service(self.unit).await?;
        Ok(match (service.result().await?.as_str(), service.exec_main_status().await?) {
            ("exit-code", EXIT_EXEC) => "is not installed, or cannot be run".into(),
            ("exit-code", status) => format!("exited with status {status}"),
            ("timeout", _) => {
                format!("did not finish in {}", text::span(Duration::from_micros(service.timeout_start_u_sec().await?)))
            }
            ("signal" | "core-dump", signal) => format!("was killed by signal {signal}"),
            (result, _) => format!("failed with the result {result}"),
        })
    }

    /// Waits until the unit no longer runs. systemd itself ends it at its deadline.
    pub async fn finish(self, deadline: Duration) -> Result<Option<Progress>> {
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        let deadline = Instant::now() + deadline + STOP_DEADLINE * 3;
        loop {
            match self.progress().await? {
                Some(Progress::Running) => {}
                ended => return Ok(ended),
            }
            if timeout_at(deadline, self.bus.signalled()).await.is_err() {
                bail!("{} does not end; see `systemctl status {0}`", self.unit);
            }
        }
    }

    /// Stops the unit if need be, and frees its name.
    pub async fn remove(self) -> Result<()> {
        let ignore_absence = |result: zbus::Result<()>| match result {
            Err(error) if !bus::error_name(&error).is_some_and(is_absence) => Err(error),
            _ => Ok(()),
        };
        ignore_absence(self.bus.systemd.stop_unit(self.unit.into(), "replace".into()).await.map(drop))?;
        if self.finish(Duration::ZERO).await?.is_some() {
            ignore_absence(self.bus.systemd.reset_failed_unit(self.unit.into()).await)?;
        }
        Ok(())
    }

    /// What the program has written to `out` or `err`.
    pub fn output(self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output_path(stream)).unwrap_or_default()).into_owned()
    }

    fn output_path(self, stream: &str) -> PathBuf {
        PathBuf::from(format!("{OUTPUT_DIRECTORY}/{}.{stream}", self.unit))
    }

    /// A new file each time, which no earlier process has open. SELinux would not let a descriptor pass over D-Bus.
    fn new_output(self, stream: &str) -> Result<String> {
        let path = self.output_path(stream);
        let _ = fs::remove_file(&path);
        fs::File::create_new(&path).with_context(|| format!("creating {}", path.display()))?;
        Ok(path.display().to_string())
    }
}
