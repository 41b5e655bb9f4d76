use serde_json::{Value, json};

use super::*;

fn pod(metadata: Value, spec: Value) -> Pod {
    summarise(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
}

#[test]
fn only_a_controller_counts_as_an_owner() {
    let owned = |kind, controller| json!({"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": "n", "uid": "u", "controller": controller}]});
    let mut mirror = owned("Node", true);
    mirror["annotations"] = json!({"kubernetes.io/config.mirror": "hash"});
    for (metadata, owner) in [
        (
            owned("ReplicaSet", true),
            Owner::Controller { uid: "u".into() },
        ),
        (
            owned("DaemonSet", true),
            Owner::DaemonSet { name: "n".into() },
        ),
        (owned("ConfigMap", false), Owner::Nobody),
        (mirror, Owner::Static),
    ] {
        assert_eq!(pod(metadata, json!({"containers": []})).owner, owner);
    }
}

#[test]
fn tolerations_are_matched_as_the_scheduler_does() {
    for (toleration, tolerates) in [
        (json!({"operator": "Exists"}), true),
        (
            json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}),
            true,
        ),
        (
            json!({"key": "node.kubernetes.io/unschedulable", "value": "x"}),
            false,
        ),
        (json!({"operator": "Exists", "effect": "NoExecute"}), false),
        (
            json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists"}),
            false,
        ),
    ] {
        let spec = json!({"containers": [], "tolerations": [toleration]});
        assert_eq!(
            pod(json!({}), spec).tolerates_cordon,
            tolerates,
            "{toleration}"
        );
    }
}

#[test]
fn an_ephemeral_volume_is_a_claim_named_after_its_pod() {
    let volumes = json!([{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "b", "ephemeral": {}}]);
    assert_eq!(
        pod(
            json!({"name": "db"}),
            json!({"containers": [], "volumes": volumes})
        )
        .claims,
        ["data", "db-b"]
    );
}
