//! Made-up rollouts, with one change a second.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Timeline;
use crate::api::merged;
use crate::watch::Change;

const OLD: &str = "sha256:1";
const NEW: &str = "sha256:2";

fn node(name: &str, booted: &str, phase: &str) -> Value {
    let report = json!({"booted": format!("os@{booted}"), "revision": NEW, "phase": phase});
    let metadata =
        json!({"name": name, "annotations": {"bootc-rollout.dev/report": report.to_string()}});
    merged(ready(true), &json!({"kind": "Node", "metadata": metadata}))
}

fn pod(node: &str, is_ready: bool) -> Value {
    let pod = json!({"kind": "Pod", "metadata": {"uid": node}, "spec": {"nodeName": node}});
    merged(ready(is_ready), &pod)
}

fn ready(is_ready: bool) -> Value {
    let status = if is_ready { "True" } else { "False" };
    json!({"status": {"conditions": [{"type": "Ready", "status": status}]}})
}

/// By how many seconds `b` commits too late, if `a` is updated and `events` follow. `None` if no trouble shows.
fn lateness(events: &[Value]) -> Option<u64> {
    let start = Instant::now();
    let objects = [
        &[node("a", NEW, "UpToDate")],
        events,
        &[node("b", OLD, "Rebooting")],
    ]
    .concat();
    let changes = Vec::from_iter(objects.into_iter().zip(0..).map(|(object, second)| Change {
        at: start + Duration::from_secs(second),
        object,
        deleted: false,
    }));
    let timeline = Timeline::of(NEW, &changes);
    let late = timeline.commits_after(timeline.trouble()?);
    Some(late[0].1.as_secs())
}

#[test]
fn a_pod_that_starts_and_one_that_fails_on_an_old_node_are_no_trouble() {
    assert_eq!(
        lateness(&[pod("a", false), pod("a", true), pod("b", false)]),
        None
    );
}

#[test]
fn a_pod_that_never_gets_ready_is_trouble_from_its_arrival() {
    assert_eq!(lateness(&[pod("a", false), pod("a", false)]), Some(2));
}

#[test]
fn a_pod_that_has_worked_is_trouble_from_its_first_lapse() {
    let events = [false, true, false, true, false].map(|is_ready| pod("a", is_ready));
    assert_eq!(lateness(&events), Some(3));
}

#[test]
fn a_new_taint_and_a_silent_node_are_trouble_and_a_cordon_is_none() {
    let changed = |change: Value| lateness(&[merged(node("a", NEW, "UpToDate"), &change)]);
    let taint = |key: &str| json!({"spec": {"taints": [{"key": key}]}});
    assert_eq!(changed(taint("example.com/broken")), Some(1));
    assert_eq!(changed(ready(false)), Some(1));
    assert_eq!(changed(taint("node.kubernetes.io/unschedulable")), None);
}
