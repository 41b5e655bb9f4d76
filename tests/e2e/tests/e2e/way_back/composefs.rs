//! The same on composefs with systemd-boot, from a host that has no rollback entry yet.

use anyhow::Result;
use e2e::way_back::{self, comes_back, is_disarmed};
use e2e::{Rules, Scene, mentions, same, until};
use lab::Model;
use rollout_api::Reason;
use rollout_api::report::Layer;
use serde_json::json;

#[test]
fn an_unfit_image_is_dropped_a_crashing_one_is_left_and_a_good_one_is_blessed() -> Result<()> {
    let scene = Scene::shared_with(&[Model::from_env()?.composefs()])?;
    let (node, pool) = (scene.node(), &scene.pool);
    node.wait_report("have every layer", |report| {
        report.layers == [Layer::Inspection, Layer::Timer, Layer::OneTry]
    })?;
    mentions(
        &node.host.sh("bootc-rollout doctor || true")?,
        &["ok    way back: this host has Inspection, Timer, OneTry"],
    )?;

    pool.roll_to(&scene.lab.image("no-agent", &[way_back::without_agent()])?)?;
    mentions(
        &node.wait_fault(Reason::ImageUnfit)?,
        &["lacks /usr/bin/bootc-rollout"],
    )?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    same(node.bootc_status()?["staged"].is_null(), true)?;

    let crashes = scene
        .lab
        .image("crashes", &[way_back::agent_that_crashes()])?;
    comes_back(&scene, &crashes, super::TIMER, "cannot open shared object")?;

    pool.roll_with(
        &scene.image("v2")?,
        json!({"health": {"rebootTimeout": "10m"}}),
    )?;
    pool.wait_updated(1)?;
    node.booted(&["v1", "crashes", "v1", "crashes", "v1", "v2"])?;
    is_disarmed(&node)?;
    same(
        node.host
            .sh("cd /boot/loader/entries; ls; ! grep bootc_rollout *")?,
        "bootc_lab-1-0.conf\nbootc_lab-1-1.conf\n",
    )?;

    // The image before is reached with no staging, and the report says what that costs.
    pool.roll_with(
        &scene.lab.first_image()?,
        json!({"rollout": {"paused": true}}),
    )?;
    node.wait_report("lack the guard", |report| {
        report.layers == [Layer::Inspection]
    })?;

    // A bootc that can lock gets its image before the slot.
    node.break_bootc("switch-has-download-only", "")?;
    node.agent("restart")?;
    pool.roll_to(&scene.image("v3")?)?;
    node.wait_report("have compared the image", |report| report.changes.is_some())?;
    same(
        &node.bootc_status()?["staged"]["downloadOnly"],
        &json!(true),
    )?;
    pool.pause(false)?;
    let name = node.name.clone();
    scene.finish_updated(Rules::reboots(4).outage(&name).outage(&name))
}
