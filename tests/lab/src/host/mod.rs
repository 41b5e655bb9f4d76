//! One host, of either kind: its power switch, and commands on it.

mod boot;
mod boot_disk;
mod container;
mod disk;
mod identity;
mod installer;
mod machine;
mod qemu;

use std::path::PathBuf;
use std::process::Command;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use fake_bootc::Backend;

pub use self::boot_disk::BootDisk;
pub use self::disk::CutDisk;
pub use self::machine::Machine;
use crate::Lab;
use crate::files::{list, read, write};
use crate::limits::HOSTS_PER_CORE;
use crate::process::{Run, START_TIMEOUT, wait_for};
use crate::service::Service;

/// What the hosts of a lab are. One lab has one kind, since they boot different images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// systemd-nspawn, with the stand-in for bootc.
    Container,
    /// QEMU, with the real bootc.
    Virtual { machine: Machine, kvm: bool },
}

/// How a host differs from the others in its lab.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Model {
    /// Of a container host.
    pub backend: Backend,
    /// Of a container host.
    pub systemd: Systemd,
    /// Of a virtual host with UEFI and GRUB.
    pub secure_boot: bool,
}

/// The oldest version that the agent supports, from Debian 12, and that of Debian 13.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Systemd {
    V252,
    V257,
}

#[derive(Clone, Debug)]
pub struct Host {
    pub(crate) lab: Lab,
    pub(crate) number: usize,
}

impl Kind {
    /// How many container hosts cost the machine as much as one of these.
    pub fn weight(self) -> usize {
        if self == Self::Container {
            1
        } else {
            HOSTS_PER_CORE
        }
    }

    /// Enough for any start on a busy machine.
    pub(crate) fn start_timeout(self) -> Duration {
        if self == Self::Container {
            START_TIMEOUT
        } else {
            START_TIMEOUT * 4
        }
    }
}

impl Model {
    /// The ostree backend, under the systemd that `BOOTC_ROLLOUT_LAB_SYSTEMD` names, or 257.
    pub fn from_env() -> Result<Self> {
        let version = crate::variable("BOOTC_ROLLOUT_LAB_SYSTEMD").unwrap_or("257".into());
        Ok(Self::ostree(
            version.parse().context("BOOTC_ROLLOUT_LAB_SYSTEMD")?,
        ))
    }

    pub fn ostree(systemd: Systemd) -> Self {
        Self {
            backend: Backend::Ostree,
            systemd,
            secure_boot: false,
        }
    }

    pub fn with_secure_boot(self) -> Self {
        Self {
            secure_boot: true,
            ..self
        }
    }

    pub fn composefs(self) -> Self {
        Self {
            backend: Backend::Composefs,
            ..self
        }
    }
}

impl FromStr for Systemd {
    type Err = anyhow::Error;

    fn from_str(version: &str) -> Result<Self> {
        match version {
            "252" => Ok(Self::V252),
            "257" => Ok(Self::V257),
            _ => bail!("the lab has systemd 252 and 257, and not {version:?}"),
        }
    }
}

impl Lab {
    /// The host `node-N`.
    pub fn host(&self, name: &str) -> Result<Host> {
        let hosts = self.hosts()?;
        let count = hosts.len();
        let host = hosts.into_iter().find(|host| host.name() == name);
        host.with_context(|| {
            format!("there is no host {name:?}; the lab has {count}, named from node-1 on")
        })
    }

    pub fn hosts(&self) -> Result<Vec<Host>> {
        self.ensure_up()?;
        let names = list(&self.path("hosts"))?;
        let mut numbers: Vec<usize> = names
            .iter()
            .filter_map(|name| name.strip_prefix("node-")?.parse().ok())
            .collect();
        numbers.sort_unstable();
        Ok(numbers
            .into_iter()
            .map(|number| Host {
                lab: self.clone(),
                number,
            })
            .collect())
    }

    pub fn kind(&self) -> Kind {
        let name = read(&self.path("machine")).unwrap_or_default();
        match Machine::from_str(&name, false) {
            Ok(machine) => Kind::Virtual {
                machine,
                kvm: self.path("kvm").exists(),
            },
            Err(_) => Kind::Container,
        }
    }

    pub(crate) fn set_kind(&self, kind: Kind) -> Result<()> {
        let Kind::Virtual { machine, kvm } = kind else {
            return Ok(());
        };
        if kvm {
            write(&self.path("kvm"), "")?;
        }
        write(&self.path("machine"), machine.name())
    }
}

impl Host {
    pub fn name(&self) -> String {
        format!("node-{}", self.number)
    }

    /// Runs a command as root and returns its stdout.
    pub fn exec(&self, command: &[&str]) -> Result<String> {
        self.command()?
            .args(command)
            .run()
            .with_context(|| format!("on {}", self.name()))
    }

    /// Runs a shell script that stops at its first failure.
    pub fn sh(&self, script: &str) -> Result<String> {
        self.exec(&["sh", "-ec", script])
    }

    /// Writes a file, and makes its directory. Only `/etc`, `/var` and a container's `/sysroot` outlast a reboot.
    pub fn write(&self, path: &str, content: &str) -> Result<()> {
        let script = r#"mkdir -p "$(dirname "$1")"; cat >"$1""#;
        self.command()?
            .args(["sh", "-ec", script, "sh", path])
            .run_with(content)
            .map(drop)
    }

    /// A command whose arguments are a program to run on the host. If the host is between two boots, this waits.
    pub fn command(&self) -> Result<Command> {
        ensure!(
            self.is_on(),
            "{0} is off; start it with `cargo lab power {0} on`",
            self.name()
        );
        match self.lab.kind() {
            Kind::Container => container::command(self),
            Kind::Virtual { .. } => qemu::command(self),
        }
    }

    pub fn boot_id(&self) -> Result<String> {
        Ok(self
            .exec(&["cat", "/proc/sys/kernel/random/boot_id"])?
            .trim()
            .into())
    }

    /// How many times the host has started, the first included.
    pub fn boots(&self) -> Result<usize> {
        Ok(self.booted_tags()?.len())
    }

    /// The tags under which the images of all boots were pushed, in the order of the boots.
    pub fn booted_tags(&self) -> Result<Vec<String>> {
        Ok(read(&self.path("boots"))?.lines().map(Into::into).collect())
    }

    /// The tag under which the image of the latest boot was pushed.
    pub fn booted_tag(&self) -> Result<String> {
        self.booted_tags()?
            .pop()
            .context("the host has never started")
    }

    /// The journal of all boots, of one unit or of all. A container's can be read while it is off.
    pub fn journal(&self, unit: Option<&str>) -> Result<String> {
        let mut journalctl = match self.lab.kind() {
            Kind::Container => container::journalctl(self),
            Kind::Virtual { .. } => qemu::journalctl(self)?,
        };
        journalctl.args(["--no-pager", "--quiet", "--output=short-precise"]);
        journalctl
            .args(unit.map(|unit| format!("--unit={unit}")))
            .run()
    }

    /// What the host has written to its console.
    pub fn console(&self) -> String {
        self.supervisor().log()
    }

    pub fn is_on(&self) -> bool {
        self.supervisor().is_running()
    }

    /// Ends the host at once, with no shutdown. A virtual one loses what it had not synced.
    pub fn power_off(&self) -> Result<()> {
        self.supervisor().kill()
    }

    /// Starts the host unless it is on, and waits until its logind runs.
    pub fn power_on(&self) -> Result<()> {
        self.launch()?;
        self.wait_for_systemd()
    }

    /// Reboots through logind, and waits until the new boot's logind runs.
    pub fn reboot(&self) -> Result<()> {
        let before = self.boots()?;
        // The shutdown may kill systemctl before it can exit.
        let output = self
            .command()?
            .args(["systemctl", "reboot"])
            .output()
            .context("running systemctl")?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.code() != Some(1),
            "{} refused to reboot: {stderr}",
            self.name()
        );
        wait_for(
            &format!("{} to reboot", self.name()),
            self.lab.kind().start_timeout(),
            || {
                ensure!(self.boots()? > before, "it has not started again");
                Ok(())
            },
        )?;
        self.wait_for_systemd()
    }

    /// Makes the host's disk: `v1` as its first deployment, and its identity in `/etc` and `/var`.
    pub(crate) fn install(&self, model: Model) -> Result<()> {
        write(&self.path("boots"), "")?;
        match self.lab.kind() {
            Kind::Container => container::install(self, model),
            Kind::Virtual { machine, .. } => disk::install(self, machine, model),
        }
    }

    pub(crate) fn launch(&self) -> Result<()> {
        match self.lab.kind() {
            Kind::Container => container::launch(self),
            Kind::Virtual { .. } => qemu::launch(self),
        }
    }

    pub(crate) fn wait_for_systemd(&self) -> Result<()> {
        // Not `is-system-running`: a bad image may never finish starting.
        let check = ["systemctl", "is-active", "systemd-logind.service"];
        self.supervisor().wait_until(|| self.exec(&check).map(drop))
    }

    pub(crate) fn supervisor(&self) -> Service {
        self.lab.service(&self.name())
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.lab.path("hosts").join(self.name()).join(relative)
    }
}
