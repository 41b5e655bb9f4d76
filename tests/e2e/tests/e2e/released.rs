//! The agent of the last release beside today's: each finishes what the other began, under today's coordinator.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
use e2e::workload::pod_spec_seeing;
use e2e::{FakeNode, Node, Rules, Scene, mentions, same, stays, until};
use lab::Entry;
use rollout_api::{Phase, Reason, names};
use serde_json::json;

/// Pushes an image that has the released agent.
pub fn image(scene: &Scene, tag: &str, entries: &[Entry]) -> Result<String> {
    let programs =
        env::var_os("BOOTC_ROLLOUT_E2E_RELEASED").context("run this test with `make e2e`")?;
    let programs = Path::new(&programs);
    let own_files = [
        Entry::file(
            "usr/lib/systemd/system/bootc-rollout.service",
            fs::read(programs.join("bootc-rollout.service"))?,
        ),
        Entry::file(
            "usr/lib/bootc-rollout/agent.toml",
            fs::read(programs.join("agent.toml"))?,
        ),
    ];
    scene
        .lab
        .image_with_agent(tag, programs, &[&own_files, entries].concat())
}

/// The checksum of the program that is running as the agent.
fn running_agent(node: &Node) -> Result<String> {
    node.host.sh(&format!(
        "cksum </proc/{}/exe",
        node.agent_property("MainPID")?
    ))
}

/// Returns the agent that decided to roll back, and the one that finished.
fn fail_on(scene: &Scene, image: &str) -> Result<[String; 2]> {
    let node = scene.node();
    scene.pool.roll_to(image)?;
    node.wait_phase(Phase::Verifying)?;
    let deciding = running_agent(&node)?;
    scene.pool.lose_patience()?;
    node.wait_phase(Phase::RolledBack)?;
    node.wait_fault(Reason::HealthCheckFailed)?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    Ok([deciding, running_agent(&node)?])
}

#[test]
fn released_agents_roll_forward_to_today_s_image_one_at_a_time_with_default_settings() -> Result<()>
{
    let scene = Scene::shared(2)?;
    let today = running_agent(&scene.node())?;
    scene.pool.roll_to(&image(&scene, "released-0", &[])?)?;
    scene.pool.wait_updated(2)?;
    for node in &scene.nodes {
        assert_ne!(running_agent(node)?, today);
    }

    scene.pool.roll_to(&scene.image("today-0")?)?;
    scene.pool.wait_updated(2)?;
    scene.pool.wait_health("Healthy")?;
    for node in &scene.nodes {
        assert_eq!(running_agent(node)?, today);
        node.booted(&["v1", "released-0", "today-0"])?;
    }
    scene.finish(Rules::reboots(2))
}

#[test]
fn a_doubt_in_the_upgrade_from_the_released_agent_stalls_without_a_trial_and_an_undo_mends_it()
-> Result<()> {
    let scene = Scene::shared(2)?;
    let (pool, [first, second]) = (&scene.pool, [&scene.nodes[0], &scene.nodes[1]]);
    let old = image(&scene, "released-4", &[])?;
    pool.roll_to(&old)?;
    pool.wait_updated(2)?;
    let script = "test -e /host/broken && exit 1; trap exit TERM; sleep 2147483647 & wait";
    let mut pod = pod_spec_seeing("/usr/lib/lab", json!({"command": ["sh", "-c", script]}));
    pod["nodeSelector"] = json!({"kubernetes.io/hostname": first.name});
    scene.workloads.controller("Deployment", "app", 1, pod)?;

    let bad = scene
        .lab
        .image("today-4", &[Entry::file("/usr/lib/lab/broken", "")])?;
    second.annotate(names::MANUAL_HOLD, Some("goes second"))?;
    pool.roll_to(&bad)?;
    pool.wait_state("WaitingForWorkloads")?;
    second.annotate(names::MANUAL_HOLD, None)?;
    first.wait_phase(Phase::UpToDate)?;
    pool.lose_patience()?;
    let cause = ["ImageInDoubt", "no agent that knows trials", "/app"];
    until("the stall", || mentions(&pool.stall()?, &cause))?;
    stays("no node reboots, either way", || {
        first.booted(&["v1", "released-4", "today-4"])?;
        second.booted(&["v1", "released-4"])
    })?;

    pool.edit(json!({"health": {"timeout": "10m"}}))?;
    scene.lab.kubectl(&["bootc-rollout", "undo", &pool.name])?;
    let back = ["v1", "released-4", "today-4", "released-4"];
    until("the way back", || first.booted(&back))?;
    until("the end of the undo", || {
        mentions(&pool.stall()?, &["RolloutUndone"])
    })?;
    scene.workloads.wait_ready("app", 1)?;
    // The released agents know nothing of the undo, and still wait for a slot toward the bad image.
    stays("both stay on the released image", || {
        first.booted(&back).and(second.booted(&back[..2]))
    })?;
    pool.roll_to(&old)?;
    let rules = Rules::reboots(1).reboots_of(&first.name, 3);
    scene.finish_updated(rules)
}

#[test]
fn a_node_goes_to_the_released_agent_and_on_to_today_s_and_each_rolls_back_to_the_other()
-> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, broken) = (scene.node(), [Entry::mask("kubelet.service")]);
    let today = running_agent(&node)?;
    let [released, finishing] = fail_on(&scene, &image(&scene, "released-bad", &broken)?)?;
    assert_ne!(released, today);
    assert_eq!(finishing, today);

    scene.pool.roll_to(&image(&scene, "released", &[])?)?;
    scene.pool.wait_updated(1)?;
    assert_eq!(
        fail_on(&scene, &scene.lab.image("today-bad", &broken)?)?,
        [today.clone(), released]
    );

    scene.pool.roll_to(&scene.image("today")?)?;
    scene.pool.wait_updated(1)?;
    assert_eq!(running_agent(&node)?, today);
    node.booted(&[
        "v1",
        "released-bad",
        "v1",
        "released",
        "today-bad",
        "released",
        "today",
    ])?;
    scene.finish(Rules::reboots(6))
}

#[test]
fn today_s_coordinator_takes_released_agents_through_steps_and_halts_them() -> Result<()> {
    let scene = Scene::shared(2)?;
    let pool = &scene.pool;
    pool.roll_with(
        &image(&scene, "released-1", &[])?,
        json!({"rollout": {"maxUnavailable": 2}}),
    )?;
    pool.wait_updated(2)?;

    let canary = json!({"rollout": {"steps": [{"updatedNodes": 1, "pause": "1h"}]}});
    let good = image(&scene, "released-2", &[])?;
    pool.roll_with(&good, canary)?;
    until("the step's pause", || {
        mentions(
            &pool.message("UpToDate", "WaitingForStep")?,
            &["1/2 updated", "pauses"],
        )
    })?;
    pool.edit(json!({"rollout": {"steps": null}}))?;
    pool.wait_updated(2)?;

    pool.roll_to(&image(
        &scene,
        "released-3",
        &[Entry::mask("kubelet.service")],
    )?)?;
    scene
        .nodes
        .iter()
        .try_for_each(|node| node.wait_phase(Phase::Verifying).map(drop))?;
    pool.lose_patience()?;
    mentions(
        &pool.wait_state("RolloutHalted")?,
        &[&scene.nodes[0].name, &scene.nodes[1].name],
    )?;
    scene
        .nodes
        .iter()
        .try_for_each(|node| node.wait_phase(Phase::RolledBack).map(drop))?;
    pool.roll_to(&good)?;
    pool.wait_updated(2)?;
    for node in &scene.nodes {
        node.booted(&["v1", "released-1", "released-2", "released-3", "released-2"])?;
    }
    scene.finish(Rules::reboots(4).max_unavailable(2))
}

#[test]
fn a_released_agent_goes_back_with_its_pool_past_the_steps() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    let rules = json!({"rollout": {"failureThreshold": 1, "onHalt": "Undo", "steps": [{"updatedNodes": 1}]}});
    for tag in ["released-7", "released-8"] {
        pool.roll_with(&image(&scene, tag, &[])?, rules.clone())?;
        pool.wait_updated(1)?;
    }
    let failed = FakeNode::join(&scene.api, pool, "failed")?;
    let _kubelet = failed.keep_ready();
    failed.report(Phase::RolledBack, Some(Reason::HealthCheckFailed))?;
    pool.wait_state("RolloutUndone")?;
    until("the way back", || {
        node.booted(&["v1", "released-7", "released-8", "released-7"])
    })?;
    scene.finish(Rules::reboots(3))
}
