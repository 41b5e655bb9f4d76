//! Bad images: how they are found out, rolled back, and got past.

use anyhow::Result;
use e2e::workload::pod_spec_seeing;
use e2e::{Rules, Scene, mentions, merged, same, stays, until};
use lab::Entry;
use rollout_api::{Phase, Reason};
use serde_json::{Value, json};

/// Active only once the host has `/var/good`.
const CHECK: &str = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=test -e /var/good\n";

fn image_with_check(scene: &Scene) -> Result<String> {
    let unit = "/usr/lib/systemd/system/check.service";
    let wanted = Entry::symlink(
        "/usr/lib/systemd/system/multi-user.target.wants/check.service",
        unit,
    );
    scene
        .lab
        .image("checked", &[Entry::file(unit, CHECK), wanted])
}

#[test]
fn an_image_that_breaks_the_network_is_rolled_back_halts_the_pool_and_its_fix_rolls_out()
-> Result<()> {
    let scene = Scene::shared(3)?;
    let bad = scene
        .lab
        .image("bad", &[Entry::mask("lab-network.service")])?;
    scene.pool.roll_with(
        &bad,
        json!({"rollout": {"maxUnavailable": 2}, "health": {"timeout": "3s"}}),
    )?;
    scene.pool.wait_health("RolloutHalted")?;
    let holders = scene.pool.holders()?;
    let (failed, spared): (Vec<_>, Vec<_>) = scene
        .nodes
        .iter()
        .partition(|node| holders.contains(&node.name));
    assert_eq!(failed.len(), 2);
    for node in &failed {
        let report = node.wait_phase(Phase::RolledBack)?;
        mentions(&report.fault.unwrap().message, &["API server"])?;
        until("the uncordon", || same(node.is_cordoned()?, false))?;
    }
    stays("the pool stays halted", || {
        scene.pool.message("UpToDate", "RolloutHalted")?;
        spared[0].booted(&["v1"])
    })?;

    scene.pool.roll_to(&scene.image("fixed")?)?;
    scene.pool.wait_updated(3)?;
    failed
        .iter()
        .try_for_each(|node| node.booted(&["v1", "bad", "v1", "fixed"]))?;
    // Nothing on the Node ever shows the boot that had no network.
    let rules = Rules::reboots(2)
        .reboots_of(&spared[0].name, 1)
        .max_unavailable(2);
    scene.finish(rules)
}

#[test]
fn going_back_to_the_old_digest_after_a_broken_kubelet_needs_no_more_reboots() -> Result<()> {
    let scene = Scene::shared(2)?;
    let bad = scene.lab.image("bad", &[Entry::mask("kubelet.service")])?;
    scene
        .pool
        .roll_with(&bad, json!({"health": {"timeout": "3s"}}))?;
    scene.pool.wait_state("SlotsDegraded")?;
    let holders = scene.pool.holders()?;
    let (failed, spared): (Vec<_>, Vec<_>) = scene
        .nodes
        .iter()
        .partition(|node| holders.contains(&node.name));
    failed[0].wait_phase(Phase::RolledBack)?;
    spared[0].wait_phase(Phase::Staged)?;

    scene.pool.roll_to(&scene.lab.first_image()?)?;
    scene.pool.wait_updated(2)?;
    scene.pool.wait_health("Healthy")?;
    failed[0].booted(&["v1", "bad", "v1"])?;
    spared[0].booted(&["v1"])?;
    until("the bad image to be unstaged", || {
        same(spared[0].bootc_status()?["staged"].is_null(), true)
    })?;
    let rules = Rules::reboots(0).reboots_of(&failed[0].name, 2);
    scene.finish(rules)
}

#[test]
fn hold_keeps_a_failed_node_cordoned_on_the_new_image_until_it_is_repaired() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    let health = json!({"health": {"units": ["check.service"], "failurePolicy": "Hold"}});
    scene.pool.roll_with(&image_with_check(&scene)?, health)?;
    node.wait_blocked_on(&["check.service", "failed"])?;
    scene.pool.lose_patience()?;
    mentions(
        &node.wait_fault(Reason::HealthCheckFailed)?,
        &["check.service"],
    )?;
    stays("the node keeps its cordon, slot and image", || {
        same(
            (node.is_cordoned()?, scene.pool.holders()?.len()),
            (true, 1),
        )?;
        node.booted(&["v1", "checked"])
    })?;

    node.host
        .sh("touch /var/good; systemctl start check.service")?;
    scene.finish_updated(Rules::reboots(1))
}

#[test]
fn an_image_whose_unit_failed_is_rolled_back_and_tried_again_only_after_a_retry() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, image) = (scene.node(), image_with_check(&scene)?);
    scene
        .pool
        .roll_with(&image, json!({"health": {"units": ["check.service"]}}))?;
    node.wait_blocked_on(&["check.service", "failed"])?;
    scene.pool.lose_patience()?;
    node.wait_phase(Phase::RolledBack)?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;

    node.host.write("/var/good", "")?;
    scene.pool.roll_to(&image)?;
    node.agent("restart")?;
    mentions(
        &scene.pool.wait_state("SlotsDegraded")?,
        &["broke check.service", "bootc-rollout undo"],
    )?;
    stays("the node stays in service on its old image", || {
        same(node.is_cordoned()?, false)?;
        node.booted(&["v1", "checked", "v1"])
    })?;

    scene.pool.retry()?;
    scene.pool.wait_updated(1)?;
    node.booted(&["v1", "checked", "v1", "checked"])?;
    scene.finish(Rules::reboots(3))
}

/// A pod that is Ready on every image but `bad`.
fn picky_pod() -> Value {
    let probe = json!({"exec": {"command": ["grep", "-qv", "bad", "/host/image"]}, "periodSeconds": 1, "timeoutSeconds": 60});
    pod_spec_seeing("/usr/lib/lab", json!({"readinessProbe": probe}))
}

fn is_rolled_back_for_its_picky_pod(scene: Scene) -> Result<()> {
    let node = scene.node();
    scene.pool.roll_to(&scene.image("bad")?)?;
    node.wait_blocked_on(&["picky", "to be Ready"])?;
    stays("the node waits, cordoned", || {
        same(node.is_cordoned()?, true)
    })?;
    scene.pool.lose_patience()?;
    mentions(&node.wait_fault(Reason::HealthCheckFailed)?, &["picky"])?;
    node.wait_phase(Phase::RolledBack)?;
    scene.workloads.wait_ready("picky", 1)?;
    node.booted(&["v1", "bad", "v1"])?;
    scene.pool.roll_to(&scene.lab.first_image()?)?;
    scene.finish_updated(Rules::reboots(2))
}

#[test]
fn an_image_that_breaks_a_daemon_set_pod_is_rolled_back() -> Result<()> {
    let scene = Scene::shared(1)?;
    scene
        .workloads
        .controller("DaemonSet", "picky", 1, picky_pod())?;
    is_rolled_back_for_its_picky_pod(scene)
}

#[test]
fn an_image_that_breaks_a_static_pod_is_rolled_back() -> Result<()> {
    let scene = Scene::shared(1)?;
    let metadata = json!({"name": "picky", "namespace": scene.workloads.namespace, "labels": {"app": "picky"}});
    let pod = merged(
        json!({"apiVersion": "v1", "kind": "Pod"}),
        &json!({"metadata": metadata, "spec": picky_pod()}),
    );
    scene
        .node()
        .host
        .write("/etc/kubernetes/manifests/picky.json", &pod.to_string())?;
    scene.workloads.wait_ready("picky", 1)?;
    is_rolled_back_for_its_picky_pod(scene)
}

#[test]
fn a_kubelet_in_a_restart_loop_is_rolled_back_long_before_the_default_timeout() -> Result<()> {
    let scene = Scene::shared(1)?;
    let crashes = Entry::file(
        "usr/lib/systemd/system/kubelet.service.d/crash.conf",
        "[Service]\nExecStart=\nExecStart=sh -c 'sleep 2; exit 1'\n",
    );
    scene.pool.roll_with(
        &scene.lab.image("looping", &[crashes])?,
        json!({"health": {"timeout": "10m"}}),
    )?;
    let node = scene.node();
    mentions(
        &node.wait_fault(Reason::HealthCheckFailed)?,
        &["waited 2m for the kubelet's unit kubelet.service, which is failing again and again"],
    )?;
    node.wait_phase(Phase::RolledBack)?;
    node.booted(&["v1", "looping", "v1"])
}
