//! What `plan` and the status say of a cluster that is not whole, under a pool with no option set.

use anyhow::Result;
use e2e::{FakeNode, NODES, Rules, Scene, mentions, same, stays, until};
use rollout_api::{Phase, names};
use serde_json::json;

use super::{Member, deployed, plugin, refusal, status_says};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// Members that have staged a new image, and wait for the one slot.
fn waiting<const N: usize>(scene: &Scene) -> Result<[Member; N]> {
    let members = deployed(scene)?;
    scene.pool.roll_with(
        &FakeNode::image('b'),
        json!({"rollout": {"maxUnavailable": null, "paused": true}}),
    )?;
    for member in &members {
        member.report(Phase::Staged, None)?;
    }
    Ok(members)
}

/// A pod as kubeadm makes it. No kubelet runs it, so the test says whether it is Ready.
fn etcd_pod(scene: &Scene, node: &str, ready: &str) -> Result<()> {
    let (pods, name) = (
        "/api/v1/namespaces/kube-system/pods",
        format!("etcd-{node}"),
    );
    if scene.api.get(pods, &name).is_err() {
        scene
            .workloads
            .in_namespace("kube-system")
            .pod(&name, json!({"nodeName": node}))?;
        scene.api.patch(
            pods,
            &name,
            &json!({"metadata": {"labels": {"component": "etcd"}}}),
        )?;
    }
    scene.api.patch_status(
        pods,
        &name,
        &json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}}),
    )?;
    Ok(())
}

fn no_slot_is_offered(scene: &Scene) -> Result<()> {
    stays("no slot is on offer", || same(scene.pool.free_slots()?, []))
}

#[test]
fn the_control_plane_waits_for_a_dead_member_and_for_a_dead_etcd_and_two_members_go_on()
-> Result<()> {
    let scene = Scene::alone(0)?;
    let (pool, [first, second]) = (&scene.pool.name, waiting(&scene)?);
    let dead = FakeNode::join(&scene.api, &scene.pool, "dead")?;
    for name in [&first.name, &second.name, &dead.name] {
        scene.api.patch(
            NODES,
            name,
            &json!({"metadata": {"labels": {CONTROL_PLANE: ""}}}),
        )?;
    }
    scene.pool.pause(false)?;
    let said = status_says(
        &scene,
        &[&format!("the others are healthy: {} (NotReady)", dead.name)],
    )?;
    let plan = plugin(&scene, &["plan", pool])?;
    mentions(
        &plan,
        &[
            "remove its member from etcd",
            &format!("kubectl delete node {}", dead.name),
        ],
    )?;
    assert!(
        !said.contains("exclude") && !plan.contains("exclude"),
        "{said}\n{plan}"
    );
    dead.annotate(names::EXCLUDED, "true")?;
    no_slot_is_offered(&scene)?;

    // The node whose etcd is dead has the image already, so only the other one could go.
    second.report(Phase::UpToDate, None)?;
    etcd_pod(&scene, &first.name, "True")?;
    etcd_pod(&scene, &second.name, "False")?;
    status_says(
        &scene,
        &[&format!("{} (its etcd pod is not Ready)", second.name)],
    )?;
    dead.delete()?;
    no_slot_is_offered(&scene)?;

    etcd_pod(&scene, &second.name, "True")?;
    scene.pool.wait_free_slots(1)?;
    let machine = json!({"metadata": {"annotations": {"cluster.x-k8s.io/machine": "first"}}});
    scene.api.patch(e2e::NODES, &first.name, &machine)?;
    mentions(
        &plugin(&scene, &["plan", pool])?,
        &[
            &format!(
                "The API server will be away during the reboot of {}",
                first.name
            ),
            &format!("Cluster API may replace {}", first.name),
        ],
    )?;

    // Without the right to look, no server goes, and none is taken for dead.
    scene.lab.kubectl(&[
        "delete",
        "clusterrolebinding",
        "bootc-rollout-coordinator-pods",
    ])?;
    scene.lab.kubectl(&[
        "delete",
        "rolebinding",
        "--namespace=kube-system",
        "bootc-rollout-coordinator",
    ])?;
    let said = status_says(&scene, &["may not list the pods of kube-system"])?;
    assert!(!said.contains("delete node"), "{said}");
    scene.pool.wait_free_slots(0)?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_dead_or_drained_node_uses_up_the_one_slot_and_plan_and_status_name_it() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, [_next, drained]) = (&scene.pool.name, waiting(&scene)?);
    let dead = FakeNode::join(&scene.api, &scene.pool, "dead")?;
    drained.report(Phase::UpToDate, None)?;
    scene.lab.kubectl(&["cordon", &drained.name])?;
    scene.pool.pause(false)?;
    let both = [
        format!("{} (NotReady)", dead.name),
        format!("{} (cordoned)", drained.name),
    ];
    status_says(&scene, &[&both[0], &both[1]])?;
    mentions(&plugin(&scene, &["plan", pool])?, &[&both[0], &both[1]])?;

    scene.lab.kubectl(&["uncordon", &drained.name])?;
    dead.annotate(names::EXCLUDED, "false")?;
    no_slot_is_offered(&scene)?;
    dead.annotate(names::EXCLUDED, "true")?;
    scene.pool.wait_free_slots(1)?;
    scene.finish(Rules::untouched())
}

#[test]
fn plan_names_a_pod_that_hangs_in_terminating_with_the_command_that_removes_it() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, [node]) = (&scene.pool.name, waiting(&scene)?);
    scene.workloads.pod(
        "hung",
        json!({"nodeName": node.name, "terminationGracePeriodSeconds": 1}),
    )?;
    scene.api.delete(&scene.workloads.collection(), "hung")?;
    let command = format!(
        "kubectl delete pod -n {} hung --force",
        scene.workloads.namespace
    );
    until("plan to name the pod", || {
        mentions(&plugin(&scene, &["plan", pool])?, &[&command])
    })?;
    scene.finish(Rules::untouched())
}

#[test]
fn approve_is_refused_until_the_canary_is_healthy() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, [canary, _other]) = (&scene.pool.name, waiting(&scene)?);
    scene.pool.edit(
        json!({"rollout": {"paused": false, "steps": [{"updatedNodes": 1, "approval": true}]}}),
    )?;
    scene.pool.wait_free_slots(1)?;
    mentions(
        &refusal(&scene, &["approve", pool])?,
        &["nothing to approve"],
    )?;
    canary
        .take()
        .and_then(|()| canary.commit())
        .and_then(|()| canary.succeed())?;
    scene.pool.wait_state("WaitingForApproval")?;
    until("the approval", || plugin(&scene, &["approve", pool]))?;
    scene.pool.wait_free_slots(1)?;
    scene.finish(Rules::untouched())
}
