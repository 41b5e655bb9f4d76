//! What is read from a Node and a pod to judge an image.

use bootc_rollout_api::NodeView;
use bootc_rollout_api::workload::{Runs, Workload};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, from_value, json};

#[test]
fn a_node_shows_its_special_resources_and_the_taints_that_keep_pods_away() {
    let taint = |key: &str, effect: &str| json!({"key": key, "effect": effect});
    let taints = [
        taint("a", "NoExecute"),
        taint("b", "PreferNoSchedule"),
        taint("node.kubernetes.io/unschedulable", "NoSchedule"),
    ];
    let allocatable = json!({"cpu": "3900m", "a.io/gpu": "2", "a.io/vf": "1k", "hugepages-2Mi": "1Gi", "hugepages-1Gi": "0"});
    let status = json!({"allocatable": allocatable, "conditions": [{"type": "NetworkUnavailable", "status": "True"}]});
    let node = NodeView::from(
        from_value::<Node>(json!({"spec": {"taints": taints}, "status": status})).unwrap(),
    );
    assert_eq!(
        json!(node.resources),
        json!({"a.io/gpu": 2, "a.io/vf": 1000, "hugepages-2Mi": 1 << 30})
    );
    assert_eq!(
        (
            node.condition("NetworkUnavailable"),
            node.condition("Ready")
        ),
        (Some("True"), None)
    );
    assert_eq!(node.taints, ["a"]);
}

#[test]
fn a_pod_s_siblings_are_those_of_its_template() {
    for (kind, name, labels, expected) in [
        (
            "ReplicaSet",
            "web-5d",
            json!({"app": "web", "pod-template-hash": "5d"}),
            Some("Deployment n/web pod-template-hash=5d"),
        ),
        (
            "ReplicaSet",
            "web",
            json!({"app": "web", "tier": "a"}),
            Some("ReplicaSet n/web app=web,tier=a"),
        ),
        (
            "StatefulSet",
            "db",
            json!({"controller-revision-hash": "db-7", "statefulset.kubernetes.io/pod-name": "db-0"}),
            Some("StatefulSet n/db controller-revision-hash=db-7"),
        ),
        ("ReplicaSet", "web", json!({}), None),
        ("Job", "backup", json!({"job-name": "backup"}), None),
        ("Node", "n1", json!({"component": "etcd"}), None),
    ] {
        let owner =
            json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": "1", "controller": true});
        let pod =
            from_value(json!({"namespace": "n", "labels": labels, "ownerReferences": [owner]}))
                .unwrap();
        assert_eq!(
            Workload::of(&pod)
                .map(|it| format!("{it} {}", it.selector))
                .as_deref(),
            expected
        );
    }
}

#[test]
fn only_an_end_with_an_error_is_a_crash() {
    let (start, end) = ("2026-01-01T00:00:00Z", "2026-01-01T00:00:09Z");
    let ended = |code: i32, from: &str| json!({"terminated": {"exitCode": code, "startedAt": from, "finishedAt": end}});
    let waiting = |reason: &str| json!({"waiting": {"reason": reason}});
    for (state, last, crashed, lacks_image) in [
        (
            waiting("CrashLoopBackOff"),
            ended(1, start),
            Some(start),
            false,
        ),
        (
            ended(128, "1970-01-01T00:00:00Z"),
            Value::Null,
            Some(end),
            false,
        ),
        (ended(0, start), Value::Null, None, false),
        (waiting("ImagePullBackOff"), Value::Null, None, true),
    ] {
        for list in ["containerStatuses", "initContainerStatuses"] {
            let status = json!({list: [{"restartCount": 3, "state": state, "lastState": last}]});
            let crashed = crashed.map(|it| it.parse().unwrap());
            assert_eq!(
                Runs::of(&from_value(status).unwrap()),
                Runs {
                    restarts: 3,
                    crashed,
                    since: None,
                    lacks_image
                }
            );
        }
    }
}
