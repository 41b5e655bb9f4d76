//! The agent's drain beside `kubectl drain`, and how often the agent asks while a budget refuses.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use e2e::workload::GATE;
use e2e::{NODES, Node, Rules, Scene, Watch, text};
use rollout_api::{Reported, names};
use serde_json::{Value, json};

use crate::hosts::{evictions, time_drain};
use crate::measure::rounded;

const APP: &str = "web";
const PODS: usize = 10;
const BLOCK: Duration = Duration::from_secs(10);
const REFUSED: u16 = 429;

/// kubectl moves the pods from the first host to the second, whose agent moves them back.
pub fn run() -> Result<Value> {
    let scene = Scene::alone(2)?;
    let (first, second) = (&scene.nodes[0], &scene.nodes[1]);
    first.label("pool", None)?;
    scene.pool.edit(json!({"health": {"soak": "0s"}}))?;
    second.label("site", None)?;
    scene.workloads.budget(APP, PODS - 1)?;
    scene
        .workloads
        .controller("Deployment", APP, PODS, json!({}))?;
    second.label("site", Some(&scene.pool.name))?;

    let kubectl = seconds(&scene, "kubectl", first, || {
        scene.lab.kubectl(&["drain", &first.name]).map(drop)
    })?;
    scene.lab.kubectl(&["uncordon", &first.name])?;
    first.wait_ready()?;
    let image = scene.image("v2")?;
    let agent = seconds(&scene, "the agent", second, || scene.pool.roll_to(&image))?;
    scene.pool.wait_updated(1)?;

    let refused = refusals_during_a_block(&scene, second)?;
    scene.pool.wait_updated(1)?;
    let rules = Rules::reboots(0)
        .reboots_of(&second.name, 2)
        .budget(APP, PODS - 1);
    scene.finish(rules)?;
    Ok(json!({
        "kubectl_s": rounded(kubectl),
        "agent_s": rounded(agent),
        "ratio_to_kubectl": rounded(agent / kubectl),
        "refused_evictions": refused,
    }))
}

fn seconds(
    scene: &Scene,
    who: &str,
    node: &Node,
    start: impl FnOnce() -> Result<()>,
) -> Result<f64> {
    scene.workloads.wait_ready(APP, PODS)?;
    scene.workloads.wait_allowed(APP, 1)?;
    let before = evictions(&scene.lab, REFUSED)?;
    let took = time_drain(scene, node, APP, PODS, start)?;
    let refused = evictions(&scene.lab, REFUSED)? - before;
    eprintln!(
        "{who} drained {} in {took:.1?}, with {refused} refused evictions",
        node.name
    );
    Ok(took.as_secs_f64())
}

fn refusals_during_a_block(scene: &Scene, node: &Node) -> Result<usize> {
    scene.workloads.block_drain(&node.name)?;
    scene.workloads.wait_allowed(GATE, 0)?;
    let before = evictions(&scene.lab, REFUSED)?;
    let watch = Watch::start(&scene.api, &[NODES, &scene.workloads.collection()])?;
    scene.pool.roll_to(&scene.image("v3")?)?;

    // The report follows the first refusal, so the block is never shorter than it should be.
    let blocked = watch.until("the first refusal", |change| {
        let reported =
            Reported::parse(change.object["metadata"]["annotations"][names::REPORT].as_str());
        reported
            .get()?
            .waiting_for
            .as_ref()?
            .contains(&format!("budget {GATE}"))
            .then_some(change.at)
    })?;
    thread::sleep(BLOCK.saturating_sub(blocked.elapsed()));
    let opened = Instant::now();
    scene.workloads.allow_drain()?;
    let evicted = watch.until("the eviction", |change| {
        let metadata = &change.object["metadata"];
        (text(&metadata["name"]) == GATE && !metadata["deletionTimestamp"].is_null())
            .then_some(change.at)
    })?;
    ensure!(evicted > opened, "the pod went while its budget was shut");

    let refused = evictions(&scene.lab, REFUSED)? - before;
    ensure!(
        refused > 0,
        "the agent reported a refusal, but the API server's metrics have none"
    );
    eprintln!(
        "a block of {BLOCK:?} cost {refused} refusals, and the pod was evicted {:.0?} after it",
        evicted - opened
    );
    Ok(refused)
}
