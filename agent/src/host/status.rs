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

const AS_NOBODY: &str = "under systemd, bootc before 1.16.4 pulls as the user nobody, who must be able to read the \
    registry's certificates and the signing keys";
const UNTAGGED: &str = "a registry may remove an image once no tag points to it; keep a tag for each release";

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
struct Composefs {
    verity: Option<String>,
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
    fn tree(&self) -> Option<PathBuf> {
        let Checkout { stateroot, checksum, deploy_serial } = self.ostree.as_ref()?;
        Some(format!("/sysroot/ostree/deploy/{}/deploy/{checksum}.{deploy_serial}", stateroot.as_ref()?).into())
    }

    fn state(&self) -> Option<PathBuf> {
        Some(format!("/sysroot/state/deploy/{}", self.composefs.as_ref()?.verity.as_ref()?).into())
    }

    fn deployment(self) -> Option<Deployment> {
        self.image.map(|image| Deployment { reference: image.image.image, digest: image.image_digest })
    }
}

/// Where the files of the deployments are.
#[derive(Default)]
pub struct Trees {
    /// ostree has each deployment whole.
    pub booted: Option<PathBuf>,
    pub staged: Option<PathBuf>,
    pub rollback: Option<PathBuf>,
    /// composefs shows only the `/etc` of each.
    pub booted_state: Option<PathBuf>,
    pub rollback_state: Option<PathBuf>,
    /// When each image was made, by the digest of its content.
    pub built: BTreeMap<Digest, Timestamp>,
    /// Whether one stays through an update: it is pinned, or neither of the usual two.
    pub has_kept: bool,
}

/// Reads the output of `bootc status --json`.
pub fn parse(json: &str) -> Result<(Images, Trees)> {
    let host: BootcHost = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
        .context("the output of `bootc status` is unreadable")?;
    let Status { booted, staged, rollback, rollback_queued, other_deployments } = host.status;
    let booted = booted.context("bootc says that this host was not booted from a bootc image")?;
    ensure!(!booted.incompatible, "the booted image has local changes that bootc cannot keep; see `rpm-ostree reset`");
    let backend = if booted.composefs.is_some() { Backend::Composefs } else { Backend::Ostree };
    // Ignoring it would hide what the next boot is.
    let foreign = "a deployment is staged that bootc did not make; boot it, or remove it with `rpm-ostree cleanup -p`";
    let signature = staged.as_ref().and_then(|it| it.image.as_ref()?.image.signature.as_ref());
    // On composefs, the command that should lock exits 0 and locks nothing.
    let can_lock = backend == Backend::Ostree && booted.download_only.is_some();
    let has_kept = !other_deployments.is_empty() || rollback.as_ref().is_some_and(|entry| entry.pinned);
    let all = [&booted].into_iter().chain(&staged).chain(&rollback).filter_map(|entry| entry.image.as_ref());
    let built = |image: &Image| Some((image.image_digest.clone(), image.timestamp.as_ref()?.parse().ok()?));
    let trees = Trees {
        booted: booted.tree(),
        staged: staged.as_ref().and_then(Entry::tree),
        rollback: rollback.as_ref().and_then(Entry::tree),
        booted_state: booted.state(),
        rollback_state: rollback.as_ref().and_then(Entry::state),
        built: all.clone().filter_map(built).collect(),
        has_kept,
    };
    let versions =
        all.filter_map(|it| Some((it.image_digest.clone(), text::clip(it.version.as_ref()?, VERSION_LIMIT))));
    let versions = versions.filter(|(_, version)| !version.is_empty()).collect();
    let booted = booted.deployment().context("bootc says that the booted deployment is not a container image")?;
    let images = Images {
        staged_locked: staged.as_ref().is_some_and(|staged| staged.download_only == Some(true)),
        staged_signed: signature == Some(&"containerPolicy".into()),
        staged: staged.map(|staged| staged.deployment().context(foreign)).transpose()?,
        rollback: rollback.and_then(Entry::deployment),
        rollback_queued,
        versions,
        ..Images::only(booted, backend, can_lock)
    };
    Ok((images, trees))
}

/// The part of a failed command's stderr that says why. The line with `error: ` need be neither first nor last.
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
        _ if error.to_lowercase().contains("permission denied") => Download::Failed(format!("({AS_NOBODY}) {error}")),
        _ if error.contains("manifest unknown") => Download::Failed(format!("({UNTAGGED}) {error}")),
        _ => Download::Failed(error),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    fn recordings() -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fake-bootc/recordings")
    }

    fn images(json: &str) -> Result<Images> {
        Ok(parse(json)?.0)
    }

    #[test]
    fn the_staged_deployment_is_found_by_its_stateroot_checksum_and_serial() {
        let tree = parse(&text("07-stage-v3-locked.json")).unwrap().1.staged.unwrap();
        let name = "aa828f2b7ecbf3c2906147fe1a98e7f03a53ba693d689fb564a6d155bc480968.0";
        assert_eq!(tree, Path::new("/sysroot/ostree/deploy/default/deploy").join(name));
    }

    #[test]
    fn on_composefs_a_deployment_s_state_is_found_by_its_verity_digest() {
        let (images, trees) = parse(&text("composefs/c08-rollback.json")).unwrap();
        let state = trees.rollback_state.unwrap().display().to_string();
        assert!(state.starts_with("/sysroot/state/deploy/2c5b9267ea1b"), "{state}");
        assert!(trees.built[&images.rollback.unwrap().digest] < trees.built[&images.booted.digest]);
    }

    #[test]
    fn a_pinned_or_third_deployment_is_noticed() {
        let usual = text("07-stage-v3-locked.json");
        let third = usual.replace("\"readOnly\"", "\"otherDeployments\":[{}],\"readOnly\"");
        let statuses = [usual.replace("\"pinned\":false", "\"pinned\":true"), third, usual];
        assert_eq!(statuses.map(|json| parse(&json).unwrap().1.has_kept), [true, true, false]);
    }

    fn text(case: &str) -> String {
        fs::read_to_string(recordings().join(case)).unwrap()
    }

    #[test]
    fn recorded_statuses_say_what_the_next_boot_is() {
        // The backend, whether it can lock, and staged, locked, rollback entry, rollback queued.
        for (case, expected) in [
            ("01-fresh.json", (Backend::Ostree, true, [false, false, false, false])),
            ("02-switch-v2.json", (Backend::Ostree, true, [true, false, false, false])),
            ("07-stage-v3-locked.json", (Backend::Ostree, true, [true, true, true, false])),
            ("08-rollback-distinct.json", (Backend::Ostree, true, [false, false, true, true])),
            ("composefs/c02-switch-v2.json", (Backend::Composefs, false, [true, false, false, false])),
        ] {
            let it = images(&text(case)).unwrap();
            let flags = [it.staged.is_some(), it.staged_locked, it.rollback.is_some(), it.rollback_queued];
            assert_eq!((it.backend, it.can_lock, flags), expected, "{case}");
        }
    }

    #[test]
    fn an_index_is_named_by_its_reference_and_not_by_its_digest() {
        let booted = images(&text("06-reboot-into-index.json")).unwrap().booted;
        assert_ne!(Digest::of_reference(&booted.reference).unwrap(), booted.digest);
    }

    #[test]
    fn a_bootc_without_the_lock_is_recognised() {
        assert!(!images(&text("01-fresh.json").replace("\"downloadOnly\":false,", "")).unwrap().can_lock);
    }

    #[test]
    fn a_status_that_cannot_be_trusted_is_an_error() {
        for (json, cause) in [
            (r#"{"status":{"booted":null,"type":null}}"#.to_owned(), "not booted from a bootc image"),
            (text("01-fresh.json").replace("\"incompatible\":false", "\"incompatible\":true"), "local changes"),
            (text("01-fresh.json").replace("\"staged\":null", "\"staged\":{\"image\":null}"), "did not make"),
            (text("01-fresh.json")[..200].to_owned(), "unreadable"),
        ] {
            let error = format!("{:#}", images(&json).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_key_that_cannot_be_read_is_explained() {
        let error = "open /etc/pki/containers/os.pub: permission denied";
        let Download::Failed(message) = failed_download(error.into()) else { panic!("not a failure") };
        assert!(message.contains("pulls as the user nobody") && message.ends_with(error), "{message}");
        assert_eq!(failed_download("no route".into()), Download::Failed("no route".into()));
    }

    #[test]
    fn a_digest_that_has_gone_from_the_registry_is_explained() {
        let transcript = text("transcripts.md");
        let line = transcript.lines().find(|line| line.starts_with("error: ") && line.contains("manifest unknown"));
        let Download::Failed(message) = failed_download(error(line.unwrap()).into()) else { panic!("not a failure") };
        assert!(message.contains("keep a tag for each release"), "{message}");
    }

    #[test]
    fn each_deployment_has_the_version_of_its_image() {
        let it = images(&text("02-switch-v2.json")).unwrap();
        assert_ne!(it.versions[&it.booted.digest], it.versions[&it.staged.unwrap().digest]);
    }

    #[test]
    fn the_recorded_refusals_of_composefs_are_recognised() {
        let transcript = text("composefs/transcripts.md");
        let refusals = transcript.lines().filter(|line| line.contains("same fs-verity digest"));
        let downloads: Vec<_> = refusals.map(|line| failed_download(error(line).into())).collect();
        assert!(downloads.contains(&Download::SameAsBooted) && downloads.contains(&Download::SameAsRollback));
        assert_eq!(error("Deploying...done\nerror: no space\nhint"), "no space");
    }
}
