//! Records, reports, Leases and ledgers that are damaged, or come from a newer version.

use std::fs;

use anyhow::{Result, ensure};
use e2e::workload::GATE;
use e2e::{FakeNode, LEASES, Rules, Scene, mentions, same, stays, text, until};
use lab::Entry;
use rollout_api::{Phase, Reason, names};
use serde_json::{Value, json};

const STATE: &str = "lib/bootc-rollout";

/// A scene whose one node holds a slot, and drains until the test allows more.
fn in_mid_drain() -> Result<Scene> {
    let scene = Scene::shared(1)?;
    scene.workloads.block_drain(&scene.node().name)?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    scene.node().wait_blocked_on(&[GATE])?;
    Ok(scene)
}

#[test]
fn a_truncated_record_is_reported_and_kept_and_reboots_nothing() -> Result<()> {
    let scene = in_mid_drain()?;
    let node = scene.node();
    let directory = node.host.var().join(STATE);
    node.agent("stop")?;
    let mut record = fs::read(directory.join("state.json"))?;
    record.truncate(record.len() / 2);
    fs::write(directory.join("state.json"), &record)?;
    scene.workloads.allow_drain()?;
    node.agent("start")?;

    mentions(
        &node.wait_fault(Reason::RecordUnreadable)?,
        &["state.json", "kept"],
    )?;
    scene.pool.wait_free_slots(1)?;
    stays("the node stays in service", || {
        same(node.is_cordoned()?, false).and(node.booted(&["v1"]))
    })?;
    assert_eq!(node.agent_property("NRestarts")?, "0");

    scene.pool.retry()?;
    scene.pool.wait_updated(1)?;
    let kept = fs::read_dir(directory)?
        .flatten()
        .filter(|file| fs::read(file.path()).is_ok_and(|it| it == record));
    assert_eq!(kept.count(), 1);
    scene.finish(Rules::reboots(1))
}

#[test]
fn a_bad_image_that_cannot_write_its_record_is_rolled_back_and_the_disk_is_named() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    let (units, directory) = ("usr/lib/systemd/system", "/var/lib/bootc-rollout");
    let mount =
        format!("[Service]\nType=oneshot\nExecStart=mount --bind -o ro {directory} {directory}\n");
    let first = "[Unit]\nWants=read-only.service\nAfter=read-only.service\n";
    let entries = [
        Entry::file(format!("{units}/read-only.service"), mount),
        Entry::file(
            format!("{units}/bootc-rollout.service.d/read-only.conf"),
            first,
        ),
    ];
    scene
        .pool
        .roll_to(&scene.lab.image("read-only", &entries)?)?;

    mentions(
        &node.wait_fault(Reason::RecordUnwritable)?,
        &["/var/lib/bootc-rollout/state.json", "Read-only"],
    )?;
    mentions(
        &scene.pool.wait_health("NodeDegraded")?,
        &["RecordUnwritable", "Read-only"],
    )?;
    mentions(
        &node.host.sh("bootc-rollout doctor || :")?,
        &["FAIL  record", "full or read-only"],
    )?;
    scene.pool.lose_patience()?;
    node.wait_phase(Phase::RolledBack)?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    node.booted(&["v1", "read-only", "v1"])?;
    scene.pool.roll_to(&scene.lab.first_image()?)?;
    scene.finish_updated(Rules::reboots(2))
}

#[test]
fn a_disk_that_fills_in_mid_drain_ends_the_cycle_and_the_node_goes_on_once_there_is_room()
-> Result<()> {
    let scene = in_mid_drain()?;
    let node = scene.node();
    node.agent("stop")?;
    node.host.sh("cd /var/lib; cp -a bootc-rollout kept; mount -t tmpfs -o size=64k,mode=700 small bootc-rollout
        cp -a kept/. bootc-rollout; ! cp /dev/zero bootc-rollout/filler")?;
    node.agent("start")?;
    scene.pool.pause(true)?;

    mentions(
        &node.wait_fault(Reason::RecordUnwritable)?,
        &["No space left on device"],
    )?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    mentions(
        &node.host.sh("bootc-rollout doctor || :")?,
        &["FAIL  record"],
    )?;
    node.host.sh("rm /var/lib/bootc-rollout/filler")?;
    scene.pool.wait_health("Healthy")?;
    scene.finish(Rules::reboots(0))
}

#[test]
fn a_record_and_a_report_with_fields_of_a_newer_version_are_read() -> Result<()> {
    let scene = in_mid_drain()?;
    let node = scene.node();
    node.agent("stop")?;
    let path = node.host.var().join(STATE).join("state.json");
    let mut record: Value = serde_json::from_slice(&fs::read(&path)?)?;
    (record["future"], record["attempt"]["future"]) = (json!([1]), json!({"a": null}));
    fs::write(path, record.to_string())?;
    let mut report = json!(node.report()?);
    (report["future"], report["waitingFor"]) = (json!(true), json!("the future"));
    node.annotate(names::REPORT, Some(&report.to_string()))?;
    until("the pool to quote it", || {
        mentions(
            &scene.pool.message("UpToDate", "RolloutInProgress")?,
            &["the future"],
        )
    })?;

    scene.workloads.allow_drain()?;
    node.agent("start")?;
    scene.finish_updated(Rules::reboots(1))
}

#[test]
fn a_corrupt_report_degrades_its_node_until_the_agent_rewrites_it() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    node.agent("stop")?;
    node.annotate(names::REPORT, Some(r#"{"version": 1, "phase": "UpToD"#))?;
    mentions(
        &scene.pool.wait_health("NodeDegraded")?,
        &["ReportUnreadable", &node.name],
    )?;
    assert_eq!(scene.pool.status()?.updated_count, 0);
    node.agent("start")?;
    scene.finish_updated(Rules::untouched())
}

#[test]
fn a_holder_whose_lease_is_corrupted_gives_it_back_and_does_not_reboot_on_it() -> Result<()> {
    let scene = in_mid_drain()?;
    let node = scene.node();
    node.agent("stop")?;
    let garbage =
        json!({"bootc-rollout.dev/revision": "sha256:", "bootc-rollout.dev/holder-uid": null});
    scene.api.patch(
        LEASES,
        &scene.pool.slots()?[0].name,
        &json!({"metadata": {"annotations": garbage}}),
    )?;
    mentions(
        &scene.pool.wait_health("NodeDegraded")?,
        &["SlotUnreadable", &node.name],
    )?;

    // No other slot is offered, so a reboot could only be on the corrupt one.
    scene.pool.edit(json!({"rollout": {"maxUnavailable": 0}}))?;
    scene.workloads.allow_drain()?;
    node.agent("start")?;
    node.wait_phase(Phase::Staged)?;
    until("the Lease to go", || same(scene.pool.slots()?, []))?;
    assert_eq!(node.agent_property("NRestarts")?, "0");
    scene.finish(Rules::reboots(0))
}

#[test]
fn a_corrupt_free_lease_is_put_right() -> Result<()> {
    let scene = Scene::shared(0)?;
    scene.pool.roll_to(&FakeNode::image('a'))?;
    scene.pool.wait_free_slots(1)?;
    let good = scene.pool.slots()?.remove(0);
    let garbage = json!({"bootc-rollout.dev/revision": "{", "bootc-rollout.dev/committed": "?"});
    scene.api.patch(
        LEASES,
        &good.name,
        &json!({"metadata": {"annotations": garbage}}),
    )?;
    until("a sound offer", || {
        let offers = scene
            .pool
            .slots()?
            .into_iter()
            .map(|slot| (slot.revision, slot.committed));
        same(Vec::from_iter(offers), [(good.revision.clone(), None)])
    })?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_ledger_whose_damage_fills_its_config_map_starts_from_the_status_each_time() -> Result<()> {
    let scene = Scene::shared(0)?;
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

    let nearly_full = 1024 * 1024 - 10;
    let damages = [
        (
            json!({"data": {"ledger.json": "x".repeat(nearly_full)}}),
            "xxx",
        ),
        (
            json!({"data": {"ledger.json": "ü".repeat(nearly_full / 2), "damaged.json": null}}),
            "üüü",
        ),
        (
            json!({"data": {"ledger.json": "{}", "damaged.json": null, "other": "x".repeat(nearly_full)}}),
            "{}",
        ),
        (
            json!({"data": null, "binaryData": {"ledger.json": "////".repeat(nearly_full / 3)}}),
            "\u{fffd}",
        ),
    ];
    for (damage, start) in damages {
        scene.api.patch(&maps, &name, &damage)?;
        let ledger = until("a new ledger", || {
            let map = scene.api.get(&maps, &name)?;
            ensure!(
                text(&map["data"]["damaged.json"]).starts_with(start),
                "the damaged text is not kept"
            );
            Ok(serde_json::from_str::<Value>(text(
                &map["data"]["ledger.json"],
            ))?)
        })?;
        assert_eq!(ledger["suspects"][0]["halted"], true);
    }
    pool.roll_to(&FakeNode::image('b'))?;
    pool.wait_free_slots(1)?;
    scene.finish(Rules::untouched())
}
