//! What the files of the deployments show before any of them is booted.

mod etc;
mod kubernetes;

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
    let Some(booted) = trees.booted.filter(is_there).filter(|_| images.can_lock) else { return Ok(images) };
    let is_transient = trees.staged.iter().chain([&booted]).any(|tree| has_transient_etc(tree));
    let gaps = [grub::gap(), trees.has_kept.then_some(Gap::KeptDeployment), is_transient.then_some(Gap::TransientEtc)];
    images.gap = gaps.into_iter().flatten().next();
    images.inspection = trees.staged.filter(is_there).map(|staged| compare(&booted, &staged, spare_room()));
    Ok(images)
}

/// `room` is for all kernels, the booted one too.
fn compare(booted: &Path, staged: &Path, room: Option<u64>) -> Inspection {
    let is_lost = |holds: &dyn Fn(&Path) -> bool| holds(booted) && !holds(staged);
    let mut flaws = Vec::from_iter(NEEDED.into_iter().filter(|file| is_lost(&|tree| has(tree, file))).map(Flaw::Lacks));
    flaws.extend(is_lost(&|tree| !is_masked(tree)).then_some(Flaw::Masked));
    flaws.extend(is_lost(&|tree| is_enabled(tree, AGENT_UNIT)).then_some(Flaw::NotEnabled));

    // Deployments share a file that they both have, and `/boot` has one copy of each pair of kernel and initramfs.
    let (old, new) = (kernel_files(booted), kernel_files(staged));
    let size = |files: &[Metadata]| files.iter().map(Metadata::len).sum::<u64>();
    let is_new = new.iter().any(|file| old.iter().all(|other| other.ino() != file.ino()));
    let room = room.map(|room| room.saturating_sub(size(&old))).filter(|room| is_new && *room < size(&new));
    flaws.extend(room.map(|room| Flaw::TooLarge { needed: size(&new).div_ceil(1 << 20), room: room >> 20 }));

    let can_disarm = fs::read_to_string(below(staged, UNIT_FILE)).is_ok_and(|unit| unit.lines().any(|it| it == MARK));
    let gaps = [
        (!can_disarm).then_some(Gap::OldAgent),
        is_lost(&|tree| !is_enabled(tree, GREENBOOT)).then_some(Gap::Greenboot),
    ];
    Inspection { flaws, gap: gaps.into_iter().flatten().next() }
}

/// What `/boot` has free, and what ostree's kernels take there. It removes older ones to make room.
fn spare_room() -> Option<u64> {
    let files = children(Path::new("/boot/ostree")).flat_map(|directory| children(&directory));
    Some(free_in_boot().ok()? + files.filter_map(|it| Some(it.metadata().ok()?.len())).sum::<u64>())
}

/// root may use the reserved blocks too.
pub fn free_in_boot() -> nix::Result<u64> {
    statvfs("/boot").map(|space| space.blocks_free() * space.fragment_size())
}

pub fn kernel_files(tree: &Path) -> Vec<Metadata> {
    let files = children(&tree.join("usr/lib/modules")).flat_map(|it| [it.join("vmlinuz"), it.join("initramfs.img")]);
    files.filter_map(|file| file.metadata().ok()).collect()
}

/// No link is followed, as an absolute one would lead into the booted image.
fn has(tree: &Path, file: &str) -> bool {
    below(tree, file).symlink_metadata().is_ok_and(|it| it.is_symlink() || (it.is_file() && it.len() > 0))
}

fn has_transient_etc(tree: &Path) -> bool {
    let read = |directory| fs::read_to_string(tree.join(directory).join("ostree/prepare-root.conf"));
    let settings = read("usr/etc").or_else(|_| read("usr/lib")).unwrap_or_default().replace([' ', '\t'], "");
    let section =
        settings.lines().skip_while(|line| *line != "[etc]").skip(1).take_while(|line| !line.starts_with('['));
    section.filter_map(|line| line.strip_prefix("transient=")).any(|value| matches!(value, "true" | "yes" | "1"))
}

fn is_masked(tree: &Path) -> bool {
    let is_null = |unit: PathBuf| match fs::read_link(&unit) {
        Ok(target) => target.ends_with("dev/null"),
        Err(_) => unit.metadata().is_ok_and(|it| it.is_file() && it.len() == 0),
    };
    UNIT_DIRECTORIES.iter().any(|directory| is_null(tree.join(directory).join(AGENT_UNIT)))
}

fn is_enabled(tree: &Path, unit: &str) -> bool {
    let mut directories = UNIT_DIRECTORIES.iter().flat_map(|directory| children(&tree.join(directory)));
    directories
        .any(|it| it.extension().is_some_and(|end| end == "wants" || end == "requires") && it.join(unit).is_symlink())
}

fn below(tree: &Path, file: &str) -> PathBuf {
    tree.join(file.trim_start_matches('/'))
}

fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const IMAGE: &str =
        "mkdir -p usr/bin usr/lib/modules/6 usr/lib/systemd/system usr/etc/systemd/system/a.target.wants
        echo a | tee usr/bin/bootc usr/bin/bootc-rollout usr/lib/modules/6/vmlinuz >/dev/null
        cp \"$1\" usr/lib/systemd/system; ln -s /nowhere usr/etc/systemd/system/a.target.wants/bootc-rollout.service";
    const UNENABLE: &str = "rm usr/etc/systemd/system/*.wants/*";

    /// Of a good image after the first script, and a copy of it after the second.
    fn inspect(booted: &str, staged: &str) -> Inspection {
        let root = tempfile::tempdir().unwrap();
        let script = format!("mkdir old; cd old; {IMAGE}\n{booted}\ncp -al . ../new; cd ../new\n{staged}");
        let unit = concat!(env!("CARGO_MANIFEST_DIR"), "/../systemd/bootc-rollout.service");
        assert!(Command::new("sh").args(["-ec", &script, "sh", unit]).current_dir(&root).status().unwrap().success());
        compare(&root.path().join("old"), &root.path().join("new"), Some(3 << 20))
    }

    #[test]
    fn each_loss_is_a_flaw() {
        for (change, flaw) in [
            ("rm usr/bin/bootc", Flaw::Lacks(BOOTC)),
            ("rm usr/bin/bootc-rollout; touch usr/bin/bootc-rollout", Flaw::Lacks(NEEDED[0])),
            ("ln -s /dev/null usr/etc/systemd/system/bootc-rollout.service", Flaw::Masked),
            ("touch usr/etc/systemd/system/bootc-rollout.service", Flaw::Masked),
            (UNENABLE, Flaw::NotEnabled),
            ("truncate -s 3M usr/lib/modules/6/initramfs.img", Flaw::TooLarge { needed: 4, room: 2 }),
        ] {
            assert_eq!(inspect("", change), Inspection { flaws: vec![flaw], gap: None }, "{change}");
        }
    }

    #[test]
    fn nothing_is_asked_that_the_booted_image_lacks_or_has_already() {
        for (booted, staged) in [
            (UNENABLE, ""),
            ("truncate -s 9M usr/lib/modules/6/initramfs.img", ""),
            ("", "truncate -s 2M usr/lib/modules/6/initramfs.img"),
            ("", "mv usr/etc/systemd/system/*.wants usr/lib/systemd/system"),
        ] {
            assert_eq!(inspect(booted, staged), Inspection::default(), "{booted} {staged}");
        }
    }

    #[test]
    fn only_a_transient_etc_counts_and_not_a_transient_root() {
        let tree = tempfile::tempdir().unwrap();
        fs::create_dir_all(tree.path().join("usr/lib/ostree")).unwrap();
        for (settings, expected) in [("[etc]\ntransient = true\n", true), ("[etc]\n[root]\ntransient=true\n", false)] {
            fs::write(tree.path().join("usr/lib/ostree/prepare-root.conf"), settings).unwrap();
            assert_eq!(has_transient_etc(tree.path()), expected, "{settings}");
        }
    }

    #[test]
    fn an_older_agent_and_a_new_greenboot_rule_the_guard_out() {
        assert_eq!(inspect("", "sed -i /^X-/d usr/lib/systemd/system/*.service").gap, Some(Gap::OldAgent));
        let enable = format!("ln -s /nowhere usr/etc/systemd/system/a.target.wants/{GREENBOOT}");
        assert_eq!(inspect("", &enable).gap, Some(Gap::Greenboot));
    }
}
