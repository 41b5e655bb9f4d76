//! The installed disk, of which each virtual host gets a copy. It is kept until the image `v1` changes.
//!
//! No loop device or block device of the machine is involved in making it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::qemu;
use crate::files::{copy, list, remove_directory, sha256, write, write_tree};
use crate::process::{Run, tail, tool, wait_for};
use crate::setup::{CACHE, cached, in_tree, lock_named, system_tree};
use crate::{Entry, Host, Machine, REPOSITORY, limits};

const UNIT: &str = include_str!("../../files/virtual/lab-install.service");
const DEPLOY: &str = include_str!("../../files/virtual/deploy.sh");
const DISK: &str = include_str!("../../files/virtual/disk.sh");

const DISK_SIZE: u64 = 6 << 30;
const INSTALL_TIMEOUT: Duration = Duration::from_secs(3600);
/// A lab's link to the directory of the disk that it uses.
const IN_USE: &str = "installed";

const KERNEL_ARGUMENTS: [&str; 9] = [
    "console=ttyS0",
    "quiet",
    "net.ifnames=0",
    // Under load, a timer can seem dead, and a partition can appear after the 90 s that systemd waits by default.
    "no_timer_check",
    "systemd.default_device_timeout_sec=600",
    // These save time under emulation.
    "mitigations=off",
    "norandmaps",
    "init_on_alloc=0",
    "cryptomgr.notests",
];

/// Installs `v1` unless that is cached, and returns the path of the raw disk. The installer borrows `host`'s address.
pub(super) fn installed_disk(host: &Host, machine: Machine) -> Result<PathBuf> {
    let lab = &host.lab;
    let options = options(machine);
    let recipe = [
        lab.first_image()?.as_str(),
        UNIT,
        DEPLOY,
        DISK,
        &options.join(" "),
    ]
    .join("\n");
    write(&lab.path("disk-recipe"), recipe)?;
    let prefix = format!("disk-{}-", machine.name());
    let name = format!("{prefix}{:.12}", sha256(&lab.path("disk-recipe"))?);
    let directory = Path::new(CACHE).join(name);

    let _lock = lock_named(&format!("lock-{}", machine.name()))?;
    write_tree(&lab.path(""), &[Entry::symlink(IN_USE, &directory)])?;
    remove_unused(&prefix)?;
    let doing = format!(
        "installing a disk for {}, which takes minutes",
        machine.name()
    );
    cached(&directory, &doing, |directory| {
        let work =
            tempfile::tempdir_in(lab.path("")).context("making a directory to install in")?;
        match machine {
            Machine::Bios => deploy(host, &options, work.path(), directory),
            _ => install_to_disk(host, &options, work.path(), &directory.join("disk")),
        }
    })?;
    Ok(directory.join("disk"))
}

/// Those of the bootc command that installs.
fn options(machine: Machine) -> Vec<String> {
    let own: &[&str] = match machine {
        Machine::Uefi => &["--filesystem=xfs"],
        // Debian's kernel would take AppArmor.
        Machine::Selinux => &["--filesystem=xfs", "--karg=security=selinux"],
        Machine::Composefs => &[
            "--filesystem=ext4",
            "--composefs-backend",
            "--bootloader=systemd",
        ],
        Machine::Bios => &[],
    };
    let arguments = KERNEL_ARGUMENTS.map(|argument| format!("--karg={argument}"));
    own.iter()
        .map(ToString::to_string)
        .chain(arguments)
        .collect()
}

fn remove_unused(prefix: &str) -> Result<()> {
    let in_use =
        Vec::from_iter(limits::labs().filter_map(|lab| fs::read_link(lab.path(IN_USE)).ok()));
    for name in list(Path::new(CACHE))? {
        let directory = Path::new(CACHE).join(&name);
        if name.starts_with(prefix) && !in_use.contains(&directory) {
            remove_directory(&directory)?;
        }
    }
    Ok(())
}

/// Boots the image's own files in a virtual machine, whose bootc installs `v1` from the registry.
fn install_to_disk(host: &Host, options: &[String], work: &Path, disk: &Path) -> Result<()> {
    let root = installer_root(host, options, work)?;
    File::create(disk)
        .and_then(|file| file.set_len(DISK_SIZE))
        .with_context(|| format!("making {}", disk.display()))?;
    let modules = system_tree(&host.lab).join("usr/lib/modules");
    let kernel = modules.join(
        list(&modules)?
            .pop()
            .context("the base system has no kernel")?,
    );
    // bootc labels the new system's files by that system's policy, though the installer runs without SELinux.
    let arguments = "root=/dev/vda rw systemd.unit=lab-install.service panic=1";
    let mut settings = vec![
        ("kernel", kernel.join("vmlinuz").display().to_string()),
        ("initrd", kernel.join("initramfs.img").display().to_string()),
        (
            "append",
            format!("{arguments} {}", KERNEL_ARGUMENTS.join(" ")),
        ),
        ("action", "reboot=shutdown".into()),
    ];
    settings.extend(qemu::drive("root", &root, "raw", ""));
    settings.extend(qemu::drive("disk", disk, "raw", ""));

    let installer = host.lab.service("installer");
    qemu::start(host, &installer, settings)?;
    let ended = wait_for("the installer to end", INSTALL_TIMEOUT, || {
        ensure!(!installer.is_running(), "it still runs");
        Ok(())
    });
    installer.kill()?;
    let log = installer.log();
    ensure!(
        log.contains("Installation complete!"),
        "bootc has not installed the image:\n{}",
        tail(&log, 30)
    );
    ended
}

/// Makes the installer's root file system in `work`, and returns its path.
fn installer_root(host: &Host, options: &[String], work: &Path) -> Result<PathBuf> {
    let (tree, root) = (work.join("tree"), work.join("root"));
    copy(&system_tree(&host.lab), &tree)?;
    copy(&host.lab.path("system"), &tree)?;
    let options = format!(
        "OPTIONS=--source-imgref=docker://{REPOSITORY}:v1 {}\n",
        options.join(" ")
    );
    let entries = [
        Entry::file("etc/systemd/system/lab-install.service", UNIT),
        Entry::file("etc/lab/install.env", options),
        Entry::file("etc/lab/host.env", format!("ADDRESS={}\n", host.address())),
        Entry::mask("lab-announce.service"),
    ];
    write_tree(&tree, &entries)?;
    let mut mke2fs = tool("mke2fs");
    mke2fs.args(["-q", "-t", "ext4", "-O", "^has_journal", "-d"]);
    mke2fs.arg(&tree).arg(&root).arg("3G").run()?;
    remove_directory(&tree)?;
    Ok(root)
}

/// `bootc install to-disk` gives `/boot` no partition of its own, so this disk is made from directories.
fn deploy(host: &Host, options: &[String], work: &Path, directory: &Path) -> Result<()> {
    let script = |text: &str| -> Result<Command> {
        let mut bwrap = host.lab.command("bwrap")?;
        in_tree(&mut bwrap, &system_tree(&host.lab), false);
        bwrap.arg("--bind").arg(work).arg("/mnt");
        bwrap.arg("--bind").arg(directory).arg("/media");
        bwrap.args(["--", "sh", "-ec", text, "sh"]);
        Ok(bwrap)
    };
    script(DEPLOY)?
        .arg(format!("{REPOSITORY}:v1"))
        .args(options)
        .run()
        .context("deploying the image v1")?;
    script(DISK)?.run().context("writing the disk").map(drop)
}
