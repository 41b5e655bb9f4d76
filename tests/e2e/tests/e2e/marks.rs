//! What the agent writes on its Node, beside what others write there.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use e2e::{Rules, Scene, items, same, until};
use rollout_api::Phase;
use rollout_api::names::{self, AUTOSCALER_GUARDS, NO_LOAD_BALANCERS};
use serde_json::json;

#[test]
fn a_node_that_was_cordoned_before_its_turn_is_updated_and_stays_cordoned() -> Result<()> {
    let mut scene = Scene::shared(1)?;
    scene.lab.kubectl(&["cordon", &scene.node().name])?;
    scene.observe_from_here()?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    scene.pool.wait_updated(1)?;
    assert!(scene.node().is_cordoned()?);
    scene.finish(Rules::reboots(1))
}

#[test]
fn autoscalers_and_load_balancers_are_kept_away_and_an_earlier_value_comes_back() -> Result<()> {
    let mut scene = Scene::shared(1)?;
    let node = scene.node();
    node.annotate(AUTOSCALER_GUARDS[0], Some("false"))?;
    scene.observe_from_here()?;
    let spec = json!({"drain": {"excludeFromLoadBalancers": true}, "health": {"soak": "1h"}});
    scene.pool.roll_with(&scene.image("v2")?, spec)?;
    node.wait_blocked_on(&["soak"])?;

    let history = scene.observer.history(&node.name)?;
    let cycle: Vec<_> = history.iter().skip_while(|state| !state.cordoned).collect();
    assert!(
        cycle.last().is_some_and(|soaking| !soaking.cordoned),
        "{history:?}"
    );
    for state in cycle {
        assert!(
            AUTOSCALER_GUARDS
                .iter()
                .all(|key| state.marks.get(*key).is_some_and(|it| it == "true")),
            "{state:?}"
        );
        assert_eq!(
            state.marks.contains_key(NO_LOAD_BALANCERS),
            state.cordoned,
            "{state:?}"
        );
    }
    scene.pool.edit(json!({"health": {"soak": "0s"}}))?;
    scene.finish_updated(Rules::reboots(1))
}

#[test]
fn the_phase_label_is_repaired_and_never_read_back() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    let is_repaired = || {
        same(
            &node.object()?["metadata"]["labels"][names::PHASE],
            "UpToDate",
        )?;
        same(node.report()?.phase, Phase::UpToDate)
    };
    for drift in [Some("Draining"), None] {
        node.label(names::PHASE, drift)?;
        until("the label to be repaired", is_repaired)?;
    }
    node.agent("stop")?;
    node.patch(json!({"metadata": {"labels": {names::PHASE: "Verifying"}, "annotations": {names::REPORT: null}}}))?;
    scene.pool.wait_state("AgentNotReporting")?;
    node.agent("start")?;
    until("the report to come back", is_repaired)?;
    scene.finish_updated(Rules::untouched())
}

#[test]
fn a_node_that_others_keep_writing_is_updated_and_loses_no_condition() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    let eager = "s/^nodeStatusUpdateFrequency.*/nodeStatusUpdateFrequency: 500ms/; /^nodeStatusReportFrequency/d";
    node.host
        .sh(&format!("sed -i '{eager}' /var/lib/kubelet/config.yaml"))?;
    scene.pool.roll_to(&scene.image("v2")?)?;

    // The test writes as a node problem detector would. From the reboot on, the kubelet is eager too.
    let pool = scene.pool.clone();
    let rollout = thread::spawn(move || pool.wait_updated(1));
    let mut writes = 0;
    while !rollout.is_finished() {
        writes += 1;
        node.patch_status(json!({"conditions": [{"type": "Busy", "status": "False", "message": writes.to_string()}]}))?;
        thread::sleep(Duration::from_millis(200));
    }
    rollout.join().unwrap()?;

    let history = scene.observer.history(&node.name)?;
    assert!(
        history
            .windows(2)
            .all(|pair| pair[0].conditions.is_subset(&pair[1].conditions)),
        "{history:?}"
    );
    let object = node.object()?;
    let last = writes.to_string();
    assert!(
        items(&object["status"]["conditions"]).any(|it| it["message"] == last),
        "{object}"
    );
    scene.finish(Rules::reboots(1))
}
