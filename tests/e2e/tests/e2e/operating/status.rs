//! `status` alone names the cause and the next step, and `--watch` ends as the rollout does.

use anyhow::Result;
use e2e::workload::GATE;
use e2e::{FakeNode, POOLS, Rules, Scene, mentions, same, stays, until};
use jiff::{SignedDuration, Timestamp};
use lab::Run;
use rollout_api::{Phase, names};
use serde_json::{Value, json};

use super::{
    MARKUP, Member, STUCK, Watch, annotation, deployed, plugin, plugin_json, refusal, status_says,
};

#[test]
fn a_blocked_drain_is_foreseen_and_named_and_the_watch_ends_with_the_rollout() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool) = (scene.node(), &scene.pool.name);
    scene.workloads.block_drain(&node.name)?;
    plugin(&scene, &["pause", pool])?;
    let brief = json!({"rollout": {"probation": "2s"}});
    scene.pool.roll_with(&scene.image("v2")?, brief)?;
    let foreseen = [
        "1 of 1 nodes would reboot",
        "paused",
        &format!("budget {GATE} needs 2 of 1 pods"),
    ];
    until("the plan", || {
        mentions(&plugin(&scene, &["plan", pool])?, &foreseen)
    })?;
    node.wait_blocked_on(&["resumed"])?;

    plugin(&scene, &["resume", pool])?;
    let mut watch = Watch::start(&scene, &[])?;
    node.wait_blocked_on(&["the eviction of"])?;
    status_says(
        &scene,
        &[
            "Draining",
            &format!("pod {pool}/{GATE}"),
            &format!("budget {GATE}"),
        ],
    )?;
    watch.says(&[&format!(
        "{}: Draining, waiting for the eviction",
        node.name
    )])?;
    scene.workloads.allow_drain()?;
    assert_eq!(watch.code()?, 0);
    node.booted(&["v1", "v2"])?;
    watch.says(&["AllUpdated", "1/1 updated"])?;
    scene.finish_updated(Rules::reboots(1))
}

#[test]
fn a_wait_on_a_budget_gets_advice_only_once_it_lasts() -> Result<()> {
    let scene = Scene::shared(0)?;
    let [node] = deployed(&scene)?;
    scene.pool.roll_to(&FakeNode::image('b'))?;
    node.take()?;
    node.amend(&scene, json!({"since": Timestamp::now(), "waitingFor": "a budget", "waitReason": "RefusedEviction"}))?;
    assert!(!status_says(&scene, &["RolloutInProgress", "a budget"])?.contains("Next"));
    node.amend(
        &scene,
        json!({"since": Timestamp::now() - SignedDuration::from_mins(6)}),
    )?;
    status_says(&scene, &["relax its budget"])?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_halt_is_named_and_ends_the_watch_and_a_retry_goes_on() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, [first, second, _third]) = (&scene.pool.name, deployed(&scene)?);
    scene.pool.roll_to(&FakeNode::image('b'))?;
    let mut watch = Watch::start(&scene, &["-o", "json"])?;
    watch.says(&["UnderWay"])?;
    first.try_and_fail()?;
    second.try_and_fail()?;
    assert_eq!(watch.code()?, STUCK);
    watch.says(&["Stuck"])?;
    let last: Value = serde_json::from_str(&watch.0.lines().pop().unwrap_or_default())?;
    assert_eq!(last["pools"][0]["state"], "RolloutHalted");

    first.amend(
        &scene,
        json!({"fault": {"message": MARKUP}, "waitingFor": MARKUP, "booted": MARKUP}),
    )?;
    let (retry, undo) = (
        format!("`kubectl bootc-rollout retry {pool}`"),
        format!("`kubectl bootc-rollout undo {pool}`"),
    );
    let cause = format!("HealthCheckFailed on {}, {}", first.name, second.name);
    let said = status_says(
        &scene,
        &["RolloutHalted", &cause, &undo, "2 of 2 held", "<b>bold</b>"],
    )?;
    assert!(
        !said.contains(['\u{1b}', '\u{202e}']) && !said.contains("\nend"),
        "{said:?}"
    );
    assert!(!said.contains(&retry), "{said}");
    mentions(&plugin(&scene, &["explain", pool])?, &[&undo, &retry])?;

    plugin(&scene, &["retry", &first.name])?;
    until("its slot to be offered again", || {
        same(first.slot()?.reoffered, true)
    })?;
    assert!(!second.slot()?.reoffered);
    plugin(&scene, &["retry", pool])?;
    // The nodes still report the faults that the retry has answered.
    assert_eq!(Watch::start(&scene, &["--timeout=2s"])?.code()?, 4);
    until("the other slot to be offered again", || {
        same(second.slot()?.reoffered, true)
    })?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_degraded_holder_of_the_only_slot_ends_the_watch_on_a_terminal() -> Result<()> {
    let scene = Scene::shared(0)?;
    let [first, _second] = deployed(&scene)?;
    scene.pool.roll_with(
        &FakeNode::image('b'),
        json!({"rollout": {"maxUnavailable": 1}}),
    )?;
    let (program, kubeconfig) = (
        scene.lab.binary("kubectl-bootc_rollout"),
        scene.lab.admin_kubeconfig(),
    );
    let command = format!(
        "{} status -w {} --kubeconfig {}",
        program.display(),
        scene.pool.name,
        kubeconfig.display()
    );
    let mut watch = Watch(
        scene
            .lab
            .command("script")?
            .args(["-qec", &command, "/dev/null"])
            .background()?,
    );
    watch.says(&["░░░", "0/2 updated"])?;
    first.try_and_fail()?;
    assert_eq!(watch.code()?, STUCK);
    watch.says(&[
        "\u{1b}[2K",
        "!!!",
        "SlotsDegraded",
        &first.name,
        "bootc-rollout undo",
    ])?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_shut_window_is_named_and_expedite_skips_it() -> Result<()> {
    let scene = Scene::shared(0)?;
    let (pool, [node]) = (&scene.pool.name, deployed(&scene)?);
    let hour = |hours| {
        (Timestamp::now() + SignedDuration::from_hours(hours))
            .strftime("%H:00")
            .to_string()
    };
    let (start, end) = (hour(6), hour(8));
    let windows = json!([{"start": start, "end": end, "timeZone": "UTC"}]);
    scene.pool.roll_with(
        &FakeNode::image('b'),
        json!({"rollout": {"windows": windows}}),
    )?;
    node.report(Phase::Staged, None)?;
    status_says(
        &scene,
        &[
            "WindowClosed",
            &format!("{start} UTC"),
            &format!("`kubectl bootc-rollout expedite {pool}`"),
        ],
    )?;

    mentions(
        &refusal(&scene, &["expedite", pool, "--until=2001-01-01T00:00:00Z"])?,
        &["has passed"],
    )?;
    plugin(&scene, &["expedite", pool, "--for=1h"])?;
    scene.pool.wait_free_slots(2)?;
    status_says(&scene, &["Expedited"])?;
    plugin(&scene, &["expedite", pool, "--cancel"])?;
    assert_eq!(
        annotation(&scene, POOLS, pool, names::EXPEDITE)?,
        Value::Null
    );
    scene.pool.wait_free_slots(0)?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_missing_agent_is_named_and_its_node_is_excluded_and_included() -> Result<()> {
    let scene = Scene::shared(0)?;
    let [_updated] = deployed(&scene)?;
    let silent = Member::join(&scene, "silent", None)?;
    let cause = format!("AgentNotReporting on {}", silent.name);
    let way_out = format!("exclude {}`", silent.name);
    status_says(&scene, &[&cause, "`bootc-rollout doctor`", &way_out])?;

    let change = plugin_json(&scene, &["exclude", &silent.name])?;
    assert_eq!(change["changed"], json!([format!("node/{}", silent.name)]));
    scene.pool.wait_updated(1)?;
    assert_eq!(
        plugin_json(&scene, &["status", &scene.pool.name])?["pools"][0]["excluded"],
        json!([silent.name])
    );
    mentions(
        &plugin(&scene, &["include", &silent.name])?,
        &[&format!("a member of pool {}", scene.pool.name)],
    )?;
    scene.pool.wait_state("AgentNotReporting")?;
    scene.finish(Rules::untouched())
}

#[test]
fn a_stale_status_is_not_done_and_a_stopped_coordinator_is_named() -> Result<()> {
    let scene = Scene::alone(0)?;
    let [node] = deployed(&scene)?;
    assert!(!plugin(&scene, &["status"])?.contains("Warning"));
    scene.lab.coordinator().stop()?;
    // In place of waiting for the Lease to grow old.
    scene.api.delete(
        "/apis/coordination.k8s.io/v1/namespaces/bootc-rollout-system/leases",
        "coordinator",
    )?;

    node.report(Phase::Staged, None)?;
    status_says(
        &scene,
        &[
            "WaitingForCoordinator",
            "0/1 updated",
            "No coordinator is running",
        ],
    )?;
    scene.pool.roll_to(&FakeNode::image('b'))?;
    node.amend(
        &scene,
        json!({"phase": "UpToDate", "revision": format!("sha256:{}", "b".repeat(64))}),
    )?;
    let mut watch = Watch::start(&scene, &[])?;
    watch.says(&["has not caught up with generation"])?;
    stays("the watch goes on", || same(watch.0.status()?, None))?;
    scene.lab.coordinator().start()?;
    assert_eq!(watch.code()?, 0);
    scene.finish(Rules::untouched())
}
