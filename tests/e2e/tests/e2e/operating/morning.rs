//! What the morning after looks like: nothing alarming after a good image, and the cause after a bad one.

use anyhow::{Result, ensure};
use e2e::{Pool, Rules, Scene, items, mentions, same, stays, text, until};
use lab::Entry;
use rollout_api::Phase;
use serde_json::{Value, json};

use super::{plugin, plugin_json, status_says};

const CAUSE: &str = "failed to load the config: unknown field cgroupDrivr";

fn events(scene: &Scene) -> Result<Vec<Value>> {
    let is_ours = |event: &&Value| {
        let name = text(&event["involvedObject"]["name"]);
        text(&event["source"]["component"]).starts_with("bootc-rollout")
            && (name.starts_with(&format!("{}-", scene.pool.name)) || scene.nodes.iter().any(|node| node.name == name))
    };
    Ok(items(&scene.api.list("/api/v1/namespaces/default/events", "")?["items"]).filter(is_ours).cloned().collect())
}

#[test]
fn a_clean_rollout_under_a_budget_from_a_new_pool_on_shows_no_problem_and_makes_no_warning() -> Result<()> {
    let mut scene = Scene::shared(2)?;
    let slow = json!({"exec": {"command": ["true"]}, "initialDelaySeconds": 15, "periodSeconds": 1});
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
    let pool =
        Pool::create(&scene.api, &name, json!({"nodeSelector": selector, "image": {"ref": scene.image("v2")?}}))?;
    let mut watch =
        super::Watch(scene.lab.kubectl_spawn(&["bootc-rollout", "status", "--watch", &name, "-o", "json"])?);
    same(watch.code()?, 0)?;
    let frames = watch.0.lines();
    ensure!(frames.iter().any(|frame| frame.contains("disruption budget")), "no drain has waited for the budget");
    for frame in &frames {
        let shown = &serde_json::from_str::<Value>(frame)?["pools"][0];
        ensure!(shown["problems"] == json!([]) && shown["next"] == json!([]), "{frame}");
    }
    let told = until("the last Events", || {
        let told = events(&scene)?;
        let count = |reason: &str| told.iter().filter(|it| it["reason"] == reason).count();
        same(["Rebooting", "Updated", "RolloutCompleted"].map(count), [2, 2, 1]).map(|()| told)
    })?;
    same(told.iter().find(|event| event["type"] != "Normal"), None)?;

    let status = pool.status()?;
    same(
        (status.image_version.as_deref(), status.started_at),
        (Some("v2"), Some(status.history[0].started_at.clone())),
    )?;
    mentions(&plugin(&scene, &["history", &name])?, &["v2 (sha256:"])?;
    let node = &plugin_json(&scene, &["status", &name])?["pools"][0]["nodes"][0];
    ensure!(node["imageVersion"] == "v2" && text(&node["version"]).len() == 12, "{node}");
    scene.pool = pool;
    scene.finish(Rules::reboots(1).budget("web", 2))
}

#[test]
fn one_command_shows_the_line_that_explains_a_failed_kubelet_and_nothing_else_does() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    let unit = format!("[Service]\nExecStart=\nExecStart=sh -c 'echo {CAUSE}; sleep 0.2; exit 1'\n");
    let broken = [Entry::file("usr/lib/systemd/system/kubelet.service.d/broken.conf", unit)];
    let fail_on = |tag: &str, entries: &[Entry]| {
        pool.roll_to(&scene.lab.image(tag, entries)?)?;
        node.wait_phase(Phase::Verifying)?;
        until("the kubelet to fail", || mentions(&node.host.journal(Some("kubelet.service"))?, &[CAUSE]))?;
        pool.lose_patience()?;
        node.wait_phase(Phase::RolledBack)
    };
    fail_on("typo", &broken)?;

    let explained = plugin(&scene, &["explain", &node.name])?;
    mentions(&explained, &["It failed on typo", "HealthCheckFailed", &format!("kubelet.service: {CAUSE}"), "Way out"])?;
    let status = status_says(&scene, &["failed units: kubelet.service", &format!("explain {}`", node.name)])?;
    let page = scene.lab.coordinator().get("/api/pools")?;
    stays("the log is nowhere else", || {
        let all = json!([events(&scene)?, pool.status()?, status, page]);
        same(all.to_string().contains(CAUSE), false)
    })?;

    let quiet = Entry::file("usr/lib/bootc-rollout/agent.d/quiet.toml", "report_logs = false");
    let failure = fail_on("quiet", &[broken[0].clone(), quiet])?.last_failure.map(|it| (it.image_version, it.log));
    same(failure, Some((Some("quiet".into()), Vec::new())))?;
    pool.roll_to(&scene.lab.first_image()?)?;
    scene.finish_updated(Rules::reboots(4))
}
