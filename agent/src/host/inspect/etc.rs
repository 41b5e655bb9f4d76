//! What booting the rollback entry would lose of `/etc`. Each deployment has its own, and only staging carries the local
//! changes from one to the next.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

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
    /// ostree keeps the `/etc` of each image as it came.
    Kept { booted: PathBuf, rollback: PathBuf },
    /// composefs hides it. But it copies the image's files before it writes the deployment's origin, so a file with a
    /// later change time is local.
    CopiedBefore(ChangeTime),
}

type ChangeTime = (i64, i64);

struct Comparison {
    booted: PathBuf,
    rollback: PathBuf,
    defaults: Defaults,
}

/// The paths that would be lost. What cannot be read counts, so with no view at all this is `/etc` itself.
pub fn lost(trees: &Trees) -> Vec<String> {
    let comparison = match trees {
        Trees { booted: Some(booted), rollback: Some(rollback), .. } => Some(Comparison::of_ostree(booted, rollback)),
        Trees { booted_state: Some(booted), rollback_state: Some(rollback), .. } => {
            Comparison::of_composefs(booted, rollback)
        }
        _ => None,
    };
    comparison.map_or_else(|| vec!["/etc".into()], |comparison| comparison.lost())
}

impl Comparison {
    fn of_ostree(booted: &Path, rollback: &Path) -> Self {
        let defaults = Defaults::Kept { booted: booted.join("usr/etc"), rollback: rollback.join("usr/etc") };
        Self { booted: booted.join("etc"), rollback: rollback.join("etc"), defaults }
    }

    fn of_composefs(booted: &Path, rollback: &Path) -> Option<Self> {
        let origin = booted.join(booted.file_name()?).with_added_extension("origin").metadata().ok()?;
        let defaults = Defaults::CopiedBefore(change_time(&origin));
        Some(Self { booted: booted.join("etc"), rollback: rollback.join("etc"), defaults })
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
            for path in names.into_iter().map(|name| directory.join(name)).filter(|path| !is_regenerated(path)) {
                if self.is_lost(&path).unwrap_or(true) {
                    lost.push(path.clone());
                }
                if is_directory(&self.booted.join(&path)) || is_directory(&self.rollback.join(&path)) {
                    directories.push(path);
                }
            }
        }
        lost.sort();
        lost.iter().map(|path| Path::new("/etc").join(path).display().to_string()).collect()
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
            // The second finds a local change that has been taken back since.
            Defaults::Kept { booted, rollback } => {
                Ok(!is_same(&now, &booted.join(path))? || !is_same(&then, &rollback.join(path))?)
            }
            // A file that is missing can have been removed only from a directory that has changed.
            Defaults::CopiedBefore(copied) => {
                let nearest = now.ancestors().find_map(|ancestor| ancestor.symlink_metadata().ok());
                Ok(nearest.is_none_or(|nearest| change_time(&nearest) > *copied))
            }
        }
    }
}

fn is_regenerated(path: &Path) -> bool {
    let is_guard = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(GUARD_PREFIX));
    is_guard || REGENERATED.iter().any(|regenerated| path == Path::new(regenerated))
}

fn is_directory(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}

fn change_time(metadata: &Metadata) -> ChangeTime {
    (metadata.ctime(), metadata.ctime_nsec())
}

/// `None` if nothing is there that staging would carry over.
fn look_up(path: &Path) -> io::Result<Option<Metadata>> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.file_type().is_socket() || metadata.file_type().is_fifo() => Ok(None),
        Ok(metadata) => Ok(Some(metadata)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(error),
    }
}

/// In type, mode, owner and content. A directory's entries are compared one by one.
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

/// Piece by piece, as a file in `/etc` can be larger than all of the agent's memory.
fn has_same_bytes(left: &Path, right: &Path) -> io::Result<bool> {
    let (mut left, mut right) = (BufReader::new(File::open(left)?), BufReader::new(File::open(right)?));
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
mod tests {
    use std::process::Command;

    use super::*;

    /// Two deployments whose images differ, with the local changes that the update has carried from one to the other.
    /// `tick` waits until the file system's clock has moved.
    const HOST: &str = "tick() { touch ../a ../b; until [ ../b -nt ../a ]; do touch ../b; done; }
        mkdir -p old/usr/etc/conf.d new/usr/etc/conf.d
        for tree in old new; do echo 0 | tee $tree/usr/etc/shared $tree/usr/etc/edited >/dev/null; done
        echo 1 | tee old/usr/etc/release old/usr/etc/conf.d/dropped >/dev/null
        echo 2 | tee new/usr/etc/release new/usr/etc/conf.d/brought >/dev/null
        for tree in old new; do (
            cd $tree; cp -a usr/etc etc; touch $tree.origin; tick
            echo 3 | tee etc/edited etc/local >/dev/null; ln -s /a etc/link
        ) done
        cd new/etc";

    /// What ostree and composefs find after `change` has run in the booted `/etc`.
    fn lost_after(change: &str) -> [Vec<String>; 2] {
        let root = tempfile::tempdir().unwrap();
        let script = format!("{HOST}\n{change}");
        assert!(Command::new("bash").args(["-ec", &script]).current_dir(&root).status().unwrap().success());
        let (new, old) = (root.path().join("new"), root.path().join("old"));
        [Comparison::of_ostree(&new, &old).lost(), Comparison::of_composefs(&new, &old).unwrap().lost()]
    }

    #[test]
    fn what_the_images_differ_in_and_what_the_host_writes_by_itself_is_no_loss() {
        for change in [
            "",
            "touch local; cp edited copy; mv copy edited",
            "echo 4 | tee ld.so.cache .updated ../../old/etc/bootc-rollout-guard.timer >/dev/null",
            "mkfifo pipe",
        ] {
            assert_eq!(lost_after(change), [[""; 0]; 2], "{change}");
        }
    }

    #[test]
    fn each_kind_of_local_change_is_a_loss() {
        for (change, paths) in [
            ("touch added", &["/etc/added"][..]),
            ("mkdir keys; touch keys/a", &["/etc/keys", "/etc/keys/a"]),
            ("echo 4 >local", &["/etc/local"]),
            ("echo 4 >shared; touch -r ../usr/etc/shared shared", &["/etc/shared"]),
            ("echo 4 >release", &["/etc/release"]),
            ("rm local shared", &["/etc/local", "/etc/shared"]),
            ("chmod 400 shared", &["/etc/shared"]),
            ("ln -sf /b link", &["/etc/link"]),
            ("rm local; ln -s / local", &["/etc/local"]),
            ("cp ../usr/etc/edited edited", &["/etc/edited"]),
        ] {
            assert_eq!(lost_after(change), [paths; 2], "{change}");
        }
    }

    #[test]
    fn composefs_takes_a_file_that_is_missing_from_a_changed_directory_for_removed() {
        let [ostree, composefs] = lost_after("touch conf.d/a; rm conf.d/a");
        assert_eq!((ostree.len(), composefs), (0, vec!["/etc/conf.d/dropped".into()]));
    }

    #[test]
    fn an_etc_that_is_out_of_sight_counts_as_lost() {
        assert_eq!(lost_after("rm -r ../../old/etc"), [["/etc"]; 2]);
    }
}
