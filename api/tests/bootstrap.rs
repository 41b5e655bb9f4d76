//! When the pod that lends the agent may leave a node, and when it has to come back.

use bootc_rollout_api::bootstrap::{is_settled, may_lose_agent};
use bootc_rollout_api::report::Layer;
use bootc_rollout_api::workload::Workload;
use bootc_rollout_api::{Digest, Phase, Report, Reported, names};
use serde_json::json;

fn reference(digit: &str) -> String {
    format!("example.com/os@sha256:{}", digit.repeat(64))
}

/// Of a node on image 1 that has staged and inspected image 2.
fn report(phase: Phase) -> Report {
    let target = Digest::of_reference(&reference("2")).map(Into::into);
    Report {
        booted: Some(reference("1")),
        staged: Some(reference("2")),
        layers: vec![Layer::Inspection],
        ..Report::new("all", target, phase, "boot")
    }
}

#[test]
fn an_update_to_an_inspected_image_and_a_plain_reboot_keep_the_pod_away() {
    for phase in [Phase::Draining, Phase::Rebooting, Phase::Verifying] {
        assert!(!may_lose_agent(&report(phase)), "{phase}");
    }
    let unstaged = Report {
        staged: None,
        ..report(Phase::Rebooting)
    };
    assert!(!may_lose_agent(&Report {
        booted: Some(reference("2")),
        ..unstaged.clone()
    }));
    assert!(!may_lose_agent(&Report {
        booted: Some("example.com/os:2".into()),
        booted_digest: Digest::of_reference(&reference("2")),
        ..unstaged.clone()
    }));
    assert!(!may_lose_agent(&Report {
        revision: None,
        ..unstaged
    }));
}

#[test]
fn a_rollback_an_undo_to_the_rollback_entry_and_an_image_that_was_not_inspected_bring_it_back() {
    assert!(may_lose_agent(&report(Phase::RollingBack)));
    assert!(may_lose_agent(&Report {
        staged: None,
        ..report(Phase::Rebooting)
    }));
    assert!(may_lose_agent(&Report {
        layers: Vec::new(),
        ..report(Phase::Rebooting)
    }));
}

#[test]
fn the_pod_leaves_only_a_node_that_is_known_to_be_in_no_cycle() {
    let in_phase = |phase| is_settled(&Reported::Report(report(phase).into()));
    assert!(is_settled(&Reported::Nothing) && in_phase(Phase::UpToDate));
    assert!(!is_settled(&Reported::Unreadable("cut short".into())));
    assert!(!in_phase(Phase::Rebooting) && !in_phase(Phase::Verifying));
    assert!(!in_phase(Phase::RollingBack) && !in_phase(Phase::Unknown));
}

#[test]
fn the_pod_is_no_workload_whose_leaving_would_speak_against_the_image() {
    let workload_in = |namespace: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "a", "uid": "1", "controller": true});
        let pod = json!({"namespace": namespace, "ownerReferences": [owner]});
        Workload::of(&serde_json::from_value(pod).expect("it is a pod's metadata"))
    };
    assert!(workload_in("kube-system").is_some());
    assert_eq!(workload_in(names::BOOTSTRAP_NAMESPACE), None);
}
