//! What the staged image changes. This is for people: no decision reads it, and what cannot be
//! compared is only named.

mod components;
mod download;
mod packages;

use std::fs;
use std::path::Path;

use rollout_api::report::{CHANGES_FILE, Changes};
use rollout_cycle::host::Images;

use super::visible;
use crate::host::loader::arguments;
use crate::host::status::Trees;
use crate::host::store;

/// Compares each pair of images once.
#[derive(Default)]
pub struct Comparer {
    last: Option<Changes>,
}

impl Comparer {
    /// The changes for the report. With `may_serve`, all of them are in a file that the kubelet
    /// serves.
    pub fn changes(&mut self, images: &Images, trees: &Trees, may_serve: bool) -> Option<Changes> {
        // A host without a lock has the image only while it is drained, and should not be held up.
        let staged = images.staged.as_ref().filter(|_| images.can_lock);
        let (Some(staged), Some(old), Some(new)) =
            (staged, visible(&trees.booted), visible(&trees.staged))
        else {
            let _ = fs::remove_file(CHANGES_FILE);
            self.last = None;
            return None;
        };
        let (from, to) = (images.booted.digest.short(), staged.digest.short());
        if self
            .last
            .as_ref()
            .is_none_or(|last| last.from != from || last.to != to)
        {
            let mut changes = between("/".as_ref(), old, new);
            (changes.from, changes.to) = (from.into(), to.into());
            match download::bytes(trees) {
                Ok(bytes) => changes.download_bytes = Some(bytes),
                Err(error) => changes.unknown.push(format!("the download: {error:#}")),
            }
            if may_serve {
                keep(&changes.for_file());
            } else {
                let _ = fs::remove_file(CHANGES_FILE);
            }
            self.last = Some(changes.for_report());
        }
        self.last.clone()
    }
}

fn keep(changes: &Changes) {
    if let Ok(json) = serde_json::to_vec(changes)
        && let Err(error) = store::replace(CHANGES_FILE.as_ref(), &json)
    {
        tracing::warn!("{CHANGES_FILE} could not be written: {error}");
    }
}

/// `root` is the running system.
fn between(root: &Path, booted: &Path, staged: &Path) -> Changes {
    let mut changes = Changes::default();
    let (old, new) = (arguments::of_image(booted), arguments::of_image(staged));
    for (sign, these, those) in [('+', &new, &old), ('-', &old, &new)] {
        let only_these = these.iter().filter(|argument| !those.contains(argument));
        changes
            .arguments
            .extend(only_these.map(|argument| format!("{sign}{argument}")));
    }
    let lists = packages::of(booted).and_then(|old| Ok((old, packages::of(staged)?)));
    let (old, new) = match lists {
        Ok((old, new)) => {
            changes.packages = packages::changes(&old, &new);
            changes.package_counts = Some(packages::count(&changes.packages));
            (old, new)
        }
        Err(error) => {
            changes.unknown.push(format!("the packages: {error:#}"));
            Default::default()
        }
    };
    components::add_to(&mut changes, root, [(booted, &old), (staged, &new)]);
    changes
}

#[cfg(test)]
mod tests {
    use rollout_api::report::Change;

    use super::super::version::tests::tree;
    use super::*;

    const IMAGE: &str = r#"
        image() {
            mkdir -p usr/lib/modules/$1 usr/lib/modules/5.0-headers usr/lib/bootc/kargs.d usr/lib64/systemd
            touch usr/lib/modules/$1/vmlinuz usr/lib64/systemd/libsystemd-shared-$2.so
            echo "kargs = ['quiet', '$3']" >usr/lib/bootc/kargs.d/a.toml
        }
        says() { printf '#!/bin/sh\necho "%s"\n' "$2" >usr/bin/$1; chmod +x usr/bin/$1; }"#;

    fn changes(booted: &str, staged: &str) -> Changes {
        let [old, new] = [booted, staged].map(|script| tree(&format!("{IMAGE}\n{script}")));
        between(old.path(), old.path(), new.path())
    }

    fn shown(changes: &[Change]) -> Vec<String> {
        let side = |version: &Option<String>| version.clone().unwrap_or("none".into());
        let line = |change: &Change| {
            format!(
                "{} {} {}",
                change.name,
                side(&change.from),
                side(&change.to)
            )
        };
        changes.iter().map(line).collect()
    }

    #[test]
    fn an_image_without_packages_still_shows_its_kernel_arguments_and_programs() {
        let changes = changes(
            "image 6.1 257.4-1 a=1; says kubelet 'Kubernetes v1.33.4'
            says containerd 'containerd github.com/containerd/containerd/v2 v2.0.5 fb4c30d'",
            "image 6.2 258-1 a=2; says kubelet 'Kubernetes v1.34.0'; says crio 'crio version 1.34.1'",
        );
        assert_eq!(
            shown(&changes.components),
            [
                "kernel 6.1 6.2",
                "kubelet 1.33.4 1.34.0",
                "containerd 2.0.5 none",
                "crio none 1.34.1",
                "systemd 257.4-1 258-1"
            ]
        );
        assert_eq!(changes.arguments, ["+a=2", "-a=1"]);
        assert_eq!(changes.package_counts, None);
        assert_eq!(
            changes.unknown,
            ["the packages: an image has no database of rpm or dpkg"]
        );
    }

    #[test]
    fn a_program_that_does_not_run_here_has_its_package_s_version_or_is_unknown() {
        let image = |version: &str| {
            format!(
                "image 6.1 257 a; echo {version} | tee usr/bin/kubelet usr/bin/crio >/dev/null; mkdir -p var/lib/dpkg
                printf 'Package: cri-o\\nStatus: install ok installed\\nVersion: {version}\\n' >var/lib/dpkg/status"
            )
        };
        let changes = changes(&image("1.1"), &image("1.2"));
        assert_eq!(shown(&changes.components), ["crio 1.1 1.2"]);
        assert_eq!(
            changes.unknown,
            ["kubelet: it does not tell its version on the running image"]
        );
    }
}
