//! The boot loader's part of the guard: one try of the new image, and then the entry before.

pub mod arguments;
mod esp;
mod freeze;
pub mod grub;
pub mod systemd_boot;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statvfs::{FsFlags, statvfs};
use rollout_cycle::host::Flag;

/// Only `flag` works inside the agent's sandbox.
pub trait Loader {
    fn flag(&self) -> Option<Flag>;

    /// Adds what the flag needs in order to act.
    fn install(&self) -> Result<()>;

    /// `timeout` is how long the boot that the flag gives may take.
    fn set(&self, flag: &Flag, timeout: Duration) -> Result<()>;

    fn clear(&self) -> Result<()>;

    /// Takes the flag away, and then all else of ours.
    fn uninstall(&self) -> Result<()>;
}

pub fn of_this_host() -> &'static dyn Loader {
    if systemd_boot::is_in_use() {
        &systemd_boot::SystemdBoot
    } else {
        &grub::Grub
    }
}

/// A file of the Boot Loader Specification.
struct Entry {
    path: PathBuf,
    text: String,
}

impl Entry {
    /// Those whose names begin with `prefix`, in the order of their names. The others are not read,
    /// as they can hold anything. A directory that is missing has none.
    fn all_in(directory: &Path, prefix: &str) -> Result<Vec<Self>> {
        let listed = match fs::read_dir(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            listed => listed.with_context(|| format!("listing {}", directory.display()))?,
        };
        let mut entries = Vec::new();
        for file in listed {
            let path = file?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with(prefix) && name.ends_with(".conf") {
                let text = fs::read_to_string(&path)
                    .with_context(|| format!("reading {}", path.display()))?;
                entries.push(Self { path, text });
            }
        }
        entries.sort_by(|left, right| left.path.cmp(&right.path));
        Ok(entries)
    }

    fn value(&self, key: &str) -> Option<&str> {
        value_in(&self.text, key)
    }

    fn options(&self) -> Vec<String> {
        arguments::split(self.value("options").unwrap_or_default())
    }
}

/// For an entry, and for `loader.conf`.
fn value_in<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let (name, value) = line.trim().split_once([' ', '\t'])?;
        Some(value.trim()).filter(|_| name == key)
    })
}

/// Makes the file system at `mount_point` writable, for this process alone.
fn make_writable(mount_point: &Path) -> Result<()> {
    if statvfs(mount_point)?.flags().contains(FsFlags::ST_RDONLY) {
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(
            None::<&str>,
            mount_point,
            None::<&str>,
            MsFlags::MS_REMOUNT,
            None::<&str>,
        )
        .with_context(|| format!("remounting {}", mount_point.display()))?;
    }
    Ok(())
}
