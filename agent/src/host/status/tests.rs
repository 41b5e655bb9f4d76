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
    let tree = parse(&text("07-stage-v3-locked.json"))
        .unwrap()
        .1
        .staged
        .unwrap();
    let name = "aa828f2b7ecbf3c2906147fe1a98e7f03a53ba693d689fb564a6d155bc480968.0";
    assert_eq!(
        tree,
        Path::new("/sysroot/ostree/deploy/default/deploy").join(name)
    );
}

#[test]
fn on_composefs_a_deployment_s_state_is_found_by_its_verity_digest() {
    let (images, trees) = parse(&text("composefs/c08-rollback.json")).unwrap();
    let state = trees.rollback_state.unwrap().display().to_string();
    assert!(
        state.starts_with("/sysroot/state/deploy/2c5b9267ea1b"),
        "{state}"
    );
    assert!(trees.built[&images.rollback.unwrap().digest] < trees.built[&images.booted.digest]);
}

#[test]
fn a_pinned_or_third_deployment_is_noticed() {
    let usual = text("07-stage-v3-locked.json");
    let third = usual.replace("\"readOnly\"", "\"otherDeployments\":[{}],\"readOnly\"");
    let statuses = [
        usual.replace("\"pinned\":false", "\"pinned\":true"),
        third,
        usual,
    ];
    assert_eq!(
        statuses.map(|json| parse(&json).unwrap().1.has_kept_deployment),
        [true, true, false]
    );
}

fn text(case: &str) -> String {
    fs::read_to_string(recordings().join(case)).unwrap()
}

#[test]
fn recorded_statuses_say_what_the_next_boot_is() {
    // The backend, whether it can lock, and staged, locked, rollback entry, rollback queued.
    for (case, expected) in [
        (
            "01-fresh.json",
            (Backend::Ostree, true, [false, false, false, false]),
        ),
        (
            "02-switch-v2.json",
            (Backend::Ostree, true, [true, false, false, false]),
        ),
        (
            "07-stage-v3-locked.json",
            (Backend::Ostree, true, [true, true, true, false]),
        ),
        (
            "08-rollback-distinct.json",
            (Backend::Ostree, true, [false, false, true, true]),
        ),
        (
            "composefs/c02-switch-v2.json",
            (Backend::Composefs, false, [true, false, false, false]),
        ),
    ] {
        let status = images(&text(case)).unwrap();
        let flags = [
            status.staged.is_some(),
            status.staged_locked,
            status.rollback.is_some(),
            status.rollback_queued,
        ];
        assert_eq!((status.backend, status.can_lock, flags), expected, "{case}");
    }
}

#[test]
fn an_index_is_named_by_its_reference_and_not_by_its_digest() {
    let booted = images(&text("06-reboot-into-index.json")).unwrap().booted;
    assert_ne!(
        Digest::of_reference(&booted.reference).unwrap(),
        booted.digest
    );
}

#[test]
fn a_bootc_without_the_lock_is_recognised() {
    assert!(
        !images(&text("01-fresh.json").replace("\"downloadOnly\":false,", ""))
            .unwrap()
            .can_lock
    );
}

#[test]
fn a_status_that_cannot_be_trusted_is_an_error() {
    for (json, cause) in [
        (
            r#"{"status":{"booted":null,"type":null}}"#.to_owned(),
            "not booted from a bootc image",
        ),
        (
            text("01-fresh.json").replace("\"incompatible\":false", "\"incompatible\":true"),
            "local changes",
        ),
        (
            text("01-fresh.json").replace("\"staged\":null", "\"staged\":{\"image\":null}"),
            "did not make",
        ),
        (text("01-fresh.json")[..200].to_owned(), "unreadable"),
    ] {
        let error = format!("{:#}", images(&json).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_key_that_cannot_be_read_is_explained() {
    let error = "open /etc/pki/containers/os.pub: permission denied";
    let Download::Failed(message) = failed_download(error.into()) else {
        panic!("not a failure")
    };
    assert!(
        message.contains("pulls as the user nobody") && message.ends_with(error),
        "{message}"
    );
    assert_eq!(
        failed_download("no route".into()),
        Download::Failed("no route".into())
    );
}

#[test]
fn a_digest_that_has_gone_from_the_registry_is_explained() {
    let transcript = text("transcripts.md");
    let line = transcript
        .lines()
        .find(|line| line.starts_with("error: ") && line.contains("manifest unknown"));
    let Download::Failed(message) = failed_download(error(line.unwrap()).into()) else {
        panic!("not a failure")
    };
    assert!(message.contains("keep a tag for each release"), "{message}");
}

#[test]
fn each_deployment_has_the_version_of_its_image() {
    let status = images(&text("02-switch-v2.json")).unwrap();
    assert_ne!(
        status.versions[&status.booted.digest],
        status.versions[&status.staged.unwrap().digest]
    );
}

#[test]
fn the_recorded_refusals_of_composefs_are_recognised() {
    let transcript = text("composefs/transcripts.md");
    let refusals = transcript
        .lines()
        .filter(|line| line.contains("same fs-verity digest"));
    let downloads: Vec<_> = refusals
        .map(|line| failed_download(error(line).into()))
        .collect();
    assert!(
        downloads.contains(&Download::SameAsBooted)
            && downloads.contains(&Download::SameAsRollback)
    );
    assert_eq!(error("Deploying...done\nerror: no space\nhint"), "no space");
}
