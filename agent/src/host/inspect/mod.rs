//! What the files of the deployments show before any of them is booted.

pub mod changes;
mod distributions;
mod etc;
mod gaps;
pub mod kernel;
mod kubelet;
mod kubernetes;
pub mod selinux;
mod version;

use std::fs;
use std::path::{Path, PathBuf};

use rollout_cycle::host::{Backend, Flaw, Gap, Images, Inspection};

use super::status::{Boots, Trees};
use super::systemd::GREENBOOT;
use super::{AGENT_UNIT, BOOTC, luks, survey, text};

const UNIT_FILE: &str = "/usr/lib/systemd/system/bootc-rollout.service";
const NEEDED: [&str; 3] = ["/usr/bin/bootc-rollout", UNIT_FILE, BOOTC];
/// In the unit of each agent that knows the guard.
const MARK: &str = "X-DisarmsBootGuard=yes";
/// The same for the guard on systemd-boot.
const COUNTING_MARK: &str = "X-DisarmsBootCounting=yes";

/// Adds what the host's files and its last survey show to what `bootc status` has said.
pub fn add_to(images: &mut Images, trees: &Trees) {
    let survey = survey::last();
    if images.rollback.is_some() {
        images.etc_lost = etc::lost(trees);
    }
    images.control_plane = kubernetes::control_plane(images, trees);
    match images.backend {
        Backend::Composefs => images.can_lock = survey.can_switch_locked,
        Backend::Ostree if !images.can_lock => return,
        Backend::Ostree => {}
    }
    let Some(booted) = visible(&trees.booted) else {
        return;
    };
    let staged = visible(&trees.staged);
    images.gap = gaps::of_host(trees, &survey, !luks::volumes().is_empty());
    images.weaknesses = gaps::weaknesses(trees.boots, &survey, booted, staged.unwrap_or(booted));
    images.inspection = match staged {
        Some(staged) => Some(inspect(images, trees.boots, booted, staged)),
        None if trees.verities.staged.is_some() => Some(Inspection {
            flaws: vec![Flaw::Unreadable],
            gap: Some(Gap::OldAgent),
            kubelet: None,
        }),
        None => None,
    };
}

fn visible(tree: &Option<PathBuf>) -> Option<&Path> {
    tree.as_deref().filter(|tree| tree.join("usr").is_dir())
}

fn inspect(images: &Images, boots: Boots, booted: &Path, staged: &Path) -> Inspection {
    let mut inspection = match boots {
        Boots::Ostree => compare(booted, staged, kernel::spare_room(), MARK),
        // composefs has copied the kernel already.
        _ => compare(booted, staged, None, COUNTING_MARK),
    };
    if selinux::is_enabled() && selinux::loses_policy(Path::new("/etc"), booted, staged) {
        inspection.flaws.push(Flaw::NoPolicy);
    }
    if images.control_plane.is_none() {
        inspection.kubelet = kubelet::change(Path::new("/"), booted, staged);
    }
    inspection
}

/// What the `staged` image lacks that the `booted` one has. `room` is the space in `/boot` for all
/// kernels, and `mark` shows an agent that can disarm this host's guard.
fn compare(booted: &Path, staged: &Path, room: Option<u64>, mark: &str) -> Inspection {
    let mut flaws = Vec::new();
    // A lent agent ends with this boot, so the next image needs its own.
    let is_lent = Path::new(rollout_api::bootstrap::LOAN_DIRECTORY).exists();
    for file in NEEDED {
        if (is_lent || has(booted, file)) && !has(staged, file) {
            flaws.push(Flaw::Lacks(file));
        }
    }
    if is_masked(staged) && !is_masked(booted) {
        flaws.push(Flaw::Masked);
    }
    if (is_lent || is_enabled(booted, AGENT_UNIT)) && !is_enabled(staged, AGENT_UNIT) {
        flaws.push(Flaw::NotEnabled);
    }
    flaws.extend(room.and_then(|room| kernel::oversized(booted, staged, room)));

    let unit = text::read(below(staged, UNIT_FILE)).unwrap_or_default();
    let gap = if !unit.lines().any(|line| line == mark) {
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

/// No link is followed, as an absolute one would lead into the booted image.
fn has(tree: &Path, file: &str) -> bool {
    below(tree, file)
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.is_symlink() || (metadata.is_file() && metadata.len() > 0))
}

/// The image's own `/etc`, which ostree keeps below `/usr`.
fn own_etc(tree: &Path) -> PathBuf {
    let of_ostree = tree.join("usr/etc");
    if children(&of_ostree).next().is_some() {
        of_ostree
    } else {
        tree.join("etc")
    }
}

fn unit_directories(tree: &Path) -> [PathBuf; 2] {
    [own_etc(tree), tree.join("usr/lib")].map(|directory| directory.join("systemd/system"))
}

fn is_masked(tree: &Path) -> bool {
    let is_null = |unit: PathBuf| match fs::read_link(&unit) {
        Ok(target) => target.ends_with("dev/null"),
        Err(_) => unit
            .metadata()
            .is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0),
    };
    unit_directories(tree)
        .iter()
        .any(|directory| is_null(directory.join(AGENT_UNIT)))
}

fn is_enabled(tree: &Path, unit: &str) -> bool {
    let mut directories = unit_directories(tree)
        .into_iter()
        .flat_map(|directory| children(&directory));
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
