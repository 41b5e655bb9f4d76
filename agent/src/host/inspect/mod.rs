//! What the files of the deployments show before any of them is booted.

mod etc;
mod kubelet;
mod kubernetes;
mod version;

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::sys::statvfs::statvfs;
use rollout_cycle::host::{Flaw, Gap, Images, Inspection};

use super::systemd::GREENBOOT;
use super::{AGENT_UNIT, BOOTC, grub, status};

const UNIT_FILE: &str = "/usr/lib/systemd/system/bootc-rollout.service";
const NEEDED: [&str; 3] = ["/usr/bin/bootc-rollout", UNIT_FILE, BOOTC];
/// ostree keeps an image's own `/etc` below `/usr`.
const UNIT_DIRECTORIES: [&str; 2] = ["usr/etc/systemd/system", "usr/lib/systemd/system"];
/// In the unit of each agent that knows the guard.
const MARK: &str = "X-DisarmsBootGuard=yes";

/// The output of `bootc status --json`, with what the host's files add to it.
pub fn images(json: &str) -> Result<Images> {
    let (mut images, trees) = status::parse(json)?;
    if images.rollback.is_some() {
        images.etc_lost = etc::lost(&trees);
    }
    images.control_plane = kubernetes::control_plane(&images, &trees);
    let is_there = |tree: &PathBuf| tree.join("usr").is_dir();
    let (true, Some(booted)) = (images.can_lock, trees.booted.filter(is_there)) else {
        return Ok(images);
    };
    images.gap = if let Some(gap) = grub::gap() {
        Some(gap)
    } else if trees.has_kept_deployment {
        Some(Gap::KeptDeployment)
    } else if trees
        .staged
        .iter()
        .chain([&booted])
        .any(|tree| has_transient_etc(tree))
    {
        Some(Gap::TransientEtc)
    } else {
        None
    };
    images.inspection = trees.staged.filter(is_there).map(|staged| Inspection {
        kubelet: match images.control_plane {
            Some(_) => None,
            None => kubelet::change(Path::new("/"), &booted, &staged),
        },
        ..compare(&booted, &staged, spare_room())
    });
    Ok(images)
}

/// What the `staged` image lacks that the `booted` one has. `room` is the space in `/boot` for all
/// kernels.
fn compare(booted: &Path, staged: &Path, room: Option<u64>) -> Inspection {
    let mut flaws = Vec::new();
    for file in NEEDED {
        if has(booted, file) && !has(staged, file) {
            flaws.push(Flaw::Lacks(file));
        }
    }
    if is_masked(staged) && !is_masked(booted) {
        flaws.push(Flaw::Masked);
    }
    if is_enabled(booted, AGENT_UNIT) && !is_enabled(staged, AGENT_UNIT) {
        flaws.push(Flaw::NotEnabled);
    }
    flaws.extend(room.and_then(|room| oversized_kernel(booted, staged, room)));

    let unit = fs::read_to_string(below(staged, UNIT_FILE)).unwrap_or_default();
    let gap = if !unit.lines().any(|line| line == MARK) {
        Some(Gap::OldAgent)
    } else if is_enabled(staged, GREENBOOT) && !is_enabled(booted, GREENBOOT) {
        Some(Gap::Greenboot)
    } else {
        None
    };
    Inspection {
        flaws,
        gap,
        kubelet: None,
    }
}

/// Deployments share a file that they both have, and `/boot` has one copy of each pair of kernel
/// and initramfs.
fn oversized_kernel(booted: &Path, staged: &Path, room: u64) -> Option<Flaw> {
    let (old, new) = (kernel_files(booted), kernel_files(staged));
    let size = |files: &[Metadata]| files.iter().map(Metadata::len).sum::<u64>();
    let is_new = new
        .iter()
        .any(|file| old.iter().all(|other| other.ino() != file.ino()));
    let (needed, left) = (size(&new), room.saturating_sub(size(&old)));
    if is_new && left < needed {
        Some(Flaw::TooLarge {
            needed: needed.div_ceil(1 << 20),
            room: left >> 20,
        })
    } else {
        None
    }
}

/// What `/boot` has free, and what ostree's kernels take there. It removes older ones to make room.
fn spare_room() -> Option<u64> {
    let files = children(Path::new("/boot/ostree")).flat_map(|directory| children(&directory));
    Some(
        free_in_boot().ok()?
            + files
                .filter_map(|file| Some(file.metadata().ok()?.len()))
                .sum::<u64>(),
    )
}

/// root may use the reserved blocks too.
pub fn free_in_boot() -> nix::Result<u64> {
    statvfs("/boot").map(|space| space.blocks_free() * space.fragment_size())
}

pub fn kernel_files(tree: &Path) -> Vec<Metadata> {
    let files = children(&tree.join("usr/lib/modules"))
        .flat_map(|kernel| [kernel.join("vmlinuz"), kernel.join("initramfs.img")]);
    files.filter_map(|file| file.metadata().ok()).collect()
}

/// No link is followed, as an absolute one would lead into the booted image.
fn has(tree: &Path, file: &str) -> bool {
    below(tree, file)
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.is_symlink() || (metadata.is_file() && metadata.len() > 0))
}

fn has_transient_etc(tree: &Path) -> bool {
    let read =
        |directory| fs::read_to_string(tree.join(directory).join("ostree/prepare-root.conf"));
    let settings = read("usr/etc")
        .or_else(|_| read("usr/lib"))
        .unwrap_or_default()
        .replace([' ', '\t'], "");
    let section = settings
        .lines()
        .skip_while(|line| *line != "[etc]")
        .skip(1)
        .take_while(|line| !line.starts_with('['));
    section
        .filter_map(|line| line.strip_prefix("transient="))
        .any(|value| matches!(value, "true" | "yes" | "1"))
}

fn is_masked(tree: &Path) -> bool {
    let is_null = |unit: PathBuf| match fs::read_link(&unit) {
        Ok(target) => target.ends_with("dev/null"),
        Err(_) => unit
            .metadata()
            .is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0),
    };
    UNIT_DIRECTORIES
        .iter()
        .any(|directory| is_null(tree.join(directory).join(AGENT_UNIT)))
}

fn is_enabled(tree: &Path, unit: &str) -> bool {
    let mut directories = UNIT_DIRECTORIES
        .iter()
        .flat_map(|directory| children(&tree.join(directory)));
    directories.any(|directory| {
        directory
            .extension()
            .is_some_and(|end| end == "wants" || end == "requires")
            && directory.join(unit).is_symlink()
    })
}

fn below(tree: &Path, file: &str) -> PathBuf {
    tree.join(file.trim_start_matches('/'))
}

fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

#[cfg(test)]
mod tests;
