//! What people do on a host past the agent, and what else can come between an agent and its cycle.

use anyhow::Result;
use e2e::{Rules, Scene, mentions, same, stays, until};
use lab::Model;
use rollout_api::status::UP_TO_DATE;
use rollout_api::{Phase, Reason, names};
use serde_json::json;

#[test]
fn a_host_that_a_person_has_rolled_back_stays_there_until_a_retry_and_halts_nothing() -> Result<()>
{
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    pool.roll_with(
        &scene.image("v2")?,
        json!({"rollout": {"failureThreshold": 1}}),
    )?;
    pool.wait_updated(1)?;
    node.host.exec(&["bootc", "rollback"])?;
    node.host.reboot()?;

    node.wait_fault(Reason::RolledBackByHand)?;
    until("the pool to say so", || {
        mentions(
            &pool.message("Degraded", "NodeDegraded")?,
            &["RolledBackByHand", "bootc-rollout undo"],
        )
    })?;
    pool.wait_free_slots(1)?;
    stays("the node stays", || {
        same(pool.holders()?, [""; 0]).and(node.booted(&["v1", "v2", "v1"]))
    })?;
    same(&pool.status()?.history[0].failed, &[])?;

    node.annotate(names::RETRY, Some("1"))?;
    until("the way on", || node.booted(&["v1", "v2", "v1", "v2"]))?;
    pool.wait_updated(1)?;
    node.annotate(names::RETRY, None)?;
    scene.finish(Rules::reboots(2).outage(&node.name))
}

#[test]
fn an_image_that_a_person_stages_over_the_target_is_named_and_costs_no_drain() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool, other) = (scene.node(), &scene.pool, scene.image("by-hand")?);
    pool.roll_with(&scene.image("v2")?, json!({"rollout": {"paused": true}}))?;
    node.wait_phase(Phase::Staged)?;
    node.host.exec(&["bootc", "switch", &other])?;
    node.break_bootc("switch-hangs", "")?;
    pool.pause(false)?;
    let report = node.wait_report("stage its target again", |it| it.warning.is_some())?;
    same(
        (report.warning.map(|it| it.reason), report.fault),
        (Some(Reason::StagedByHand), None),
    )?;
    scene.observer.confirm(&Rules::untouched())?;

    node.mend_bootc("switch-hangs")?;
    pool.wait_updated(1)?;
    node.booted(&["v1", "v2"])?;
    same(node.agent_journal()?.contains("StagingFailed"), false)?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn a_download_that_never_ends_on_a_drained_node_is_ended_at_the_reboot_timeout() -> Result<()> {
    let scene = Scene::shared_with(&[Model::from_env()?.composefs()])?;
    let (node, pool) = (scene.node(), &scene.pool);
    node.break_bootc("switch-hangs", "")?;
    pool.roll_with(
        &scene.image("v3")?,
        json!({"health": {"rebootTimeout": "10m"}}),
    )?;
    until("bootc to stage the image", || {
        same(node.bootc_status()?["staged"].is_null(), false)
    })?;
    pool.edit(json!({"health": {"rebootTimeout": "5s"}}))?;
    mentions(
        &node.wait_fault(Reason::StagingFailed)?,
        &["health.rebootTimeout"],
    )?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    same(
        (
            node.bootc_status()?["staged"].is_null(),
            node.host.sh("pgrep -f 'bootc [s]witch'").is_ok(),
        ),
        (true, false),
    )?;
    node.mend_bootc("switch-hangs")?;
    pool.edit(json!({"health": {"rebootTimeout": "10m"}}))?;
    pool.retry()?;
    pool.wait_updated(1)?;
    node.booted(&["v1", "v3"])?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn a_webhook_on_nodes_that_is_down_after_the_reboot_is_named_through_the_slot() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (pool, hooks) = (
        &scene.pool,
        "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
    );
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes", "nodes/status"]});
    let hook = json!({
        "name": "storage.lab.invalid", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
        "clientConfig": {"url": "https://127.0.0.1:1"},
        "objectSelector": {"matchLabels": {"pool": pool.name, names::PHASE: "Verifying"}},
    });
    scene.api.create(
        hooks,
        &json!({"metadata": {"name": pool.name}, "webhooks": [hook]}),
    )?;
    pool.roll_to(&scene.image("v2")?)?;
    let cause = [
        "cannot report",
        "failed calling webhook",
        "storage.lab.invalid",
    ];
    until("the pool to name the webhook", || {
        mentions(&pool.message(UP_TO_DATE, "RolloutInProgress")?, &cause)
    })?;
    scene.api.delete(hooks, &pool.name)?;
    scene.finish_updated(Rules::reboots(1))
}
