//! Adds a kernel argument through ostree, which alone can give one to the staged image.
//!
//! ostree also replaces each entry, and does not freeze `/boot`. A crash soon after that can leave
//! GRUB another file's bytes as its only entry. So ostree is shown copies of the entries.

use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use super::entries_in;
use crate::host::OSTREE;
use crate::host::loader::Entry;

/// Returns the entries as they are to become, and changes nothing in `/boot`.
pub fn append(argument: &str, entries: &[Entry]) -> Result<Vec<Entry>> {
    // The mounts are the thread's own, and end with it.
    let edited = thread::scope(|scope| scope.spawn(|| edit_copies(argument, entries)).join());
    let edited = edited.map_err(|_| anyhow!("adding a kernel argument has crashed"))??;
    ensure!(
        edited.iter().all(|entry| entry.text.contains(argument)),
        "ostree left a boot entry without the kernel argument"
    );
    Ok(edited)
}

fn edit_copies(argument: &str, entries: &[Entry]) -> Result<Vec<Entry>> {
    let directory = entries.first().and_then(|entry| entry.path.parent());
    let directory = directory.context("there is no boot entry")?;
    hide(directory).with_context(|| format!("mounting a tmpfs on {}", directory.display()))?;
    for Entry { path, text } in entries {
        fs::write(path, text).with_context(|| format!("copying {}", path.display()))?;
    }
    let mut ostree = Command::new(OSTREE);
    ostree.args(["admin", "kargs", "edit-in-place"]);
    ostree.arg(format!("--append-if-missing={argument}"));
    ensure!(
        ostree.status().context("running ostree")?.success(),
        "ostree did not add a kernel argument"
    );
    entries_in(directory)
}

/// Puts an empty directory in the place of this one, for this thread and its children alone.
fn hide(directory: &Path) -> nix::Result<()> {
    const NONE: Option<&str> = None;
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    let tmpfs = Some("tmpfs");
    mount(tmpfs, directory, tmpfs, MsFlags::empty(), Some("mode=0700"))
}
