//! A container host's firmware and bootloader. Both run as processes of their own, from the lab's copy of its binary.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fake_bootc::{BASE_LAYERS, Sysroot};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::time::{ClockId, clock_gettime};

use crate::Host;
use crate::cgroup::Cgroup;
use crate::files::{create_directory, mount_tmpfs, read, remove_directory, write};
use crate::image::TAG_FILE;
use crate::process::tool;

/// How nspawn says that its container asked for a reboot.
const REBOOT_STATUS: i32 = 133;

/// The fourteen that containerd gives every pod, then those that systemd, the kubelet and the agent's unit need. In a
/// PID namespace, `sys_boot` ends only that namespace.
#[rustfmt::skip]
pub(super) const CAPABILITIES: [&str; 19] = [
    "audit_write", "chown", "dac_override", "fowner", "fsetid", "kill", "mknod", "net_bind_service", "net_raw",
    "setfcap", "setgid", "setpcap", "setuid", "sys_chroot",
    "dac_read_search", "net_admin", "sys_admin", "sys_boot", "sys_ptrace",
];
/// What else nspawn would grant.
const DROPPED: &str = "CAP_AUDIT_CONTROL,CAP_IPC_OWNER,CAP_LEASE,CAP_LINUX_IMMUTABLE,CAP_NET_BROADCAST,CAP_SYS_NICE,\
    CAP_SYS_RESOURCE,CAP_SYS_TTY_CONFIG";
/// The room for what a boot writes outside `/etc`, `/var` and systemd's own tmpfs mounts.
const SCRATCH_SIZE: u64 = 64 << 20;

impl Host {
    /// Boots the host, and again after each reboot, until it shuts down.
    #[doc(hidden)]
    pub fn supervise(&self) -> Result<()> {
        let cgroup = self.boot_cgroup();
        loop {
            cgroup.create()?;
            let mut boot = cgroup.command();
            boot.arg(self.lab.binary("lab"))
                .args(["boot", &self.name()])
                .env("BOOTC_ROLLOUT_LAB", self.lab.name());
            let status = boot.status().context("starting the bootloader")?;
            cgroup.destroy()?;
            eprintln!("lab: the boot ended with {status}");
            if status.code() != Some(REBOOT_STATUS) {
                return Ok(());
            }
        }
    }

    /// Assembles the host's root and becomes its nspawn. The mounts and the network belong to this process, so they
    /// end with the boot, however that ends.
    #[doc(hidden)]
    pub fn boot(&self) -> Result<Infallible> {
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET)
            .context("making the host's namespaces")?;
        mount(
            None::<&str>,
            "/",
            None::<&str>,
            MsFlags::MS_REC | MsFlags::MS_PRIVATE,
            None::<&str>,
        )
        .context("making the host's mounts private")?;
        self.plug_in()?;
        let (root, arguments) = self.mount_root()?;
        // nspawn keeps files here under the host's name, which other labs use too.
        mount_tmpfs(Path::new("/run"), SCRATCH_SIZE)?;

        // A time namespace lets the host's uptime begin at its boot.
        let mut command = tool("unshare");
        command.arg("--time");
        for (option, clock) in [
            ("monotonic", ClockId::CLOCK_MONOTONIC),
            ("boottime", ClockId::CLOCK_BOOTTIME),
        ] {
            command.arg(format!("--{option}=-{}", clock_gettime(clock)?.tv_sec()));
        }
        // nspawn's own filter allows a list of system calls, without those for modules, kexec, swap and clocks.
        // runc needs BPF to confine a pod's devices.
        command
            .args([
                "systemd-nspawn",
                "--boot",
                "--quiet",
                "--register=no",
                "--keep-unit",
                "--settings=no",
            ])
            .args([
                "--network-namespace-path=/proc/self/ns/net",
                "--console=read-only",
                "--system-call-filter=bpf",
            ])
            .arg(format!(
                "--capability=CAP_{}",
                CAPABILITIES.join(",CAP_").to_uppercase()
            ))
            .arg(format!("--drop-capability={DROPPED}"))
            .args(["--resolv-conf=off", "--timezone=off", "--link-journal=no"])
            .arg(format!("--machine={}", self.name()))
            .arg(format!("--directory={}", root.display()))
            .arg(format!("--bind={}:/var", self.var().display()))
            .arg(format!("--bind={}:/sysroot", self.sysroot().display()))
            // The stand-in assembles the root of a soft reboot from these.
            .arg(format!(
                "--bind-ro={}:{BASE_LAYERS}/0",
                self.lab.path("system").display()
            ))
            .arg(format!(
                "--bind-ro={}:{BASE_LAYERS}/1",
                self.base().display()
            ))
            // In a container, systemd takes its own arguments for the kernel's. The rest is about a kernel and an initramfs.
            .args(
                arguments
                    .split(' ')
                    .filter(|argument| argument.starts_with("bootc_rollout.")),
            )
            .env("SYSTEMD_NSPAWN_UNIFIED_HIERARCHY", "1")
            .env("SYSTEMD_NSPAWN_API_VFS_WRITABLE", "network");
        Err(command.exec()).context("starting systemd-nspawn")
    }

    pub(crate) fn boot_cgroup(&self) -> Cgroup {
        self.supervisor().cgroup().child("boot")
    }

    /// Returns it with what the boot loader adds to the kernel's arguments.
    fn mount_root(&self) -> Result<(PathBuf, String)> {
        let deployment = Sysroot::new(self.sysroot()).boot()?;
        let tag = read(&deployment.tree.join(TAG_FILE)).unwrap_or("unknown\n".into());
        eprintln!("lab: booting {}", tag.trim());
        write(&self.path("boots"), read(&self.path("boots"))? + &tag)?;

        let scratch = self.path("boot");
        mount_tmpfs(&scratch, SCRATCH_SIZE)?;
        let root = scratch.join("root");
        let layers = [deployment.tree, self.lab.path("system"), self.base()];
        mount_overlay(
            &layers,
            &scratch.join("upper"),
            &scratch.join("work"),
            &root,
        )?;
        // After a power cut, the kernel may not be done with the last boot's work directory.
        remove_directory(&deployment.etc_work)?;
        let etc = layers.map(|layer| layer.join("etc"));
        mount_overlay(
            &etc,
            &deployment.etc_upper,
            &deployment.etc_work,
            &root.join("etc"),
        )?;
        Ok((root, deployment.arguments))
    }
}

fn mount_overlay(layers: &[PathBuf], upper: &Path, work: &Path, target: &Path) -> Result<()> {
    [upper, work, target]
        .into_iter()
        .try_for_each(create_directory)?;
    let lower = layers
        .iter()
        .map(|layer| layer.display().to_string())
        .collect::<Vec<_>>()
        .join(":");
    // The stand-in copies upper directories between deployments, so they must not refer to their lower ones.
    let options = format!(
        "lowerdir={lower},upperdir={},workdir={},index=off,metacopy=off",
        upper.display(),
        work.display()
    );
    mount(
        Some("overlay"),
        target,
        Some("overlay"),
        MsFlags::empty(),
        Some(options.as_str()),
    )
    .with_context(|| format!("mounting an overlay on {} with {options}", target.display()))
}
