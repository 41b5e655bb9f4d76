//! What counts against an image, and what does not. The corpus in `tests/verdicts` has the doubts and trials.

use std::time::Duration;

use anyhow::Result;
use e2e::workload::pod_spec_seeing;
use e2e::{FakeNode, Node, Rules, Scene, mentions, same, until};
use rollout_api::status::UP_TO_DATE;
use rollout_api::{Phase, Reason, names};
use serde_json::{Value, json};

fn set_condition(node: &Node, kind: &str, status: &str) -> Result<()> {
    node.patch_status(json!({"conditions": [{"type": kind, "status": status}]}))
}

/// A pod that is Ready while the host has `/run/backend`, which no reboot keeps.
fn client() -> Value {
    let probe = json!({"exec": {"command": ["test", "-e", "/host/backend"]}, "periodSeconds": 1, "timeoutSeconds": 60});
    pod_spec_seeing("/run", json!({"readinessProbe": probe}))
}

#[test]
fn verify_waits_for_devices_the_pod_network_a_daemon_that_a_taint_keeps_away_and_a_condition()
-> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    let set_gpus = |count: &str| node.patch_status(json!({"capacity": {"example.com/gpu": count}}));
    scene
        .workloads
        .controller("DaemonSet", "driver", 1, json!({}))?;
    set_gpus("2")?;
    until("the devices", || {
        same(
            &node.object()?["status"]["allocatable"]["example.com/gpu"],
            "2",
        )
    })?;
    let health = json!({"health": {"conditions": [{"type": "GpuHealthy", "status": "True"}]}});
    scene.pool.roll_with(&scene.image("v2")?, health)?;

    node.wait_phase(Phase::Verifying)?;
    set_gpus("1")?;
    node.wait_blocked_on(&["example.com/gpu", "and 2 were"])?;
    assert_eq!(
        node.object()?["metadata"]["labels"][names::NO_REMEDIATION],
        "true"
    );
    set_condition(&node, "NetworkUnavailable", "True")?;
    node.wait_blocked_on(&["NetworkUnavailable"])?;
    set_condition(&node, "NetworkUnavailable", "False")?;
    scene
        .lab
        .kubectl(&["taint", "node", &node.name, "example.com/broken:NoExecute"])?;
    node.wait_blocked_on(&["driver", "the new taint example.com/broken"])?;
    scene
        .lab
        .kubectl(&["taint", "node", &node.name, "example.com/broken-"])?;
    set_gpus("2")?;
    node.wait_blocked_on(&["GpuHealthy to be True"])?;
    assert!(node.is_cordoned()?);
    set_condition(&node, "GpuHealthy", "True")?;
    scene.finish_updated(Rules::reboots(1))
}

#[test]
fn a_cluster_of_one_node_is_updated_though_a_daemon_set_needs_a_deployment() -> Result<()> {
    let scene = Scene::alone(1)?;
    let serve = [
        "sh",
        "-c",
        "touch /host/backend; trap exit TERM; sleep 2147483647 & wait",
    ];
    scene.workloads.controller(
        "Deployment",
        "backend",
        1,
        pod_spec_seeing("/run", json!({"command": serve})),
    )?;
    scene
        .workloads
        .controller("DaemonSet", "client", 1, client())?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    scene.pool.wait_updated(1)?;
    scene.workloads.wait_ready("client", 1)?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn what_fails_on_the_old_image_too_is_no_verdict_and_the_rollout_ends_once_it_is_well() -> Result<()>
{
    let scene = Scene::shared(1)?;
    let (node, image) = (scene.node(), scene.image("v2")?);
    node.host.write("/run/backend", "")?;
    scene
        .workloads
        .controller("DaemonSet", "client", 1, client())?;
    scene.pool.roll_with(
        &image,
        json!({"rollout": {"failureThreshold": 1, "onHalt": "Undo"}}),
    )?;
    node.wait_blocked_on(&["client", "to be Ready"])?;
    // The undo waits for the control no longer than these two together.
    scene
        .pool
        .edit(json!({"health": {"timeout": "1s", "rebootTimeout": "30m"}}))?;
    mentions(
        &node.wait_fault(Reason::NoVerdict)?,
        &["client", "the image before fails alike"],
    )?;
    node.booted(&["v1", "v2", "v1"])?;

    scene.pool.roll_to(&image)?;
    node.host
        .write("/etc/tmpfiles.d/backend.conf", "f /run/backend\n")?;
    node.host.write("/run/backend", "")?;
    scene.finish_updated(Rules::reboots(3))
}

#[test]
fn a_frozen_api_server_uses_up_nobody_s_deadline() -> Result<()> {
    let scene = Scene::alone(2)?;
    let spec = json!({"rollout": {"maxUnavailable": 2}, "health": {"soak": "1h"}});
    scene.pool.roll_with(&scene.image("v2")?, spec)?;
    scene
        .nodes
        .iter()
        .try_for_each(|node| node.wait_blocked_on(&["soak"]).map(drop))?;
    scene
        .pool
        .edit(json!({"health": {"timeout": "20s", "soak": "30s"}}))?;
    scene
        .nodes
        .iter()
        .try_for_each(|node| node.wait_blocked_on(&["soak", "30s"]).map(drop))?;

    scene.lab.freeze_api_server(Duration::from_secs(50))?;
    scene
        .nodes
        .iter()
        .try_for_each(|node| until("a flicker", || set_condition(node, "Ready", "False")))?;
    scene.pool.wait_updated(2)?;
    assert!(!scene.lab.coordinator().log().contains("Halted"));
    scene.finish(Rules::reboots(1).max_unavailable(2))
}

#[test]
fn a_pool_says_that_workloads_are_not_judged_without_the_right_to_list_pods() -> Result<()> {
    let scene = Scene::alone(0)?;
    scene.lab.kubectl(&[
        "delete",
        "clusterrolebinding",
        "bootc-rollout-coordinator-pods",
    ])?;
    scene.pool.roll_to(&FakeNode::image('a'))?;
    let node = FakeNode::join(&scene.api, &scene.pool, "a")?;
    let _kubelet = node.keep_ready();
    node.report_from(&FakeNode::image('b'), Phase::Staged)?;
    until("the pool to say so", || {
        mentions(
            &scene.pool.message(UP_TO_DATE, "RolloutInProgress")?,
            &["Workloads are not judged", "list and watch pods"],
        )
    })?;
    scene.pool.wait_free_slots(1)?;
    scene.finish(Rules::untouched())
}
