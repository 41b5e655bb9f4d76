//! The plugin's commands that write, and its refusals.

use anyhow::{Context, Result};
use e2e::{FakeNode, NODES, POOLS, Rules, Scene, mentions, same, until};
use rollout_api::Phase;
use rollout_api::status::STALLED;
use serde_json::json;

use super::{deployed, plugin, refusal, status_says, undone_to};

#[test]
fn pause_and_resume_leave_the_spec_alone() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, [_node]) = (&scene.pool.name, deployed(&scene)?);
    scene.pool.roll_to(&FakeNode::image('b'))?;
    scene.pool.wait_free_slots(2)?;
    let generation = || -> Result<i64> {
        scene.api.get(POOLS, pool)?["metadata"]["generation"]
            .as_i64()
            .context("the pool has no generation")
    };
    let before = generation()?;

    plugin(&scene, &["pause", pool])?;
    scene.pool.wait_free_slots(0)?;
    status_says(
        &scene,
        &["Paused", &format!("`kubectl bootc-rollout resume {pool}`")],
    )?;
    mentions(&plugin(&scene, &["resume", pool])?, &["is resumed"])?;
    scene.pool.wait_free_slots(2)?;
    assert_eq!(generation()?, before);

    scene.pool.pause(true)?;
    mentions(
        &refusal(&scene, &["resume", pool])?,
        &["still paused by spec.rollout.paused"],
    )?;
    scene.finish(Rules::untouched())
}

#[test]
fn undo_goes_back_one_image_and_never_two() -> Result<()> {
    let scene = Scene::shared(0)?;
    let pool = &scene.pool.name;
    mentions(&refusal(&scene, &["undo", pool])?, &["names no image"])?;
    let [node] = deployed(&scene)?;
    mentions(
        &refusal(&scene, &["undo", pool])?,
        &["has had no image before"],
    )?;
    scene.pool.roll_to(&FakeNode::image('b'))?;
    node.report(Phase::UpToDate, None)?;
    scene.pool.wait_updated(1)?;

    scene.pool.roll_to(&FakeNode::image('c'))?;
    node.report(Phase::Verifying, None)?;
    node.amend(&scene, json!({"booted": FakeNode::image('c')}))?;
    plugin(&scene, &["undo", pool])?;
    undone_to(&scene, 'b')?;
    mentions(&refusal(&scene, &["undo", pool])?, &["has been undone to"])?;
    // A node that is in its reboot has not left the image that the pool went back to, and is no more settled for that.
    node.report(Phase::Rebooting, None)?;
    node.amend(&scene, json!({"booted": FakeNode::image('b')}))?;
    mentions(&refusal(&scene, &["undo", pool])?, &["has been undone to"])?;

    node.report(Phase::UpToDate, None)?;
    until("the end of the way back", || {
        scene.pool.message(STALLED, "RolloutUndone")
    })?;
    mentions(&refusal(&scene, &["undo", pool])?, &["has been undone to"])?;
    plugin(&scene, &["undo", pool, "--to", "aaa"])?;
    undone_to(&scene, 'a')?;
    scene.finish(Rules::untouched())
}

#[test]
fn exclude_frees_the_slot_of_a_node_that_is_gone() -> Result<()> {
    let scene = Scene::shared(0)?;
    let [gone, other] = deployed(&scene)?;
    scene.pool.roll_to(&FakeNode::image('b'))?;
    gone.take()?;
    gone.commit()?;
    gone.delete()?;
    other.report(Phase::UpToDate, None)?;
    status_says(
        &scene,
        &[
            "NodeDeleted",
            &format!("`kubectl bootc-rollout exclude {}`", gone.name),
        ],
    )?;
    plugin(&scene, &["exclude", &gone.name])?;
    scene.pool.wait_free_slots(2)?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_wrong_name_or_a_missing_right_is_one_line() -> Result<()> {
    let scene = Scene::shared(0)?;
    let pool = scene.pool.name.as_str();
    let of_pools = [
        "status", "plan", "pause", "resume", "expedite", "history", "undo", "retry", "reboot",
    ];
    for command in of_pools
        .into_iter()
        .chain(["explain", "unhold", "exclude", "include"])
    {
        mentions(
            &refusal(&scene, &[command, "no/such"])?,
            &["there is no", "no/such"],
        )?;
    }
    for (arguments, cause) in [
        (&["status", "--watch", "nosuch"][..], "there is no pool"),
        (&["status", "--as=nobody"], "\"nobody\" cannot list"),
        (
            &["pause", pool, "--as", "nobody", "--as-group", "guests"],
            "forbidden",
        ),
        (&["status", "--token=wrong"], "401"),
        (
            &["status", "--context=elsewhere"],
            "no context \"elsewhere\"",
        ),
        (&["status", "--kubeconfig=/nonexistent"], "/nonexistent"),
        (
            &["pause", pool, "--server=https://127.0.0.1:1"],
            "cannot be reached",
        ),
    ] {
        mentions(&refusal(&scene, arguments)?, &[cause])?;
    }
    plugin(
        &scene,
        &["status", pool, "-n", "any", "--request-timeout=0"],
    )?;
    scene.finish(Rules::untouched())
}

#[test]
fn exclude_warns_of_a_boot_guard_that_may_still_act() -> Result<()> {
    let scene = Scene::shared(0)?;
    let [guarded, plain] = deployed(&scene)?;
    for member in [&guarded, &plain] {
        member.amend(&scene, json!({"phase": "Rebooting"}))?;
        scene.api.patch(
            NODES,
            &member.name,
            &json!({"spec": {"unschedulable": true}}),
        )?;
    }
    guarded.amend(&scene, json!({"layers": ["Timer", "OneTry"]}))?;
    let warns = |name: &str| anyhow::Ok(plugin(&scene, &["exclude", name])?.contains("boot guard"));
    same((warns(&guarded.name)?, warns(&plain.name)?), (true, false))?;
    scene.finish(Rules::untouched())
}
