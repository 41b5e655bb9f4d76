//! `plan` foresees groups and blockers, and changes nothing.

use std::fs;

use anyhow::Result;
use e2e::{FakeNode, POOLS, Rules, Scene, items, mentions, text};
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
        scene.workloads.pod(name, json!({"nodeName": nodes[node].name}))?;
    }
    let manifest = format!(
        "kind: ConfigMap\n---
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
  drain: {{unmanagedPods: Block, skipPodSelectors: [{{matchLabels: {{app: skipped}}}}]}}\n",
        FakeNode::image('b')
    );
    let file = scene.lab.path(format!("{pool}.yaml")).display().to_string();
    fs::write(&file, format!("\u{feff}{}", manifest.replace('\n', "\r\n")))?;

    let plan = plugin_json(&scene, &["plan", "-f", &file])?["pools"][0].take();
    let name = |index: usize| nodes[index].name.as_str();
    let groups: Vec<_> = items(&plan["groups"]).map(|it| json!([it["nodes"], it["zone"], it["pause"]])).collect();
    assert_eq!(json!(groups), json!([[[name(1)], "a", 600], [[name(3)], "a", null], [[name(0), name(2)], "b", null]]));
    assert_eq!(plan["unchanged"], json!([name(4)]));
    let blockers: Vec<_> = items(&plan["blockers"]).map(|it| (text(&it["node"]), text(&it["reason"]))).collect();
    assert_eq!(blockers, [(name(0), "BlockingPod"), (name(1), "BlockingPod"), (&silent.name, "AgentNotReporting")]);

    let said = scene.lab.kubectl_stdin(&["bootc-rollout", "plan", "-f", "-"], &manifest)?;
    mentions(&said, &["4 of 6 nodes would reboot", "then a pause of 10m", "/backup", "drain.unmanagedPods"])?;
    mentions(&plugin(&scene, &["plan", pool])?, &["0 of 6 nodes would reboot"])?;
    assert_eq!(scene.api.get(POOLS, pool)?["spec"]["image"]["ref"], FakeNode::image('a'));

    for (broken, cause) in [
        (manifest.replace("maxUnavailable", "maxUnavailible"), "spec.rollout.maxUnavailible"),
        (manifest.replace("10m", "soon"), "spec.rollout.steps[0].pause"),
        (manifest.replace("RolloutPool", "Pool"), "holds no RolloutPool"),
        ("a: [".into(), "not valid YAML"),
    ] {
        fs::write(&file, broken)?;
        mentions(&refusal(&scene, &["plan", "-f", &file])?, &[cause])?;
    }
    scene.finish(Rules::untouched())
}
