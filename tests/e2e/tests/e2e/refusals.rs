//! What a host will not do for its pool.

use anyhow::Result;
use e2e::{POOLS, Rules, Scene, mentions, same, stays, until};
use rollout_api::Reason;
use serde_json::json;

use crate::hooks::configure;

#[test]
fn a_host_stages_only_from_allowed_repositories_and_under_the_signature_policy() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    configure(
        &node,
        &format!("allowed_repositories = ['{}-other']", lab::REPOSITORY),
    )?;
    pool.roll_with(&scene.image("v2")?, json!({"rollout": {"paused": true}}))?;
    mentions(
        &node.wait_fault(Reason::NotAllowed)?,
        &[lab::REPOSITORY, "allowed_repositories"],
    )?;
    assert_eq!(node.bootc_calls("bootc switch")?, 0);

    configure(
        &node,
        &format!("allowed_repositories = ['{}']", lab::REPOSITORY),
    )?;
    node.wait_blocked_on(&["resumed"])?;
    // What is staged by now was not verified, so it must not be booted.
    pool.edit(json!({"image": {"signaturePolicy": "Required"}, "rollout": {"paused": false}}))?;
    mentions(
        &node.wait_fault(Reason::StagingFailed)?,
        &["insecureAcceptAnything"],
    )?;
    scene.observer.confirm(&Rules::untouched())?;

    node.host.write(
        "/etc/containers/policy.json",
        r#"{"default": [{"type": "reject"}]}"#,
    )?;
    pool.retry()?;
    pool.wait_updated(1)?;
    assert_eq!(
        node.bootc_status()?["booted"]["image"]["image"]["signature"],
        "containerPolicy"
    );
    scene.finish(Rules::reboots(1))
}

#[test]
fn an_agent_that_meets_a_newer_field_names_it_and_takes_no_slot() -> Result<()> {
    let scene = Scene::alone(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/drain/properties/gentleness";
    let patch = json!([{"op": "add", "path": path, "value": {"type": "string"}}]).to_string();
    scene.lab.kubectl(&[
        "patch",
        "crd",
        "rolloutpools.bootc-rollout.dev",
        "--type=json",
        "--patch",
        &patch,
    ])?;
    // The API server drops the field until it serves the new schema.
    until("the field to be stored", || {
        pool.edit(json!({"drain": {"gentleness": "High"}}))?;
        same(
            scene.api.get(POOLS, &pool.name)?["spec"]["drain"]["gentleness"].take(),
            "High",
        )
    })?;
    // A watch from before the change drops it too, for the second that the API server lets it live.
    node.agent("restart")?;
    pool.roll_to(&scene.image("v2")?)?;
    mentions(
        &node.wait_fault(Reason::AgentTooOld)?,
        &["spec.drain.gentleness"],
    )?;
    mentions(
        &pool.wait_health("NodeDegraded")?,
        &["AgentTooOld", &node.name],
    )?;
    stays("no slot is taken", || same(pool.holders()?.len(), 0))?;
    scene.observer.confirm(&Rules::untouched())?;

    pool.edit(json!({"drain": {"gentleness": null}}))?;
    scene.finish_updated(Rules::reboots(1))
}
