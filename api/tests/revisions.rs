//! How a pool names what it wants: references, revisions, and the annotations that bear on them.

use bootc_rollout_api::expedite::Expedite;
use bootc_rollout_api::image::Reference;
use bootc_rollout_api::{Digest, Pool, Reason, Revision, names};
use jiff::Timestamp;
use kube::core::DynamicObject;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn digest(digit: &str) -> Digest {
    format!("sha256:{}", digit.repeat(64))
        .parse()
        .expect("a digest")
}

fn pool(annotations: Value, mut spec: Value, status: Value) -> Pool {
    spec["nodeSelector"] = json!({});
    let object = json!({"metadata": {"name": "a", "annotations": annotations}, "spec": spec, "status": status});
    serde_json::from_value::<DynamicObject>(object)
        .expect("an object")
        .into()
}

#[test]
fn a_reference_needs_a_registry_and_a_tag_or_a_digest() {
    for text in [
        "localhost/os:v1",
        "r:5000/os:5000",
        "r.example/a/b_c:V1.2-3",
    ] {
        let reference: Reference = text.parse().unwrap();
        assert_eq!(
            format!("{}:{}", reference.repository, reference.tag.unwrap()),
            text
        );
    }
    for text in [
        "",
        "os:v1",
        "team/os:v1",
        "r:5000/os",
        "r.example/os:",
        "r.example//os:v1",
        "r.example/os:v 1",
    ] {
        assert!(
            text.parse::<Reference>()
                .unwrap_err()
                .contains("registry.example.com/os:TAG"),
            "{text}"
        );
    }
}

#[test]
fn a_revision_is_known_only_once_the_status_has_this_tag_and_this_operation() {
    let spec =
        json!({"image": {"ref": "r.example/os:v2"}, "operation": {"id": "b", "reboot": true}});
    let revision = |tag: &str, id: &str| {
        let operation = json!({"id": id, "since": "2027-01-01T00:00:00Z"});
        let status = json!({"targetDigest": digest("a"), "resolvedRef": format!("r.example/os:{tag}"), "operation": operation});
        pool(json!({}), spec.clone(), status)
            .revision()
            .map(ToString::to_string)
    };
    assert_eq!(revision("v2", "b"), Some(format!("{}+b", digest("a"))));
    assert_eq!([revision("v1", "b"), revision("v2", "a")], [None, None]);
}

#[test]
fn a_failed_digest_outlasts_a_new_operation_and_a_failed_operation_does_not() {
    let revision = |digit: Option<&str>, id: &str| Revision {
        digest: digit.map(digest),
        operation: Some(id.into()),
    };
    for (earlier, later, by_image, by_operation) in [
        (
            revision(Some("a"), "1"),
            revision(Some("a"), "1"),
            true,
            true,
        ),
        (
            revision(Some("a"), "1"),
            revision(Some("a"), "2"),
            true,
            false,
        ),
        (
            revision(Some("a"), "1"),
            revision(Some("b"), "1"),
            false,
            false,
        ),
        (revision(None, "1"), revision(None, "2"), false, false),
    ] {
        let stands = [Reason::HealthCheckFailed, Reason::OperationFailed]
            .map(|reason| later.inherits(&earlier, &reason));
        assert_eq!(stands, [by_image, by_operation], "{earlier:?} to {later:?}");
    }
}

/// It is part of the names of Leases.
#[test]
fn the_fingerprint_of_a_revision_never_changes() {
    assert_eq!(Revision::default().fingerprint(), "ada7afdb");
}

#[test]
fn expedite_holds_for_its_digest_until_its_time_and_a_wrong_one_shows_the_form() {
    let spec = json!({"image": {"ref": format!("r.example/os@{}", digest("a"))}});
    let with = |text: String| pool(json!({names::EXPEDITE: text}), spec.clone(), json!({}));
    let until: Timestamp = "2027-01-31T06:00:00Z".parse().unwrap();
    let leave = |digit| with(format!("{} until 2027-01-31T07:00:00+01:00", digest(digit)));
    assert_eq!(
        leave("a").expedited_until(Timestamp::UNIX_EPOCH),
        Some(until)
    );
    assert_eq!(
        [
            leave("a").expedited_until(until),
            leave("b").expedited_until(Timestamp::UNIX_EPOCH)
        ],
        [None, None]
    );
    for text in [
        "true".into(),
        digest("a").to_string(),
        format!("{} until 2027-01-31 06:00", digest("a")),
    ] {
        let pool = with(text);
        assert!(pool.settings.is_ok() && pool.expedited_until(Timestamp::UNIX_EPOCH).is_none());
        assert!(
            pool.expedite
                .unwrap()
                .unwrap_err()
                .contains("sha256:DIGEST until")
        );
    }
}

#[test]
fn the_annotation_pauses_unless_it_is_false_and_never_resumes_a_paused_spec() {
    for (value, in_spec, paused) in [
        ("true", false, true),
        ("", false, true),
        ("False", false, false),
        ("false", true, true),
    ] {
        let pool = pool(
            json!({names::PAUSED: value}),
            json!({"rollout": {"paused": in_spec}}),
            json!({}),
        );
        assert_eq!(pool.settings.unwrap().paused, paused, "{value}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_reference_is_read_as_its_parts(
        repository in "[a-z]{1,5}[.][a-z]{2}(:[1-9][0-9]{0,3})?(/[a-z0-9][a-z0-9._-]{0,5}){1,3}",
        tag in "[a-zA-Z0-9_][a-zA-Z0-9._-]{0,8}",
        digit in option::of("[0-9a-f]"),
    ) {
        let digest = digit.as_deref().map(digest);
        let text = format!("{repository}:{tag}{}", digest.iter().map(|it| format!("@{it}")).collect::<String>());
        prop_assert_eq!(text.parse(), Ok(Reference { repository, tag: Some(tag), digest }));
    }

    #[test]
    fn no_reference_that_is_accepted_can_be_a_flag_or_two_words(text in "[-a ]?[a.]{1,2}[.:]1/[-aA :/@ä]{1,3}:[-a ]") {
        prop_assert!(text.parse::<Reference>().is_err() || !(text.starts_with('-') || text.contains(' ')));
    }

    #[test]
    fn revisions_and_expedites_are_read_back(
        digit in option::of("[0-9a-f]"),
        operation in option::of("[a-z0-9][a-z0-9._-]{0,8}"),
        second in 0..4_000_000_000i64,
    ) {
        let revision = Revision { digest: digit.as_deref().map(digest), operation };
        prop_assert_eq!(revision.to_string().parse(), Ok(revision));
        let leave = Expedite { digest: digest("a"), until: Timestamp::constant(second, 0) };
        prop_assert_eq!(leave.to_string().parse(), Ok(leave));
    }
}
