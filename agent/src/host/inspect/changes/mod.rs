//! What the staged image changes. This is for people: no decision reads it, and what cannot be
//! compared is only named.

mod components;
mod download;
mod packages;

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use rollout_api::report::{CHANGES_FILE, Changes};
use rollout_cycle::host::Images;
use tokio::sync::Notify;

use self::packages::Packages;
use super::visible;
use crate::host::loader::arguments;
use crate::host::status::Trees;
use crate::host::store;

/// A part can be unknown only because the host was busy. So it is tried again at a later status.
const MOST_TRIES: usize = 3;
const RETRY: Duration = Duration::from_secs(120);

/// Compares in a thread of its own, so that no decision waits for it.
#[derive(Default)]
pub struct Comparer {
    comparison: Option<Comparison>,
    has_finished: Arc<Notify>,
}

/// The booted image and the staged one.
#[derive(Clone, PartialEq)]
struct Pair {
    short_digests: (String, String),
    trees: (PathBuf, PathBuf),
    commits: Option<(String, String)>,
}

struct Comparison {
    pair: Pair,
    tries: usize,
    started_at: Instant,
    answer: mpsc::Receiver<Changes>,
    for_report: Option<Arc<Changes>>,
}

impl Comparer {
    /// Takes up a new status of bootc.
    pub fn follow(&mut self, images: &Images, trees: &Trees) {
        let pair = Pair::of(images, trees);
        let earlier = self
            .comparison
            .take()
            .filter(|earlier| Some(&earlier.pair) == pair.as_ref());
        self.comparison = match earlier {
            Some(earlier) if earlier.is_worth_repeating() => Some(Comparison {
                tries: earlier.tries + 1,
                for_report: earlier.for_report,
                ..self.start(earlier.pair)
            }),
            Some(earlier) => Some(earlier),
            None => {
                let _ = fs::remove_file(CHANGES_FILE);
                pair.map(|pair| self.start(pair))
            }
        };
    }

    /// Returns once `changes` may have something new. Loses nothing if it is cancelled.
    pub async fn finished(&self) {
        self.has_finished.notified().await;
    }

    /// The changes for the report. With `may_serve`, all of them are in a file that the kubelet
    /// serves.
    pub fn changes(&mut self, may_serve: bool) -> Option<Arc<Changes>> {
        let comparison = self.comparison.as_mut()?;
        if let Ok(changes) = comparison.answer.try_recv() {
            if may_serve {
                keep(&changes.for_file());
            }
            comparison.for_report = Some(Arc::new(changes.for_report()));
        }
        comparison.for_report.clone()
    }

    fn start(&self, pair: Pair) -> Comparison {
        let (sender, answer) = mpsc::channel();
        let (images, has_finished) = (pair.clone(), self.has_finished.clone());
        let started = thread::Builder::new().spawn(move || {
            if sender.send(images.compare()).is_ok() {
                has_finished.notify_one();
            }
        });
        if let Err(error) = started {
            tracing::warn!("The staged image is not compared, as no thread can start: {error}");
        }
        Comparison {
            pair,
            tries: 1,
            started_at: Instant::now(),
            answer,
            for_report: None,
        }
    }
}

impl Comparison {
    fn is_worth_repeating(&self) -> bool {
        let is_incomplete = self
            .for_report
            .as_ref()
            .is_some_and(|changes| !changes.unknown.is_empty());
        is_incomplete && self.tries < MOST_TRIES && self.started_at.elapsed() >= RETRY
    }
}

impl Pair {
    fn of(images: &Images, trees: &Trees) -> Option<Self> {
        let (booted, staged) = (&images.booted.digest, &images.staged.as_ref()?.digest);
        // A host without a lock has the image only for the moment before its reboot.
        if !images.can_lock || staged == booted {
            return None;
        }
        Some(Self {
            short_digests: (booted.short().into(), staged.short().into()),
            trees: (
                visible(&trees.booted)?.into(),
                visible(&trees.staged)?.into(),
            ),
            commits: trees.commits.clone(),
        })
    }

    fn compare(self) -> Changes {
        let mut changes = between("/".as_ref(), &self.trees.0, &self.trees.1);
        (changes.from, changes.to) = self.short_digests;
        match download::bytes(self.commits.as_ref()) {
            Ok(bytes) => changes.download_bytes = Some(bytes),
            Err(error) => changes.unknown.push(format!("the download: {error:#}")),
        }
        changes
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
    let (old, new) = match package_lists(booted, staged) {
        Ok((old, new)) => {
            changes.packages = packages::changes(&old, &new);
            changes.package_counts = Some(packages::count(&changes.packages));
            (old, new)
        }
        Err(error) => {
            changes.unknown.push(format!("the packages of {error:#}"));
            Default::default()
        }
    };
    components::add_to(&mut changes, root, [(booted, &old), (staged, &new)]);
    changes
}

fn package_lists(booted: &Path, staged: &Path) -> Result<(Packages, Packages)> {
    Ok((
        packages::of(booted).context("the running image")?,
        packages::of(staged).context("the new image")?,
    ))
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
            ["the packages of the running image: it has no database of rpm or dpkg"]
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
