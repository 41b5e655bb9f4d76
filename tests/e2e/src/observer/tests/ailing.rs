//! Which reboots a pod may stay through.

use serde_json::{Value, json};

use super::{CONTENT, Rules, judge, node, not_ready, pod};

const LEFT: [&str; 1] = [r#"a rebooted with ["n/p"] still on it"#];

/// A node that has run image 1 and then 2 reboots with `report` and with a pod.
fn breaches(report: Value, pod_changes: Value) -> Vec<String> {
    let reporting = |boot: &str, cordoned: bool, report: &Value| {
        let metadata = json!({
            "annotations": {"bootc-rollout.dev/report": report.to_string()},
            "labels": {"bootc-rollout.dev/phase": report["phase"]},
        });
        node(
            "a",
            boot,
            json!({"metadata": metadata, "spec": {"unschedulable": cordoned}}),
        )
    };
    let stream = [
        reporting(
            "1",
            false,
            &json!({"booted": "os:v1", "bootedDigest": "sha256:1"}),
        ),
        reporting("1", false, &json!({"booted": "os@sha256:2"})),
        pod("p", "a", pod_changes),
        reporting("1", true, &json!({"booted": "os@sha256:2"})),
        reporting("1", true, &report),
        reporting("2", false, &json!({})),
    ];
    judge(&Rules::reboots(1), &stream)
}

fn toward(image: u8, phase: &str) -> Value {
    json!({"booted": "os@sha256:2", "revision": format!("sha256:{image}"), "phase": phase})
}

#[test]
fn only_an_ailing_pod_may_stay_for_a_trial_and_on_the_way_back() {
    let after_trial = json!({"booted": "os@sha256:1", "revision": "sha256:2", "phase": "Rebooting", "trial": {"number": 1}});
    let crashed =
        json!({"status": {"containerStatuses": [{"lastState": {"terminated": {"exitCode": 1}}}]}});
    for report in [
        toward(2, "RollingBack"),
        toward(1, "Rebooting"),
        after_trial,
    ] {
        assert_eq!(breaches(report.clone(), not_ready()), CONTENT);
        assert_eq!(breaches(report.clone(), crashed.clone()), CONTENT);
        assert_eq!(breaches(report, json!({})), LEFT);
    }
}

#[test]
fn no_ailing_pod_may_stay_on_the_way_to_a_new_image() {
    assert_eq!(breaches(toward(3, "Rebooting"), not_ready()), LEFT);
}
