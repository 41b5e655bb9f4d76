//! The cluster view in a real browser, and the metrics in a real Prometheus.

use anyhow::{Context, Result};
use e2e::{FakeNode, LEASES, NODES, Rules, Scene, mentions, same, text, until};
use jiff::{SignedDuration, Timestamp};
use lab::{Options, Run};
use rollout_api::{Digest, Phase, Report, names};
use serde_json::{Value, json};

use super::browser::Browser;
use super::{MARKUP, deployed, plugin, plugin_json};

const FOLLOWER: &str = "http://127.0.0.1:8081/";

#[test]
fn a_replica_that_does_not_lead_serves_a_page_that_follows_the_rollout_and_keeps_markup_as_text()
-> Result<()> {
    let scene = Scene::alone(0)?;
    let nodes = deployed::<4>(&scene)?;
    for (node, zone) in nodes.iter().zip(["east", "east", "west", "west"]) {
        node.label(&scene, "topology.kubernetes.io/zone", zone)?;
    }
    let follower = scene.lab.second_coordinator();
    follower.start().and_then(|()| follower.wait_ready())?;
    mentions(&follower.get("/metrics")?, &["bootc_rollout_leader 0"])?;
    let head = scene
        .lab
        .command("curl")?
        .args(["--silent", "--head", FOLLOWER])
        .run()?;
    mentions(&head, &["content-security-policy: default-src 'none'"])?;
    let mut page = Browser::open(&scene.lab, FOLLOWER)?;
    page.shows(
        ".pool",
        &[
            &scene.pool.name,
            "AllUpdated",
            "4 of 4 updated",
            "east",
            "west",
            &nodes[3].name,
        ],
    )?;

    scene.pool.roll_to(&FakeNode::image('b'))?;
    nodes[0].try_and_fail()?;
    nodes[1].try_and_fail()?;
    let fault = json!({"reason": "<i>Odd</i>", "message": MARKUP});
    nodes[0].amend(
        &scene,
        json!({"fault": fault, "waitingFor": MARKUP, "agentVersion": "<u>1</u>"}),
    )?;
    page.shows(
        ".problems",
        &[
            "Stopped",
            "<i>Odd</i>",
            "<img src=x",
            "<b>bold</b>",
            "kubectl bootc-rollout undo",
        ],
    )?;
    page.shows(".slots", &[&nodes[0].name, &nodes[1].name, "degraded"])?;
    page.evaluate(&format!(
        "document.querySelector('[data-node={}]').click()",
        nodes[0].name
    ))?;
    page.shows("#detail", &["<b>bold</b>", "<u>1</u>", "east"])?;
    assert_eq!(
        page.evaluate("document.querySelectorAll('img, i, u').length")?,
        0
    );
    assert_eq!(page.evaluate("document.title")?, "(!) bootc-rollout");
    let find = "filter.value = 'degraded'; filter.dispatchEvent(new Event('input'))";
    assert_eq!(
        page.evaluate(&format!(
            "{find}; document.querySelectorAll('.dimmed').length"
        ))?,
        2
    );
    let foreign = "performance.getEntriesByType('resource').filter(entry => !entry.name.startsWith(location.href)).length";
    assert_eq!(page.evaluate(foreign)?, 0);

    until("the plugin and the page to have the same data", || {
        let served: Value = serde_json::from_str(&follower.get("/api/pools")?)?;
        same(
            &served["pools"],
            &plugin_json(&scene, &["status"])?["pools"],
        )
    })?;
    follower.stop()?;
    page.shows("#warning", &["does not answer"])?;
    drop(page);
    scene.finish(Rules::untouched())
}

#[test]
fn the_page_shows_versions_the_history_the_timeline_and_no_log() -> Result<()> {
    let scene = Scene::alone(0)?;
    let nodes = deployed::<4>(&scene)?;
    let versions =
        |runs: &str, target: &str| json!({"imageVersion": runs, "targetVersion": target});
    nodes[0].amend(&scene, versions("43.1", "43.1"))?;
    until("the version", || {
        same(scene.pool.status()?.image_version.as_deref(), Some("43.1"))
    })?;
    let follower = scene.lab.second_coordinator();
    follower.start().and_then(|()| follower.wait_ready())?;
    let mut page = Browser::open(&scene.lab, FOLLOWER)?;
    page.shows(".facts", &["43.1", "Started"])?;

    scene.pool.roll_to(&FakeNode::image('b'))?;
    nodes[1].try_and_fail()?;
    nodes[0].take().and_then(|()| nodes[0].commit())?;
    page.shows(".timeline", &[&nodes[0].name])?;
    nodes[0]
        .succeed()
        .and_then(|()| nodes[0].amend(&scene, versions("43.2", "43.2")))?;
    nodes[2].take()?;
    nodes[3].report(Phase::Staged, None)?;
    for node in &nodes[1..] {
        node.amend(&scene, versions("43.1", "43.2"))?;
    }
    plugin(&scene, &["hold", &nodes[3].name, "--reason=a backup runs"])?;
    let failure = json!({
        "revision": "none", "imageVersion": "43.2", "at": Timestamp::now(), "units": ["kubelet.service"],
        "fault": {"reason": "HealthCheckFailed", "message": MARKUP}, "log": ["kubelet.service: no such flag"],
    });
    nodes[1].amend(&scene, json!({"lastFailure": failure}))?;
    page.shows(
        ".history",
        &[
            "43.2",
            "In progress",
            &format!("HealthCheckFailed on {}", nodes[1].name),
            "43.1",
            "Completed",
        ],
    )?;
    page.shows(
        ".timeline",
        &[
            &nodes[0].name,
            &format!("! {}", nodes[1].name),
            &nodes[2].name,
        ],
    )?;
    page.shows(".pool", &["which runs 43.1: a backup runs"])?;
    page.screenshot("4-nodes")?;
    page.evaluate(&format!(
        "document.querySelector('[data-node={}]').click()",
        nodes[1].name
    ))?;
    page.shows(
        "#detail",
        &[
            "Failed units",
            "kubelet.service",
            "<b>bold</b>",
            "kubectl bootc-rollout explain",
        ],
    )?;
    assert_eq!(
        page.evaluate("document.body.textContent.includes('no such flag')")?,
        false
    );
    assert_eq!(page.evaluate("document.querySelectorAll('img').length")?, 0);
    page.screenshot("4-nodes-with-failure")?;

    let leader = scene.lab.coordinator();
    let served = leader.get("/api/pools")?;
    assert!(
        served.contains("kubelet.service") && !served.contains("no such flag"),
        "{served}"
    );
    let pool = format!("pool=\"{}\"", scene.pool.name);
    let series = [
        format!("image_nodes{{image_version=\"43.1\",{pool}}} 3"),
        format!("held_nodes{{{pool}}} 1"),
    ];
    mentions(
        &leader.get("/metrics")?,
        &[&series[0], &series[1], "image_version=\"43.2\""],
    )?;
    drop(page);
    scene.finish(Rules::untouched())
}

#[test]
fn the_page_shows_five_thousand_nodes_and_when_they_will_be_done() -> Result<()> {
    let scene = Scene::alone_with(0, &Options::nodes(0).without_heartbeats())?;
    let (pool, image) = (&scene.pool, FakeNode::image('b'));
    pool.roll_with(&image, json!({"rollout": {"maxUnavailable": "5%"}}))?;
    let started = until("the rollout to start", || {
        pool.status()?.started_at.context("it has no start")
    })?
    .0;
    scene.lab.coordinator().stop()?;
    let report = |number: i64, phase| Report {
        image_version: Some(
            if phase == Phase::UpToDate {
                "43.2"
            } else {
                "43.1"
            }
            .into(),
        ),
        target_version: Some("43.2".into()),
        verified_at: (phase == Phase::UpToDate)
            .then(|| started + SignedDuration::from_millis(number * 10)),
        ..Report::new(
            &pool.name,
            Digest::of_reference(&image).map(Into::into),
            phase,
            "first/0",
        )
    };
    let create = |number: i64| {
        let labels = json!({"pool": pool.name, "topology.kubernetes.io/zone": format!("zone-{}", number % 3)});
        let report = json!(report(
            number,
            if number < 1000 {
                Phase::UpToDate
            } else {
                Phase::Staged
            }
        ))
        .to_string();
        let metadata = json!({"name": format!("worker-{number:04}"), "labels": labels, "annotations": {names::REPORT: report}});
        let node = json!({"metadata": metadata, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        Ok(text(&scene.api.create(NODES, &node)?["metadata"]["uid"]).to_owned())
    };
    let uids: Vec<String> = (0..5000).map(create).collect::<Result<_>>()?;
    scene.lab.coordinator().start()?;
    pool.wait_free_slots(250)?;
    for round in [0, 250] {
        for (slot, number) in pool.slots()?.iter().zip(round..round + 250) {
            let holder =
                json!({"annotations": {"bootc-rollout.dev/holder-uid": uids[750 + number]}});
            let spec = json!({"holderIdentity": format!("worker-{:04}", 750 + number)});
            scene.api.patch(
                LEASES,
                &slot.name,
                &json!({"metadata": holder, "spec": spec}),
            )?;
        }
    }

    let mut page = Browser::open(&scene.lab, "http://127.0.0.1:8080/")?;
    page.shows(
        ".pool",
        &[
            "1000 of 5000 updated",
            "43.2",
            "Ends about",
            "500 turns",
            "250 of 250 held",
        ],
    )?;
    assert_eq!(
        page.evaluate("document.querySelectorAll('[data-node]').length")?,
        5000
    );
    let find = "filter.value = '43.2'; filter.dispatchEvent(new Event('input'))";
    page.screenshot("5000-nodes")?;
    assert_eq!(
        page.evaluate(&format!(
            "{find}; document.querySelectorAll('.dimmed').length"
        ))?,
        4000
    );
    drop(page);
    scene.finish(Rules::untouched())
}

#[test]
fn prometheus_reads_phases_slots_and_times() -> Result<()> {
    let scene = Scene::alone(0)?;
    let [updated, failed, odd] = deployed(&scene)?;
    scene.pool.roll_to(&FakeNode::image('b'))?;
    updated.report(Phase::Staging, None)?;
    updated.amend(&scene, json!({"since": "2020-01-01T00:00:00Z"}))?;
    updated.amend(
        &scene,
        json!({"since": "2020-01-01T00:00:40Z", "phase": "UpToDate"}),
    )?;
    failed.try_and_fail()?;
    odd.take().and_then(|()| odd.commit())?;
    scene.api.patch(
        LEASES,
        &odd.slot()?.name,
        &json!({"spec": {"holderIdentity": "a\"} 1\n\\b"}}),
    )?;

    scene.lab.start_prometheus("127.0.0.1:8080")?;
    for (query, expected) in [
        ("bootc_rollout_leader * bootc_rollout_connected", "1"),
        ("bootc_rollout_nodes{phase='UpToDate'}", "1"),
        ("bootc_rollout_nodes{phase='Degraded'}", "1"),
        ("bootc_rollout_slots{state='Degraded'}", "2"),
        ("bootc_rollout_state{reason='RolloutHalted'}", "1"),
        ("bootc_rollout_halted * bootc_rollout_stuck", "1"),
        (
            r#"count(bootc_rollout_slot_age_seconds{node='a"} 1 \\b'} > 0)"#,
            "1",
        ),
        (
            "time() - bootc_rollout_last_progress_timestamp_seconds < bool 3600",
            "1",
        ),
        (
            "bootc_rollout_phase_duration_seconds_sum{phase='Staging'}",
            "40",
        ),
        (
            "bootc_rollout_phase_duration_seconds_bucket{phase='Staging', le='30'}",
            "0",
        ),
        (
            "bootc_rollout_phase_duration_seconds_bucket{phase='Staging', le='60'}",
            "1",
        ),
    ] {
        until(query, || {
            let answer: Value = serde_json::from_str(&scene.lab.query_prometheus(query)?)?;
            same(text(&answer["data"]["result"][0]["value"][1]), expected)
        })?;
    }

    // A rule on a metric that has been renamed would never fire.
    let rules = std::fs::read_to_string(lab::checkout()?.join("config/monitoring/alerts.yaml"))?;
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: Vec<String> = words
        .filter(|word| word.starts_with("bootc_rollout_"))
        .map(|metric| format!("TYPE {metric} "))
        .collect();
    mentions(
        &scene.lab.coordinator().get("/metrics")?,
        &Vec::from_iter(names.iter().map(String::as_str)),
    )?;
    scene.finish(Rules::untouched())
}
