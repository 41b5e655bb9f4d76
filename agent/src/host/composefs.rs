//! A view of the images of bootc's composefs backend, whose files can be seen only in a mount.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::mount::{MntFlags, umount2};

use super::{BOOTC, status};

/// The host's mounts propagate into the agent's sandbox.
const MOUNTS: &str = "/run/bootc-rollout/images";
const MOUNT_TRIES: usize = 3;
const MOUNT_PAUSE: Duration = Duration::from_millis(500);

pub fn tree(verity: &str) -> PathBuf {
    Path::new(MOUNTS).join(verity)
}

/// Mounts the image for reading, unless it is mounted. A staged one that cannot be mounted is
/// deleted, so a failure is not believed at once.
pub fn mount(verity: &str) -> Result<()> {
    for _ in 1..MOUNT_TRIES {
        if try_to_mount(verity).is_ok() {
            return Ok(());
        }
        thread::sleep(MOUNT_PAUSE);
    }
    try_to_mount(verity)
}

fn try_to_mount(verity: &str) -> Result<()> {
    let tree = tree(verity);
    if tree.join("usr").is_dir() {
        return Ok(());
    }
    fs::create_dir_all(&tree).with_context(|| format!("creating {}", tree.display()))?;
    let mut bootc = Command::new(BOOTC);
    bootc.args(["internals", "cfs", "--system", "mount", verity]);
    let output = bootc.arg(&tree).output().context("running bootc")?;
    ensure!(
        output.status.success(),
        "bootc did not mount an image: {}",
        status::error(&String::from_utf8_lossy(&output.stderr))
    );
    Ok(())
}

pub fn unmount_all_but(kept: &[String]) -> Result<()> {
    let listed = match fs::read_dir(MOUNTS) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        listed => listed.with_context(|| format!("listing {MOUNTS}"))?,
    };
    for directory in listed {
        let path = directory?.path();
        if kept.iter().any(|verity| path.ends_with(verity)) {
            continue;
        }
        match umount2(&path, MntFlags::MNT_DETACH) {
            // The second says that nothing is mounted there.
            Ok(()) | Err(Errno::EINVAL) => fs::remove_dir(&path),
            Err(error) => Err(error.into()),
        }
        .with_context(|| format!("unmounting {}", path.display()))?;
    }
    Ok(())
}
