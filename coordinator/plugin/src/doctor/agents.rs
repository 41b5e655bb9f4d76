//! Which nodes have an agent, by their reports, their labels and the pods that lend one.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use rollout_api::bootstrap::Agent;
use rollout_api::names::{AGENT, BOOTSTRAP_NAMESPACE};
use rollout_api::{NodeView, Pool};

use super::Finding;
use crate::cluster::Cluster;

const TOPIC: &str = "agents";

/// The DaemonSet that lends the agent.
#[derive(Default)]
pub struct Lenders {
    exists: bool,
    /// The nodes that have a pod of it, each with why that does not run.
    pods: BTreeMap<String, Option<String>>,
}

/// What a node has of that DaemonSet.
#[derive(Clone, Copy)]
enum Lender<'a> {
    Off,
    NoPod,
    Runs,
    Fails(&'a str),
}

impl Lenders {
    fn on(&self, node: &str) -> Lender<'_> {
        match self.pods.get(node) {
            Some(Some(why)) => Lender::Fails(why.trim()),
            Some(None) => Lender::Runs,
            None if self.exists => Lender::NoPod,
            None => Lender::Off,
        }
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// With its version, if it reports.
    Own(Option<String>),
    Lent,
    NoBootc,
    NotReady,
    MemberWithoutBootc,
    /// An agent reports only from a member of a pool.
    Unknown,
    /// Its pod runs, and the Node lacks the label or the report that should follow.
    LoanUnconfirmed,
    LoanFails(String),
    /// The DaemonSet should have a pod here.
    NoPod,
    /// It had an agent of its own when a pod last looked, so none comes now.
    Lost,
    Missing,
}

pub async fn lenders(cluster: &Cluster) -> Result<Lenders> {
    let pods: Api<Pod> = Api::namespaced(cluster.client.clone(), BOOTSTRAP_NAMESPACE);
    let daemon_sets: Api<DaemonSet> = Api::namespaced(cluster.client.clone(), BOOTSTRAP_NAMESPACE);
    Ok(Lenders {
        exists: !cluster.list(&daemon_sets, Some).await?.is_empty(),
        pods: cluster.list(&pods, lender).await?.into_iter().collect(),
    })
}

fn lender(pod: Pod) -> Option<(String, Option<String>)> {
    let containers = pod.status.and_then(|status| status.container_statuses);
    let container = containers.into_iter().flatten().next().unwrap_or_default();
    let (state, last) = (container.state.unwrap_or_default(), container.last_state);
    let ended = state.terminated.or(last.and_then(|last| last.terminated));
    let failure = match (state.running, ended, state.waiting) {
        (Some(_), ..) => None,
        (None, Some(ended), _) => ended.message.or(ended.reason),
        (None, None, waiting) => waiting.and_then(|waiting| waiting.message),
    };
    Some((pod.spec?.node_name?, failure))
}

fn standing(node: &NodeView, is_member: bool, lender: Lender) -> Standing {
    let report = node.report.get();
    let report = report.filter(|report| report.boot.split('/').next() == Some(&node.boot_id));
    let label = Agent::of(node);
    match (report, label, lender) {
        _ if !node.ready => Standing::NotReady,
        (Some(_), Some(Agent::Lent), _) => Standing::Lent,
        // A report does not say whose agent wrote it.
        (_, None, Lender::Runs) => Standing::LoanUnconfirmed,
        (Some(report), ..) => Standing::Own(Some(report.agent_version.clone())),
        (None, Some(Agent::None), _) if is_member => Standing::MemberWithoutBootc,
        (None, Some(Agent::None), _) => Standing::NoBootc,
        (None, Some(Agent::Own), _) if is_member => Standing::Lost,
        (None, Some(Agent::Own), _) => Standing::Own(None),
        (None, _, Lender::Fails(why)) => Standing::LoanFails(why.into()),
        (None, _, Lender::NoPod) => Standing::NoPod,
        (None, _, Lender::Runs) if is_member => Standing::LoanUnconfirmed,
        (None, _, Lender::Runs) => Standing::Lent,
        (None, _, Lender::Off) if is_member => Standing::Missing,
        (None, _, Lender::Off) => Standing::Unknown,
    }
}

pub fn check(nodes: &[NodeView], pools: &[Pool], lenders: &Lenders) -> Vec<Finding> {
    let mut groups = BTreeMap::<Standing, Vec<String>>::new();
    for node in nodes {
        let is_member = !node.is_excluded() && pools.iter().any(|pool| pool.selects(&node.labels));
        let standing = standing(node, is_member, lenders.on(&node.name));
        groups.entry(standing).or_default().push(node.name.clone());
    }
    let findings = groups.into_iter();
    Vec::from_iter(findings.map(|(standing, names)| finding(standing).on(names)))
}

fn finding(standing: Standing) -> Finding {
    let logs = format!(
        "see `kubectl logs -n {BOOTSTRAP_NAMESPACE} POD`; for a host without bootc, `kubectl label node NODE {AGENT}=none`"
    );
    match standing {
        Standing::Own(Some(version)) => Finding::ok(TOPIC, format!("its own, {version}")),
        Standing::Own(None) => Finding::ok(TOPIC, "its own, in no pool"),
        Standing::Lent => Finding::ok(
            TOPIC,
            "a temporary one, until the node has passed Verify on an image with the agent",
        ),
        Standing::NoBootc => Finding::ok(TOPIC, "none, as the host has no bootc"),
        Standing::NotReady => Finding::warning(
            TOPIC,
            "not known, as the Node is not Ready",
            "bring the node back, or delete its Node",
        ),
        Standing::Unknown => Finding::warning(
            TOPIC,
            "none has reported, which is normal while the node is in no pool",
            "if the image has none, install the chart with `--set bootstrap=true`",
        ),
        Standing::LoanUnconfirmed => Finding::warning(
            TOPIC,
            "the bootstrap pod runs, and has no result yet; give it a minute",
            logs,
        ),
        Standing::LoanFails(why) => {
            Finding::problem(TOPIC, format!("the bootstrap pod fails: {why}"), logs)
        }
        Standing::NoPod => Finding::problem(
            TOPIC,
            "the bootstrap DaemonSet has no pod there, as when admission refuses a privileged one",
            format!("see the events in `kubectl describe daemonsets -n {BOOTSTRAP_NAMESPACE}`"),
        ),
        Standing::MemberWithoutBootc => Finding::problem(
            TOPIC,
            "the host has no bootc, and its pool would wait for it for ever",
            "narrow the pool's nodeSelector, or run `kubectl bootc-rollout exclude NODE`",
        ),
        Standing::Lost => Finding::problem(
            TOPIC,
            "none has reported from this boot, though the host had its own",
            format!(
                "if its image has none now, `kubectl label node NODE {AGENT}-` has one lent; \
                otherwise run `bootc-rollout doctor` on the host"
            ),
        ),
        Standing::Missing => Finding::problem(
            TOPIC,
            "none has reported from this boot, though a pool selects the node",
            "if its image has none, install the chart with `--set bootstrap=true`; \
            otherwise run `bootc-rollout doctor` on the host",
        ),
    }
}

#[cfg(test)]
mod tests {
    use rollout_api::{Phase, Report, Reported};
    use serde_json::json;

    use super::*;

    /// A Node in its boot `now`.
    fn node(label: Option<Agent>, reported_in: Option<&str>) -> NodeView {
        let report = reported_in.map(|boot| Report::new("all", None, Phase::UpToDate, boot));
        NodeView {
            ready: true,
            boot_id: "now".into(),
            labels: BTreeMap::from_iter(label.map(|agent| (AGENT.into(), agent.to_string()))),
            report: report.map_or(Reported::Nothing, |report| Reported::Report(report.into())),
            ..NodeView::default()
        }
    }

    #[test]
    fn a_label_or_a_report_of_an_earlier_boot_is_no_proof_of_an_agent() {
        let (own, lent) = (Some(Agent::Own), Some(Agent::Lent));
        assert_eq!(
            standing(&node(own, Some("before/0")), true, Lender::Off),
            Standing::Lost
        );
        assert_eq!(
            standing(&node(lent, Some("before/0")), true, Lender::Off),
            Standing::Missing
        );
        assert_eq!(
            standing(&node(lent, None), false, Lender::Off),
            Standing::Unknown
        );
        assert_eq!(
            standing(&node(lent, Some("now/0")), true, Lender::Off),
            Standing::Lent
        );
    }

    #[test]
    fn with_bootstrap_on_nobody_is_told_to_turn_it_on_or_that_a_loan_is_the_node_s_own() {
        let no_bootc = node(Some(Agent::None), None);
        assert_eq!(
            standing(&no_bootc, true, Lender::NoPod),
            Standing::MemberWithoutBootc
        );
        assert_eq!(standing(&no_bootc, false, Lender::NoPod), Standing::NoBootc);
        assert_eq!(
            standing(&node(None, None), true, Lender::NoPod),
            Standing::NoPod
        );
        assert_eq!(
            standing(&node(None, Some("now/0")), true, Lender::Runs),
            Standing::LoanUnconfirmed
        );
    }

    #[test]
    fn a_pod_that_cannot_lend_gives_its_last_words_or_why_it_cannot_start() {
        let failure = |status: serde_json::Value| {
            let mut status = status;
            status["name"] = "lend".into();
            let pod = json!({"spec": {"nodeName": "a"}, "status": {"containerStatuses": [status]}});
            lender(serde_json::from_value(pod).unwrap()).unwrap().1
        };
        let waiting = json!({"waiting": {"message": "back-off"}});
        let crashed = json!({"terminated": {"exitCode": 1, "message": "error: no room"}});
        assert_eq!(failure(json!({"state": waiting})).unwrap(), "back-off");
        assert_eq!(
            failure(json!({"state": waiting, "lastState": crashed})).unwrap(),
            "error: no room"
        );
        assert_eq!(
            failure(json!({"state": {"running": {}}, "lastState": crashed})),
            None
        );
    }
}
