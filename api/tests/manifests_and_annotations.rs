//! The CRD as it is shipped, and the annotations that people set.

use bootc_rollout_api::{NodeView, Pool, RolloutPool, names};
use k8s_openapi::api::core::v1::Node;
use kube::CustomResourceExt;
use kube::core::DynamicObject;
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[test]
fn the_crd_in_the_manifests_is_the_generated_one() {
    let (_header, yaml) = include_str!("../../config/cluster/crd.yaml")
        .split_once('\n')
        .unwrap();
    assert!(
        yaml == serde_saphyr::to_string(&RolloutPool::crd()).unwrap(),
        "run `make generate`"
    );
}

/// Released agents have other defaults, so the API server has to fill these in.
#[test]
fn the_crd_fills_in_the_defaults_that_keep_nodes_and_pods_safe() {
    let crd = json!(RolloutPool::crd());
    let spec = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    for (section, field, value) in [
        ("rollout", "notReadyNodes", "Count"),
        ("drain", "unmanagedPods", "Block"),
    ] {
        assert!(
            spec[section]["default"].is_object(),
            "{section} is not filled in"
        );
        assert!([&Value::Null, &json!(value)].contains(&&spec[section]["default"][field]));
        assert_eq!(spec[section]["properties"][field]["default"], value);
    }
}

#[test]
fn an_annotation_that_says_false_is_as_good_as_none() {
    for (value, counts) in [
        ("true", true),
        ("", true),
        ("false", false),
        (" False\n", false),
    ] {
        let keys = [
            names::EXCLUDED,
            names::REBOOT,
            names::PAUSED,
            "hold.bootc-rollout.dev/backup",
        ];
        let metadata =
            json!({"name": "a", "annotations": BTreeMap::from(keys.map(|key| (key, value)))});
        let node =
            NodeView::from(serde_json::from_value::<Node>(json!({"metadata": metadata})).unwrap());
        let object = json!({"metadata": metadata, "spec": {"nodeSelector": {}}});
        let pool = Pool::from(serde_json::from_value::<DynamicObject>(object).unwrap());
        let found = [
            node.is_excluded(),
            node.hold().is_some(),
            pool.reboot.is_some(),
            pool.paused_by_annotation,
        ];
        assert_eq!(found, [counts; 4], "{value:?}");
    }
}
