//! Going back loses nothing in `/etc`, and takes no server onto a datastore that a newer minor has upgraded.
//!
//! The lab cannot have k3s. Its imitation here is a script that tells a version and otherwise sleeps, beside the kubelet.

use anyhow::Result;
use e2e::way_back::is_disarmed;
use e2e::{Node, Rules, Scene, mentions, same, stays, until};
use lab::{Entry, Model};
use rollout_api::report::Layer;
use rollout_api::{Phase, Reason, names};
use serde_json::{Value, json};

const FILE: &str = "/etc/site/token";
const SECRET: &str = "added-after-the-update";
/// On a host with this file, the kubelet of a picky image does not start.
const WEAKNESS: &str = "/etc/weakness";

/// The pool of `docs/start.md`, with no window and a short pause.
fn eager() -> Value {
    json!({"rollout": {
        "maxUnavailable": 1, "steps": [{"updatedNodes": 1, "pause": "1s"}], "onHalt": "Undo", "failureThreshold": 1,
    }})
}

fn picky() -> Entry {
    Entry::file(
        "usr/lib/systemd/system/kubelet.service.d/picky.conf",
        format!("[Unit]\nConditionPathExists=!{WEAKNESS}\n"),
    )
}

/// It first runs the kubelet, to show that a program in Go works in the agent's sandbox.
fn k3s(minor: u32) -> Entry {
    let script = format!(
        "#!/bin/sh -e
        [ \"$1\" = --version ] || exec sleep infinity
        /usr/bin/kubelet --version >/dev/null
        echo 'k3s version v1.{minor}.1+k3s1 (0a1b2c3d)'\n"
    );
    Entry::executable("usr/bin/k3s", script)
}

fn start_k3s(node: &Node, role: &str) -> Result<()> {
    let unit = format!(
        "[Service]\nExecStart=/usr/bin/k3s {role}\n[Install]\nWantedBy=multi-user.target\n"
    );
    node.host.write("/etc/systemd/system/k3s.service", &unit)?;
    node.host.sh("systemctl enable --now k3s.service").map(drop)
}

fn add_file(node: &Node) -> Result<()> {
    node.host
        .sh(&format!("mkdir /etc/site; printf {SECRET} >{FILE}"))
        .map(drop)
}

fn has_file(node: &Node) -> Result<()> {
    same(node.host.exec(&["cat", FILE])?, SECRET)
}

/// Ends the wait for a node that will not be healthy. Whatever boots next has its time again.
fn let_fail(scene: &Scene, node: &Node) -> Result<()> {
    scene.pool.lose_patience()?;
    node.wait_report("fail", |report| !report.failed.is_empty())?;
    scene.pool.edit(json!({"health": {"timeout": "10m"}}))
}

/// Updates the first node. The second one waits on hold, and will fail.
fn update_first(scene: &Scene, image: &str) -> Result<()> {
    scene.nodes[1].host.write(WEAKNESS, "")?;
    scene.nodes[1].annotate(names::MANUAL_HOLD, Some("goes second"))?;
    scene.pool.roll_with(image, eager())?;
    let is_updated = |report: &rollout_api::Report| report.booted.as_deref() == Some(image);
    scene
        .node()
        .wait_report("be updated", |report| {
            is_updated(report) && report.phase == Phase::UpToDate
        })
        .map(drop)
}

fn fail_second(scene: &Scene) -> Result<()> {
    let node = &scene.nodes[1];
    node.annotate(names::MANUAL_HOLD, None)?;
    node.wait_phase(Phase::Verifying)?;
    let_fail(scene, node)
}

#[test]
fn a_file_that_was_added_to_etc_outlasts_an_undo() -> Result<()> {
    let scene = Scene::shared(2)?;
    let node = scene.node();
    update_first(&scene, &scene.lab.image("picky", &[picky()])?)?;
    add_file(&node)?;
    fail_second(&scene)?;
    until("the way back", || node.booted(&["v1", "picky", "v1"]))?;
    node.wait_phase(Phase::UpToDate)?;
    has_file(&node)?;
    scene.finish(Rules::reboots(2))
}

#[test]
fn a_failure_in_the_soak_uses_the_rollback_entry_only_while_etc_is_unchanged() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    let relapse = |tag: &str, change: &dyn Fn() -> Result<()>| {
        scene
            .pool
            .roll_with(&scene.image(tag)?, json!({"health": {"soak": "1h"}}))?;
        node.wait_blocked_on(&["soak"])?;
        change()?;
        node.host.sh("systemctl stop kubelet.service")?;
        scene.pool.lose_patience()?;
        node.wait_phase(Phase::RolledBack)?;
        until("the uncordon", || same(node.is_cordoned()?, false))
    };
    relapse("v2", &|| Ok(()))?;
    assert_eq!(
        (
            node.bootc_calls("bootc rollback")?,
            node.bootc_calls("bootc switch --quiet")?
        ),
        (1, 1)
    );
    relapse("v3", &|| add_file(&node))?;
    node.booted(&["v1", "v2", "v1", "v3", "v1"])?;
    has_file(&node)?;
    scene.pool.roll_to(&scene.lab.first_image()?)?;
    scene.finish_updated(Rules::reboots(4))
}

#[test]
fn composefs_stays_if_the_old_image_would_cost_a_file_and_names_it() -> Result<()> {
    let scene = Scene::shared_with(&[Model::from_env()?.composefs()])?;
    let node = scene.node();
    scene.pool.roll_to(&scene.image("v2")?)?;
    scene.pool.wait_updated(1)?;
    add_file(&node)?;
    scene.pool.roll_to(&scene.lab.first_image()?)?;
    mentions(&node.wait_fault(Reason::EtcWouldBeLost)?, &[FILE])?;
    assert!(!node.object()?.to_string().contains(SECRET));
    stays("the node is in service", || {
        same(node.is_cordoned()?, false)
    })?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn an_imitated_k3s_server_stays_on_a_newer_minor_when_a_worker_fails_and_when_it_fails_itself()
-> Result<()> {
    let scene = Scene::shared(2)?;
    let (pool, server, worker) = (&scene.pool, &scene.nodes[0], &scene.nodes[1]);
    pool.roll_with(
        &scene.lab.image("k3s-33", &[k3s(33)])?,
        json!({"rollout": {"maxUnavailable": 2}}),
    )?;
    pool.wait_updated(2)?;
    start_k3s(server, "server")?;
    start_k3s(worker, "agent")?;

    let newer = scene.lab.image("k3s-34", &[k3s(34), picky()])?;
    pool.roll_with(&newer, json!({"rollout": {"paused": true}}))?;
    assert_eq!(
        server.wait_blocked_on(&["resumed"])?.layers,
        [Layer::Inspection]
    );
    assert_eq!(worker.wait_blocked_on(&["resumed"])?.unprotected, None);
    mentions(
        &scene.lab.kubectl(&["bootc-rollout", "plan", &pool.name])?,
        &["Exposed", "k3s from 1.33 to 1.34"],
    )?;
    worker.annotate(names::MANUAL_HOLD, Some("goes second"))?;
    pool.pause(false)?;
    update_first(&scene, &newer)?;
    fail_second(&scene)?;
    mentions(
        &server.wait_fault(Reason::DatastoreUpgraded)?,
        &["k3s 1.34", "has k3s 1.33"],
    )?;
    worker.wait_phase(Phase::UpToDate)?;
    worker.booted(&["v1", "k3s-33", "k3s-34", "k3s-33"])?;
    stays("the server is in service", || {
        same(server.is_cordoned()?, false)
    })?;

    worker.annotate(names::MANUAL_HOLD, Some("stays out of this"))?;
    let broken = scene
        .lab
        .image("k3s-35", &[k3s(35), Entry::mask("kubelet.service")])?;
    pool.roll_with(
        &broken,
        json!({"image": {"inspect": false}, "rollout": {"onHalt": "Stay"}}),
    )?;
    server.wait_phase(Phase::Verifying)?;
    is_disarmed(server)?;
    let_fail(&scene, server)?;
    mentions(
        &server.wait_fault(Reason::RollbackFailed)?,
        &["not rolled back", "k3s 1.35"],
    )?;
    server.booted(&["v1", "k3s-33", "k3s-34", "k3s-35"])?;

    pool.roll_to(&scene.lab.image("k3s-35-fixed", &[k3s(35)])?)?;
    server.wait_phase(Phase::UpToDate)?;
    worker.annotate(names::MANUAL_HOLD, None)?;
    scene.finish_updated(Rules::reboots(4).max_unavailable(2))
}
