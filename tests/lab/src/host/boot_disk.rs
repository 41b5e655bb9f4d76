//! A container host's `/boot` on an XFS of its own, in an image file that GRUB's own code can read.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nix::mount::{MntFlags, umount2};

use crate::files::copy;
use crate::process::{Run, tool};
use crate::{Host, Kind};

/// The least that `mkfs.xfs` takes. The file is sparse.
const SIZE: u64 = 300 << 20;

/// Mounted until it is dropped.
pub struct BootDisk {
    image: PathBuf,
    mount_point: PathBuf,
}

impl Host {
    /// Moves `/boot` to such a disk, which takes a power cut. It needs XFS and loop devices in the machine's kernel.
    pub fn move_boot_to_xfs(&self) -> Result<BootDisk> {
        ensure!(
            self.lab.kind() == Kind::Container,
            "the lab cannot write to the disk of a virtual host"
        );
        self.power_off()?;
        let (image, mount_point, files) = (
            self.path("boot.xfs"),
            self.sysroot().join("boot"),
            self.path("boot-files"),
        );
        copy(&mount_point, &files)?;
        File::create(&image)
            .and_then(|file| file.set_len(SIZE))
            .context("making the disk of /boot")?;
        tool("mkfs.xfs").arg("-q").arg(&image).run()?;
        tool("mount")
            .args(["--types=xfs", "--options=loop"])
            .args([&image, &mount_point])
            .run()?;
        let disk = BootDisk {
            image,
            mount_point: mount_point.clone(),
        };
        copy(&files, &mount_point)?;
        // So that the files are in their places, and not only in the log.
        tool("mount")
            .arg("--options=remount,ro")
            .arg(&mount_point)
            .run()?;
        tool("mount")
            .arg("--options=remount,rw")
            .arg(&mount_point)
            .run()?;
        self.power_on()?;
        Ok(disk)
    }
}

impl BootDisk {
    /// What GRUB would read of a file below `/boot` if the host crashed now.
    pub fn read_as_grub(&self, path: &str) -> Result<String> {
        tool("grub-fstest")
            .arg(&self.image)
            .args(["cat", &format!("(loop0)/{path}")])
            .run()
    }
}

impl Drop for BootDisk {
    fn drop(&mut self) {
        // A frozen file system would outlast its last mount. This one is the disk's, as it is still mounted.
        let _ = tool("fsfreeze")
            .arg("--unfreeze")
            .arg(&self.mount_point)
            .run();
        let _ = umount2(&self.mount_point, MntFlags::MNT_DETACH);
    }
}
