//! Whether the staged kernel fits in `/boot`. ostree copies it there only at shutdown.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::statvfs::statvfs;
use rollout_cycle::host::Flaw;

use super::children;

/// What ostree copies. On aarch64, `dtb` is a directory of some thousand small files.
const COPIED: [&str; 5] = ["vmlinuz", "initramfs.img", "devicetree", "dtb", "aboot.img"];
const BLOCK: u64 = 4096;

/// Deployments share a file that they both have, and `/boot` has one copy of each set of them.
/// `room` is the space there for all kernels.
pub fn oversized(booted: &Path, staged: &Path, room: u64) -> Option<Flaw> {
    let (old, new) = (files_for_boot(booted), files_for_boot(staged));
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
pub fn spare_room() -> Option<u64> {
    Some(free_in_boot().ok()? + size(&files_at(Path::new("/boot/ostree"))))
}

/// root may use the reserved blocks too.
pub fn free_in_boot() -> nix::Result<u64> {
    statvfs("/boot").map(|space| space.blocks_free() * space.fragment_size())
}

/// What the image at `tree` takes in `/boot`.
pub fn size_in_boot(tree: &Path) -> u64 {
    size(&files_for_boot(tree))
}

fn files_for_boot(tree: &Path) -> Vec<Metadata> {
    children(&tree.join("usr/lib/modules"))
        .flat_map(|kernel| COPIED.map(|name| kernel.join(name)))
        .flat_map(|path| files_at(&path))
        .collect()
}

fn files_at(path: &Path) -> Vec<Metadata> {
    if path.symlink_metadata().is_ok_and(|file| file.is_dir()) {
        children(path).flat_map(|child| files_at(&child)).collect()
    } else {
        Vec::from_iter(path.metadata().ok().filter(Metadata::is_file))
    }
}

fn size(files: &[Metadata]) -> u64 {
    files
        .iter()
        .map(|file| file.len().next_multiple_of(BLOCK))
        .sum()
}
