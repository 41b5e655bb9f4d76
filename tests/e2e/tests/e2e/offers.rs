//! The rules that say who may go, and when.

use anyhow::{Context, Result};
use e2e::{FakeNode, LEASES, NODES, POOLS, Pool, Rules, Scene, mentions, same, stays, until};
use jiff::{SignedDuration, Timestamp};
use lab::Entry;
use rollout_api::status::UP_TO_DATE;
use rollout_api::{Phase, names};
use serde_json::json;

use crate::tags::digest;

#[test]
fn a_bad_image_with_a_first_step_of_one_node_touches_exactly_one() -> Result<()> {
    let scene = Scene::shared(2)?;
    let pool = &scene.pool;
    let bad = scene.lab.image("bad", &[Entry::mask("kubelet.service")])?;
    let rollout = json!({"maxUnavailable": 2, "steps": [{"updatedNodes": 1, "pause": "1s"}]});
    pool.roll_with(&bad, json!({"rollout": rollout}))?;
    let holder = until("the first turn", || {
        pool.holders()?.pop().context("no slot is held")
    })?;
    let first = usize::from(scene.nodes[1].name == holder);
    let (canary, other) = (scene.nodes[first].clone(), scene.nodes[1 - first].clone());
    canary.wait_blocked_on(&["kubelet"])?;
    pool.lose_patience()?;
    canary.wait_phase(Phase::RolledBack)?;

    mentions(&pool.wait_state("StepFailed")?, &[&canary.name])?;
    other.wait_blocked_on(&["a free slot"])?;
    stays("no second node goes", || {
        same(pool.holders()?, [canary.name.as_str()])
    })?;
    canary.booted(&["v1", "bad", "v1"])?;
    other.booted(&["v1"])?;

    pool.roll_to(&scene.lab.first_image()?)?;
    scene.finish_updated(Rules::reboots(0).reboots_of(&canary.name, 2))
}

#[test]
fn a_pause_a_window_and_a_blocking_pod_each_hold_a_node_and_say_so() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool, image) = (scene.node(), &scene.pool, scene.image("v2")?);
    let annotate = |key: &str, value: &str| {
        scene
            .api
            .patch(
                POOLS,
                &pool.name,
                &json!({"metadata": {"annotations": {key: value}}}),
            )
            .map(drop)
    };
    let in_hours =
        |hours| (Timestamp::now() + SignedDuration::from_hours(hours)).in_tz("Asia/Kolkata");
    let (opens, shuts) = (in_hours(3)?, in_hours(4)?);
    let [day, start, end] =
        [(&opens, "%a"), (&opens, "%-H:%M"), (&shuts, "%H:%M")].map(|(at, as_)| at.strftime(as_));
    let window = json!({
        "days": [day.to_string()], "start": start.to_string(), "end": end.to_string(), "timeZone": "Asia/Kolkata",
    });
    scene
        .workloads
        .pod("backup", json!({"nodeName": node.name}))?;
    scene.workloads.wait_ready("backup", 1)?;
    annotate(names::PAUSED, "true")?;
    let blocking = json!([{"matchLabels": {"app": "backup"}}]);
    pool.roll_with(
        &image,
        json!({"rollout": {"windows": [window], "blockingPodSelectors": blocking}}),
    )?;
    node.wait_blocked_on(&["resumed"])?;
    mentions(&pool.wait_state("Paused")?, &[names::PAUSED])?;

    annotate(names::PAUSED, "false")?;
    let opening = opens.strftime("%a %Y-%m-%d %H:%M Asia/Kolkata").to_string();
    mentions(&pool.wait_state("WindowClosed")?, &[&opening])?;
    node.wait_blocked_on(&[&opening])?;
    annotate(names::EXPEDITE, "now")?;
    until("the right form", || {
        mentions(
            &pool.message(UP_TO_DATE, "WindowClosed")?,
            &["sha256:DIGEST until"],
        )
    })?;
    assert_eq!(pool.slots()?, []);

    annotate(
        names::EXPEDITE,
        &format!("{} until {}", digest(&image)?, opens.timestamp()),
    )?;
    until("the pod to be named", || {
        mentions(
            &pool.message(UP_TO_DATE, "RolloutInProgress")?,
            &["backup", "blockingPodSelectors"],
        )
    })?;
    pool.wait_free_slots(1)?;
    stays("the slot stays free", || same(pool.free_slots()?.len(), 1))?;
    scene.observer.confirm(&Rules::untouched())?;

    scene.api.delete(&scene.workloads.collection(), "backup")?;
    scene.finish_updated(Rules::reboots(1))
}

/// The rule spans the cluster, so the test needs one of its own.
#[test]
fn control_plane_nodes_share_one_lease_across_pools_and_go_before_workers() -> Result<()> {
    let scene = Scene::alone(0)?;
    let (pool, other) = (&scene.pool, &Pool::create(&scene.api, "other", json!({}))?);
    let mut beating = Vec::new();
    let mut join = |pool: &Pool, suffix: &str, label: &str| {
        let node = FakeNode::join(&scene.api, pool, suffix)?;
        scene.api.patch(
            NODES,
            &node.name,
            &json!({"metadata": {"labels": {label: ""}}}),
        )?;
        beating.push(node.keep_ready());
        anyhow::Ok(node)
    };
    let worker = join(pool, "worker", "worker")?;
    let first = join(pool, "first", names::CONTROL_PLANE_LABELS[0])?;
    let second = join(other, "second", names::CONTROL_PLANE_LABELS[2])?;
    let down = FakeNode::join(&scene.api, other, "down")?;
    let labels = json!({"pool": null, names::CONTROL_PLANE_LABELS[0]: ""});
    scene
        .api
        .patch(NODES, &down.name, &json!({"metadata": {"labels": labels}}))?;
    for pool in [pool, other] {
        pool.roll_with(
            &FakeNode::image('a'),
            json!({"rollout": {"maxUnavailable": 3}}),
        )?;
    }
    worker.report(Phase::Staged, None)?;
    first.report(Phase::Staged, None)?;
    let waits = |pool: &Pool, parts: &[&str]| {
        until("the reason", || {
            mentions(&pool.message(UP_TO_DATE, "WaitingForControlPlane")?, parts)
        })?;
        pool.wait_free_slots(0)
    };
    waits(pool, &["NotReady", &down.name])?;

    let _beat = down.keep_ready();
    first.take()?;
    second.report(Phase::Staged, None)?;
    assert_eq!(
        scene.api.get(LEASES, names::CONTROL_PLANE_SLOT)?["spec"]["holderIdentity"],
        first.name
    );
    waits(other, &[&first.name, "has the turn"])?;
    pool.wait_free_slots(0)?;

    first.commit().and_then(|()| first.succeed())?;
    second.take()?;
    assert_eq!(second.slot()?.name, names::CONTROL_PLANE_SLOT);
    worker.take()?;
    scene.finish(Rules::untouched())
}
