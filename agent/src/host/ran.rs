//! The last images that this host has run. They have a file of their own, which an agent that does
//! not know of it leaves alone.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use rollout_api::Digest;
use rollout_api::report::{MOST_RAN, Ran};
use rollout_cycle::host::Images;

use super::store;

const FILE: &str = "ran.json";

/// The list with the booted image first. `boot_started` is when that began to run, if it is new.
pub fn note(directory: &Path, images: &Images, boot_started: Timestamp) -> Vec<Ran> {
    let file = directory.join(FILE);
    let json = fs::read(&file).unwrap_or_default();
    let mut ran: Vec<Ran> = serde_json::from_slice(&json).unwrap_or_default();
    let booted = &images.booted;
    // A pool knows a multi-arch image by the digest of its index.
    let digest = Digest::of_reference(&booted.reference).unwrap_or(booted.digest.clone());
    if ran
        .first()
        .is_some_and(|last| last.digest == digest.short())
    {
        return ran;
    }
    let new = Ran {
        digest: digest.short().into(),
        version: images.versions.get(&booted.digest).cloned(),
        since: boot_started,
    };
    ran.insert(0, new);
    ran.truncate(MOST_RAN);
    if let Ok(json) = serde_json::to_vec(&ran)
        && let Err(error) = store::replace(&file, &json)
    {
        tracing::warn!("{} could not be written: {error}", file.display());
    }
    ran
}

#[cfg(test)]
mod tests {
    use rollout_cycle::host::{Backend, Deployment};

    use super::*;

    fn boot(directory: &Path, image: u8, second: i64) -> Vec<(String, i64)> {
        let digest: Digest = format!("sha256:{}", format!("{image:02}").repeat(32))
            .parse()
            .unwrap();
        let booted = Deployment {
            reference: "r.example/os:stable".into(),
            digest: digest.clone(),
        };
        let mut images = Images::only(booted, Backend::Ostree, true);
        images.versions.insert(digest, image.to_string());
        let ran = note(directory, &images, Timestamp::from_second(second).unwrap());
        assert!(serde_json::to_vec(&ran).unwrap().len() < 1000);
        ran.into_iter()
            .map(|ran| (ran.version.unwrap(), ran.since.as_second()))
            .collect()
    }

    #[test]
    fn a_reboot_adds_nothing_a_rollback_does_and_ten_are_kept() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(FILE), "[{\"dig").unwrap();
        for (image, second) in [(1, 10), (1, 20), (2, 30)] {
            boot(directory.path(), image, second);
        }
        assert_eq!(
            boot(directory.path(), 1, 40),
            [("1".into(), 40), ("2".into(), 30), ("1".into(), 10)]
        );
        for image in 3..20 {
            boot(directory.path(), image, 50);
        }
        let ran = boot(directory.path(), 20, 60);
        assert_eq!((ran.len(), ran[9].0.as_str()), (10, "11"));
    }
}
