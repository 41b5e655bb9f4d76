//! Cycles without an image.

use anyhow::Result;
use e2e::{Rules, Scene, mentions, same, stays, until};
use rollout_api::{Phase, Reason};
use serde_json::json;

use crate::hooks::{configure, install, notes};

#[test]
fn an_allowed_operation_runs_once_for_each_id_and_a_failed_one_keeps_its_slot() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    let ask = |id: &str, reboot: bool| {
        pool.edit(json!({"operation": {"id": id, "unit": "rotate.service", "reboot": reboot}}))
    };
    install(
        &node,
        "rotate",
        "",
        "echo $BOOTC_ROLLOUT_OPERATION >>/var/notes; test ! -e /run/broken",
    )?;
    ask("first", false)?;
    mentions(
        &node.wait_fault(Reason::NotAllowed)?,
        &["rotate.service", "allowed_operations"],
    )?;
    scene.observer.confirm(&Rules::untouched())?;

    configure(&node, "allowed_operations = ['rotate.service']")?;
    pool.wait_updated(1)?;
    assert_eq!(notes(&node)?, ["first"]);
    scene.observer.confirm(&Rules::reboots(0))?;

    node.host.sh("touch /run/broken")?;
    ask("second", true)?;
    mentions(
        &node.wait_fault(Reason::OperationFailed)?,
        &["rotate.service", "exited with status 1"],
    )?;
    mentions(&pool.wait_state("SlotsDegraded")?, &[&node.name])?;
    node.host.sh("rm /run/broken")?;
    node.booted(&["v1"])?;
    pool.retry()?;
    pool.wait_updated(1)?;
    node.booted(&["v1", "v1"])?;

    node.agent("restart")?;
    stays("nothing runs again", || {
        same(notes(&node)?, ["first", "second", "second"])
    })?;
    scene.finish_updated(Rules::reboots(1))
}

#[test]
fn a_reboot_that_the_host_asks_for_takes_a_slot_happens_once_and_can_be_taken_back() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    pool.pause(true)?;
    pool.wait_updated(1)?;
    pool.wait_free_slots(0)?;
    mentions(&node.host.sh("bootc-rollout reboot")?, &[&pool.name])?;
    node.wait_blocked_on(&["resumed"])?;
    mentions(&node.host.sh("bootc-rollout status")?, &["reboot --cancel"])?;
    node.host.sh("bootc-rollout reboot --cancel")?;
    node.wait_phase(Phase::UpToDate)?;
    pool.pause(false)?;
    pool.wait_free_slots(1)?;
    stays("the slot stays free", || same(pool.free_slots()?.len(), 1))?;
    scene.observer.confirm(&Rules::untouched())?;

    scene
        .workloads
        .controller("Deployment", "web", 1, json!({}))?;
    node.host.sh("bootc-rollout reboot")?;
    until("the reboot", || node.booted(&["v1", "v1"]))?;
    pool.wait_updated(1)?;
    mentions(
        &node.host.sh("bootc-rollout status --json")?,
        &["\"rebootRequested\": false"],
    )?;

    node.label("pool", None)?;
    node.wait_status_line(&["In no pool"])?;
    mentions(
        &node.host.sh("! bootc-rollout reboot 2>&1")?,
        &["only a member of a RolloutPool"],
    )?;
    scene.finish(Rules::reboots(1))
}
