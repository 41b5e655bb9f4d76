//! Making a write to `/boot` readable by GRUB, which replays no journal.
//!
//! After a sync, XFS and ext4 may have a change only in their journal, while the old file's blocks
//! are given to other files. A freeze writes everything to its place, so ostree and bootupd freeze
//! and thaw too.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, fstatfs};

use super::make_writable;

const NAME: &str = "bootc-rollout-freeze";

/// `/boot` can be inside the root file system, where a freeze holds up every writer, systemd too.
/// So the thaw follows in the same shell, which writes nothing and runs the program that it has
/// just run.
const FREEZE_AND_THAW: &str =
    "trap '' HUP INT TERM; fsfreeze --freeze /boot && fsfreeze --unfreeze /boot";

const PROPERTIES: [&str; 6] = [
    "Type=oneshot",
    // A freeze cannot be interrupted, and could end after the thaw that follows a kill. So neither
    // a timeout, a shutdown nor a lack of memory kills it.
    "TimeoutSec=infinity",
    "DefaultDependencies=no",
    "IgnoreOnIsolate=yes",
    "OOMScoreAdjust=-1000",
    // For a kill all the same. With status 1 the freeze was refused, and one that is in place is
    // someone else's.
    "ExecStopPost=-/bin/sh -c 'case $EXIT_STATUS in 0|1) ;; *) fsfreeze --unfreeze /boot ;; esac'",
];

/// Whenever the host crashes, GRUB reads either the whole old file or the whole new one.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    make_writable("/boot".as_ref())?;
    swap_in(path, content.as_ref()).with_context(|| format!("writing {}", path.display()))
}

fn swap_in(path: &Path, content: &[u8]) -> Result<()> {
    let draft = draft_of(path);
    let mut file = File::create(&draft).with_context(|| format!("making {}", draft.display()))?;
    // The old file can hold the hash of GRUB's password.
    if let Ok(old) = fs::metadata(path) {
        file.set_permissions(old.permissions())?;
    }
    file.write_all(content)?;
    // The new file has to be in its place before a directory there can name it.
    flush_boot()?;
    keeping_blocks(path, || fs::rename(draft, path))
}

/// A person can have a `custom.cfg.new` of their own, so the name is one that only we use.
fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("bootc-rollout")
}

/// Removes what a crash in [`replace`] has left.
pub fn remove_draft(path: &Path) -> Result<()> {
    let draft = draft_of(path);
    if draft.exists() {
        remove(&draft)
    } else {
        Ok(())
    }
}

pub fn remove(path: &Path) -> Result<()> {
    make_writable("/boot".as_ref())?;
    keeping_blocks(path, || fs::remove_file(path))
        .with_context(|| format!("removing {}", path.display()))
}

/// Until the freeze, GRUB still finds the file that `unlink` takes away. While that is open, no
/// other file gets its blocks.
fn keeping_blocks(path: &Path, unlink: impl FnOnce() -> std::io::Result<()>) -> Result<()> {
    let _old = path.exists().then(|| File::open(path)).transpose()?;
    unlink()?;
    flush_boot()
}

/// The freeze runs in a unit of its own, so that the thaw comes whatever ends this process or its
/// unit.
pub fn flush_boot() -> Result<()> {
    let boot = File::open("/boot").context("opening /boot")?;
    nix::unistd::syncfs(&boot).context("syncing /boot")?;
    let kind = fstatfs(&boot)
        .context("asking for the file system of /boot")?
        .filesystem_type();
    if kind != XFS_SUPER_MAGIC && kind != EXT4_SUPER_MAGIC {
        return Ok(());
    }
    let mut unit = Command::new("/usr/bin/systemd-run");
    unit.args([
        "--quiet",
        "--collect",
        "--description=Freeze and thaw /boot",
    ]);
    unit.arg(format!("--property=SyslogIdentifier={NAME}"));
    unit.args(PROPERTIES.map(|property| format!("--property={property}")));
    let status = unit
        .args(["/bin/sh", "-c", FREEZE_AND_THAW])
        .status()
        .context("running systemd-run")?;
    ensure!(
        status.success(),
        "/boot could not be frozen and thawed; see `journalctl -t {NAME}`"
    );
    Ok(())
}
