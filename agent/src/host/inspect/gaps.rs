//! What this host lacks for the guard, and what weakens a guard that it has.

use std::fs;
use std::path::{Path, PathBuf};

use rollout_cycle::host::Gap;

use super::own_etc;
use crate::host::loader::{arguments, grub};
use crate::host::status::{Boots, Trees};
use crate::host::survey::Survey;
use crate::host::text;

pub fn of_host(trees: &Trees, survey: &Survey, has_luks: bool) -> Option<Gap> {
    let of_loader = match trees.boots {
        Boots::Ostree if has_luks && survey.unlocking.is_none() => Some(Gap::UnreadLuks),
        Boots::Ostree if survey.unlocking.unwrap_or_default().is_bound_to_grub => {
            Some(Gap::MeasuredGrub)
        }
        Boots::Ostree if trees.has_kept_deployment => grub::gap().or(Some(Gap::KeptDeployment)),
        Boots::Ostree => grub::gap(),
        Boots::SystemdBoot => match &survey.systemd_boot {
            None => Some(Gap::NoEsp),
            Some(settings) if settings.has_default => Some(Gap::DefaultEntry),
            Some(_) => None,
        },
        Boots::Uki => Some(Gap::Uki),
        Boots::Otherwise => Some(Gap::OtherLoader),
    };
    let is_transient = |tree: &PathBuf| match trees.boots {
        Boots::Ostree => has_transient_etc_on_ostree(tree),
        _ => has_transient_etc_on_composefs(tree),
    };
    if of_loader.is_none() && trees.staged.iter().chain(&trees.booted).any(is_transient) {
        return Some(Gap::TransientEtc);
    }
    of_loader
}

/// `staged` is the booted image again while nothing is staged.
pub fn weaknesses(boots: Boots, survey: &Survey, booted: &Path, staged: &Path) -> Vec<Gap> {
    let options = match &survey.systemd_boot {
        Some(settings) if boots == Boots::SystemdBoot => settings.options.clone(),
        _ => grub::options(),
    };
    let (old, new) = (arguments::of_image(booted), arguments::of_image(staged));
    weaknesses_with(&arguments::after_update(options, &old, &new), survey)
}

fn weaknesses_with(options: &[String], survey: &Survey) -> Vec<Gap> {
    // Where GRUB's variable is not in the entry yet, and on systemd-boot, ours come last.
    let ours = options.iter().position(|option| option == grub::ARGUMENTS);
    let (before, after) = options.split_at(ours.unwrap_or(options.len()));
    let mut gaps = Vec::from_iter(arguments::overriding(before, after).map(Gap::Overridden));
    let unlocking = survey.unlocking.unwrap_or_default();
    if unlocking.needs_person {
        gaps.push(Gap::SlowBoot("a LUKS passphrase"));
    }
    if unlocking.needs_tang {
        gaps.push(Gap::SlowBoot("a Tang server"));
    }
    if arguments::values(options, "fsck.mode").last() == Some(&"force") {
        gaps.push(Gap::SlowBoot("a forced fsck"));
    }
    gaps
}

fn has_transient_etc_on_ostree(tree: &Path) -> bool {
    let read = |directory: PathBuf| text::read(directory.join("ostree/prepare-root.conf"));
    let settings = read(own_etc(tree))
        .or_else(|_| read(tree.join("usr/lib")))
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

/// Only a bind mount shows the files that the shutdown has carried over.
fn has_transient_etc_on_composefs(tree: &Path) -> bool {
    let text = fs::read_to_string(tree.join("usr/lib/composefs/setup-root-conf.toml"));
    let settings: toml::Table = toml::from_str(&text.unwrap_or_default()).unwrap_or_default();
    let setting = |key| settings.get("etc")?.get(key);
    match setting("mount") {
        Some(mount) => mount.as_str() != Some("bind"),
        None => setting("transient").and_then(toml::Value::as_bool) == Some(true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::loader::systemd_boot::Settings;
    use crate::host::luks::Unlocking;

    fn survey(unlocking: Unlocking) -> Survey {
        Survey {
            unlocking: Some(unlocking),
            systemd_boot: Some(Settings::default()),
            ..Survey::default()
        }
    }

    #[test]
    fn only_a_transient_etc_counts_and_not_a_transient_root() {
        let tree = tempfile::tempdir().unwrap();
        for (settings, expected) in [
            ("[etc]\ntransient = true\n", [true, true]),
            ("[etc]\n[root]\ntransient=true\n", [false, false]),
            ("[etc]\nmount = 'transient'\n", [false, true]),
            ("[etc]\nmount = 'bind'\n", [false, false]),
        ] {
            for file in ["ostree/prepare-root.conf", "composefs/setup-root-conf.toml"] {
                let file = tree.path().join("usr/lib").join(file);
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                fs::write(file, settings).unwrap();
            }
            let found = [has_transient_etc_on_ostree, has_transient_etc_on_composefs]
                .map(|is_transient| is_transient(tree.path()));
            assert_eq!(found, expected, "{settings}");
        }
    }

    #[test]
    fn a_key_that_is_bound_to_what_grub_measures_rules_out_the_guard_only_under_grub() {
        let bound = survey(Unlocking {
            is_bound_to_grub: true,
            ..Unlocking::default()
        });
        let gaps = [Boots::Ostree, Boots::SystemdBoot].map(|boots| {
            let trees = Trees {
                boots,
                ..Trees::default()
            };
            of_host(&trees, &bound, true)
        });
        assert_eq!(gaps, [Some(Gap::MeasuredGrub), None]);
        let unread = of_host(&Trees::default(), &Survey::default(), true);
        assert_eq!(unread, Some(Gap::UnreadLuks));
    }

    #[test]
    fn an_argument_behind_the_guard_s_and_each_slow_step_of_a_boot_is_named() {
        let found = |options: &str, unlocking| {
            weaknesses_with(&arguments::split(options), &survey(unlocking))
        };
        let none = Unlocking::default();
        assert_eq!(found("panic=0", none), []);
        assert_eq!(found("panic=0 $bootc_rollout_arguments", none), []);
        assert_eq!(
            found("$bootc_rollout_arguments panic=0", none),
            [Gap::Overridden("panic")]
        );
        let slow = Unlocking {
            needs_person: true,
            needs_tang: true,
            ..none
        };
        assert_eq!(
            found("fsck.mode=force", slow),
            ["a LUKS passphrase", "a Tang server", "a forced fsck"].map(Gap::SlowBoot)
        );
    }
}
