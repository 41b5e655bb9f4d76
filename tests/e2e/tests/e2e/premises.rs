//! The agent's edit of a Node whose version has moved on, sent by the agent's own code to the real API server.

use anyhow::{Result, bail};
use bootc_rollout::cluster::Cluster;
use bootc_rollout::config::Config;
use e2e::{FakeNode, NODES, Rules, Scene};
use rollout_api::names::{self, AUTOSCALER_GUARDS, NO_LOAD_BALANCERS};
use rollout_api::{NodeView, Phase};
use rollout_cycle::{Action, NodeEdit, Outcome, Premise};
use serde_json::json;

/// The Node as the edit left it, or `None` after a conflict.
fn send(scene: &Scene, node: &FakeNode, edit: &NodeEdit) -> Result<Option<NodeView>> {
    let config = Config { kubeconfig: Some(scene.lab.node_kubeconfig(&node.name)?), ..Config::default() };
    let outcome = scene.lab.with_network(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(runtime.block_on(Cluster::new(config).perform(&Action::EditNode(edit.clone()))))
    })?;
    match outcome {
        Some(Outcome::Node(node)) => Ok(Some(node)),
        Some(Outcome::Conflict) => Ok(None),
        other => bail!("the edit ended in {other:?}"),
    }
}

/// An edit that sets the marks of a cycle or removes them, and rests on the Node as it is now.
fn edit(scene: &Scene, node: &FakeNode, marked: bool) -> Result<NodeEdit> {
    let object: k8s_openapi::api::core::v1::Node = serde_json::from_value(scene.api.get(NODES, &node.name)?)?;
    let view = NodeView::from(object);
    let mark = |key: &str| [(key.to_string(), marked.then(|| "true".to_string()))].into();
    Ok(NodeEdit {
        version: view.version,
        premise: Premise::of(&view),
        unschedulable: Some(marked),
        labels: mark(NO_LOAD_BALANCERS),
        annotations: mark(AUTOSCALER_GUARDS[0]),
    })
}

#[test]
fn an_edit_on_a_premise_outlasts_the_writes_of_others_but_no_change_of_what_it_rests_on() -> Result<()> {
    let scene = Scene::shared(0)?;
    let node = FakeNode::join(&scene.api, &scene.pool, "a")?;
    node.report(Phase::Draining, None)?;

    // The first removes keys that are absent.
    for (round, marked) in [false, true, false].into_iter().enumerate() {
        let (edit, round) = (edit(&scene, &node, marked)?, round.to_string());
        let busy = json!({"conditions": [{"type": "Busy", "status": "False", "message": round}]});
        let others = json!({"metadata": {"annotations": {"example.com/round": round}}, "status": busy});
        scene.api.patch_status(NODES, &node.name, &others)?;
        assert_eq!(send(&scene, &node, &NodeEdit { premise: None, ..edit.clone() })?, None);
        let after = send(&scene, &node, &edit)?.expect("nothing that the edit rests on has changed");
        let marks =
            (after.labels.contains_key(NO_LOAD_BALANCERS), after.annotations.contains_key(AUTOSCALER_GUARDS[0]));
        assert_eq!((after.unschedulable, marks), (marked, (marked, marked)));
    }

    let cordon = edit(&scene, &node, true)?;
    let mut of_an_earlier_node = cordon.clone();
    of_an_earlier_node.premise.iter_mut().for_each(|premise| premise.uid = "earlier".into());
    assert_eq!(send(&scene, &node, &of_an_earlier_node)?, None);
    node.report(Phase::UpToDate, None)?;
    assert_eq!(send(&scene, &node, &cordon)?, None);

    let annotation = |key: &str, value: Option<&str>| json!({"metadata": {"annotations": {key: value}}});
    let label = |value: Option<&str>| json!({"metadata": {"labels": {NO_LOAD_BALANCERS: value}}});
    let annotations = [names::CORDON, names::EXCLUDED].into_iter().chain(AUTOSCALER_GUARDS);
    let changes = annotations.flat_map(|key| [annotation(key, Some("")), annotation(key, None)]);
    let cordons = [true, false].map(|it| json!({"spec": {"unschedulable": it}}));
    for change in changes.chain([label(Some("")), label(None)]).chain(cordons) {
        let edit = edit(&scene, &node, true)?;
        scene.api.patch(NODES, &node.name, &change)?;
        assert_eq!(send(&scene, &node, &edit)?, None, "{change}");
    }
    scene.finish(Rules::untouched())
}
