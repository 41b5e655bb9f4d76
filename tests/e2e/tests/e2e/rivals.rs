//! Other programs that change what a host boots.

use anyhow::Result;
use e2e::{Rules, Scene, mentions, same, stays, text, until};
use rollout_api::{Phase, Reason};
use serde_json::json;

use crate::on_the_host::doctor_finds;

/// Only the name and the way in which it is enabled are greenboot's.
const GREENBOOT: &str = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=true\n[Install]\nWantedBy=multi-user.target\n";
const FIX: &str = "systemctl disable greenboot-healthcheck.service";

#[test]
fn greenboot_is_named_and_stops_nothing_until_it_queues_a_rollback() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    node.host.write(
        "/etc/systemd/system/greenboot-healthcheck.service",
        GREENBOOT,
    )?;
    node.host
        .sh("systemctl enable --now greenboot-healthcheck.service")?;
    doctor_finds(&node, &[("FAIL  rivals", "greenboot is enabled")])?;
    pool.roll_to(&scene.image("v2")?)?;
    pool.wait_updated(1)?;
    pool.wait_health("Healthy")?;
    let warning = node.report()?.warning.unwrap();
    assert_eq!(warning.reason, Reason::RivalUpdater);
    mentions(&warning.message, &["greenboot", FIX])?;
    mentions(
        &node.host.sh("bootc-rollout status")?,
        &["Warning: RivalUpdater", FIX],
    )?;
    mentions(
        &scene.lab.kubectl(&["describe", "node", &node.name])?,
        &["no fault, but greenboot"],
    )?;

    node.host.sh("bootc rollback")?;
    pool.roll_to(&scene.image("v3")?)?;
    mentions(
        &node.wait_fault(Reason::RollbackQueued)?,
        &["greenboot", "`bootc rollback`", FIX],
    )?;
    mentions(
        &pool.wait_health("NodeDegraded")?,
        &["RollbackQueued", &node.name],
    )?;
    stays("it takes no slot", || same(pool.holders()?.len(), 0))?;

    // The restart spares the test the five minutes after which the agent looks again.
    node.host.sh(&format!(
        "bootc rollback; {FIX}; systemctl restart bootc-rollout"
    ))?;
    pool.wait_updated(1)?;
    assert_eq!(node.report()?.warning, None);
    node.booted(&["v1", "v2", "v3"])?;
    scene.finish(Rules::reboots(2))
}

#[test]
fn staging_leaves_no_request_for_a_reboot_even_if_the_agent_dies_and_keeps_someone_else_s()
-> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    let is_requested = || {
        node.host
            .exec(&["test", "-e", "/run/reboot-required"])
            .is_ok()
    };
    node.break_bootc("slow-pull", "")?;
    pool.roll_with(&scene.image("v2")?, json!({"rollout": {"paused": true}}))?;
    until("the download", || {
        same(node.bootc_calls("bootc switch --quiet")?, 1)
    })?;
    node.agent("stop")?;
    node.mend_bootc("slow-pull")?;
    until("the lock", || {
        same(
            &node.bootc_status()?["staged"]["downloadOnly"],
            &json!(true),
        )
    })?;
    assert!(!is_requested());
    node.agent("start")?;
    node.wait_phase(Phase::Staged)?;

    node.host
        .write("/run/reboot-required", "*** System restart required ***\n")?;
    let next = scene.image("v3")?;
    pool.roll_to(&next)?;
    node.wait_report("have staged it", |report| {
        report.phase == Phase::Staged && report.staged == Some(next.clone())
    })?;
    assert!(is_requested());
    scene.finish(Rules::untouched())
}

#[test]
fn kured_and_zincati_are_named_in_the_report_of_an_idle_node_and_in_the_plan() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    let plan = || scene.lab.kubectl(&["bootc-rollout", "plan", &pool.name]);
    same(plan()?.find("RivalUpdater"), None)?;
    node.agent("stop")?;
    scene
        .workloads
        .controller("DaemonSet", "kured", 1, json!({}))?;
    mentions(&plan()?, &[&format!("{}: RivalUpdater: kured", node.name)])?;

    node.agent("start")?;
    let warns_of = |rivals: &str| {
        let warning = node
            .report()?
            .warning
            .map(|warning| format!("{}: {}", warning.reason, warning.message));
        mentions(
            &warning.unwrap_or_default(),
            &[&format!("RivalUpdater: {rivals} can reboot")],
        )
    };
    until("the warning", || warns_of("kured"))?;
    node.host.sh("systemd-run --unit=zincati sleep infinity")?;
    until("the second rival", || warns_of("zincati.service and kured"))?;
    let planned = scene
        .lab
        .kubectl_json(&["bootc-rollout", "plan", &pool.name])?;
    let message = node.report()?.warning.unwrap().message;
    same(
        text(&planned["pools"][0]["rivals"][&message][0]),
        &node.name,
    )?;
    node.host.sh("systemctl stop zincati")?;
    until("the first alone", || warns_of("kured"))?;
    scene.finish(Rules::untouched())
}
