//! Who goes next, on the real API server and scheduler.

use anyhow::Result;
use e2e::{FakeNode, Pool, Rules, Scene, items, mentions, same, stays, until};
use lab::Run;
use rollout_api::{Phase, names};
use serde_json::json;

use crate::released;

const HOLD: &str = "hold.bootc-rollout.dev/backup";

#[test]
fn the_canary_goes_first_its_step_waits_for_approval_and_a_released_agent_keeps_to_its_hold()
-> Result<()> {
    let scene = Scene::shared(2)?;
    let (pool, [other, canary]) = (&scene.pool, [&scene.nodes[0], &scene.nodes[1]]);
    let approve = || scene.lab.kubectl(&["bootc-rollout", "approve", &pool.name]);
    pool.roll_with(
        &released::image(&scene, "released-9", &[])?,
        json!({"rollout": {"maxUnavailable": 2}}),
    )?;
    pool.wait_updated(2)?;
    mentions(
        &format!("{:#}", approve().unwrap_err()),
        &["no step that needs approval"],
    )?;

    canary.label("canary", Some("true"))?;
    let (order, steps) = (
        json!([{"matchLabels": {"canary": "true"}}]),
        json!([{"updatedNodes": 1, "approval": true}]),
    );
    pool.roll_with(
        &scene.image("approved")?,
        json!({"rollout": {"order": order, "steps": steps}}),
    )?;
    pool.wait_state("WaitingForApproval")?;
    canary.booted(&["v1", "released-9", "approved"])?;

    other.annotate(HOLD, Some("runs"))?;
    until("the hold", || {
        mentions(
            &pool.message("UpToDate", "WaitingForApproval")?,
            &["On hold", &other.name],
        )
    })?;
    mentions(&approve()?, &["Step 1", "is approved"])?;
    pool.wait_state("RolloutInProgress")?;
    pool.wait_free_slots(2)?;
    stays("it takes no slot", || {
        same(pool.holders()?, [""; 0]).and(other.booted(&["v1", "released-9"]))
    })?;
    other.annotate(HOLD, None)?;
    scene.finish_updated(Rules::reboots(2).max_unavailable(2))
}

#[test]
fn in_a_large_cluster_two_pools_share_a_limit_and_each_node_comes_on_its_hint() -> Result<()> {
    let scene = Scene::alone(2)?;
    let (first, second) = (&scene.pool, Pool::create(&scene.api, "second", json!({}))?);
    // With these, the cluster is too large for its nodes to watch every slot.
    let crowd = Pool::create(&scene.api, "crowd", json!({}))?;
    (0..21)
        .try_for_each(|number| FakeNode::join(&scene.api, &crowd, &number.to_string()).map(drop))?;
    scene.nodes[1].label("pool", Some("second"))?;
    until("the pools to be counted", || {
        same(
            [&crowd, &second].map(|it| it.status().map_or(0, |it| it.node_count)),
            [21, 1],
        )
    })?;

    scene.nodes[0].annotate(HOLD, Some("runs"))?;
    let rules = json!({"rollout": {"sharedLimit": {"name": "storage", "maxUnavailable": 1}}});
    let image = scene.image("v2")?;
    first.roll_with(&image, rules.clone())?;
    scene.nodes[0].wait_blocked_on(&[HOLD, "runs"])?;
    second.roll_with(
        &image,
        e2e::merged(rules, &json!({"health": {"soak": "1h"}})),
    )?;
    scene.nodes[1].wait_blocked_on(&["soak"])?;
    assert_eq!(
        json!(second.slots()?[0].next),
        scene.nodes[1].object()?["metadata"]["uid"]
    );
    scene.nodes[0].annotate(HOLD, None)?;
    mentions(
        &first.wait_state("WaitingForSharedLimit")?,
        &["storage", &scene.nodes[1].name],
    )?;

    second.edit(json!({"health": {"soak": "1s"}}))?;
    first.wait_updated(1)?;
    second.wait_updated(1)?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn steering_needs_a_right_that_reaches_no_further_than_its_one_taint() -> Result<()> {
    let scene = Scene::alone(0)?;
    let node = FakeNode::join(&scene.api, &scene.pool, "a")?;
    let _kubelet = node.keep_ready();
    scene
        .lab
        .kubectl(&["taint", "node", &node.name, "theirs:NoSchedule"])?;
    scene.pool.roll_with(
        &FakeNode::image('a'),
        json!({"rollout": {"steerPods": true}}),
    )?;
    node.report(Phase::Staged, None)?;
    let says = || scene.pool.message("UpToDate", "RolloutInProgress");
    until("the refusal", || {
        mentions(&says()?, &["Pods are not steered", "forbidden"])
    })?;

    scene
        .lab
        .apply(include_str!("../../../../config/cluster/steer-pods.yaml"))?;
    let has = |key: &str| -> Result<bool> {
        Ok(
            items(&scene.api.get(e2e::NODES, &node.name)?["spec"]["taints"])
                .any(|taint| taint["key"] == key),
        )
    };
    let pending = json!({"key": names::PENDING, "effect": "NoExecute"});
    let theirs = json!({"key": "theirs", "effect": "NoSchedule"});
    for patch in [
        json!({"spec": {"unschedulable": true}}),
        json!({"spec": {"taints": []}}),
        json!({"spec": {"taints": [theirs, pending]}}),
        json!({"metadata": {"labels": {"pool": null}}}),
        json!({"metadata": {"annotations": {names::EXCLUDED: "true"}}}),
    ] {
        until("the policy to refuse", || {
            let mut kubectl = scene.lab.kubectl_command()?;
            kubectl.env("KUBECONFIG", scene.lab.path("kubeconfig/coordinator"));
            let result = kubectl
                .args([
                    "patch",
                    "node",
                    &node.name,
                    "--dry-run=server",
                    "-p",
                    &patch.to_string(),
                ])
                .run();
            mentions(
                &result.unwrap_or_else(|error| error.to_string()),
                &["may change only the taint"],
            )
        })?;
    }
    until("the taint", || {
        same(
            (has(names::PENDING)?, says()?.contains("not steered")),
            (true, false),
        )
    })?;
    scene.pool.pause(true)?;
    until("the taint to go", || {
        same((has(names::PENDING)?, has("theirs")?), (false, true))
    })?;
    scene.finish(Rules::untouched())
}

#[test]
fn agents_read_and_write_in_priority_levels_of_their_own() -> Result<()> {
    let scene = Scene::shared(1)?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    scene.pool.wait_updated(1)?;
    let metrics = scene.lab.kubectl(&["get", "--raw", "/metrics"])?;
    for name in ["bootc-rollout-reads", "bootc-rollout-writes"] {
        mentions(
            &metrics,
            &[&format!(
                "dispatched_requests_total{{flow_schema=\"{name}\",priority_level=\"{name}\"}}"
            )],
        )?;
    }
    scene.finish(Rules::reboots(1))
}
