//! One host: its installation, its power switch, and commands on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use fake_bootc::{Backend, Sysroot};
use serde_json::json;

use crate::files::{copy, create_directory, list, read, write, write_tree};
use crate::pki::YEAR;
use crate::process::{Run, START_TIMEOUT, tool, wait_for};
use crate::service::Service;
use crate::setup::host_tree;
use crate::{Entry, Lab, REPOSITORY};

const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/// Forks into the host's PID namespace; without the last `exit`, the shell might skip the fork. nsenter would fork too,
/// but it stops for good when its child is stopped, as by a shutdown, and the host then never goes down.
const FORK: &str = r#"shift; (exec "$@"); exit"#;

#[derive(Clone, Debug)]
pub struct Host {
    pub(crate) lab: Lab,
    pub(crate) number: usize,
}

impl Lab {
    /// The host `node-N`.
    pub fn host(&self, name: &str) -> Result<Host> {
        let hosts = self.hosts()?;
        let count = hosts.len();
        let host = hosts.into_iter().find(|host| host.name() == name);
        host.with_context(|| format!("there is no host {name:?}; the lab has {count}, named from node-1 on"))
    }

    pub fn hosts(&self) -> Result<Vec<Host>> {
        self.ensure_up()?;
        let names = list(&self.path("hosts"))?;
        let mut numbers: Vec<usize> =
            names.iter().filter_map(|name| name.strip_prefix("node-")?.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers.into_iter().map(|number| Host { lab: self.clone(), number }).collect())
    }
}

impl Host {
    pub fn name(&self) -> String {
        format!("node-{}", self.number)
    }

    /// Runs a command as root and returns its stdout.
    pub fn exec(&self, command: &[&str]) -> Result<String> {
        self.command()?.args(command).run().with_context(|| format!("on {}", self.name()))
    }

    /// Runs a shell script that stops at its first failure.
    pub fn sh(&self, script: &str) -> Result<String> {
        self.exec(&["sh", "-ec", script])
    }

    /// Writes a file, and makes its directory. Only `/etc`, `/var` and `/sysroot` outlast a reboot.
    pub fn write(&self, path: &str, content: &str) -> Result<()> {
        let script = r#"mkdir -p "$(dirname "$1")"; cat >"$1""#;
        self.command()?.args(["sh", "-ec", script, "sh", path]).run_with(content).map(drop)
    }

    /// A command whose arguments are a program to run on the host. If the host is between two boots, this waits.
    pub fn command(&self) -> Result<Command> {
        let init = self.init()?;
        let mut command = self.lab.clients()?.command();
        // `--all` would skip a namespace that it cannot open, and the command must never run on the machine itself.
        command.args(["nsenter", "--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", "--time"]);
        command.args(["--root", "--wd", "--no-fork", &format!("--target={init}"), "--"]);
        command.args(["/bin/sh", "-c", FORK, "sh", "--"]).env("HOME", "/root");
        Ok(command)
    }

    /// The directory that the host sees as `/sysroot`, also while it is off.
    pub fn sysroot(&self) -> PathBuf {
        self.path("sysroot")
    }

    /// The directory that the host sees as `/var`, also while it is off.
    pub fn var(&self) -> PathBuf {
        self.path("var")
    }

    pub fn boot_id(&self) -> Result<String> {
        Ok(read(Path::new(&format!("/proc/{}/root/proc/sys/kernel/random/boot_id", self.init()?)))?.trim().into())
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
        self.booted_tags()?.pop().context("the host has never started")
    }

    /// The journal of all boots, of one unit or of all. It can be read while the host is off.
    pub fn journal(&self, unit: Option<&str>) -> Result<String> {
        let mut journalctl = tool("journalctl");
        journalctl.args(["--no-pager", "--quiet", "--output=short-precise", "--directory"]);
        journalctl.arg(self.var().join("log/journal")).args(unit.map(|unit| format!("--unit={unit}"))).run()
    }

    pub fn is_on(&self) -> bool {
        self.supervisor().is_running()
    }

    /// Kills every process of the host at once, with no shutdown.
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
        let before = self.boot_id()?;
        // The shutdown may kill systemctl before it can exit.
        let output = self.command()?.args(["systemctl", "reboot"]).output().context("running systemctl")?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.code() != Some(1), "{} refused to reboot: {stderr}", self.name());
        wait_for(&format!("{} to reboot", self.name()), START_TIMEOUT, || {
            ensure!(self.boot_id()? != before, "it has not shut down");
            Ok(())
        })?;
        self.wait_for_systemd()
    }

    /// Gives the node a new client certificate, as a rotation does: a new file, and the link swapped in one step.
    /// A running kubelet is restarted, since it would take minutes to notice a file that it did not write.
    pub fn replace_certificate(&self, lifetime: Duration) -> Result<()> {
        self.write_certificate(lifetime)?;
        if self.is_on() {
            self.exec(&["systemctl", "try-restart", "kubelet.service"])?;
        }
        Ok(())
    }

    /// Makes the host's disk: `v1` as its first deployment, and its identity in `/etc` and `/var`.
    pub(crate) fn install(&self, backend: Backend) -> Result<()> {
        // Copying an installation is much quicker than pulling and unpacking the image again.
        let template = self.lab.path(format!("installed/{backend:?}"));
        if !template.exists() {
            create_directory(&template)?;
            self.lab.with_network(|| Sysroot::new(&template).install(&format!("{REPOSITORY}:v1"), backend))?;
        }
        copy(&template, &self.sysroot())?;

        let name = self.name();
        let user = json!({"client-certificate": CERTIFICATE, "client-key": CERTIFICATE});
        let addresses =
            json!({"type": "host-local", "dataDir": "/run/cni", "subnet": format!("10.78.{}.0/24", self.number)});
        let pods = json!({"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": addresses}]});
        let etc = Sysroot::new(self.sysroot()).boot()?.etc_upper;
        let entries = [
            Entry::file("hostname", format!("{name}\n")),
            Entry::file("hosts", format!("127.0.0.1 localhost\n{} {name}\n", self.address())),
            Entry::file("machine-id", read(Path::new("/proc/sys/kernel/random/uuid"))?.replace('-', "")),
            Entry::file("lab/host.env", format!("ADDRESS={}\n", self.address())),
            Entry::file("cni/net.d/10-lab.conflist", pods.to_string()),
            Entry::file("kubernetes/kubelet.conf", self.lab.kubeconfig_text(&user)?),
            Entry::file("kubernetes/pki/ca.crt", read(&self.lab.path("pki/ca.crt"))?),
        ];
        write_tree(&etc, &entries)?;
        create_directory(&etc.join("kubernetes/manifests"))?;

        copy(&host_tree().join("var"), &self.var())?;
        write(&self.var().join("lib/kubelet/config.yaml"), include_str!("../files/kubelet.yaml"))?;
        write(&self.path("boots"), "")?;
        self.write_certificate(YEAR)
    }

    pub(crate) fn launch(&self) -> Result<()> {
        self.supervisor().start(self.lab.binary("lab"), |command| {
            command.args(["supervise", &self.name()]).env("BOOTC_ROLLOUT_LAB", self.lab.name());
        })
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

    /// The host's process 1, as this machine numbers it.
    fn init(&self) -> Result<u32> {
        ensure!(self.is_on(), "{0} is off; start it with `cargo lab power {0} on`", self.name());
        let scope = self.boot_cgroup().child("payload/init.scope");
        self.supervisor().wait_until(|| scope.pids().into_iter().find(|pid| is_init(*pid)).context("it has no init"))
    }

    fn write_certificate(&self, lifetime: Duration) -> Result<()> {
        let directory = self.var().join("lib/kubelet/pki");
        let name = format!("kubelet-client-{}.pem", SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis());
        let certificate = self.lab.node_certificate(&self.name(), lifetime)?;
        write_tree(&directory, &[Entry::file(&name, certificate), Entry::symlink("next", &name)])?;
        fs::rename(directory.join("next"), directory.join("kubelet-client-current.pem"))
            .with_context(|| format!("replacing the certificate of {}", self.name()))
    }
}

/// systemd's children are in its cgroup too, for a moment after each fork.
fn is_init(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
}
