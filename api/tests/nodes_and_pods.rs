//! What is read from a Node and a pod to judge an image.

use std::time::Duration;

use bootc_rollout_api::node::burden_name;
use bootc_rollout_api::pod::{PodState, Runs};
use bootc_rollout_api::workload::{Workload, fingerprint};
use bootc_rollout_api::{NodeView, PodView};
use jiff::Timestamp;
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
fn a_pressure_or_a_taint_is_a_burden_unless_it_is_an_autoscaler_s_or_repeats_a_condition() {
    let taints = [
        "cilium",
        "ToBeDeletedByClusterAutoscaler",
        "node.kubernetes.io/not-ready",
    ];
    let taints = taints.map(|key| json!({"key": key, "effect": "NoSchedule"}));
    let conditions = json!([{"type": "DiskPressure", "status": "True"}, {"type": "PIDPressure", "status": "False"}]);
    let node = json!({"spec": {"taints": taints}, "status": {"conditions": conditions}});
    let node = NodeView::from(from_value::<Node>(node).unwrap());
    assert_eq!(
        Vec::from_iter(node.burdens().map(burden_name)),
        ["the condition DiskPressure", "the taint cilium"]
    );
}

fn workload(kind: &str, name: &str, labels: Value) -> Option<Workload> {
    let owner =
        json!({"apiVersion": "v1", "kind": kind, "name": name, "uid": "1", "controller": true});
    Workload::of(
        &from_value(json!({"namespace": "n", "labels": labels, "ownerReferences": [owner]}))
            .expect("a valid sample"),
    )
}

#[test]
fn a_workload_is_named_after_what_a_person_has_made() {
    for (kind, name, labels, expected) in [
        (
            "ReplicaSet",
            "web-5d",
            json!({"pod-template-hash": "5d"}),
            Some("Deployment n/web"),
        ),
        ("ReplicaSet", "web", json!({}), Some("ReplicaSet n/web")),
        (
            "StatefulSet",
            "db",
            json!({"controller-revision-hash": "db-7"}),
            Some("StatefulSet n/db"),
        ),
        ("Job", "backup", json!({"job-name": "backup"}), None),
        ("Node", "n1", json!({"component": "etcd"}), None),
    ] {
        assert_eq!(
            workload(kind, name, labels)
                .map(|workload| workload.name)
                .as_deref(),
            expected
        );
    }
}

#[test]
fn another_template_is_another_workload_and_another_label_is_not() {
    let id = |hash: &str, role: &str| {
        workload(
            "StatefulSet",
            "db",
            json!({"controller-revision-hash": hash, "role": role}),
        )
        .unwrap()
        .id
    };
    assert_eq!(id("db-7", "leader"), id("db-7", "standby"));
    assert_ne!(id("db-7", "leader"), id("db-8", "leader"));
    // Ledgers store these, so the number must never change.
    assert_eq!(fingerprint("a"), 0xdc4c_8601_43ef);
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).expect("a valid sample")
}

fn ended(code: i32, reason: &str, from: i64, to: i64) -> Value {
    json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": at(from), "finishedAt": at(to)}})
}

fn running(since: i64) -> Value {
    json!({"running": {"startedAt": at(since)}})
}

fn waiting(reason: &str) -> Value {
    json!({"waiting": {"reason": reason}})
}

/// A pod with one container in `list`, whose condition Ready last changed at `changed`.
fn runs(list: &str, state: Value, last: Value, is_ready: bool, changed: i64) -> Runs {
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": at(changed)});
    let status = json!({list: [{"state": state, "lastState": last}], "conditions": [ready]});
    Runs::of(&from_value(json!({"status": status})).expect("a valid sample"))
        .expect("a valid sample")
}

#[test]
fn a_pod_s_state_follows_from_its_status_and_the_boot_of_its_node() {
    use PodState::*;
    let (main, init, none) = ("containerStatuses", "initContainerStatuses", || Value::Null);
    for (case, runs, expected) in [
        (
            "made",
            runs(main, waiting("ContainerCreating"), none(), false, 10),
            Starting,
        ),
        (
            "not yet Ready",
            runs(main, running(12), none(), false, 10),
            Starting,
        ),
        ("Ready", runs(main, running(12), none(), true, 20), Well),
        (
            "no longer Ready",
            runs(main, running(12), none(), false, 90),
            Failing,
        ),
        (
            "no image",
            runs(main, waiting("ImagePullBackOff"), none(), false, 10),
            Failing,
        ),
        (
            "backing off",
            runs(
                main,
                waiting("CrashLoopBackOff"),
                ended(1, "Error", 10, 11),
                false,
                11,
            ),
            Failing,
        ),
        (
            "just restarted",
            runs(main, running(190), ended(1, "Error", 180, 189), true, 191),
            Recovering,
        ),
        (
            "exits every 80 s",
            runs(
                main,
                running(121),
                ended(0, "Completed", 40, 120),
                true,
                122,
            ),
            Recovering,
        ),
        (
            "has outlasted its crash",
            runs(main, running(30), ended(1, "Error", 20, 29), true, 31),
            Well,
        ),
        (
            "ended by the reboot",
            runs(main, running(195), ended(137, "Error", -500, -9), false, -5),
            Starting,
        ),
        (
            "lost in a reboot",
            runs(main, running(195), ended(255, "Unknown", 5, 190), true, 196),
            Well,
        ),
        (
            "initialised",
            runs(init, ended(0, "Completed", 190, 191), none(), false, 189),
            Starting,
        ),
        (
            "not initialised",
            runs(init, ended(1, "Error", 190, 191), none(), false, 189),
            Failing,
        ),
    ] {
        assert_eq!(
            runs.state(Some(at(0)), Duration::from_secs(60), at(200)),
            expected,
            "{case}"
        );
    }
}

#[test]
fn a_pod_that_the_kubelet_turns_away_counts_and_one_that_a_shutdown_ends_does_not() {
    let of = |reason: &str| {
        Runs::of(&from_value(json!({"status": {"phase": "Failed", "reason": reason}})).unwrap())
    };
    assert_eq!(
        of("SysctlForbidden").unwrap().obstacle.as_deref(),
        Some("SysctlForbidden")
    );
    assert_eq!(of("Terminated"), None);
}

#[test]
fn probes_say_how_long_a_start_may_take() {
    let container = json!({"name": "a", "startupProbe": {"failureThreshold": 30}, "readinessProbe": {"initialDelaySeconds": 5, "periodSeconds": 2}});
    let pod = from_value(json!({"spec": {"containers": [container, {"name": "b"}]}})).unwrap();
    assert_eq!(
        Runs::of(&pod).unwrap().allowed_start,
        Duration::from_secs(307)
    );
}

#[test]
fn a_pod_on_no_node_counts_only_once_the_scheduler_has_turned_it_down() {
    let view = |conditions: Value| {
        let owner = json!({"apiVersion": "v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true});
        let metadata = json!({"namespace": "n", "uid": "2", "labels": {"a.io/b": "c", "d": ""}, "ownerReferences": [owner]});
        PodView::of(&from_value(json!({"metadata": metadata, "spec": {"containers": []}, "status": {"conditions": conditions}})).unwrap())
    };
    assert_eq!(view(json!([])), None);
    let pod = view(json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]))
        .unwrap();
    let matches =
        |labels: Value| pod.matches(&[from_value(json!({"matchLabels": labels})).unwrap()]);
    assert!(matches(json!({"a.io/b": "c", "d": ""})) && !matches(json!({"a.io/b": "d"})));
}

#[test]
fn a_restart_is_a_failed_start_unless_a_reboot_can_explain_it() {
    let failed_starts = |accepted: i64| {
        let (state, last) = (waiting("CrashLoopBackOff"), ended(1, "Error", 50, 51));
        let container = json!({"state": state, "lastState": last, "restartCount": 2});
        let status = json!({"startTime": at(accepted), "containerStatuses": [container]});
        let pod = from_value(json!({"status": status})).unwrap();
        Runs::of(&pod).unwrap().failed_starts(Some(at(0)))
    };
    assert_eq!((failed_starts(10), failed_starts(-10)), (1..=2, 2..=2));
}

#[test]
fn a_retry_of_an_init_container_does_not_make_the_first_crash_a_second() {
    let status = json!({
        "startTime": at(10),
        "initContainerStatuses": [{"state": ended(0, "Completed", 14, 15), "restartCount": 1}],
        "containerStatuses": [{"state": ended(1, "Error", 16, 90)}],
    });
    let pod = from_value(json!({"status": status})).unwrap();
    assert_eq!(Runs::of(&pod).unwrap().failed_starts(Some(at(0))), 1..=1);
}
