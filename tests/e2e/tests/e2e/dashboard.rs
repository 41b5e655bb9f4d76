//! The Grafana dashboard's queries, asked of a real Prometheus that scrapes the coordinator.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use e2e::{FakeNode, NODES, Rules, Scene, items, same, text, until};
use rollout_api::{Phase, names};
use serde_json::{Value, json};

/// Changes fields of the node's report.
fn amend(scene: &Scene, node: &FakeNode, changes: Value) -> Result<()> {
    let object = scene.api.get(NODES, &node.name)?;
    let report = serde_json::from_str(text(&object["metadata"]["annotations"][names::REPORT]))?;
    node.annotate(names::REPORT, &e2e::merged(report, &changes).to_string())
}

/// Of four members, one is updated, one has failed, one is in its turn, and one is on hold.
fn set_a_rollout_going(scene: &Scene) -> Result<Vec<FakeNode>> {
    let (old, pool) = (FakeNode::image('a'), &scene.pool);
    pool.roll_with(
        &FakeNode::image('b'),
        json!({"rollout": {"maxUnavailable": 2}}),
    )?;
    let mut nodes = Vec::new();
    for name in ["updated", "failed", "busy", "held"] {
        let node = FakeNode::join_ready(&scene.api, pool, name)?;
        node.report_from(&old, Phase::Staged)?;
        nodes.push(node);
    }
    nodes[3].annotate(names::MANUAL_HOLD, "for the dashboard")?;
    amend(
        scene,
        &nodes[0],
        json!({"phase": "Staging", "since": "2020-01-01T00:00:00Z"}),
    )?;
    let done = json!({"phase": "UpToDate", "since": "2020-01-01T00:00:40Z", "booted": FakeNode::image('b'), "imageVersion": "43", "targetVersion": "43"});
    amend(scene, &nodes[0], done)?;
    nodes[1].take()?;
    nodes[2].take()?;
    nodes[1].commit()?;
    nodes[1].fail()?;
    Ok(nodes)
}

#[test]
fn each_query_of_the_dashboard_has_an_answer_and_its_figures_are_those_of_the_pool() -> Result<()> {
    let scene = Scene::alone(0)?;
    let _nodes = set_a_rollout_going(&scene)?;
    scene.lab.start_prometheus("127.0.0.1:8080")?;
    let dashboard = fs::read_to_string(lab::checkout()?.join("config/monitoring/dashboard.json"))?;
    let dashboard: Value = serde_json::from_str(&dashboard)?;
    let ask = |query: &str| -> Result<Vec<Value>> {
        let answer: Value = serde_json::from_str(&scene.lab.query_prometheus(query)?)?;
        let series = Vec::from_iter(items(&answer["data"]["result"]).cloned());
        ensure!(!series.is_empty(), "{query} gives {answer}");
        Ok(series)
    };
    let mut figures = BTreeMap::from([
        ("Coordinator", "1"),
        ("Nodes up to date", "0.25"),
        ("Degraded nodes", "1"),
        ("Nodes left out", "1"),
        ("Nodes by image version", "1"),
    ]);
    for panel in items(&dashboard["panels"]) {
        let title = text(&panel["title"]);
        let figure = figures.remove(title);
        for target in items(&panel["targets"]) {
            let query = text(&target["expr"]);
            let series = until(&format!("an answer for {title:?}"), || {
                let series = ask(&query.replace("$pool", &scene.pool.name))?;
                figure.map_or(Ok(()), |figure| same(text(&series[0]["value"][1]), figure))?;
                Ok(series)
            })?;
            // A legend with a label that the series lacks would be empty.
            let legend = text(&target["legendFormat"]).split_once("{{");
            if let Some((_, label)) = legend {
                let has_label = series[0]["metric"]
                    .get(label.trim_end_matches('}'))
                    .is_some();
                ensure!(
                    has_label,
                    "the legend of {title:?} does not fit {}",
                    series[0]
                );
            }
        }
    }
    same(figures.len(), 0)?;

    let variable = text(&dashboard["templating"]["list"][1]["query"]);
    let metric = variable
        .strip_prefix("label_values(")
        .and_then(|rest| rest.strip_suffix(", pool)"));
    let pools = ask(metric.context("the list of pools has another form")?)?;
    same(text(&pools[0]["metric"]["pool"]), scene.pool.name.as_str())?;
    scene.finish(Rules::untouched())
}
