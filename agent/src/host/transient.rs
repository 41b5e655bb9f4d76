//! The programs that systemd runs for the agent.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rollout_api::text;
use sd_notify::NotifyState;
use tokio::time::{Instant, timeout_at};
use zbus::{OwnedVariant, Variant};

use super::bus::{self, Bus};
use super::systemd::{Loaded, is_absence, loaded};

const OUTPUT_DIRECTORY: &str = "/run/bootc-rollout";
/// From SIGTERM to SIGKILL, and again for the command that runs afterwards.
const STOP_DEADLINE: Duration = Duration::from_secs(20);
/// The status with which systemd says that it could not start the program.
const EXIT_EXEC: i32 = 203;
/// The status with which systemd says that it could not open a file for the program.
const EXIT_FDS: i32 = 202;
pub const PROGRESS_PIPE: &str = "progress pipe";

/// A program for systemd to run, outside the agent's sandbox.
#[derive(Default)]
pub struct Program<'a> {
    /// The unit's own `ExecStart`. A shell in between would miss bootc's SELinux transition.
    pub command: Vec<&'a str>,
    /// The default is the command.
    pub description: Option<String>,
    pub deadline: Option<Duration>,
    /// `NAME=VALUE`.
    pub variable: Option<&'a str>,
    pub before: Option<Vec<&'a str>>,
    /// These run however the command ends, at once and again when the unit is removed, and may
    /// fail.
    pub afterwards: Vec<Vec<&'a str>>,
    /// A unit to start with this one.
    pub wants: Option<&'a str>,
    /// A file to pass as descriptor 3. systemd refuses this before 253.
    pub open_file: Option<&'a str>,
    pub in_background: bool,
}

pub enum RunState {
    Running,
    Succeeded,
    /// With how it ended.
    Failed(String),
}

/// A unit of a fixed name, so that an agent that has restarted finds it. It stays until it is
/// removed.
#[derive(Clone, Copy)]
pub struct Transient<'a> {
    pub bus: &'a Bus,
    pub unit: &'a str,
}

impl Transient<'_> {
    pub async fn start(self, program: &Program<'_>) -> Result<()> {
        let commands = |commands: &[Vec<&str>], may_fail: bool| {
            let owned = commands.iter().map(|argv| {
                argv.iter()
                    .map(|word| (*word).into())
                    .collect::<Vec<String>>()
            });
            Variant::from(Vec::from_iter(owned.map(|argv| {
                (argv.first().cloned().unwrap_or_default(), argv, may_fail)
            })))
        };
        let micros = |duration: Duration| {
            Variant::from(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX))
        };
        let mut properties = vec![
            (
                "Description",
                program
                    .description
                    .clone()
                    .unwrap_or_else(|| program.command.join(" "))
                    .into(),
            ),
            ("Type", "oneshot".into()),
            ("RemainAfterExit", true.into()),
            (
                "ExecStart",
                commands(std::slice::from_ref(&program.command), false),
            ),
            // Over D-Bus, zero means no time at all, and the largest value means no limit.
            (
                "TimeoutStartUSec",
                micros(program.deadline.unwrap_or(Duration::MAX)),
            ),
            ("TimeoutStopUSec", micros(STOP_DEADLINE)),
            ("StandardOutputFileToAppend", self.new_output("out")?.into()),
            ("StandardErrorFileToAppend", self.new_output("err")?.into()),
        ];
        if program.before.is_some() {
            properties.push(("ExecStartPre", commands(program.before.as_slice(), false)));
        }
        if let Some(variable) = program.variable {
            properties.push(("Environment", vec![variable].into()));
        }
        if let Some(unit) = program.wants {
            properties.push(("Wants", vec![unit].into()));
        }
        if let Some(path) = program.open_file {
            properties.push(("OpenFile", vec![(path, "progress", 0u64)].into()));
        }
        if !program.afterwards.is_empty() {
            // A shutdown stops units in reverse order, so `afterwards` runs before the staged image
            // is applied.
            let finalizers = vec![
                "ostree-finalize-staged.service",
                "bootc-finalize-staged.service",
            ];
            properties.push(("After", finalizers.into()));
            properties.extend(
                ["ExecStartPost", "ExecStopPost"]
                    .map(|name| (name, commands(&program.afterwards, true))),
            );
        }
        if program.in_background {
            // Best effort at the lowest priority. The idle class could starve on a busy disk.
            properties.push(("IOSchedulingClass", 2.into()));
            properties.push(("IOSchedulingPriority", 7.into()));
            properties.push(("Nice", 10.into()));
        }
        let owned = properties
            .into_iter()
            .map(|(name, value)| Ok((name.into(), OwnedVariant::try_from(value)?)));
        let properties = owned.collect::<Result<_>>()?;
        let started = self.bus.systemd.start_transient_unit(
            self.unit.into(),
            "fail".into(),
            properties,
            Vec::new(),
        );
        started
            .await
            .map(drop)
            .with_context(|| format!("starting {}", self.unit))
    }

    /// `None` if the unit is inactive, or does not exist.
    pub async fn state(self) -> Result<Option<RunState>> {
        let Some(Loaded {
            state,
            is_running,
            has_job,
            ..
        }) = loaded(self.bus, self.unit).await?
        else {
            return Ok(None);
        };
        Ok(Some(match state.as_str() {
            // A service of the default type is active as soon as it has started.
            _ if has_job || is_running => RunState::Running,
            "active" => RunState::Succeeded,
            "failed" => RunState::Failed(self.ending().await?),
            "inactive" => return Ok(None),
            _ => RunState::Running,
        }))
    }

    async fn ending(self) -> Result<String> {
        if !self.unit.ends_with(".service") {
            return Ok("failed".into());
        }
        let service = self.bus.service(self.unit).await?;
        Ok(
            match (
                service.result().await?.as_str(),
                service.exec_main_status().await?,
            ) {
                ("exit-code", EXIT_EXEC) => "is not installed, or cannot be run".into(),
                ("exit-code", EXIT_FDS) => format!("could not be given its {PROGRESS_PIPE}"),
                ("exit-code", status) => format!("exited with status {status}"),
                ("timeout", _) => {
                    format!(
                        "did not finish in {}",
                        text::span(Duration::from_micros(service.timeout_start_u_sec().await?))
                    )
                }
                ("signal" | "core-dump", signal) => format!("was killed by signal {signal}"),
                (result, _) => format!("failed with the result {result}"),
            },
        )
    }

    /// Waits until the unit no longer runs. systemd itself ends it at its deadline.
    pub async fn finish(self, deadline: Duration) -> Result<Option<RunState>> {
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        let deadline = Instant::now() + deadline + STOP_DEADLINE * 3;
        loop {
            match self.state().await? {
                Some(RunState::Running) => {}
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
        ignore_absence(
            self.bus
                .systemd
                .stop_unit(self.unit.into(), "replace".into())
                .await
                .map(drop),
        )?;
        if self.finish(Duration::ZERO).await?.is_some() {
            ignore_absence(self.bus.systemd.reset_failed_unit(self.unit.into()).await)?;
        }
        Ok(())
    }

    /// What the program has written to `out` or `err`.
    pub fn output(self, stream: &str) -> String {
        super::text::read(self.output_path(stream)).unwrap_or_default()
    }

    fn output_path(self, stream: &str) -> PathBuf {
        PathBuf::from(format!("{OUTPUT_DIRECTORY}/{}.{stream}", self.unit))
    }

    /// A new file each time, which no earlier process has open. SELinux would not let a descriptor
    /// pass over D-Bus.
    fn new_output(self, stream: &str) -> Result<String> {
        let path = self.output_path(stream);
        let _ = fs::remove_file(&path);
        fs::File::create_new(&path).with_context(|| format!("creating {}", path.display()))?;
        Ok(path.display().to_string())
    }
}
