//! `undo`, `history` and the advice of a pool that has stopped, with and without Git.

use std::fs;

use anyhow::{Context, Result};
use e2e::{FakeNode, POOLS, Pool, Rules, Scene, items, mentions, same, text, until};
use lab::Run;
use rollout_api::status::STALLED;
use rollout_api::{Phase, names};
use serde_json::{Value, json};

use super::{
    Member, STUCK, Watch, annotation, deployed, plugin, plugin_json, refusal, status_says,
    undone_to,
};

fn image(scene: &Scene) -> Result<Value> {
    Ok(scene.api.get(POOLS, &scene.pool.name)?["spec"]["image"]["ref"].take())
}

fn says(scene: &Scene, member: &Member, phase: Phase, booted: char) -> Result<()> {
    member.report(phase, None)?;
    member.amend(scene, json!({"booted": FakeNode::image(booted)}))
}

/// It fails on the pool's image, and is healthy again on `booted`.
fn rolls_back(scene: &Scene, member: &Member, booted: char) -> Result<()> {
    member.try_and_fail()?;
    member.amend(
        scene,
        json!({"phase": "RolledBack", "booted": FakeNode::image(booted)}),
    )
}

#[test]
fn with_one_machine_off_undo_goes_one_image_back_and_a_pool_that_is_made_anew_remembers()
-> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, members @ [_, _, _]) = (&scene.pool.name, deployed(&scene)?);
    FakeNode::join(&scene.api, &scene.pool, "off")?.report(Phase::UpToDate, None)?;
    scene.pool.roll_with(
        &FakeNode::image('b'),
        json!({"rollout": {"maxUnavailable": 3}}),
    )?;
    for member in &members {
        says(&scene, member, Phase::UpToDate, 'b')?;
    }
    until("the others to have it", || {
        same(scene.pool.status()?.updated_count, 3)
    })?;
    scene.pool.roll_to(&FakeNode::image('c'))?;
    for member in &members[..2] {
        rolls_back(&scene, member, 'b')?;
    }
    scene.pool.wait_state("RolloutHalted")?;

    // Nothing but the ledger knows of the failures now.
    for member in &members[..2] {
        member.delete()?;
    }
    scene.pool.delete()?;
    until("its slots to go", || same(scene.pool.slots()?, []))?;
    Pool::create(
        &scene.api,
        pool,
        json!({"image": {"ref": FakeNode::image('c')}}),
    )?;
    scene.pool.wait_state("RolloutHalted")?;
    let failed = format!("HealthCheckFailed on {}", members[0].name);
    mentions(
        &plugin(&scene, &["history", pool])?,
        &[
            "Last good sha256:bbbb",
            "cccc  Halted",
            &failed,
            "aaaa  Completed",
        ],
    )?;
    assert_eq!(
        plugin_json(&scene, &["history", pool])?["history"][1]["outcome"],
        "Completed"
    );

    mentions(
        &plugin(&scene, &["undo", pool, "--dry-run"])?,
        &[&FakeNode::image('b'), "0 of 2 nodes", "1 more once Ready"],
    )?;
    mentions(
        &plugin(&scene, &["undo", pool, "--dry-run", "--to", "aaa"])?,
        &[&FakeNode::image('a'), "1 of 2 nodes"],
    )?;
    mentions(
        &refusal(&scene, &["undo", pool, "--to", "sha256:ccc"])?,
        &["has halted on sha256:ccc"],
    )?;
    mentions(
        &refusal(&scene, &["undo", pool, "--to", "v2"])?,
        &["neither a digest"],
    )?;
    assert_eq!(annotation(&scene, POOLS, pool, names::UNDO)?, Value::Null);
    assert_eq!(plugin_json(&scene, &["undo", pool])?["reboots"], 0);
    undone_to(&scene, 'b')?;
    assert_eq!(image(&scene)?, FakeNode::image('c'));
    scene.finish(Rules::untouched())
}

#[test]
fn undo_asks_on_a_terminal_and_is_refused_while_the_way_back_lasts() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, members @ [_, _]) = (&scene.pool.name, deployed(&scene)?);
    scene.pool.roll_to(&FakeNode::image('b'))?;
    for member in &members {
        says(&scene, member, Phase::UpToDate, 'b')?;
    }
    scene.pool.wait_updated(2)?;
    let (program, kubeconfig) = (
        scene.lab.binary("kubectl-bootc_rollout"),
        scene.lab.admin_kubeconfig(),
    );
    for answer in ["n", "y"] {
        let undo = format!(
            "{} undo {pool} --kubeconfig {}",
            program.display(),
            kubeconfig.display()
        );
        let said = scene
            .lab
            .command("sh")?
            .args([
                "-c",
                &format!("echo {answer} | script -qc '{undo}' /dev/null"),
            ])
            .run()?;
        mentions(&said, &["2 of 2 nodes will reboot", "[y/N]"])?;
        assert_eq!(
            annotation(&scene, POOLS, pool, names::UNDO)?.is_string(),
            answer == "y"
        );
    }
    undone_to(&scene, 'a')?;
    says(&scene, &members[0], Phase::UpToDate, 'a')?;
    mentions(
        &refusal(&scene, &["undo", pool])?,
        &["has been undone to sha256:aaa"],
    )?;

    // A retry leads forward again, and can be undone at once.
    plugin(&scene, &["retry", pool])?;
    until("the retry", || same(scene.pool.status()?.undone, None))?;
    mentions(&plugin(&scene, &["undo", pool])?, &[&FakeNode::image('a')])?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_dead_holder_is_no_reason_for_a_second_undo() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, [member]) = (&scene.pool.name, deployed(&scene)?);
    scene.pool.roll_with(
        &FakeNode::image('b'),
        json!({"rollout": {"maxUnavailable": 1}}),
    )?;
    says(&scene, &member, Phase::UpToDate, 'b')?;
    scene.pool.wait_updated(1)?;
    scene.pool.roll_with(
        &FakeNode::image('c'),
        json!({"health": {"rebootTimeout": "1s"}}),
    )?;
    let dead = FakeNode::join(&scene.api, &scene.pool, "dead")?;
    dead.report(Phase::Staged, None)?;
    dead.take().and_then(|()| dead.commit())?;
    status_says(&scene, &["RebootTimeout", "bootc-rollout undo"])?;
    plugin(&scene, &["undo", pool])?;
    undone_to(&scene, 'b')?;

    let said = status_says(
        &scene,
        &[
            "yet to go back",
            "HolderSilent",
            &format!("bootc-rollout exclude {}", dead.name),
        ],
    )?;
    assert!(!said.contains("bootc-rollout undo"), "{said}");
    mentions(
        &refusal(&scene, &["undo", pool])?,
        &["has been undone to sha256:bbb"],
    )?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_finished_undo_is_no_error_and_the_node_s_history_marks_the_image() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, [member]) = (&scene.pool.name, deployed(&scene)?);
    scene.pool.roll_to(&FakeNode::image('b'))?;
    says(&scene, &member, Phase::UpToDate, 'b')?;
    scene.pool.wait_updated(1)?;
    plugin(&scene, &["undo", pool])?;
    undone_to(&scene, 'a')?;
    says(&scene, &member, Phase::UpToDate, 'a')?;
    let mut watch = scene.lab.kubectl_command()?;
    let ended = watch
        .args(["bootc-rollout", "status", "--watch", pool, "--timeout=2m"])
        .output()?;
    let said = String::from_utf8(ended.stderr)?;
    assert_eq!(ended.status.code(), Some(STUCK), "{said}");
    assert!(said.starts_with("Every node of pool"), "{said}");

    let ran = |letter: &str, since: &str| json!({"digest": format!("sha256:{}", letter.repeat(12)), "since": since});
    let images = [
        ran("a", "2026-01-02T00:00:00Z"),
        ran("b", "2026-01-01T00:00:00Z"),
    ];
    let failed = format!("sha256:{}", "b".repeat(64));
    member.amend(&scene, json!({"ran": images, "failed": [failed]}))?;
    mentions(
        &plugin(&scene, &["history", &member.name])?,
        &["runs now\n", "until 2026-01-02T00:00:00Z, failed here"],
    )?;
    let images = plugin_json(&scene, &["history", &member.name])?["images"].take();
    assert_eq!([&images[0]["failed"], &images[1]["failed"]], [false, true]);
    scene.finish(Rules::untouched())
}

#[test]
fn a_failed_canary_ends_the_watch() -> Result<()> {
    let scene = Scene::shared(0)?;
    let [canary, _other] = deployed(&scene)?;
    scene.pool.roll_with(
        &FakeNode::image('b'),
        json!({"rollout": {"steps": [{"updatedNodes": 1}]}}),
    )?;
    let mut watch = Watch::start(&scene, &[])?;
    rolls_back(&scene, &canary, 'a')?;
    assert_eq!(watch.code()?, STUCK);
    until("the stall", || {
        mentions(&scene.pool.message(STALLED, "StepFailed")?, &[&canary.name])
    })?;
    assert!(
        !status_says(&scene, &["StepFailed", "bootc-rollout undo"])?
            .contains("bootc-rollout exclude")
    );
    scene.finish(Rules::untouched())
}

/// Applies as Flux does: it first takes over the fields of every manager whose name starts with
/// `kubectl`.
fn flux_applies(scene: &Scene, image: &str) -> Result<()> {
    let (pool, mut managers) = (&scene.pool.name, Vec::new());
    for mut entry in items(&scene.api.get(POOLS, pool)?["metadata"]["managedFields"]).cloned() {
        if text(&entry["manager"]).starts_with("kubectl") {
            (entry["manager"], entry["operation"]) =
                (json!("kustomize-controller"), json!("Apply"));
            managers.retain(|entry: &Value| entry["manager"] != "kustomize-controller");
        }
        managers.push(entry);
    }
    scene.api.patch(
        POOLS,
        pool,
        &json!({"metadata": {"managedFields": managers}}),
    )?;
    let spec = json!({"nodeSelector": {"matchLabels": {"pool": pool}}, "image": {"ref": image}, "rollout": {"maxUnavailable": 2}});
    let manifest = json!({"apiVersion": "bootc-rollout.dev/v1alpha1", "kind": "RolloutPool", "metadata": {"name": pool}, "spec": spec});
    let path = scene.lab.path(format!("{pool}.json"));
    fs::write(&path, manifest.to_string())?;
    let path = path.to_str().context("the path is not text")?;
    scene
        .lab
        .kubectl(&[
            "apply",
            "--server-side",
            "--force-conflicts",
            "--field-manager=kustomize-controller",
            "-f",
            path,
        ])
        .map(drop)
}

#[test]
fn an_undo_and_a_pause_outlast_flux_and_the_next_commit_ends_the_undo() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, members @ [_, _]) = (&scene.pool.name, deployed(&scene)?);
    flux_applies(&scene, &FakeNode::image('b'))?;
    for member in &members {
        rolls_back(&scene, member, 'a')?;
    }
    status_says(
        &scene,
        &[
            "RolloutHalted",
            &format!("`kubectl bootc-rollout undo {pool}`"),
        ],
    )?;
    plugin(&scene, &["undo", pool])?;
    undone_to(&scene, 'a')?;

    plugin(&scene, &["pause", pool])?;
    scene
        .lab
        .kubectl(&["annotate", "rolloutpool", pool, "by-hand=true"])?;
    flux_applies(&scene, &FakeNode::image('b'))?;
    assert_eq!(annotation(&scene, POOLS, pool, "by-hand")?, Value::Null);
    assert_eq!(annotation(&scene, POOLS, pool, names::PAUSED)?, "true");
    mentions(
        text(&annotation(&scene, POOLS, pool, names::UNDO)?),
        &["sha256:aaa"],
    )?;
    undone_to(&scene, 'a')?;

    flux_applies(&scene, &FakeNode::image('c'))?;
    until("the new image", || {
        let status = scene.pool.status()?;
        same(status.undone.is_some(), false)?;
        mentions(&status.target_digest.unwrap_or_default(), &["sha256:ccc"])
    })?;
    scene.finish(Rules::untouched())
}

#[test]
fn an_undo_names_the_agents_that_cannot_follow_it_and_the_ref_for_them() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, [new, old]) = (&scene.pool.name, deployed(&scene)?);
    scene.pool.roll_to(&FakeNode::image('b'))?;
    says(&scene, &new, Phase::UpToDate, 'b')?;
    says(&scene, &old, Phase::UpToDate, 'b')?;
    old.amend(&scene, json!({"level": 1}))?;
    scene.pool.wait_updated(2)?;
    let reference = format!("spec.image.ref to {}", FakeNode::image('a'));
    mentions(
        &plugin(&scene, &["undo", pool])?,
        &["1 of 2 nodes will reboot", &old.name, &reference],
    )?;
    undone_to(&scene, 'a')?;
    says(&scene, &new, Phase::UpToDate, 'a')?;
    status_says(&scene, &["too old to go back", &old.name, &reference])?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_canary_that_is_deleted_ends_the_watch_and_a_retry_gives_its_turn_to_another() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, [canary, other]) = (&scene.pool.name, deployed(&scene)?);
    let steps = json!({"rollout": {"steps": [{"updatedNodes": 1, "pause": "1h"}]}});
    scene.pool.roll_with(&FakeNode::image('b'), steps)?;
    canary.report(Phase::Staged, None)?;
    canary.take()?;
    canary.commit()?;
    canary.succeed()?;
    other.report(Phase::Staged, None)?;
    scene.pool.wait_state("WaitingForStep")?;
    until("the ticket to go", || same(scene.pool.slots()?, []))?;

    let mut watch = Watch::start(&scene, &[])?;
    canary.delete()?;
    assert_eq!(watch.code()?, STUCK);
    status_says(
        &scene,
        &[&canary.name, &format!("bootc-rollout retry {pool}")],
    )?;
    plugin(&scene, &["retry", pool])?;
    scene.pool.wait_free_slots(1)?;
    scene.finish(Rules::untouched())
}
