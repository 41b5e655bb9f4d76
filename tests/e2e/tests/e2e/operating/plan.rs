//! `plan` foresees groups and blockers, and changes nothing.

use std::fs;

use anyhow::{Context, Result};
use e2e::{FakeNode, POOLS, Pool, Rules, Scene, items, mentions, same, text, until};
use lab::{REPOSITORY, TLS_REPOSITORY};
use rollout_api::names;
use serde_json::json;

use super::{Member, deployed, plugin, plugin_json, refusal};

const ZONE: &str = "topology.kubernetes.io/zone";

#[test]
fn a_manifest_is_played_through_its_steps_and_zones() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, nodes) = (&scene.pool.name, deployed::<5>(&scene)?);
    for (node, zone) in nodes.iter().zip(["b", "a", "b", "a", "a"]) {
        node.label(&scene, ZONE, zone)?;
    }
    nodes[4].amend(&scene, json!({"booted": FakeNode::image('b')}))?;
    let silent = Member::join(&scene, "silent", None)?;
    for (name, node) in [("backup", 0), ("bare", 1), ("skipped", 2), ("elsewhere", 4)] {
        scene
            .workloads
            .bare_pod(name, json!({"nodeName": nodes[node].name}))?;
    }
    let manifest = format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: other}}}}\n---
apiVersion: bootc-rollout.dev/v1alpha1
kind: RolloutPool
metadata: {{name: {pool}}}
spec:
  nodeSelector: {{matchLabels: {{pool: {pool}}}}}
  image: {{ref: '{}'}}
  rollout:
    maxUnavailable: 2
    topologyKey: {ZONE}
    steps: [{{updatedNodes: 1, pause: 10m}}]
    blockingPodSelectors: [{{matchLabels: {{app: backup}}}}]
  drain: {{skipPodSelectors: [{{matchLabels: {{app: skipped}}}}]}}\n",
        FakeNode::image('b')
    );
    let file = scene.lab.path(format!("{pool}.yaml")).display().to_string();
    fs::write(&file, format!("\u{feff}{}", manifest.replace('\n', "\r\n")))?;

    let plan = plugin_json(&scene, &["plan", "-f", &file])?["pools"][0].clone();
    let name = |index: usize| nodes[index].name.as_str();
    let groups: Vec<_> = items(&plan["groups"])
        .map(|group| json!([group["nodes"], group["zone"], group["pause"]]))
        .collect();
    assert_eq!(
        json!(groups),
        json!([
            [[name(1)], "a", 600],
            [[name(3)], "a", null],
            [[name(0), name(2)], "b", null]
        ])
    );
    assert_eq!(plan["unchanged"], json!([name(4)]));
    let blockers: Vec<_> = items(&plan["blockers"])
        .map(|blocker| (text(&blocker["node"]), text(&blocker["reason"])))
        .collect();
    assert_eq!(
        blockers,
        [
            (name(0), "BlockingPod"),
            (name(1), "BlockingPod"),
            (&silent.name, "AgentNotReporting")
        ]
    );

    let said = scene
        .lab
        .kubectl_stdin(&["bootc-rollout", "plan", "-f", "-"], &manifest)?;
    mentions(
        &said,
        &[
            "4 of 6 nodes would reboot",
            "then a pause of 10m",
            "/backup",
            "drain.unmanagedPods",
        ],
    )?;
    mentions(
        &plugin(&scene, &["plan", pool])?,
        &["0 of 6 nodes would reboot"],
    )?;
    assert_eq!(
        scene.api.get(POOLS, pool)?["spec"]["image"]["ref"],
        FakeNode::image('a')
    );

    for (broken, cause) in [
        (
            manifest.replace("maxUnavailable", "maxUnavailible"),
            "spec.rollout.maxUnavailible",
        ),
        (
            manifest.replace("10m", "soon"),
            "spec.rollout.steps[0].pause",
        ),
        (manifest.replace("RolloutPool", "Pool"), "no kind \"Pool\""),
        (manifest.lines().take(1).collect(), "holds no RolloutPool"),
        (
            manifest.replace(
                "maxUnavailable: 2",
                "windows: [{start: '1:00', end: '2:00', timeZone: Mars}]",
            ),
            "reboot nothing",
        ),
        ("a: [".into(), "not valid YAML"),
    ] {
        fs::write(&file, broken)?;
        mentions(&refusal(&scene, &["plan", "-f", &file])?, &[cause])?;
    }
    scene.finish(Rules::untouched())
}

fn pool_file(name: &str, spec: &str) -> String {
    format!(
        "apiVersion: bootc-rollout.dev/v1alpha1\nkind: RolloutPool\nmetadata: {{name: {name}}}\nspec:\n  {spec}\n"
    )
}

#[test]
fn plan_and_the_api_server_agree_on_each_file_and_plan_names_the_cause() -> Result<()> {
    let scene = Scene::shared(0)?;
    let name = format!("{}-new", scene.pool.name);
    let with = |more: &str| {
        pool_file(
            &name,
            &format!("nodeSelector: {{matchLabels: {{a: b}}}}\n  {more}"),
        )
    };
    let window = |fields: &str| {
        with(&format!(
            "rollout: {{windows: [{{{fields}, end: '23:00'}}]}}"
        ))
    };
    for (file, passes, words) in [
        (with("drain: {timeout: 10 m}"), false, "spec.drain.timeout"),
        (with("drain: {timeout: 10min}"), false, "1h30m"),
        (
            with("").replace("v1alpha1", "v1"),
            false,
            "a pool is a RolloutPool of bootc-rollout.dev/v1alpha1",
        ),
        (
            with("") + "---\n" + &with("").replace("RolloutPool", "RollOutPool"),
            false,
            "RollOutPool",
        ),
        (with("").replace("kind: RolloutPool\n", ""), false, "a kind"),
        (
            with("").replace("{name:", "{lables: {}, name:"),
            false,
            "metadata.lables",
        ),
        (
            window("days: [mo], start: '22:00'"),
            false,
            "Saturday or Sat",
        ),
        (
            window("days: [Mon-Thu], start: '22:00'"),
            false,
            "each day by itself",
        ),
        (window("start: 10pm"), false, "24-hour clock"),
        (
            with("rollout: {maxUnavailable: '2'}"),
            false,
            "without quotes",
        ),
        (
            with("rollout: {steps: [{updatedNodes: '2'}]}"),
            false,
            "updatedNodes in body should match",
        ),
        (
            window("days: [mon, Tuesday], start: 22:00"),
            true,
            "selects no Node",
        ),
        (
            with("rollout: {paused: no}\n  rollout: {paused: yes}"),
            true,
            "stands twice",
        ),
        (
            format!("---\n# nothing\n---\n{}---\n", with("health:")),
            true,
            "0 of 0",
        ),
        (
            pool_file(&name, "nodeSelector:\n    matchLabels:"),
            true,
            "selects every Node",
        ),
        (
            pool_file(&name, "nodeSelector:\n    matchLabels:\n      role:"),
            false,
            "spec.nodeSelector.matchLabels",
        ),
        (
            pool_file(
                &name,
                "nodeSelector:\n    matchLabels:\n      a: b\n      role:",
            ),
            true,
            "matchLabels.role is blank",
        ),
    ] {
        let applied = scene
            .lab
            .kubectl_stdin(&["apply", "--dry-run=server", "-f", "-"], &file);
        let planned = scene
            .lab
            .kubectl_stdin(&["bootc-rollout", "plan", "-f", "-"], &file);
        assert_eq!(
            [applied.is_ok(), planned.is_ok()],
            [passes; 2],
            "{file}\n{applied:?}\n{planned:?}"
        );
        mentions(
            &planned.unwrap_or_else(|error| format!("{error:#}")),
            &[words],
        )?;
    }
    assert!(
        scene.api.get(POOLS, &name).is_err(),
        "plan has made the pool"
    );
    scene.finish(Rules::untouched())
}

#[test]
fn plan_asks_the_registry_where_a_tag_points_and_says_so_if_it_cannot() -> Result<()> {
    let scene = Scene::alone(0)?;
    let (pool, [node]) = (&scene.pool.name, deployed(&scene)?);
    node.amend(
        &scene,
        json!({"booted": scene.lab.image("runs", &[])?.replace(REPOSITORY, TLS_REPOSITORY)}),
    )?;
    scene.lab.image("next", &[])?;
    scene.lab.start_tls_registry()?;
    scene.put_secret(names::NAMESPACE, json!({"ca.crt": scene.lab.authority()?}))?;
    let plan = |tag: &str, more: &str| {
        let spec = format!(
            "nodeSelector: {{matchLabels: {{pool: {pool}}}}}\n  image: {{ref: '{TLS_REPOSITORY}:{tag}'}}\n  {more}"
        );
        scene.lab.kubectl_stdin(
            &["bootc-rollout", "plan", "-f", "-"],
            &pool_file(pool, &spec),
        )
    };
    let secret = &format!("pullSecretRef: {{name: {pool}}}");
    mentions(
        &plan("runs", secret)?,
        &[": 0 of 1 nodes", "The registry says"],
    )?;
    mentions(&plan("next", secret)?, &[": 1 of 1 nodes"])?;
    let error = plan("never-pushed", secret)
        .err()
        .context("plan has passed")?;
    mentions(
        &format!("{error:#}"),
        &["would reboot nothing", "no such tag"],
    )?;
    mentions(
        &plan("runs", "")?,
        &["up to 1 of 1 nodes", "could not be asked", "certificate"],
    )?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_selector_of_every_node_or_of_none_is_a_warning_event() -> Result<()> {
    let scene = Scene::alone(0)?;
    Pool::create(
        &scene.api,
        "all",
        json!({"nodeSelector": {"matchLabels": null}}),
    )?;
    until("the Events", || {
        let events = scene.api.list("/api/v1/namespaces/default/events", "")?;
        let warnings = items(&events["items"]).filter(|event| event["type"] == "Warning");
        let found = Vec::from_iter(warnings.map(|event| {
            (
                text(&event["involvedObject"]["name"]),
                text(&event["reason"]),
            )
        }));
        same(
            found,
            [
                ("all", "SelectsEveryNode"),
                (&scene.pool.name, "SelectsNoNode"),
            ],
        )
    })?;
    scene.finish(Rules::untouched())
}
