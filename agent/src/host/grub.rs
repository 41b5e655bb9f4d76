//! The guard's one try, in GRUB: a flag in `grubenv`, and the lines in `custom.cfg` that act on it.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statvfs::{FsFlags, statvfs};
use rollout_cycle::host::{Flag, Gap, Try};

use super::{OSTREE, freeze, store};

const CONFIG: &str = "/boot/grub2/grub.cfg";
const CUSTOM: &str = "/boot/grub2/custom.cfg";
const ENVIRONMENT: &str = "/boot/grub2/grubenv";
const ENTRIES: &str = "/boot/loader/entries";
/// Begins the name of each of our variables.
const PREFIX: &str = "bootc_rollout_";
/// In each entry's options. GRUB expands it as it reads the entries, before `custom.cfg` empties it
/// for the next boot.
const ARGUMENTS: &str = "$bootc_rollout_arguments";
const LINES: &str = include_str!("guard/custom.cfg");

/// Why this host's boot loader cannot give an image one try.
pub fn gap() -> Option<Gap> {
    let config = fs::read_to_string(CONFIG).unwrap_or_default();
    let is_known = ["load_env", "blscfg", "custom.cfg"]
        .iter()
        .all(|word| config.contains(word))
        && fs::symlink_metadata(ENVIRONMENT).is_ok_and(|metadata| metadata.is_file())
        && Path::new(ENTRIES).join("ostree-1.conf").exists();
    if !is_known {
        return Some(Gap::OtherLoader);
    }
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    if is_unwritable(&mounts) {
        Some(Gap::UnwritableBoot)
    } else {
        None
    }
}

fn is_unwritable(mounts: &str) -> bool {
    mounts
        .lines()
        .any(|mount| match Vec::from_iter(mount.split(' '))[..] {
            [device, "/boot", kind, ..] => {
                ["/dev/md", "/dev/mapper/", "/dev/dm-"]
                    .iter()
                    .any(|prefix| device.starts_with(prefix))
                    || kind == "btrfs"
            }
            _ => false,
        })
}

pub fn flag() -> Option<Flag> {
    flag_in(&String::from_utf8_lossy(&fs::read(ENVIRONMENT).ok()?))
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
pub fn install() -> Result<()> {
    flushed(|| {
        if !entries()?
            .iter()
            .all(|(_, entry)| entry.contains(ARGUMENTS))
        {
            let mut ostree = Command::new(OSTREE);
            ostree.args([
                "admin",
                "kargs",
                "edit-in-place",
                &format!("--append-if-missing={ARGUMENTS}"),
            ]);
            ensure!(
                ostree.status().context("running ostree")?.success(),
                "ostree did not add a kernel argument"
            );
            // At once: until then GRUB may read another file's bytes as the booted entry.
            freeze::flush_boot()?;
        }
        let old = read_custom()?;
        if !old.contains(LINES) {
            replace(CUSTOM.as_ref(), &with_lines(&old))?;
        }
        Ok(())
    })
}

/// Takes the flag, our lines and our argument away, in that order.
pub fn uninstall() -> Result<()> {
    if !Path::new(CONFIG).exists() {
        return Ok(());
    }
    if String::from_utf8_lossy(&fs::read(ENVIRONMENT).unwrap_or_default()).contains(PREFIX) {
        set(None, ("", Duration::ZERO))?;
    }
    flushed(|| {
        let custom = read_custom()?;
        match without_lines(&custom) {
            theirs if theirs == custom => {}
            theirs if theirs.trim().is_empty() => {
                make_boot_writable()?;
                fs::remove_file(CUSTOM).with_context(|| format!("removing {CUSTOM}"))?;
            }
            theirs => replace(CUSTOM.as_ref(), &theirs)?,
        }
        // ostree can add an argument in place, but not remove one. It keeps the arguments nowhere
        // but in the entries.
        for (path, entry) in entries()? {
            if entry.contains(ARGUMENTS) {
                replace(&path, &entry.replace(&format!(" {ARGUMENTS}"), ""))?;
            }
        }
        Ok(())
    })
}

/// Every write to `/boot` goes through this. It flushes after a write that has failed too, or that
/// was left out because an earlier process made it and was killed.
fn flushed(write: impl FnOnce() -> Result<()>) -> Result<()> {
    let written = write();
    let flushed = freeze::flush_boot();
    written.and(flushed)
}

fn replace(path: &Path, text: &str) -> Result<()> {
    make_boot_writable()?;
    store::replace(path, text.as_bytes()).with_context(|| format!("writing {}", path.display()))
}

/// The boot loader's entries, with their text.
fn entries() -> Result<Vec<(PathBuf, String)>> {
    let listed = match fs::read_dir(ENTRIES) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listed => listed.with_context(|| format!("listing {ENTRIES}"))?,
    };
    let mut entries = Vec::new();
    for file in listed {
        let path = file?.path();
        if path
            .extension()
            .is_some_and(|extension| extension == "conf")
        {
            let text =
                fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?;
            entries.push((path, text));
        }
    }
    Ok(entries)
}

fn read_custom() -> Result<String> {
    match fs::read_to_string(CUSTOM) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        text => text.with_context(|| format!("reading {CUSTOM}")),
    }
}

/// `text` with our lines at its end, in place of those of another version.
fn with_lines(text: &str) -> String {
    match without_lines(text).trim() {
        "" => LINES.into(),
        theirs => format!("{theirs}\n{LINES}"),
    }
}

/// `text` without our lines, of whichever version.
fn without_lines(text: &str) -> String {
    let [begin, end] = [LINES.lines().next(), LINES.lines().last()].map(Option::unwrap_or_default);
    if let Some((before, rest)) = text.split_once(begin)
        && let Some((_, after)) = rest.split_once(end)
    {
        return format!("{before}{}", after.strip_prefix('\n').unwrap_or(after));
    }
    text.into()
}

/// Writes the flag, or removes it. `boot` is the kernel argument that starts the timer, and how
/// long a boot may take.
pub fn set(flag: Option<&Flag>, boot: (&str, Duration)) -> Result<()> {
    let write = || {
        let block = with_flag(&fs::read_to_string(ENVIRONMENT)?, flag, boot)?;
        make_boot_writable()?;
        // In place, as GRUB itself does it, so that a power cut before the flush leaves a file that
        // GRUB can read.
        let mut file = File::options().write(true).open(ENVIRONMENT)?;
        file.write_all(block.as_bytes())?;
        anyhow::Ok(file.sync_all()?)
    };
    flushed(|| write().with_context(|| format!("writing {ENVIRONMENT}")))
}

fn with_flag(
    block: &str,
    flag: Option<&Flag>,
    (word, timeout): (&str, Duration),
) -> Result<String> {
    ensure!(
        block.starts_with("# GRUB Environment Block\n"),
        "it is damaged; make a new one with `grub2-editenv`"
    );
    let theirs = block
        .trim_end_matches('#')
        .split_inclusive('\n')
        .filter(|line| !line.starts_with(PREFIX));
    let mut text = String::from_iter(theirs);
    if let Some(Flag { digest, state }) = flag {
        text += &format!("{PREFIX}try={state}\n{PREFIX}image={digest}\n");
        if *state == Try::Armed {
            // dracut powers off or waits at a prompt unless it has both `rd.shell` and
            // `rd.emergency`.
            let reboots = "panic=10 systemd.crash_reboot rd.shell=0 rd.emergency=reboot";
            text += &format!(
                "{PREFIX}arguments={word} {reboots} rd.timeout={}\n",
                timeout.as_secs()
            );
        }
    }
    let padding = block
        .len()
        .checked_sub(text.len())
        .context("it has no room for the flag")?;
    Ok(text + &"#".repeat(padding))
}

/// Makes `/boot` writable, for this process alone.
fn make_boot_writable() -> Result<()> {
    if statvfs("/boot")?.flags().contains(FsFlags::ST_RDONLY) {
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(
            None::<&str>,
            "/boot",
            None::<&str>,
            MsFlags::MS_REMOUNT,
            None::<&str>,
        )
        .context("remounting /boot")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
