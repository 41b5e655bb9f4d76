//! The sorts of virtual host.

use clap::ValueEnum;

/// What a virtual host boots from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Machine {
    /// OVMF, shim and GRUB from bootupd, and XFS with /boot inside the root
    Uefi,
    /// The same, enforcing Fedora's policy, with the agent from the RPM
    Selinux,
    /// OVMF, systemd-boot, and bootc's composefs backend on ext4
    Composefs,
    /// SeaBIOS and GRUB, with /boot on an ext4 partition of its own
    Bios,
}

impl Machine {
    /// As `--machine` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uefi => "uefi",
            Self::Selinux => "selinux",
            Self::Composefs => "composefs",
            Self::Bios => "bios",
        }
    }
}
