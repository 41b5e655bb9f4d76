//! Which nodes belong to a pool.

use anyhow::Result;
use e2e::workload::GATE;
use e2e::{FakeNode, Node, Pool, Rules, Scene, mentions, same, until};
use rollout_api::{Phase, names};
use serde_json::json;

fn wait_unmarked(node: &Node) -> Result<()> {
    until("the node to lose every mark of its pool", || {
        let mut object = node.object()?;
        object["metadata"]["managedFields"].take();
        let object = object.to_string();
        same(
            (
                object.find("bootc-rollout.dev"),
                object.find(names::DEGRADED_CONDITION),
            ),
            (None, None),
        )
    })
}

#[test]
fn counts_follow_joins_leaves_and_deletions_and_a_leaver_carries_no_mark() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool);
    let counts = |expected| {
        until("the counts", || {
            same(
                pool.status().map(|it| (it.node_count, it.updated_count))?,
                expected,
            )
        })
    };
    counts((1, 1))?;
    let other = FakeNode::join(&scene.api, pool, "other")?;
    counts((2, 1))?;
    mentions(&pool.wait_state("AgentNotReporting")?, &[&other.name])?;

    node.label("pool", None)?;
    counts((1, 0))?;
    wait_unmarked(&node)?;
    node.wait_status_line(&["In no pool"])?;
    node.label("pool", Some(&pool.name))?;
    counts((2, 1))?;
    other.delete()?;
    scene.finish_updated(Rules::untouched())
}

#[test]
fn a_node_in_two_pools_keeps_its_own_while_the_others_roll() -> Result<()> {
    let scene = Scene::shared(2)?;
    let (shared, other) = (&scene.nodes[0], &scene.nodes[1]);
    let name = format!("{}-rival", scene.pool.name);
    other.label("pool", Some(&name))?;
    let both = json!({"nodeSelector": {"matchLabels": {"pool": null, "site": scene.pool.name}}});
    let rival = Pool::create(&scene.api, &name, json!({}))?;
    rival.roll_with(&scene.image("v2")?, both)?;

    mentions(
        &scene.pool.wait_health("NodeConflict")?,
        &[&rival.name, &shared.name],
    )?;
    mentions(
        &rival.wait_health("NodeConflict")?,
        &[&scene.pool.name, &shared.name],
    )?;
    rival.wait_updated(1)?;
    other.booted(&["v1", "v2"])?;
    assert_eq!(shared.report()?.pool, scene.pool.name);

    shared.label("site", None)?;
    scene.pool.wait_health("Healthy")?;
    rival.wait_health("Healthy")?;
    let rules = Rules::reboots(0).reboots_of(&other.name, 1);
    scene.finish(rules)
}

#[test]
fn a_pool_deleted_in_mid_drain_leaves_no_cordon_lease_or_staged_image() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    scene.workloads.block_drain(&node.name)?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    node.wait_blocked_on(&[GATE])?;

    scene.pool.delete()?;
    wait_unmarked(&node)?;
    until("the Lease to go", || same(scene.pool.slots()?, []))?;
    until("the staged image to go", || {
        same(node.bootc_status()?["staged"].is_null(), true)
    })?;
    scene.finish(Rules::reboots(0))
}

#[test]
fn an_excluded_node_loses_its_slot_and_counts_toward_nothing() -> Result<()> {
    let scene = Scene::shared(0)?;
    scene.pool.roll_to(&FakeNode::image('a'))?;
    let dead = FakeNode::join(&scene.api, &scene.pool, "a")?;
    let alive = FakeNode::join_ready(&scene.api, &scene.pool, "b")?;
    alive.report(Phase::UpToDate, None)?;
    dead.report(Phase::Staged, None)?;
    dead.take()?;
    dead.commit()?;

    dead.annotate(names::EXCLUDED, "true")?;
    scene.pool.wait_updated(1)?;
    assert_eq!(scene.pool.status()?.excluded_count, 1);
    scene.finish(Rules::untouched())
}
