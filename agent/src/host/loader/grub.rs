//! The guard's one try, in GRUB: a flag in `grubenv`, and the lines in `custom.cfg` that act on it.

mod custom;
mod kargs;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rollout_cycle::host::{Flag, Gap, Try};

use super::{Entry, Loader, arguments, freeze, make_writable};
use crate::host::{store, text};

const CONFIG: &str = "/boot/grub2/grub.cfg";
const ENVIRONMENT: &str = "/boot/grub2/grubenv";
const ENTRIES: &str = "/boot/loader/entries";
/// Begins the name of each of our variables.
const PREFIX: &str = "bootc_rollout_";
/// In each entry's options. GRUB expands it as it reads the entries, before `custom.cfg` empties it
/// for the next boot.
pub const ARGUMENTS: &str = "$bootc_rollout_arguments";
const STATEROOTS: &str = "/sysroot/ostree/deploy";
const BLOCK_HEADING: &str = "# GRUB Environment Block\n";
/// What bootupd has written since 0.2.28.
const READ_CUSTOM: &str = "if [ -f $prefix/custom.cfg ]; then\n  source $prefix/custom.cfg\nfi\n";

pub struct Grub;

impl Loader for Grub {
    fn flag(&self) -> Option<Flag> {
        flag_in(&text::read(ENVIRONMENT).ok()?)
    }

    fn install(&self) -> Result<()> {
        install()
    }

    fn set(&self, flag: &Flag, timeout: Duration) -> Result<()> {
        let reboots = arguments::for_the_try(timeout, &their_arguments());
        set(Some(flag), &format!("{} {reboots}", arguments::TRY))
    }

    fn clear(&self) -> Result<()> {
        set(None, "")
    }

    fn uninstall(&self) -> Result<()> {
        uninstall()
    }
}

/// Why this host's boot loader cannot give an image one try.
pub fn gap() -> Option<Gap> {
    let mounts = text::read("/proc/self/mounts").unwrap_or_default();
    match config_gap("/".as_ref()) {
        Some(Gap::OtherLoader) => Some(Gap::OtherLoader),
        _ if is_unwritable(&mounts, "/sys/block".as_ref()) => Some(Gap::UnwritableBoot),
        gap => gap,
    }
}

fn config_gap(root: &Path) -> Option<Gap> {
    let at = |path: &str| root.join(path.trim_start_matches('/'));
    let config = text::read(at(CONFIG)).unwrap_or_default();
    let is_known = config.contains("load_env")
        && config.contains("blscfg")
        && at(ENTRIES).join("ostree-1.conf").exists();
    let block = fs::symlink_metadata(at(ENVIRONMENT)).ok();
    if !is_known || block.as_ref().is_some_and(|block| !block.is_file()) {
        Some(Gap::OtherLoader)
    } else if block.is_some() && config.contains("custom.cfg") {
        None
    } else if at(CONFIG).is_symlink() {
        // ostree writes such a file anew at each update.
        Some(Gap::OtherLoader)
    } else {
        Some(Gap::OldGrubConfig)
    }
}

/// Adds what bootupd before 0.2.28 left out, and says what that was.
pub fn mend() -> Result<Vec<String>> {
    match config_gap("/".as_ref()) {
        None => Ok(Vec::new()),
        Some(Gap::OldGrubConfig) => {
            make_writable("/boot".as_ref())?;
            flushed(|| mend_in("/".as_ref()))
        }
        Some(gap) => anyhow::bail!("nothing was changed, as {gap}"),
    }
}

fn mend_in(root: &Path) -> Result<Vec<String>> {
    let at = |path: &str| root.join(path.trim_start_matches('/'));
    let mut changes = Vec::new();
    if !at(ENVIRONMENT).exists() {
        store::replace(
            &at(ENVIRONMENT),
            format!("{BLOCK_HEADING:#<1024}").as_bytes(),
        )
        .with_context(|| format!("writing {ENVIRONMENT}"))?;
        changes.push(format!("Made an empty {ENVIRONMENT}."));
    }
    let config = text::read(at(CONFIG)).with_context(|| format!("reading {CONFIG}"))?;
    if !config.contains("custom.cfg") {
        // In place, which keeps its mode and label, and every block that GRUB reads now.
        let mut file = File::options().append(true).open(at(CONFIG))?;
        write!(file, "\n{READ_CUSTOM}")
            .and_then(|()| file.sync_all())
            .with_context(|| format!("writing {CONFIG}"))?;
        changes.push(format!("{CONFIG} now ends by reading custom.cfg."));
    }
    Ok(changes)
}

fn is_unwritable(mounts: &str, block_devices: &Path) -> bool {
    mounts
        .lines()
        .any(|mount| match Vec::from_iter(mount.split(' '))[..] {
            [_, "/boot", "btrfs", ..] => true,
            [device, "/boot", ..] => {
                let is_mapped =
                    device.starts_with("/dev/mapper/") || device.starts_with("/dev/dm-");
                device.starts_with("/dev/md") || (is_mapped && !is_multipath(device, block_devices))
            }
            _ => false,
        })
}

/// To the firmware, and so to GRUB, each path to such a disk is a plain disk.
fn is_multipath(device: &str, block_devices: &Path) -> bool {
    let name = device.rsplit('/').next().unwrap_or_default();
    let mut devices = fs::read_dir(block_devices).into_iter().flatten().flatten();
    devices.any(|device| {
        let read = |file| fs::read_to_string(device.path().join(file)).unwrap_or_default();
        let uuid = read("dm/uuid");
        // A partition's is as in `part3-mpath-3600…`.
        let of_disk = match uuid.split_once('-') {
            Some((partition, rest)) if partition.starts_with("part") => rest,
            _ => &uuid,
        };
        (device.file_name() == name || read("dm/name").trim() == name)
            && of_disk.starts_with("mpath-")
    })
}

/// Those of the first entry, which ostree gives the highest number.
pub fn options() -> Vec<String> {
    let entries = entries().unwrap_or_default();
    entries.last().map(Entry::options).unwrap_or_default()
}

/// The staged image's arguments are in no entry yet.
fn their_arguments() -> Vec<String> {
    let children = |directory: &Path| {
        let listed = fs::read_dir(directory).into_iter().flatten().flatten();
        Vec::from_iter(listed.map(|child| child.path()))
    };
    let mut theirs = options();
    for stateroot in children(STATEROOTS.as_ref()) {
        for tree in children(&stateroot.join("deploy")) {
            theirs.extend(arguments::of_image(&tree));
        }
    }
    theirs
}

fn flag_in(block: &str) -> Option<Flag> {
    let value = |name: &str| {
        block
            .lines()
            .find_map(|line| line.strip_prefix(PREFIX)?.strip_prefix(name))
    };
    Some(Flag {
        state: value("try=")?.parse().ok()?,
        digest: value("image=")?.parse().ok()?,
    })
}

/// Adds our kernel argument and our lines. Both stay until `uninstall`. Without the flag they do
/// nothing, and each write to `/boot` is a risk.
fn install() -> Result<()> {
    flushed(|| {
        let entries = entries()?;
        if !entries.iter().all(|entry| entry.text.contains(ARGUMENTS)) {
            for Entry { path, text } in kargs::append(ARGUMENTS, &entries)? {
                freeze::replace(&path, text)?;
            }
        }
        custom::add_lines()
    })
}

/// Takes the flag, our lines and our argument away, in that order.
fn uninstall() -> Result<()> {
    if !Path::new(CONFIG).exists() {
        return Ok(());
    }
    if text::read(ENVIRONMENT).is_ok_and(|block| block.contains(PREFIX)) {
        set(None, "")?;
    }
    flushed(|| {
        custom::remove_lines()?;
        // ostree can add an argument in place, but not remove one. It keeps the arguments nowhere
        // but in the entries.
        for Entry { path, text } in entries()? {
            freeze::remove_draft(&path)?;
            if text.contains(ARGUMENTS) {
                freeze::replace(&path, text.replace(&format!(" {ARGUMENTS}"), ""))?;
            }
        }
        Ok(())
    })
}

/// Every write to `/boot` goes through this. It flushes after a write that has failed too, or that
/// was left out because an earlier process made it and was killed.
fn flushed<T>(write: impl FnOnce() -> Result<T>) -> Result<T> {
    let written = write();
    let flushed = freeze::flush_boot();
    let value = written?;
    flushed.map(|()| value)
}

fn entries() -> Result<Vec<Entry>> {
    entries_in(ENTRIES.as_ref())
}

/// ostree's own, by paths without a link. If ostree swaps in other entries meanwhile, a write to
/// such a path fails, and so cannot put an outdated entry among them.
fn entries_in(directory: &Path) -> Result<Vec<Entry>> {
    let directory = directory.canonicalize().unwrap_or(directory.into());
    Entry::all_in(&directory, "ostree-")
}

/// Writes the flag, or removes it. `arguments` are for the boot that an armed flag gives.
fn set(flag: Option<&Flag>, arguments: &str) -> Result<()> {
    let write = || {
        let block = with_flag(&fs::read(ENVIRONMENT)?, flag, arguments)?;
        make_writable("/boot".as_ref())?;
        // In place, as GRUB itself does it, so that a power cut before the flush leaves a file that
        // GRUB can read.
        let mut file = File::options().write(true).open(ENVIRONMENT)?;
        file.write_all(&block)?;
        anyhow::Ok(file.sync_all()?)
    };
    flushed(|| write().with_context(|| format!("writing {ENVIRONMENT}")))
}

/// The other variables keep their bytes.
fn with_flag(block: &[u8], flag: Option<&Flag>, arguments: &str) -> Result<Vec<u8>> {
    ensure!(
        block.starts_with(BLOCK_HEADING.as_bytes()),
        "it is damaged; make a new one with `grub2-editenv`"
    );
    let padding = block.iter().rev().take_while(|byte| **byte == b'#').count();
    let theirs = block[..block.len() - padding]
        .split_inclusive(|byte| *byte == b'\n')
        .filter(|line| !line.starts_with(PREFIX.as_bytes()));
    let mut new = Vec::from_iter(theirs.flatten().copied());
    if let Some(Flag { digest, state }) = flag {
        write!(new, "{PREFIX}try={state}\n{PREFIX}image={digest}\n")?;
        if *state == Try::Armed {
            writeln!(new, "{PREFIX}arguments={arguments}")?;
        }
    }
    ensure!(new.len() <= block.len(), "it has no room for the flag");
    new.resize(block.len(), b'#');
    Ok(new)
}

#[cfg(test)]
mod tests;
