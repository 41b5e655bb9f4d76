//! What the morning after looks like: nothing alarming after a good image. `logs.rs` has the bad
//! one.

use anyhow::{Result, ensure};
use e2e::{Pool, Rules, Scene, items, mentions, same, text, until};
use serde_json::{Value, json};

use super::{plugin, plugin_json};

fn events(scene: &Scene) -> Result<Vec<Value>> {
    let is_ours = |event: &&Value| {
        let name = text(&event["involvedObject"]["name"]);
        text(&event["source"]["component"]).starts_with("bootc-rollout")
            && (name.starts_with(&format!("{}-", scene.pool.name))
                || scene.nodes.iter().any(|node| node.name == name))
    };
    Ok(
        items(&scene.api.list("/api/v1/namespaces/default/events", "")?["items"])
            .filter(is_ours)
            .cloned()
            .collect(),
    )
}

#[test]
fn a_clean_rollout_under_a_budget_from_a_new_pool_on_shows_no_problem_and_makes_no_warning()
-> Result<()> {
    let mut scene = Scene::shared(2)?;
    let slow =
        json!({"exec": {"command": ["true"]}, "initialDelaySeconds": 15, "periodSeconds": 1});
    let mut pods = e2e::workload::pod_spec(json!({"readinessProbe": slow}));
    pods["terminationGracePeriodSeconds"] = 1.into();
    scene.workloads.controller("Deployment", "web", 3, pods)?;
    scene.workloads.budget("web", 2)?;
    scene.workloads.wait_allowed("web", 1)?;
    scene.pool.delete()?;
    for node in &scene.nodes {
        until("the report to go", || same(node.report().is_ok(), false))?;
    }

    let name = format!("{}-new", scene.pool.name);
    let selector = json!({"matchLabels": {"pool": scene.pool.name}});
    let pool = Pool::create(
        &scene.api,
        &name,
        json!({"nodeSelector": selector, "image": {"ref": scene.image("v2")?}, "rollout": {"probation": "5s"}}),
    )?;
    let mut watch = super::Watch(scene.lab.kubectl_spawn(&[
        "bootc-rollout",
        "status",
        "--watch",
        &name,
        "-o",
        "json",
    ])?);
    same(watch.code()?, 0)?;
    let frames = watch.0.lines();
    ensure!(
        frames
            .iter()
            .any(|frame| frame.contains("disruption budget")),
        "no drain has waited for the budget"
    );
    for frame in &frames {
        let shown = &serde_json::from_str::<Value>(frame)?["pools"][0];
        ensure!(
            shown["problems"] == json!([]) && shown["next"] == json!([]),
            "{frame}"
        );
    }
    let told = until("the last Events", || {
        let told = events(&scene)?;
        let count = |reason: &str| told.iter().filter(|post| post["reason"] == reason).count();
        same(
            ["Rebooting", "Updated", "RolloutCompleted"].map(count),
            [2, 2, 1],
        )
        .map(|()| told)
    })?;
    same(told.iter().find(|event| event["type"] != "Normal"), None)?;

    let status = pool.status()?;
    same(
        (status.image_version.as_deref(), status.started_at),
        (Some("v2"), Some(status.history[0].started_at.clone())),
    )?;
    mentions(&plugin(&scene, &["history", &name])?, &["v2 (sha256:"])?;
    let node = &plugin_json(&scene, &["status", &name])?["pools"][0]["nodes"][0];
    ensure!(
        node["imageVersion"] == "v2" && text(&node["version"]).len() == 12,
        "{node}"
    );
    scene.pool = pool;
    scene.finish(Rules::reboots(1).budget("web", 2))
}
