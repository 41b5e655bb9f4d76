//! The coordinator's halts and deadlines, against the real API server, with Nodes that the test plays.

use anyhow::Result;
use e2e::{FakeNode, LEASES, NODES, Pool, Rules, Scene, mentions, same, stays, until};
use rollout_api::{Phase, names};
use serde_json::json;

/// Members that have staged an image, of which the first `committed` hold slots and are rebooting.
fn rolling<const N: usize>(scene: &Scene, slots: usize, committed: usize) -> Result<[FakeNode; N]> {
    scene.pool.roll_with(
        &FakeNode::image('a'),
        json!({"rollout": {"maxUnavailable": slots}}),
    )?;
    let mut nodes = Vec::new();
    for number in 0..N {
        let node = FakeNode::join_ready(&scene.api, &scene.pool, &format!("n{number}"))?;
        if number < committed {
            node.take().and_then(|()| node.commit())?
        } else {
            node.report(Phase::Staged, None)?
        }
        nodes.push(node);
    }
    nodes
        .try_into()
        .map_err(|_| anyhow::anyhow!("there are not {N} nodes"))
}

#[test]
fn one_degraded_holder_goes_on_two_halt_and_a_recovery_resumes() -> Result<()> {
    let scene = Scene::shared(0)?;
    let pool = &scene.pool;
    let [first, second, third, _last] = rolling(&scene, 3, 2)?;

    first.fail()?;
    mentions(
        &pool.wait_health("NodeDegraded")?,
        &[&first.name, "HealthCheckFailed"],
    )?;
    third.take()?;
    third.succeed()?;
    pool.wait_state("RolloutInProgress")?;
    pool.wait_free_slots(1)?;

    second.fail()?;
    mentions(
        &pool.wait_health("RolloutHalted")?,
        &[&first.name, &second.name],
    )?;
    pool.wait_state("RolloutHalted")?;
    until("only the two held slots to be left, withdrawn", || {
        same(
            Vec::from_iter(
                pool.slots()?
                    .iter()
                    .map(|it| it.is_held() && it.is_withdrawn()),
            ),
            [true, true],
        )
    })?;

    second.succeed()?;
    pool.wait_health("NodeDegraded")?;
    pool.wait_free_slots(2)?;
    assert_eq!(pool.holders()?, [first.name]);
    scene.finish(Rules::untouched())
}

#[test]
fn a_halt_during_a_conflict_names_both() -> Result<()> {
    let scene = Scene::shared(0)?;
    let [first, second, contested] = rolling(&scene, 2, 2)?;
    let rival = Pool::create(&scene.api, &format!("{}-rival", scene.pool.name), json!({}))?;
    rival.edit(json!({"nodeSelector": {"matchLabels": {"pool": null, "rival": rival.name}}}))?;
    scene.api.patch(
        NODES,
        &contested.name,
        &json!({"metadata": {"labels": {"rival": rival.name}}}),
    )?;
    scene.pool.wait_health("NodeConflict")?;

    first.fail()?;
    second.fail()?;
    let message = scene.pool.wait_health("RolloutHalted")?;
    mentions(
        &message,
        &[
            "Stopped",
            &first.name,
            &second.name,
            "NodeConflict",
            &rival.name,
            &contested.name,
        ],
    )?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_holder_that_never_reports_again_is_degraded_and_keeps_its_slot() -> Result<()> {
    let scene = Scene::shared(0)?;
    let [silent, _other] = rolling(&scene, 1, 1)?;
    scene
        .pool
        .edit(json!({"health": {"rebootTimeout": "2s"}}))?;
    mentions(
        &scene.pool.wait_health("NodeDegraded")?,
        &["RebootTimeout", &silent.name],
    )?;
    mentions(
        &scene.pool.wait_state("SlotsDegraded")?,
        &["did not come back", "another image"],
    )?;
    stays("the one slot stays with its holder", || {
        same(scene.pool.slots()?.len(), 1)?;
        same(scene.pool.holders()?, [silent.name.as_str()])
    })?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_deleted_node_frees_its_slot_only_if_it_had_not_committed() -> Result<()> {
    let scene = Scene::shared(0)?;
    let [committed, draining, _last] = rolling(&scene, 2, 1)?;
    draining.take()?;
    committed.delete()?;
    draining.delete()?;
    mentions(
        &scene.pool.wait_health("NodeDegraded")?,
        &["NodeDeleted", &committed.name, names::RELEASE],
    )?;
    scene.pool.wait_free_slots(1)?;

    let release = json!({"metadata": {"annotations": {names::RELEASE: "true"}}});
    scene.api.patch(LEASES, &committed.slot()?.name, &release)?;
    scene.pool.wait_free_slots(2)?;
    scene.pool.wait_health("Healthy")?;
    scene.finish(Rules::untouched())
}

#[test]
fn lowering_max_unavailable_drops_no_holder_and_admits_nobody() -> Result<()> {
    let scene = Scene::shared(0)?;
    let [first, second, _last] = rolling(&scene, 1, 1)?;
    scene
        .pool
        .edit(json!({"rollout": {"maxUnavailable": "100%"}}))?;
    scene.pool.wait_free_slots(2)?;
    second.take()?;

    scene.pool.edit(json!({"rollout": {"maxUnavailable": 1}}))?;
    scene.pool.wait_free_slots(0)?;
    assert_eq!(scene.pool.holders()?.len(), 2);
    first.succeed()?;
    until("the released slot to be deleted", || {
        same(scene.pool.slots()?, [second.slot()?])
    })?;
    scene.finish(Rules::untouched())
}
