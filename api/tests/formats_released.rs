//! What commit 35b0606 stores in the cluster opens whole. Its code wrote the samples in `formats/35b0606`, with every
//! field set, and the pools and the Lease are as an API server with its CRD returned them. They are frozen.

#[path = "formats/kept.rs"]
mod kept;

use bootc_rollout_api::crd::{NotReadyNodes, PodPolicy, RolloutPoolSpec};
use bootc_rollout_api::{Pool, Reported, Slot};
use kept::lost;
use kube::core::DynamicObject;
use serde_json::{Value, json};

const POOL: &str = include_str!("formats/35b0606/pool.json");
/// It was applied with only a selector and an image.
const PLAIN_POOL: &str = include_str!("formats/35b0606/pool-with-defaults.json");
const LEASE: &str = include_str!("formats/35b0606/lease.json");
const REPORT: &str = include_str!("formats/35b0606/report.json");
const NOTHING: [&str; 0] = [];

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> T {
    serde_json::from_str(text).expect("a sample")
}

fn spec(pool: &str) -> RolloutPoolSpec {
    serde_json::from_value(parse::<Value>(pool)["spec"].take()).expect("a spec")
}

#[test]
fn a_value_that_is_missing_or_changed_counts_as_lost_and_a_new_one_does_not() {
    let sample = json!({"a": [{"b": 1}], "c": true});
    assert_eq!(
        lost(&sample, &json!({"a": [{"b": 1, "new": 2}], "c": true})),
        NOTHING
    );
    assert_eq!(
        lost(&sample, &json!({"a": [{"b": 2}]})),
        ["/a/0/b: 1 has become 2", "/c: true has become null"]
    );
}

#[test]
fn a_released_spec_is_valid_and_loses_nothing() {
    for text in [POOL, PLAIN_POOL] {
        let pool = Pool::from(parse::<DynamicObject>(text));
        assert_eq!((pool.settings.err(), pool.too_new), (None, Vec::new()));
        assert_eq!(
            lost(&parse::<Value>(text)["spec"], &json!(spec(text))),
            NOTHING
        );
    }
}

#[test]
fn a_released_pool_keeps_the_defaults_that_were_stored_in_it() {
    let spec = spec(PLAIN_POOL);
    assert_eq!(
        (spec.rollout.not_ready_nodes, spec.drain.unmanaged_pods),
        (NotReadyNodes::Ignore, PodPolicy::Evict)
    );
}

#[test]
fn a_released_status_loses_nothing_and_its_undo_stands() {
    let pool = Pool::from(parse::<DynamicObject>(POOL));
    assert_eq!(
        lost(&parse::<Value>(POOL)["status"], &json!(pool.status)),
        NOTHING
    );
    assert_eq!(
        pool.digest().map(ToString::to_string),
        pool.undone().map(|undone| undone.to.clone())
    );
    assert!(pool.undone().is_some());
}

#[test]
fn a_released_report_loses_nothing() {
    assert_eq!(
        lost(&parse(REPORT), &json!(Reported::parse(Some(REPORT)).get())),
        NOTHING
    );
}

#[test]
fn a_released_lease_loses_nothing() {
    let (lease, slot): (Value, _) = (parse(LEASE), Slot::from_lease(parse(LEASE)));
    let (created, patch) = (json!(slot.to_lease()), slot.to_patch());
    for field in ["name", "labels", "ownerReferences"] {
        assert_eq!(
            lost(&lease["metadata"][field], &created["metadata"][field]),
            NOTHING
        );
    }
    for field in ["resourceVersion", "finalizers"] {
        assert_eq!(lease["metadata"][field], patch["metadata"][field]);
    }
    assert_eq!(lost(&lease["spec"], &patch["spec"]), NOTHING);
    assert!(slot.terminating && slot.release_asked);

    // A person's request is kept by leaving it out of the patch.
    let mut annotations = lease["metadata"]["annotations"].clone();
    annotations
        .as_object_mut()
        .unwrap()
        .remove(bootc_rollout_api::names::RELEASE);
    assert_eq!(
        patch["metadata"]["annotations"].get(bootc_rollout_api::names::RELEASE),
        None
    );
    assert_eq!(
        lost(&annotations, &patch["metadata"]["annotations"]),
        NOTHING
    );
}
