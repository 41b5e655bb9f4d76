//! The cluster view in a real browser, and the metrics in a real Prometheus.

use anyhow::Result;
use e2e::{FakeNode, LEASES, Rules, Scene, mentions, same, text, until};
use lab::Run;
use rollout_api::Phase;
use serde_json::{Value, json};

use super::browser::Browser;
use super::{MARKUP, deployed, plugin_json};

const FOLLOWER: &str = "http://127.0.0.1:8081/";

#[test]
fn a_replica_that_does_not_lead_serves_a_page_that_follows_the_rollout_and_keeps_markup_as_text() -> Result<()> {
    let scene = Scene::alone(0)?;
    let nodes = deployed::<4>(&scene)?;
    for (node, zone) in nodes.iter().zip(["east", "east", "west", "west"]) {
        node.label(&scene, "topology.kubernetes.io/zone", zone)?;
    }
    let follower = scene.lab.second_coordinator();
    follower.start().and_then(|()| follower.wait_ready())?;
    mentions(&follower.get("/metrics")?, &["bootc_rollout_leader 0"])?;
    let head = scene.lab.command("curl")?.args(["--silent", "--head", FOLLOWER]).run()?;
    mentions(&head, &["content-security-policy: default-src 'none'"])?;
    let mut page = Browser::open(&scene.lab, FOLLOWER)?;
    page.shows(".pool", &[&scene.pool.name, "AllUpdated", "4 of 4 updated", "east", "west", &nodes[3].name])?;

    scene.pool.roll_to(&FakeNode::image('b'))?;
    nodes[0].try_and_fail()?;
    nodes[1].try_and_fail()?;
    let fault = json!({"reason": "<i>Odd</i>", "message": MARKUP});
    nodes[0].amend(&scene, json!({"fault": fault, "waitingFor": MARKUP, "agentVersion": "<u>1</u>"}))?;
    page.shows(".problems", &["halted", "<i>Odd</i>", "<img src=x", "<b>bold</b>", "kubectl bootc-rollout retry"])?;
    page.shows(".slots", &[&nodes[0].name, &nodes[1].name, "degraded"])?;
    page.evaluate(&format!("document.querySelector('[data-node={}]').click()", nodes[0].name))?;
    page.shows("#detail", &["<b>bold</b>", "<u>1</u>", "east"])?;
    assert_eq!(page.evaluate("document.querySelectorAll('img, i, u').length")?, 0);
    assert_eq!(page.evaluate("document.title")?, "(!) bootc-rollout");
    let find = "filter.value = 'degraded'; filter.dispatchEvent(new Event('input'))";
    assert_eq!(page.evaluate(&format!("{find}; document.querySelectorAll('.dimmed').length"))?, 2);
    let foreign = "performance.getEntriesByType('resource').filter(it => !it.name.startsWith(location.href)).length";
    assert_eq!(page.evaluate(foreign)?, 0);

    until("the plugin and the page to have the same data", || {
        let served: Value = serde_json::from_str(&follower.get("/api/pools")?)?;
        same(&served["pools"], &plugin_json(&scene, &["status"])?["pools"])
    })?;
    follower.stop()?;
    page.shows("#warning", &["does not answer"])?;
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
    updated.amend(&scene, json!({"since": "2020-01-01T00:00:40Z", "phase": "UpToDate"}))?;
    failed.try_and_fail()?;
    odd.take().and_then(|()| odd.commit())?;
    scene.api.patch(LEASES, &odd.slot()?.name, &json!({"spec": {"holderIdentity": "a\"} 1\n\\b"}}))?;

    scene.lab.start_prometheus("127.0.0.1:8080")?;
    for (query, expected) in [
        ("bootc_rollout_leader * bootc_rollout_connected", "1"),
        ("bootc_rollout_nodes{phase='UpToDate'}", "1"),
        ("bootc_rollout_nodes{phase='Degraded'}", "1"),
        ("bootc_rollout_slots{state='Degraded'}", "2"),
        ("bootc_rollout_state{reason='RolloutHalted'}", "1"),
        ("bootc_rollout_halted * bootc_rollout_stuck", "1"),
        (r#"count(bootc_rollout_slot_age_seconds{node='a"} 1 \\b'} > 0)"#, "1"),
        ("time() - bootc_rollout_last_progress_timestamp_seconds < bool 3600", "1"),
        ("bootc_rollout_phase_duration_seconds_sum{phase='Staging'}", "40"),
        ("bootc_rollout_phase_duration_seconds_bucket{phase='Staging', le='30'}", "0"),
        ("bootc_rollout_phase_duration_seconds_bucket{phase='Staging', le='60'}", "1"),
    ] {
        until(query, || {
            let answer: Value = serde_json::from_str(&scene.lab.query_prometheus(query)?)?;
            same(text(&answer["data"]["result"][0]["value"][1]), expected)
        })?;
    }

    // A rule on a metric that has been renamed would never fire.
    let rules = std::fs::read_to_string(lab::checkout()?.join("config/monitoring/alerts.yaml"))?;
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: Vec<String> =
        words.filter(|it| it.starts_with("bootc_rollout_")).map(|it| format!("TYPE {it} ")).collect();
    mentions(&scene.lab.coordinator().get("/metrics")?, &Vec::from_iter(names.iter().map(String::as_str)))?;
    scene.finish(Rules::untouched())
}
