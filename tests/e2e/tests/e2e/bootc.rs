//! bootc's awkward cases.

use anyhow::Result;
use e2e::workload::GATE;
use e2e::{Rules, Scene, mentions, same, until};
use lab::{Model, Systemd};
use rollout_api::{Phase, Reason};
use serde_json::json;

#[test]
fn an_index_of_the_booted_content_needs_no_reboot() -> Result<()> {
    let scene = Scene::shared_with(&[Model::from_env()?, Model::from_env()?.composefs()])?;
    scene
        .pool
        .roll_to(&scene.lab.index("v1-index", &scene.lab.first_image()?)?)?;
    scene.pool.wait_updated(2)?;
    for node in &scene.nodes {
        until("nothing to be staged", || {
            same(node.bootc_status()?["staged"].is_null(), true)
        })?;
    }
    // composefs finds this out only in a slot, so it cordons.
    scene.finish(Rules::reboots(0))
}

#[test]
fn an_index_takes_one_reboot_with_the_registry_unreachable_from_the_cordon_on() -> Result<()> {
    let scene = Scene::alone(1)?;
    let node = scene.node();
    scene.workloads.block_drain(&node.name)?;
    scene
        .pool
        .roll_to(&scene.lab.index("v2-index", &scene.image("v2")?)?)?;
    node.wait_blocked_on(&[GATE])?;

    scene.lab.stop_registry()?;
    scene.workloads.allow_drain()?;
    scene.pool.wait_updated(1)?;
    node.booted(&["v1", "v2"])?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn a_target_that_someone_staged_unlocked_is_locked_or_reported() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, image) = (scene.node(), scene.image("v2")?);
    node.host.exec(&["bootc", "switch", &image])?;
    node.break_bootc("lock-fails", "")?;
    scene
        .pool
        .roll_with(&image, json!({"rollout": {"paused": true}}))?;
    node.wait_fault(Reason::CannotLock)?;

    node.mend_bootc("lock-fails")?;
    // This spares the test the agent's backoff.
    node.agent("restart")?;
    node.wait_report("be Staged, with no fault", |report| {
        report.phase == Phase::Staged && report.fault.is_none()
    })?;
    assert_eq!(node.bootc_status()?["staged"]["downloadOnly"], true);
    scene.finish(Rules::untouched())
}

#[test]
fn a_failed_download_is_reported_holds_no_slot_and_is_tried_again() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    node.break_bootc("disk-full", "")?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    mentions(
        &node.wait_fault(Reason::StagingFailed)?,
        &["Insufficient free space"],
    )?;
    mentions(
        &scene.pool.wait_health("NodeDegraded")?,
        &["StagingFailed", &node.name],
    )?;
    scene.observer.confirm(&Rules::untouched())?;

    // With a bootc that stages and locks in one step, for the sake of that path. The agent also retries by itself.
    node.break_bootc("switch-has-download-only", "")?;
    scene.pool.retry()?;
    let was_one_step = || {
        mentions(
            &node.last_bootc_call("bootc switch --quiet")?,
            &["--download-only"],
        )
    };
    until("a try in one step", was_one_step)?;
    node.mend_bootc("disk-full")?;
    scene.pool.retry()?;
    scene.pool.wait_updated(1)?;
    was_one_step()?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn a_download_outlives_the_agent_and_a_new_target_cancels_it() -> Result<()> {
    let scene = Scene::under(Systemd::V257)?;
    let (node, first, second) = (scene.node(), scene.image("v2")?, scene.image("v3")?);
    let downloads =
        |image: &str| node.bootc_calls(&format!("bootc switch --quiet --progress-fd=3 {image}"));
    node.break_bootc("slow-pull", "3600")?;
    scene.pool.roll_to(&first)?;
    until("the download", || same(downloads(&first)?, 1))?;
    node.agent("restart")?;
    node.wait_status_line(&["waiting for the download"])?;
    assert_eq!(downloads(&first)?, 1);

    scene.pool.roll_to(&second)?;
    until("the next download", || same(downloads(&second)?, 1))?;
    node.mend_bootc("slow-pull")?;
    scene.pool.wait_updated(1)?;
    node.booted(&["v1", "v3"])?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn composefs_stages_only_in_its_slot_and_can_go_back() -> Result<()> {
    let scene = Scene::shared_with(&[Model::from_env()?.composefs()])?;
    let node = scene.node();
    scene.workloads.block_drain(&node.name)?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    node.wait_blocked_on(&[GATE])?;
    assert!(
        node.bootc_status()?["staged"].is_null(),
        "an image that cannot be locked was staged before the commit"
    );
    scene.workloads.allow_drain()?;
    scene.pool.wait_updated(1)?;

    scene.pool.roll_to(&scene.lab.first_image()?)?;
    scene.pool.wait_updated(1)?;
    node.booted(&["v1", "v2", "v1"])?;
    scene.finish(Rules::reboots(2))
}

#[test]
fn the_stock_update_service_runs_only_outside_a_pool() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    let fire = || {
        node.host
            .sh("systemctl start bootc-fetch-apply-updates.service")
    };
    scene
        .pool
        .roll_with(&scene.image("v2")?, json!({"rollout": {"paused": true}}))?;
    node.wait_phase(Phase::Staged)?;
    fire()?;
    assert_eq!(node.bootc_calls("bootc upgrade --apply")?, 0);

    node.label("pool", None)?;
    until("the service to run", || {
        fire().and_then(|_| same(node.bootc_calls("bootc upgrade --apply")?, 1))
    })?;
    node.booted(&["v1"])?;
    scene.finish(Rules::untouched())
}
