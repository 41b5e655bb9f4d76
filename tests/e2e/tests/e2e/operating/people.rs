//! The plugin's `reboot` and `hold`, what is set aside, and the ways in which people sign in.

use std::fs;

use anyhow::Result;
use e2e::{NODES, Rules, Scene, mentions, same, stays, text, until};
use jiff::{SignedDuration, Timestamp};
use rollout_api::names;
use serde_json::{Value, json};

use super::{Member, annotation, deployed, plugin, plugin_json, refusal, status_says};

#[test]
fn a_reboot_of_a_pool_without_an_image_keeps_to_windows_and_holds_and_can_be_expedited()
-> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    let hour = |hours| {
        (Timestamp::now() + SignedDuration::from_hours(hours))
            .strftime("%H:00")
            .to_string()
    };
    pool.edit(json!({"rollout": {"windows": [{"start": hour(6), "end": hour(8)}]}}))?;
    pool.wait_updated(1)?;
    let generation = pool.status()?.observed_generation;
    same(
        &plugin_json(&scene, &["reboot", &pool.name])?["reboots"],
        &json!(1),
    )?;
    status_says(
        &scene,
        &["WindowClosed", "0/1 updated", "bootc-rollout expedite"],
    )?;
    plugin(&scene, &["reboot", &pool.name, "--cancel"])?;
    pool.wait_updated(1)?;

    plugin(&scene, &["hold", &node.name, "--reason", "a backup runs"])?;
    plugin(&scene, &["reboot", &pool.name])?;
    plugin(&scene, &["expedite", &pool.name])?;
    status_says(
        &scene,
        &[
            &format!("{}, which runs v1: a backup runs", node.name),
            "1 on offer",
        ],
    )?;
    stays("the node waits", || {
        same(pool.holders()?, [""; 0]).and(node.booted(&["v1"]))
    })?;
    plugin(
        &scene,
        &["hold", &node.name, "--reason", "nearly done", "--for", "3s"],
    )?;
    until("the reboot", || node.booted(&["v1", "v1"]))?;
    pool.wait_updated(1)?;
    same(
        annotation(&scene, NODES, &node.name, names::MANUAL_HOLD)?,
        Value::Null,
    )?;

    // The expedite has ended with its rollout.
    plugin(&scene, &["reboot", &node.name])?;
    pool.wait_state("WindowClosed")?;
    plugin(&scene, &["expedite", &pool.name])?;
    same(super::Watch::start(&scene, &[])?.code()?, 0)?;
    node.booted(&["v1", "v1", "v1"])?;
    same(pool.status()?.observed_generation, generation)?;
    node.annotate(names::REBOOT, None)?;
    scene.finish(Rules::reboots(2))
}

#[test]
fn a_pool_that_is_up_to_date_still_shows_its_pause_and_who_is_set_aside() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, [held, excluded]) = (&scene.pool, deployed(&scene)?);
    held.amend(&scene, json!({"imageVersion": "43.1"}))?;
    excluded.amend(&scene, json!({"imageVersion": "42.9"}))?;
    plugin(&scene, &["hold", &held.name, "--reason=ticket 7"])?;
    plugin(&scene, &["exclude", &excluded.name])?;
    plugin(&scene, &["pause", &pool.name])?;
    let parts = [
        "is paused",
        &format!("{} (runs 43.1)", held.name),
        &format!("Excluded: {} (runs 42.9)", excluded.name),
    ];
    until("the status", || {
        mentions(&pool.message("UpToDate", "AllUpdated")?, &parts)
    })?;
    status_says(
        &scene,
        &["is paused", "which runs 43.1: ticket 7", "which runs 42.9"],
    )?;

    let silent = Member::join(&scene, "silent", None)?;
    mentions(
        &refusal(&scene, &["reboot", &silent.name])?,
        &["run `bootc-rollout reboot` there"],
    )?;
    mentions(
        &refusal(&scene, &["reboot", &excluded.name])?,
        &["member of no pool"],
    )?;
    mentions(
        &refusal(&scene, &["explain", &excluded.name])?,
        &["is excluded"],
    )?;
    held.annotate(&format!("{}backup", names::HOLD), "runs")?;
    mentions(
        &plugin(&scene, &["unhold", &held.name])?,
        &["is lifted", "backup still holds it"],
    )?;
    scene.finish(Rules::untouched())
}

#[test]
fn the_plugin_signs_in_through_oidc_and_through_an_exec_plugin() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, file) = (
        &scene.pool.name,
        scene.lab.path(format!("{}.kubeconfig", scene.pool.name)),
    );
    // A ServiceAccount's token has the form of an ID token.
    let token = scene.lab.kubectl(&[
        "create",
        "token",
        "--namespace=bootc-rollout-system",
        "coordinator",
    ])?;
    let version = "client.authentication.k8s.io/v1";
    let answer =
        json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token.trim()}});
    let exec = json!({"apiVersion": version, "command": "echo", "args": [answer.to_string()], "interactiveMode": "Never"});
    let oidc = json!({"id-token": token.trim(), "idp-issuer-url": "https://127.0.0.1:1", "client-id": "lab"});
    let mut config = scene.lab.kubectl_json(&["config", "view", "--raw"])?;
    for user in [
        json!({"exec": exec}),
        json!({"auth-provider": {"name": "oidc", "config": oidc}}),
    ] {
        config["users"][0]["user"] = user;
        fs::write(&file, config.to_string())?;
        let flag = format!("--kubeconfig={}", file.display());
        same(
            text(&plugin_json(&scene, &["status", pool, &flag])?["pools"][0]["name"]),
            pool,
        )?;
        mentions(
            &refusal(&scene, &["pause", pool, &flag])?,
            &["bootc-rollout-system:coordinator"],
        )?;
    }
    scene.finish(Rules::untouched())
}
