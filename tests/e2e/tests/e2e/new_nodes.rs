//! Nodes whose kubelets register with the taint of a new node.

use anyhow::{Context, Result, ensure};
use e2e::{FakeNode, NODES, Node, Rules, Scene, items, mentions, same, text, until};
use jiff::Timestamp;
use lab::{Model, Run};
use rollout_api::{Phase, names};
use serde_json::json;

const RIGHT_TO_LIFT: &str = include_str!("../../../../config/cluster/steer-pods.yaml");

/// Puts `count` fresh hosts in the place of the scene's, as an autoscaler would start them.
fn replace_hosts(scene: &mut Scene, count: usize) -> Result<()> {
    for node in std::mem::take(&mut scene.nodes) {
        scene.lab.remove_host(&node.host)?;
        scene.api.delete(NODES, &node.name)?;
    }
    for _ in 0..count {
        let host = scene.lab.add_host(Model::from_env()?)?;
        scene.nodes.push(Node::new(&scene.api, host));
    }
    let (pool, taint) = (&scene.pool.name, names::NEW);
    let flags =
        format!("--node-labels=pool={pool},site={pool} --register-with-taints={taint}:NoSchedule");
    for node in &scene.nodes {
        until("the lab's own kubelet to register", || node.object())?;
        node.host.sh(&format!(
            "systemctl stop kubelet; systemctl cat kubelet | sed '/^ExecStart=/s|$| {flags}|' >/tmp/unit; \
             mv /tmp/unit /etc/systemd/system/kubelet.service; systemctl daemon-reload"
        ))?;
        scene.api.delete(NODES, &node.name)?;
        node.host.sh("systemctl start kubelet")?;
    }
    Ok(())
}

/// Waits for an Event of the Node, and returns its message.
fn told(scene: &Scene, node: &str, reason: &str) -> Result<String> {
    until(&format!("the Event {reason} of {node}"), || {
        let uid = scene.api.get(NODES, node)?["metadata"]["uid"].take();
        let events = scene.api.list("/api/v1/namespaces/default/events", "")?;
        let mut events = items(&events["items"]);
        let event =
            events.find(|event| event["involvedObject"]["uid"] == uid && event["reason"] == reason);
        Ok(text(&event.context("there is none")?["message"]).to_owned())
    })
}

fn is_tainted(scene: &Scene, node: &str) -> Result<bool> {
    let node = scene.api.get(NODES, node)?;
    Ok(items(&node["spec"]["taints"]).any(|taint| taint["key"] == names::NEW))
}

#[test]
fn ten_join_while_the_window_is_shut_and_none_runs_a_pod_before_it_is_updated() -> Result<()> {
    let mut scene = Scene::alone(3)?;
    scene.lab.apply(RIGHT_TO_LIFT)?;
    let far_off = Timestamp::now().checked_add(jiff::SignedDuration::from_hours(12))?;
    let window = json!({"start": far_off.strftime("%H:00").to_string(), "end": far_off.strftime("%H:30").to_string()});
    scene.pool.roll_with(
        &scene.image("v2")?,
        json!({"rollout": {"windows": [window]}}),
    )?;
    scene.pool.wait_state("WindowClosed")?;
    // It gets a pod on each node that will have one.
    scene
        .workloads
        .create_controller("DaemonSet", "app", 0, json!({}))?;

    for count in [3, 3, 2, 2] {
        replace_hosts(&mut scene, count)?;
        for node in &scene.nodes {
            told(&scene, &node.name, "NewNodeUpdated")?;
            node.booted(&["v1", "v2"])?;
            let pod = until("its pod", || {
                let pods = scene.workloads.pods("app")?;
                let own = pods
                    .into_iter()
                    .find(|pod| pod["spec"]["nodeName"] == node.name);
                own.context("there is none")
            })?;
            let created: Timestamp = text(&pod["metadata"]["creationTimestamp"]).parse()?;
            let verified = node.report()?.verified_at.context("it was not verified")?;
            ensure!(
                created.as_second() >= verified.as_second(),
                "a pod came at {created}"
            );
        }
    }

    let image = scene.image("v3")?;
    scene.lab.stop_registry()?;
    scene.pool.roll_to(&image)?;
    replace_hosts(&mut scene, 1)?;
    let node = scene.node();
    mentions(
        &told(&scene, &node.name, "NewNodeNotUpdated")?,
        &["StagingFailed"],
    )?;
    same(is_tainted(&scene, &node.name)?, false)?;
    node.wait_ready()?;
    same(node.is_cordoned()?, false)?;
    node.booted(&["v1"])?;
    // The Nodes that the observer began with are gone.
    scene.finish_unobserved()
}

#[test]
fn in_a_halt_in_no_pool_and_without_the_right_to_lift_it_no_taint_stays_in_silence() -> Result<()> {
    let scene = Scene::alone(0)?;
    let join = |name: &str, pool: &str| {
        let taints = json!([{"key": names::NEW, "effect": "NoSchedule"}, {"key": "theirs", "effect": "NoSchedule"}]);
        let metadata = json!({"name": name, "labels": {"pool": pool}});
        scene.api.create(
            NODES,
            &json!({"metadata": metadata, "spec": {"taints": taints}}),
        )
    };
    join("outside", "none")?;
    scene.pool.roll_with(
        &FakeNode::image('a'),
        json!({"rollout": {"failureThreshold": 1}}),
    )?;
    let member = FakeNode::join_ready(&scene.api, &scene.pool, "a")?;
    member.report(Phase::Staged, None)?;
    member.take()?;
    member.commit()?;
    member.fail()?;
    scene.pool.wait_state("RolloutHalted")?;

    join("late", &scene.pool.name)?;
    let remedy = ["cannot be lifted", "apply steer-pods.yaml"];
    mentions(&told(&scene, "late", "NewNodeStillTainted")?, &remedy)?;
    until("the status to say so", || {
        mentions(&scene.pool.message("UpToDate", "RolloutHalted")?, &remedy)
    })?;

    scene.lab.apply(RIGHT_TO_LIFT)?;
    for (node, why) in [("late", "is halted"), ("outside", "no pool selects it")] {
        mentions(&told(&scene, node, "NewNodeNotUpdated")?, &[why])?;
        same(is_tainted(&scene, node)?, false)?;
        mentions(
            &scene.api.get(NODES, node)?["spec"].to_string(),
            &["theirs"],
        )?;
    }
    let mut as_coordinator = scene.lab.kubectl_command()?;
    as_coordinator.env("KUBECONFIG", scene.lab.path("kubeconfig/coordinator"));
    let taint = format!("{}:NoSchedule", names::NEW);
    let refusal = as_coordinator
        .args(["taint", "node", "late", &taint])
        .run()
        .err();
    mentions(
        &refusal.context("it could set the taint")?.to_string(),
        &["may change only"],
    )?;
    scene.finish(Rules::untouched())
}
