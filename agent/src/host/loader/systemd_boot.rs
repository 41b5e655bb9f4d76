//! The guard's one try, in systemd-boot: its own boot counting, on the entry that bootc has staged.
//!
//! bootc writes both entries to `entries.staged`, and the shutdown swaps that with `entries`. So the
//! try takes effect with the image, or not at all. The flag is that one entry: its options have the
//! guard's arguments with the digest, and its name has the counter.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rollout_cycle::host::{Flag, Try};
use serde::{Deserialize, Serialize};

use super::esp::{self, Esp};
use super::{Entry, Loader, arguments, make_writable, value_in};
use crate::host::{store, text};

const ENTRIES: &str = "loader/entries";
const STAGED_ENTRIES: &str = "loader/entries.staged";
/// Begins the name of each entry that bootc writes.
const PREFIX: &str = "bootc_";
/// The agent's sandbox cannot see the ESP, so each look at it leaves the flag here.
const MIRROR: &str = "/run/bootc-rollout/one-try.json";
/// The last of our arguments. That unit would call the boot good soon after it has begun.
const NO_BLESSING: &str = "systemd.mask=systemd-bless-boot.service";
/// The loader turns this into `+0-1` as it boots the entry, and from then on sorts it last.
const ONE_TRY: &str = "+1";
const SPENT: &str = "+0-1";
/// To the loader this is as good as spent. One rename notes the agent's verdict.
const FAILED: &str = "+0-100";

pub struct SystemdBoot;

/// What inspection needs to know of the ESP.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The loader boots a default entry even if that has no try left.
    pub has_default: bool,
    /// Those of the first entry, without ours.
    pub options: Vec<String>,
}

pub fn is_in_use() -> bool {
    Path::new(MIRROR).exists() || flag_of_this_boot().is_some()
}

/// Also brings the flag's mirror up to date.
pub fn survey() -> Result<Settings> {
    let esp = Esp::open()?;
    mirror(&esp.path)?;
    settings(&esp.path, esp::variable("LoaderEntryDefault").as_deref())
}

impl Loader for SystemdBoot {
    /// An image in which the ESP cannot be read must still keep its timer.
    fn flag(&self) -> Option<Flag> {
        let mirrored = fs::read(MIRROR).ok();
        match mirrored.and_then(|json| serde_json::from_slice(&json).ok()) {
            Some(flag) => flag,
            None => flag_of_this_boot(),
        }
    }

    fn install(&self) -> Result<()> {
        Ok(())
    }

    fn set(&self, flag: &Flag, timeout: Duration) -> Result<()> {
        change(|esp| set(esp, flag, timeout))
    }

    fn clear(&self) -> Result<()> {
        change(clear)
    }

    fn uninstall(&self) -> Result<()> {
        self.clear()
    }
}

fn change(write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let _lock = store::lock_runtime()?;
    let esp = Esp::open()?;
    make_writable(&esp.path)?;
    let written = write(&esp.path);
    // The mirror must not show a change that the disk may lack.
    nix::unistd::syncfs(File::open(&esp.path)?).context("syncing the ESP")?;
    written.and(mirror(&esp.path))
}

fn mirror(esp: &Path) -> Result<()> {
    let json = serde_json::to_vec(&flag_in(esp)?)?;
    store::replace(MIRROR.as_ref(), &json).with_context(|| format!("writing {MIRROR}"))
}

fn flag_of_this_boot() -> Option<Flag> {
    flag_with(&arguments::of_this_boot(), Try::Spent)
}

fn flag_with(options: &[String], state: Try) -> Option<Flag> {
    let digest = arguments::values(options, arguments::TRY).pop()?;
    Some(Flag {
        digest: digest.parse().ok()?,
        state,
    })
}

fn flag_in(esp: &Path) -> Result<Option<Flag>> {
    Ok(all_entries(esp)?.iter().find_map(|entry| {
        // `bootc rollback` keeps the options and drops the counter, and then the entry can boot
        // again.
        let state = match split_name(entry).1 {
            FAILED => Try::Failed,
            counter if counter.starts_with("+0") => Try::Spent,
            _ => Try::Armed,
        };
        flag_with(&entry.options(), state)
    }))
}

fn settings(esp: &Path, default_variable: Option<&str>) -> Result<Settings> {
    let config = text::read(esp.join("loader/loader.conf")).unwrap_or_default();
    let defaults = [default_variable, value_in(&config, "default")];
    let first = first_entry(&esp.join(ENTRIES))?;
    Ok(Settings {
        has_default: defaults.into_iter().flatten().any(may_name_entry_of_bootc),
        options: without_ours(first.options()),
    })
}

/// `bootctl install` can leave a pattern that only the entries of `kernel-install` match.
fn may_name_entry_of_bootc(pattern: &str) -> bool {
    let literal = pattern.split(['*', '?', '[']).next().unwrap_or_default();
    pattern == "@saved"
        || literal.starts_with(PREFIX)
        || (literal != pattern && PREFIX.starts_with(literal))
}

fn set(esp: &Path, flag: &Flag, timeout: Duration) -> Result<()> {
    let counter = match flag.state {
        Try::Armed => return arm(esp, flag, timeout),
        Try::Spent => SPENT,
        Try::Failed => FAILED,
    };
    let entries = Entry::all_in(&esp.join(ENTRIES), PREFIX)?;
    let flagged = entries
        .iter()
        .find(|entry| ours_among(&entry.options()).is_some())
        .context("no entry of systemd-boot has the guard's arguments")?;
    set_counter(flagged, counter).map(drop)
}

/// The counter comes first, so that no entry shows the flag without it.
fn arm(esp: &Path, flag: &Flag, timeout: Duration) -> Result<()> {
    clear(esp)?;
    let staged = first_entry(&esp.join(STAGED_ENTRIES))?;
    let mut options = staged.options();
    let reboots = arguments::for_the_try(timeout, &options);
    options.push(format!(
        "{}={} {reboots} {NO_BLESSING}",
        arguments::TRY,
        flag.digest
    ));
    set_options(&set_counter(&staged, ONE_TRY)?, &options)
}

/// Dropping the counter is the blessing. It comes first, so that the flag shows until both are done.
/// bootc copies the booted options into the entries that it writes, so any of them can have ours.
fn clear(esp: &Path) -> Result<()> {
    for entry in all_entries(esp)? {
        let options = entry.options();
        if ours_among(&options).is_some() {
            set_options(&set_counter(&entry, "")?, &without_ours(options))?;
        }
    }
    Ok(())
}

fn all_entries(esp: &Path) -> Result<Vec<Entry>> {
    let mut entries = Entry::all_in(&esp.join(ENTRIES), PREFIX)?;
    entries.extend(Entry::all_in(&esp.join(STAGED_ENTRIES), PREFIX)?);
    Ok(entries)
}

/// The one that bootc wants booted.
fn first_entry(directory: &Path) -> Result<Entry> {
    let entries = Entry::all_in(directory, PREFIX)?.into_iter();
    entries
        .min_by(|left, right| left.value("sort-key").cmp(&right.value("sort-key")))
        .with_context(|| format!("bootc has no entry in {}", directory.display()))
}

fn ours_among(options: &[String]) -> Option<Range<usize>> {
    let key = format!("{}=", arguments::TRY);
    let start = options.iter().position(|option| option.starts_with(&key))?;
    let last = options[start..]
        .iter()
        .position(|option| option == NO_BLESSING);
    Some(start..start + last.unwrap_or(0) + 1)
}

fn without_ours(mut options: Vec<String>) -> Vec<String> {
    while let Some(ours) = ours_among(&options) {
        options.drain(ours);
    }
    options
}

/// The name without `.conf`, and its counter. bootc ends each name with `-0` or `-1`, and the
/// version before that can have a `+` of its own.
fn split_name(entry: &Entry) -> (&str, &str) {
    let stem = entry.path.file_stem().and_then(|stem| stem.to_str());
    let stem = stem.unwrap_or_default();
    let Some((name, counter)) = stem.rsplit_once('+') else {
        return (stem, "");
    };
    let is_counter = counter
        .splitn(2, '-')
        .all(|number| number.parse::<u32>().is_ok());
    if is_counter && (name.ends_with("-0") || name.ends_with("-1")) {
        stem.split_at(name.len())
    } else {
        (stem, "")
    }
}

fn set_counter(entry: &Entry, counter: &str) -> Result<Entry> {
    let (name, _) = split_name(entry);
    let path: PathBuf = entry.path.with_file_name(format!("{name}{counter}.conf"));
    fs::rename(&entry.path, &path).with_context(|| format!("renaming {}", entry.path.display()))?;
    Ok(Entry {
        path,
        text: entry.text.clone(),
    })
}

fn set_options(entry: &Entry, options: &[String]) -> Result<()> {
    let old = entry
        .value("options")
        .with_context(|| format!("{} has no options", entry.path.display()))?;
    let text = entry.text.replacen(old, &options.join(" "), 1);
    store::replace(&entry.path, text.as_bytes())
        .with_context(|| format!("writing {}", entry.path.display()))
}

#[cfg(test)]
mod tests;
