//! A virtual host's own storage: its changes to the installed disk, its firmware, and its identity.

use std::fs;

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

use super::installer::installed_disk;
use crate::files::{copy, remove_directory};
use crate::process::{Run, tool};
use crate::setup::firmware;
use crate::{Host, Kind, Machine, Model, oci};

/// A virtual host's disk as a power cut would have left it.
#[derive(Debug)]
pub struct CutDisk(TempPath);

impl Host {
    /// What a power cut at this moment would leave of a virtual host's disk. The host runs on.
    pub fn disk_after_a_cut(&self) -> Result<CutDisk> {
        ensure!(
            self.lab.kind() != Kind::Container,
            "a container host has no disk"
        );
        let file =
            tempfile::NamedTempFile::new_in(self.path("")).context("making a file for a disk")?;
        let saved = file.into_temp_path();
        // QEMU flushes nothing as it stands still, just as when it is killed.
        self.supervisor()
            .cgroup()
            .while_frozen(|| copy(&self.path("disk"), &saved))?;
        Ok(CutDisk(saved))
    }

    /// Cuts the power, and gives the host that disk in the place of its own.
    pub fn power_off_with(&self, disk: CutDisk) -> Result<()> {
        self.power_off()?;
        fs::rename(&disk.0, self.path("disk")).context("replacing the disk")
    }
}

pub(super) fn install(host: &Host, machine: Machine, model: Model) -> Result<()> {
    install_firmware(host, machine, model)?;
    tool("qemu-img")
        .args(["create", "-f", "qcow2", "-F", "raw", "-b"])
        .arg(installed_disk(host, machine)?)
        .arg(host.path("disk"))
        .run()?;

    // lab-identity.service unpacks this in the first boot.
    let identity = host.path("identity");
    let (etc, var) = (identity.join("etc"), identity.join("var"));
    host.write_identity(&etc)?;
    host.configure_kubelet(&etc, &var, "cgroupDriver: systemd\n")?;
    // systemd has made its own by then.
    fs::remove_file(etc.join("machine-id")).context("leaving out the machine ID")?;
    oci::archive(&identity, &host.path("identity.tar"))?;
    remove_directory(&identity)
}

fn install_firmware(host: &Host, machine: Machine, model: Model) -> Result<()> {
    ensure!(
        !model.secure_boot || matches!(machine, Machine::Uefi | Machine::Selinux),
        "the boot loader of {} is not signed for Secure Boot",
        machine.name()
    );
    if machine == Machine::Bios {
        return Ok(());
    }
    let (code, variables) = if model.secure_boot {
        ("OVMF_CODE_4M.secboot.fd", "OVMF_VARS_4M.snakeoil.fd")
    } else {
        ("OVMF_CODE_4M.fd", "OVMF_VARS_4M.fd")
    };
    copy(&firmware(code), &host.path("firmware"))?;
    copy(&firmware(variables), &host.path("firmware-variables"))
}
