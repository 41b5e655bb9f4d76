//! Reading what bootc prints.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rollout_api::report::VERSION_LIMIT;
use rollout_api::{Digest, text};
use rollout_cycle::host::{Backend, Deployment, Download, Images};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::composefs;

const AS_NOBODY: &str = "under systemd, bootc before 1.16.4 pulls as the user nobody, who must be able to read the \
    registry's certificates and the signing keys";
const UNTAGGED: &str =
    "a registry may remove an image once no tag points to it; keep a tag for each release";

#[derive(Deserialize)]
struct BootcHost {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    booted: Option<Entry>,
    staged: Option<Entry>,
    rollback: Option<Entry>,
    #[serde(default)]
    rollback_queued: bool,
    #[serde(default)]
    other_deployments: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    image: Option<Image>,
    #[serde(default)]
    incompatible: bool,
    composefs: Option<Composefs>,
    /// bootc has had this field, and the lock, since 1.12.
    download_only: Option<bool>,
    #[serde(default)]
    pinned: bool,
    ostree: Option<Checkout>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Checkout {
    stateroot: Option<String>,
    checksum: String,
    deploy_serial: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Composefs {
    verity: Option<String>,
    bootloader: Option<String>,
    boot_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Image {
    image: Reference,
    image_digest: Digest,
    version: Option<String>,
    timestamp: Option<String>,
}

#[derive(Deserialize)]
struct Reference {
    image: String,
    signature: Option<serde_json::Value>,
}

impl Entry {
    fn verity(&self) -> Option<String> {
        self.composefs.as_ref()?.verity.clone()
    }

    fn commit(&self) -> Option<String> {
        Some(self.ostree.as_ref()?.checksum.clone())
    }

    fn boots(&self) -> Boots {
        let Some(composefs) = &self.composefs else {
            return Boots::Ostree;
        };
        match (
            composefs.boot_type.as_deref(),
            composefs.bootloader.as_deref(),
        ) {
            (Some("Bls"), Some("systemd")) => Boots::SystemdBoot,
            (Some("Uki"), _) => Boots::Uki,
            _ => Boots::Otherwise,
        }
    }

    fn tree(&self) -> Option<PathBuf> {
        if let Some(verity) = self.verity() {
            return Some(composefs::tree(&verity));
        }
        let Checkout {
            stateroot,
            checksum,
            deploy_serial,
        } = self.ostree.as_ref()?;
        Some(
            format!(
                "/sysroot/ostree/deploy/{}/deploy/{checksum}.{deploy_serial}",
                stateroot.as_ref()?
            )
            .into(),
        )
    }

    fn state(&self) -> Option<PathBuf> {
        Some(format!("/sysroot/state/deploy/{}", self.verity()?).into())
    }

    fn deployment(self) -> Option<Deployment> {
        self.image.map(|image| Deployment {
            reference: image.image.image,
            digest: image.image_digest,
        })
    }
}

/// Who writes the boot loader's entries, and of which kind they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Boots {
    #[default]
    Ostree,
    SystemdBoot,
    Uki,
    Otherwise,
}

/// The names that composefs has for the deployments.
#[derive(Default)]
pub struct Verities {
    pub booted: Option<String>,
    pub staged: Option<String>,
    pub rollback: Option<String>,
}

/// Where the files of the deployments are.
#[derive(Default)]
pub struct Trees {
    pub boots: Boots,
    pub verities: Verities,
    /// ostree's commits of the booted and the staged image.
    pub commits: Option<(String, String)>,
    /// ostree has each deployment whole. On composefs these are the images, once they are mounted.
    pub booted: Option<PathBuf>,
    pub staged: Option<PathBuf>,
    pub rollback: Option<PathBuf>,
    /// Where composefs has the `/etc` of each.
    pub booted_state: Option<PathBuf>,
    pub rollback_state: Option<PathBuf>,
    /// When each image was made, by the digest of its content.
    pub built: BTreeMap<Digest, Timestamp>,
    /// Whether a deployment stays through an update: it is pinned, or neither of the usual two.
    pub has_kept_deployment: bool,
}

/// Reads the output of `bootc status --json`.
pub fn parse(json: &str) -> Result<(Images, Trees)> {
    let host: BootcHost =
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
            .context("the output of `bootc status` is unreadable")?;
    let Status {
        booted,
        staged,
        rollback,
        rollback_queued,
        other_deployments,
    } = host.status;
    let booted = booted.context("bootc says that this host was not booted from a bootc image")?;
    ensure!(
        !booted.incompatible,
        "the booted image has local changes that bootc cannot keep; see `rpm-ostree reset`"
    );
    let backend = if booted.composefs.is_some() {
        Backend::Composefs
    } else {
        Backend::Ostree
    };
    // Ignoring it would hide what the next boot is.
    let foreign = "a deployment is staged that bootc did not make; boot it, or remove it with `rpm-ostree cleanup -p`";
    let signature = staged
        .as_ref()
        .and_then(|entry| entry.image.as_ref()?.image.signature.as_ref());
    // On composefs, the command that should lock exits 0 and locks nothing. Whether its switch can
    // is not in the status.
    let can_lock = backend == Backend::Ostree && booted.download_only.is_some();
    let has_kept_deployment =
        !other_deployments.is_empty() || rollback.as_ref().is_some_and(|entry| entry.pinned);
    let all = [&booted]
        .into_iter()
        .chain(&staged)
        .chain(&rollback)
        .filter_map(|entry| entry.image.as_ref());
    let built = |image: &Image| {
        Some((
            image.image_digest.clone(),
            image.timestamp.as_ref()?.parse().ok()?,
        ))
    };
    let trees = Trees {
        boots: booted.boots(),
        verities: Verities {
            booted: booted.verity(),
            staged: staged.as_ref().and_then(Entry::verity),
            rollback: rollback.as_ref().and_then(Entry::verity),
        },
        commits: booted.commit().zip(staged.as_ref().and_then(Entry::commit)),
        booted: booted.tree(),
        staged: staged.as_ref().and_then(Entry::tree),
        rollback: rollback.as_ref().and_then(Entry::tree),
        booted_state: booted.state(),
        rollback_state: rollback.as_ref().and_then(Entry::state),
        built: all.clone().filter_map(built).collect(),
        has_kept_deployment,
    };
    let versions = all.filter_map(|image| {
        Some((
            image.image_digest.clone(),
            text::clip(image.version.as_ref()?, VERSION_LIMIT),
        ))
    });
    let versions = versions
        .filter(|(_, version)| !version.is_empty())
        .collect();
    let booted = booted
        .deployment()
        .context("bootc says that the booted deployment is not a container image")?;
    let images = Images {
        staged_locked: staged
            .as_ref()
            .is_some_and(|staged| staged.download_only == Some(true)),
        staged_signed: signature == Some(&"containerPolicy".into()),
        staged: staged
            .map(|staged| staged.deployment().context(foreign))
            .transpose()?,
        rollback: rollback.and_then(Entry::deployment),
        rollback_queued,
        versions,
        ..Images::only(booted, backend, can_lock)
    };
    Ok((images, trees))
}

/// The part of a failed command's stderr that says why. The line with `error: ` need be neither
/// first nor last.
pub fn error(stderr: &str) -> &str {
    let line = stderr.lines().find_map(|line| line.strip_prefix("error: "));
    line.unwrap_or(stderr).trim()
}

/// What the failure of a `bootc switch` means.
pub fn failed_download(error: String) -> Download {
    match error.split_once("same fs-verity digest as the existing") {
        Some((_, which)) if which.contains("Booted") => Download::SameAsBooted,
        Some((_, which)) if which.contains("Rollback") => Download::SameAsRollback,
        // First, as a long message loses its end.
        _ if error.to_lowercase().contains("permission denied") => {
            Download::Failed(format!("({AS_NOBODY}) {error}"))
        }
        _ if error.contains("manifest unknown") => {
            Download::Failed(format!("({UNTAGGED}) {error}"))
        }
        _ => Download::Failed(error),
    }
}

#[cfg(test)]
mod tests;
