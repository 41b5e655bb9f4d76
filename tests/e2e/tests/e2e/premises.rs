//! The agent's edit of a Node whose version has moved on, sent by the agent's own code to the real API server.

use anyhow::{Result, bail};
use bootc_rollout::cluster::Cluster;
use bootc_rollout::config::Config;
use e2e::{Api, FakeNode, NODES, Rules, Scene};
use k8s_openapi::api::core::v1::Node;
use rollout_api::names::{self, AUTOSCALER_GUARDS, NO_LOAD_BALANCERS};
use rollout_api::{NodeView, Phase, Report};
use rollout_cycle::{Action, NodeEdit, Outcome, Premise};
use serde_json::json;
use tokio::runtime::{Builder, Runtime};

/// Go and Rust write some of these differently in JSON.
const AWKWARD: &str = "read tcp a->b & <c>: \"é\" \\ / \u{2028}\u{2029}\u{7f}\n\t🙂";

struct Agent<'a> {
    api: &'a Api,
    name: &'a str,
    cluster: Cluster,
    runtime: Runtime,
}

impl Agent<'_> {
    fn view(&self) -> Result<NodeView> {
        Ok(serde_json::from_value::<Node>(self.api.get(NODES, self.name)?)?.into())
    }

    /// The Node as the write left it, or `None` after a conflict.
    fn perform(&mut self, action: &Action) -> Result<Option<NodeView>> {
        match self.runtime.block_on(self.cluster.perform(action)) {
            Some(Outcome::Node(node)) => Ok(Some(node)),
            Some(Outcome::Conflict) => Ok(None),
            other => bail!("the write ended in {other:?}"),
        }
    }

    fn send(&mut self, edit: &NodeEdit) -> Result<Option<NodeView>> {
        self.perform(&Action::EditNode(edit.clone()))
    }

    fn report_waiting_for(&mut self, why: &str) -> Result<()> {
        let node = self.view()?;
        let report = Report { waiting_for: Some(why.into()), ..node.report.get().expect("it has reported").clone() };
        self.perform(&Action::Report { uid: node.uid, report: Some(report.into()), transition: false }).map(drop)
    }

    /// An edit that sets the marks of a cycle or removes them, and rests on the Node as it is now.
    fn edit(&self, marked: bool) -> Result<NodeEdit> {
        let view = self.view()?;
        let mark = |key: &str, value: &str| (key.to_string(), marked.then(|| value.to_string()));
        Ok(NodeEdit {
            version: view.version,
            premise: Premise::of(&view),
            unschedulable: Some(marked),
            labels: [mark(NO_LOAD_BALANCERS, "true")].into(),
            annotations: [mark(AUTOSCALER_GUARDS[0], "true"), mark(names::CORDON, AWKWARD)].into(),
        })
    }
}

fn as_the_agent(test: impl FnOnce(Agent) -> Result<()> + Send) -> Result<()> {
    let scene = Scene::shared(0)?;
    let (api, node) = (&scene.api, FakeNode::join(&scene.api, &scene.pool, "a")?);
    node.report(Phase::Draining, None)?;
    let config = Config { kubeconfig: Some(scene.lab.node_kubeconfig(&node.name)?), ..Config::default() };
    scene.lab.with_network(|| {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let mut agent = Agent { api, name: &node.name, cluster: Cluster::new(config), runtime };
        e2e::until("the agent's first report", || agent.report_waiting_for(AWKWARD))?;
        test(agent)
    })?;
    scene.finish(Rules::untouched())
}

#[test]
fn an_edit_on_a_premise_outlasts_the_writes_of_others() -> Result<()> {
    as_the_agent(|mut agent| {
        // The first removes keys that are absent.
        for (round, marked) in [false, true, false].into_iter().enumerate() {
            let (edit, round) = (agent.edit(marked)?, round.to_string());
            let busy = json!({"conditions": [{"type": "Busy", "status": "False", "message": round}]});
            let others = json!({"metadata": {"annotations": {"example.com/round": round}}, "status": busy});
            agent.api.patch_status(NODES, agent.name, &others)?;
            assert_eq!(agent.send(&NodeEdit { premise: None, ..edit.clone() })?, None);

            let after = agent.send(&edit)?.expect("nothing that the edit rests on has changed");
            assert_eq!((after.unschedulable, after.labels.contains_key(NO_LOAD_BALANCERS)), (marked, marked));
            let annotations = edit.annotations.into_iter().filter_map(|(key, value)| Some((key, value?)));
            assert_eq!(after.annotations, annotations.collect());
        }
        Ok(())
    })
}

#[test]
fn an_edit_meets_a_conflict_after_any_change_of_its_premise() -> Result<()> {
    as_the_agent(|mut agent| {
        let cordon = agent.edit(true)?;
        let mut of_an_earlier_node = cordon.clone();
        of_an_earlier_node.premise.iter_mut().for_each(|premise| premise.uid = "earlier".into());
        assert_eq!(agent.send(&of_an_earlier_node)?, None);
        agent.report_waiting_for("something else")?;
        assert_eq!(agent.send(&cordon)?, None);

        let annotation = |key: &str, value: Option<&str>| json!({"metadata": {"annotations": {key: value}}});
        let label = |value: Option<&str>| json!({"metadata": {"labels": {NO_LOAD_BALANCERS: value}}});
        let annotations = [names::CORDON, names::EXCLUDED].into_iter().chain(AUTOSCALER_GUARDS);
        let changes = annotations.flat_map(|key| [annotation(key, Some("")), annotation(key, None)]);
        let cordons = [true, false].map(|it| json!({"spec": {"unschedulable": it}}));
        for change in changes.chain([label(Some("")), label(None)]).chain(cordons) {
            let edit = agent.edit(true)?;
            agent.api.patch(NODES, agent.name, &change)?;
            assert_eq!(agent.send(&edit)?, None, "{change}");
        }
        assert!(agent.send(&agent.edit(true)?)?.is_some_and(|node| node.unschedulable));
        Ok(())
    })
}
