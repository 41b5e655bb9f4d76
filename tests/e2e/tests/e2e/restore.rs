//! What is stored goes back in time, or cannot be written.

use anyhow::Result;
use e2e::{FakeNode, POOLS, Rules, Scene, mentions, same, stays, until};
use lab::Entry;
use rollout_api::{Phase, Reason, names};
use serde_json::json;

#[test]
fn after_a_restore_of_etcd_a_node_on_a_bad_image_counts_and_rolls_back_and_the_coordinator_hears_edits()
-> Result<()> {
    let scene = Scene::alone(2)?;
    let (first, second, pool) = (
        scene.nodes[0].clone(),
        scene.nodes[1].clone(),
        scene.pool.clone(),
    );
    first.agent("stop").and(second.agent("stop"))?;
    pool.roll_to(&scene.lab.image("bad", &[Entry::mask("kubelet.service")])?)?;
    pool.wait_free_slots(1)?;
    scene.lab.back_up_etcd()?;

    first.agent("start")?;
    first.wait_phase(Phase::Verifying)?;
    // The restored store must not catch up with the old versions by itself. Nothing watches a namespace's annotations,
    // so those writes are cheap, and one of the pool then takes its watchers to the newest version.
    let noise = |number: u32| json!({"metadata": {"annotations": {"noise": number.to_string()}}});
    for number in 0..1500 {
        scene.api.patch(
            "/api/v1/namespaces",
            &scene.workloads.namespace,
            &noise(number),
        )?;
    }
    scene.api.patch(POOLS, &pool.name, &noise(0))?;
    scene.lab.restore_etcd()?;
    until("the pool to count it", || {
        mentions(
            &pool.message("UpToDate", "RolloutInProgress")?,
            &["lost their slots", &first.name],
        )
    })?;
    pool.wait_free_slots(0)?;
    second.agent("start")?;
    second.wait_phase(Phase::Staged)?;
    stays("the other node waits", || {
        same(second.is_cordoned()?, false).and(second.booted(&["v1"]))
    })?;

    pool.edit(json!({"health": {"timeout": "1s"}, "rollout": {"failureThreshold": 1}}))?;
    first.wait_phase(Phase::RolledBack)?;
    first.wait_fault(Reason::HealthCheckFailed)?;
    mentions(&pool.wait_state("RolloutHalted")?, &[&first.name])?;
    // With no slot, there is no release to show that the cycle has ended.
    until("the cycle's marks to go", || {
        same(
            first.object()?["metadata"]["annotations"].get(names::CORDON),
            None,
        )
    })?;
    same(first.is_cordoned()?, false)?;
    first
        .booted(&["v1", "bad", "v1"])
        .and(second.booted(&["v1"]))?;
    // No watch can follow a store that goes back in time.
    scene.finish_unobserved()
}

#[test]
fn a_ledger_that_cannot_be_written_stops_new_slots_and_a_damaged_one_starts_from_the_status()
-> Result<()> {
    let scene = Scene::alone(0)?;
    let (pool, name) = (&scene.pool, format!("ledger-{}", scene.pool.name));
    let maps = format!("/api/v1/namespaces/{}/configmaps", names::SYSTEM_NAMESPACE);
    pool.roll_with(
        &FakeNode::image('a'),
        json!({"rollout": {"failureThreshold": 1}}),
    )?;
    let node = FakeNode::join(&scene.api, pool, "n0")?;
    node.report(Phase::RolledBack, Some(Reason::HealthCheckFailed))?;
    pool.wait_state("RolloutHalted")?;
    node.delete()?;
    until("the Node to go", || same(pool.status()?.members(), 0))?;
    scene
        .api
        .patch(&maps, &name, &json!({"data": {"ledger.json": "{\"hist"}}))?;
    until("a new ledger", || {
        same(
            &scene.api.get(&maps, &name)?["data"]["damaged.json"],
            &json!("{\"hist"),
        )
    })?;
    mentions(&pool.wait_health("RolloutHalted")?, &[&node.name])?;

    scene.api.patch(&maps, &name, &json!({"immutable": true}))?;
    pool.roll_to(&FakeNode::image('b'))?;
    let next = FakeNode::join_ready(&scene.api, pool, "n1")?;
    next.report(Phase::Staged, None)?;
    mentions(&pool.wait_state("LedgerUnwritable")?, &["immutable"])?;
    same(pool.slots()?, [])?;
    scene.api.delete(&maps, &name)?;
    pool.wait_free_slots(1)?;
    scene.finish(Rules::untouched())
}
