//! A container host as the lab sees it from outside: its directories, and the way in.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fake_bootc::Sysroot;

use super::boot::CAPABILITIES;
use crate::files::{copy, create_directory, write_tree};
use crate::process::tool;
use crate::setup::{host_tree, kubeadm_tree};
use crate::{Entry, Host, Kind, Model, REPOSITORY};

/// A working directory in `/proc` stays with its process, and never comes to mean a later one of that number. So the
/// process whose cgroup is checked here is the one whose namespaces are entered.
const PIN: &str =
    r#"cd "/proc/$1" && grep -q "^0::.*/$2\$" cgroup || exit 125; shift 3; exec "$@""#;
const NAMESPACES: [&str; 7] = [
    "mount=ns/mnt",
    "uts=ns/uts",
    "ipc=ns/ipc",
    "net=ns/net",
    "pid=ns/pid",
    "cgroup=ns/cgroup",
    "time=ns/time",
];
/// Forks into the host's PID namespace; without the last `exit`, the shell might skip the fork. nsenter would fork too,
/// but it stops for good when its child is stopped, as by a shutdown, and the host then never goes down.
const FORK: &str = r#"shift; (exec "$@"); exit"#;

impl Host {
    /// The directory that a container host sees as `/sysroot`, also while it is off.
    pub fn sysroot(&self) -> PathBuf {
        self.path("sysroot")
    }

    /// The directory that a container host sees as `/var`, also while it is off.
    pub fn var(&self) -> PathBuf {
        self.path("var")
    }

    /// Gives a container host a new client certificate. A running kubelet is restarted, since it would take minutes to
    /// notice a file that it did not write.
    pub fn replace_certificate(&self, lifetime: Duration) -> Result<()> {
        ensure!(
            self.lab.kind() == Kind::Container,
            "the lab cannot write to the disk of a virtual host"
        );
        self.write_certificate(&self.var(), lifetime)?;
        if self.is_on() {
            self.exec(&["systemctl", "try-restart", "kubelet.service"])?;
        }
        Ok(())
    }

    /// The Debian below this host's images.
    pub(super) fn base(&self) -> PathBuf {
        self.path("base")
    }
}

pub(super) fn install(
    host: &Host,
    Model {
        backend, systemd, ..
    }: Model,
) -> Result<()> {
    // Copying an installation is much quicker than pulling and unpacking the image again.
    let template = host.lab.path(format!("installed/{backend:?}"));
    if !template.exists() {
        let draft = tempfile::tempdir_in(host.lab.path(""))
            .context("making a directory for an installation")?;
        host.lab.with_network(|| {
            Sysroot::new(draft.path()).install(&format!("{REPOSITORY}:v1"), backend)
        })?;
        create_directory(&host.lab.path("installed"))?;
        fs::rename(draft.keep(), &template).context("keeping the installation")?;
    }
    copy(&template, &host.sysroot())?;
    let base = if host.lab.is_kubeadm() {
        kubeadm_tree()
    } else {
        host_tree(systemd)
    };
    write_tree(&host.path(""), &[Entry::symlink("base", base)])?;
    copy(&host.base().join("var"), &host.var())?;
    let etc = Sysroot::new(host.sysroot()).boot()?.etc_upper;
    host.write_identity(&etc)?;
    if host.is_control_plane() {
        host.configure_keepalived(&etc)?;
    }
    if host.lab.is_kubeadm() {
        return Ok(());
    }
    host.configure_kubelet(
        &etc,
        &host.var(),
        // The kubelet of 1.30 refuses `[none]`.
        concat!(
            include_str!("../../files/container/kubelet.yaml"),
            "enforceNodeAllocatable: []\n"
        ),
    )
}

pub(super) fn launch(host: &Host) -> Result<()> {
    host.supervisor().start(host.lab.binary("lab"), |command| {
        command
            .args(["supervise", &host.name()])
            .env("BOOTC_ROLLOUT_LAB", host.lab.name());
    })
}

pub(super) fn command(host: &Host) -> Result<Command> {
    let scope = host.boot_cgroup().child("payload/init.scope");
    let init = host.supervisor().wait_until(|| {
        scope
            .pids()
            .into_iter()
            .find(|pid| is_init(*pid))
            .context("it has no init")
    })?;
    let mut command = host.lab.clients()?.command();
    command.args([
        "/bin/sh",
        "-c",
        PIN,
        "sh",
        &init.to_string(),
        scope.name(),
        "--",
    ]);
    // It has the capabilities of the host's own processes, but for that to call reboot(2).
    let kept = CAPABILITIES
        .iter()
        .filter(|name| **name != "sys_boot")
        .map(|name| format!(",+{name}"));
    command.args([
        "setpriv",
        &format!("--bounding-set=-all{}", kept.collect::<String>()),
        "--",
    ]);
    command
        .arg("nsenter")
        .args(NAMESPACES.map(|namespace| format!("--{namespace}")));
    command.args(["--root=root", "--wd=root", "--no-fork", "--"]);
    command
        .args(["/bin/sh", "-c", FORK, "sh", "--"])
        .env("HOME", "/root");
    Ok(command)
}

pub(super) fn journalctl(host: &Host) -> Command {
    let mut journalctl = tool("journalctl");
    journalctl
        .arg("--directory")
        .arg(host.var().join("log/journal"));
    journalctl
}

/// systemd's children are in its cgroup too, for a moment after each fork.
fn is_init(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status
        .lines()
        .any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_command_runs_if_the_number_of_the_init_has_passed_to_another_process() {
        let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = cgroups
            .lines()
            .find_map(|line| line.strip_prefix("0::"))
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap();
        let run = |cgroup: &str| {
            let pid = std::process::id().to_string();
            Command::new("/bin/sh")
                .args(["-c", PIN, "sh", &pid, cgroup, "--", "true"])
                .status()
                .unwrap()
                .code()
        };
        assert_eq!(
            (
                run(&own.replace('\\', "\\\\")),
                run("node-1/boot/payload/init.scope")
            ),
            (Some(0), Some(125))
        );
    }
}
