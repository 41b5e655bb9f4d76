//! A rollout as people see and steer it.

use anyhow::Result;
use e2e::workload::GATE;
use e2e::{Rules, Scene, mentions, same, stays, stories, until};
use lab::Run;
use rollout_api::{Digest, Phase};
use serde_json::json;

#[test]
fn a_rollout_under_way_finishes_with_the_coordinator_stopped() -> Result<()> {
    let scene = Scene::alone(3)?;
    scene.workloads.budget("web", 2)?;
    scene
        .workloads
        .controller("Deployment", "web", 3, json!({}))?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    // An agent may already hold it.
    until("the offer of the image", || {
        let slots = scene.pool.slots()?.into_iter();
        same(
            Vec::from_iter(slots.map(|slot| slot.revision.is_some_and(|it| it.digest.is_some()))),
            [true],
        )
    })?;
    scene.lab.coordinator().stop()?;
    assert!(
        scene.nodes.iter().any(|node| node.booted(&["v1"]).is_ok()),
        "the rollout was over too soon"
    );

    for node in &scene.nodes {
        node.wait_report("be updated", |report| {
            report.phase == Phase::UpToDate && report.verified.is_some()
        })?;
        node.booted(&["v1", "v2"])?;
    }
    scene.pool.wait_free_slots(1)?;
    scene.finish(Rules::reboots(1).budget("web", 2))
}

#[test]
fn a_pause_stops_a_drain_and_new_takes_with_the_coordinator_stopped() -> Result<()> {
    let scene = Scene::alone(1)?;
    let node = scene.node();
    scene.workloads.block_drain(&node.name)?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    node.wait_blocked_on(&[GATE])?;

    scene.lab.coordinator().stop()?;
    scene.pool.pause(true)?;
    node.wait_blocked_on(&["resumed"])?;
    scene.workloads.allow_drain()?;
    stays("a free slot is left alone", || {
        same(
            (scene.pool.free_slots()?.len(), node.is_cordoned()?),
            (1, false),
        )?;
        node.booted(&["v1"])
    })?;

    scene.pool.pause(false)?;
    node.wait_report("be updated", |report| report.phase == Phase::UpToDate)?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn a_paused_pool_stages_its_image_locked_and_offers_no_slot() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    stories::a_stray_reboot_while_staged(&scene)?;
    scene.finish(Rules::reboots(1).outage(&node.name))
}

#[test]
fn kubectl_and_systemctl_tell_a_person_what_is_going_on() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool, image) = (scene.node(), scene.pool.name.as_str(), scene.image("v2")?);
    let digest = Digest::of_reference(&image).unwrap();
    let table = |arguments: &[&str]| -> Result<Vec<String>> {
        let output = scene.lab.kubectl(&[&["get"], arguments].concat())?;
        Ok(output
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect())
    };
    scene.workloads.block_drain(&node.name)?;
    scene.pool.roll_to(&image)?;
    until("the pool to name the pod", || {
        mentions(
            &scene.pool.message("UpToDate", "RolloutInProgress")?,
            &[GATE],
        )
    })?;

    let pools = table(&["rolloutpools", pool, "--output=wide"])?;
    assert_eq!(
        pools[0],
        "NAME NODES UPDATED UPDATING DEGRADED STATE HEALTH AGE TARGET MESSAGE VERSION WHY"
    );
    let row = format!("{pool} 1 0 1 0 RolloutInProgress Healthy");
    mentions(
        &pools[1],
        &[
            &row,
            &digest.to_string(),
            "0/1 updated; 1 draining",
            &format!("{} waits for", node.name),
        ],
    )?;
    let leases = table(&["leases", "--namespace=bootc-rollout"])?;
    mentions(
        &leases.join("\n"),
        &[&format!("{pool}-slot-0 {} ", node.name)],
    )?;
    let nodes = table(&[
        "nodes",
        &node.name,
        "--label-columns=bootc-rollout.dev/phase",
    ])?;
    mentions(&nodes[1], &["Ready,SchedulingDisabled", "Draining"])?;
    let status = format!(
        "Status: \"Draining ({}, pool {pool}): waiting for",
        digest.short()
    );
    until("the status line", || {
        mentions(
            &node.agent("status")?,
            &["active (running)", &status, "Cordoned"],
        )
    })?;

    scene.workloads.allow_drain()?;
    scene.pool.wait_updated(1)?;
    mentions(
        &table(&["rolloutpools", pool])?[1],
        &[&format!("{pool} 1 1 0 0 AllUpdated ")],
    )?;
    assert_eq!(
        scene.pool.status()?.deployed_digest,
        Some(digest.to_string())
    );
    node.wait_status_line(&["UpToDate", digest.short()])?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn kubectl_wait_never_returns_on_a_stale_status() -> Result<()> {
    let scene = Scene::alone(1)?;
    let pool = format!("rolloutpool/{}", scene.pool.name);
    let wait = ["wait", "--for=condition=UpToDate", &pool, "--timeout=10m"];
    scene.pool.wait_updated(1)?;
    scene.lab.coordinator().stop()?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    let stale = scene.lab.kubectl(&[
        "get",
        &pool,
        r#"--output=jsonpath={.status.conditions[?(@.type=="UpToDate")].status}"#,
    ])?;
    assert_eq!(stale, "True");

    // The new coordinator has to wait out the old one's election Lease, which is time enough for a wrong answer.
    scene.lab.coordinator().start()?;
    scene.lab.kubectl_command()?.args(wait).run()?;
    scene.node().booted(&["v1", "v2"])?;
    scene.finish(Rules::reboots(1))
}
