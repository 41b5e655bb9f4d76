//! What booting the rollback entry would lose of `/etc`. Each deployment has its own, and only
//! staging carries the local changes from one to the next.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::{own_etc, visible};
use crate::host::status::Trees;

/// What the host writes anew by itself, and backups of files that are compared anyway.
const REGENERATED: [&str; 16] = [
    ".pwd.lock",
    ".updated",
    "adjtime",
    "cni/net.d/calico-kubeconfig",
    "cni/net.d/multus.d",
    "group-",
    "gshadow-",
    "ld.so.cache",
    "lvm/cache",
    "passwd-",
    "rancher/k3s/k3s.yaml",
    "rancher/rke2/rke2.yaml",
    "shadow-",
    "subgid-",
    "subuid-",
    "udev/hwdb.bin",
];
/// The guard's units and their links stay in the deployment that armed it.
const GUARD_PREFIX: &str = "bootc-rollout-guard.";

/// How a local change is told from a difference between the two images.
enum Defaults {
    /// The `/etc` of each image as it came.
    Kept { booted: PathBuf, rollback: PathBuf },
    /// For images that cannot be mounted. composefs copies the image's files before it writes the
    /// deployment's origin, so a file with a later change time is local.
    CopiedBefore(ChangeTime),
}

type ChangeTime = (i64, i64);

struct Comparison {
    booted: PathBuf,
    rollback: PathBuf,
    defaults: Defaults,
}

/// The paths that would be lost. What cannot be read counts, so with no view at all this is `/etc`
/// itself.
pub fn lost(trees: &Trees) -> Vec<String> {
    let images = visible(&trees.booted).zip(visible(&trees.rollback));
    let states = trees
        .booted_state
        .as_ref()
        .zip(trees.rollback_state.as_ref());
    let comparison = match (states, images) {
        (Some((booted, rollback)), Some((booted_image, rollback_image))) => Some(Comparison {
            booted: booted.join("etc"),
            rollback: rollback.join("etc"),
            defaults: Defaults::Kept {
                booted: own_etc(booted_image),
                rollback: own_etc(rollback_image),
            },
        }),
        (Some((booted, rollback)), None) => Comparison::of_composefs(booted, rollback),
        (None, Some((booted, rollback))) => Some(Comparison::of_ostree(booted, rollback)),
        (None, None) => None,
    };
    comparison.map_or_else(|| vec!["/etc".into()], |comparison| comparison.lost())
}

impl Comparison {
    fn of_ostree(booted: &Path, rollback: &Path) -> Self {
        let defaults = Defaults::Kept {
            booted: booted.join("usr/etc"),
            rollback: rollback.join("usr/etc"),
        };
        Self {
            booted: booted.join("etc"),
            rollback: rollback.join("etc"),
            defaults,
        }
    }

    fn of_composefs(booted: &Path, rollback: &Path) -> Option<Self> {
        let origin = booted
            .join(booted.file_name()?)
            .with_added_extension("origin")
            .metadata()
            .ok()?;
        let defaults = Defaults::CopiedBefore(change_time(&origin));
        Some(Self {
            booted: booted.join("etc"),
            rollback: rollback.join("etc"),
            defaults,
        })
    }

    fn lost(&self) -> Vec<String> {
        if !self.booted.is_dir() || !self.rollback.is_dir() {
            return vec!["/etc".into()];
        }
        let mut lost = Vec::new();
        let mut directories = vec![PathBuf::new()];
        while let Some(directory) = directories.pop() {
            let Ok(names) = self.names_in(&directory) else {
                lost.push(directory);
                continue;
            };
            for path in names
                .into_iter()
                .map(|name| directory.join(name))
                .filter(|path| !is_regenerated(path))
            {
                if self.is_lost(&path).unwrap_or(true) {
                    lost.push(path.clone());
                }
                if is_directory(&self.booted.join(&path))
                    || is_directory(&self.rollback.join(&path))
                {
                    directories.push(path);
                }
            }
        }
        lost.sort();
        lost.iter()
            .map(|path| Path::new("/etc").join(path).display().to_string())
            .collect()
    }

    fn names_in(&self, directory: &Path) -> io::Result<BTreeSet<OsString>> {
        let mut names = BTreeSet::new();
        for root in [&self.booted, &self.rollback] {
            // A link in its place is not followed, as it could lead anywhere.
            if directory.as_os_str().is_empty() || is_directory(&root.join(directory)) {
                for entry in fs::read_dir(root.join(directory))? {
                    names.insert(entry?.file_name());
                }
            }
        }
        Ok(names)
    }

    fn is_lost(&self, path: &Path) -> io::Result<bool> {
        let (now, then) = (self.booted.join(path), self.rollback.join(path));
        if is_same(&now, &then)? {
            return Ok(false);
        }
        match &self.defaults {
            // The second comparison finds a local change that has been taken back since.
            Defaults::Kept { booted, rollback } => {
                Ok(!is_same(&now, &booted.join(path))? || !is_same(&then, &rollback.join(path))?)
            }
            // A file that is missing can have been removed only from a directory that has changed.
            Defaults::CopiedBefore(copied) => {
                let nearest = now
                    .ancestors()
                    .find_map(|ancestor| ancestor.symlink_metadata().ok());
                Ok(nearest.is_none_or(|nearest| change_time(&nearest) > *copied))
            }
        }
    }
}

fn is_regenerated(path: &Path) -> bool {
    let is_guard = path
        .file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with(GUARD_PREFIX));
    is_guard
        || REGENERATED
            .iter()
            .any(|regenerated| path == Path::new(regenerated))
}

fn is_directory(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir())
}

fn change_time(metadata: &Metadata) -> ChangeTime {
    (metadata.ctime(), metadata.ctime_nsec())
}

/// `None` if nothing is there that staging would carry over.
fn look_up(path: &Path) -> io::Result<Option<Metadata>> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.file_type().is_socket() || metadata.file_type().is_fifo() => {
            Ok(None)
        }
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// Whether the two are the same in type, mode, owner and content. A directory's entries are
/// compared one by one.
fn is_same(left: &Path, right: &Path) -> io::Result<bool> {
    let (first, second) = match (look_up(left)?, look_up(right)?) {
        (Some(first), Some(second)) => (first, second),
        (first, second) => return Ok(first.is_none() && second.is_none()),
    };
    if (first.mode(), first.uid(), first.gid()) != (second.mode(), second.uid(), second.gid()) {
        Ok(false)
    } else if first.is_symlink() {
        Ok(fs::read_link(left)? == fs::read_link(right)?)
    } else if first.is_file() {
        Ok(first.len() == second.len() && has_same_bytes(left, right)?)
    } else {
        Ok(true)
    }
}

/// Compares piece by piece, as a file in `/etc` can be larger than all of the agent's memory.
fn has_same_bytes(left: &Path, right: &Path) -> io::Result<bool> {
    let (mut left, mut right) = (
        BufReader::new(File::open(left)?),
        BufReader::new(File::open(right)?),
    );
    loop {
        let (first, second) = (left.fill_buf()?, right.fill_buf()?);
        let length = first.len().min(second.len());
        if length == 0 || first[..length] != second[..length] {
            return Ok(first.is_empty() && second.is_empty());
        }
        left.consume(length);
        right.consume(length);
    }
}

#[cfg(test)]
mod tests;
