//! A long-running program of the lab, with a cgroup and a log of its own. It outlives whoever starts it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};

use crate::Lab;
use crate::cgroup::Cgroup;
use crate::process::{Run, tail, wait_for};

#[derive(Clone, Debug)]
pub(crate) struct Service {
    lab: Lab,
    name: String,
}

impl Lab {
    pub(crate) fn service(&self, name: &str) -> Service {
        Service {
            lab: self.clone(),
            name: name.into(),
        }
    }
}

impl Service {
    /// Starts `program` in the control plane's network namespace, unless the service is running.
    pub fn start(
        &self,
        program: impl AsRef<OsStr>,
        configure: impl FnOnce(&mut Command),
    ) -> Result<()> {
        self.lab.ensure_up()?;
        if self.is_running() {
            return Ok(());
        }
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log_path());
        let log = log.with_context(|| format!("opening {}", self.log_path().display()))?;
        self.cgroup().create()?;
        let mut command = self.lab.in_network(&self.cgroup());
        command.args(["setsid", "--fork"]).arg(program);
        configure(&mut command);
        command
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let status = command
            .status()
            .with_context(|| format!("starting {}", self.name))?;
        ensure!(
            status.success(),
            "starting {} ended with {status}: {}",
            self.name,
            tail(&self.log(), 20)
        );
        Ok(())
    }

    pub fn kill(&self) -> Result<()> {
        self.lab.ensure_up()?;
        self.cgroup().destroy()
    }

    pub fn pid(&self) -> Option<u32> {
        self.cgroup().pids().pop()
    }

    pub fn is_running(&self) -> bool {
        self.cgroup().is_populated()
    }

    /// Waits for `check` to pass, and gives up at once if the service ends.
    pub fn wait_until<T>(&self, mut check: impl FnMut() -> Result<T>) -> Result<T> {
        let timeout = self.lab.kind().start_timeout();
        let waited = wait_for(&self.name, timeout, || {
            self.is_running().then(&mut check).transpose()
        });
        waited
            .and_then(|value| value.with_context(|| format!("{} is not running", self.name)))
            .map_err(|error| {
                anyhow!(
                    "{error:#}\nThe end of {}:\n{}",
                    self.log_path().display(),
                    tail(&self.log(), 20)
                )
            })
    }

    /// Waits for `url` to answer with success.
    pub fn wait_for_url(&self, url: &str) -> Result<()> {
        self.wait_until(|| {
            self.lab
                .curl()?
                .args(["--max-time", "5", url])
                .run()
                .map(drop)
        })
    }

    pub fn cgroup(&self) -> Cgroup {
        self.lab.cgroup().child(&self.name)
    }

    /// The output of every run so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    fn log_path(&self) -> PathBuf {
        self.lab.path(format!("logs/{}.log", self.name))
    }
}
