//! The other programs in a cluster that update or reboot its nodes.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{Api, ResourceExt};
use rollout_api::{NodeView, Reason};
use rollout_cycle::rivals::is_kured;

use super::Finding;
use crate::cluster::Cluster;

const TOPIC: &str = "rivals";
/// By their API groups. Each may be meant for other nodes, or be idle.
const OPERATORS: [(&str, &str); 3] = [
    ("node.bootc.dev", "bootc-operator"),
    ("upgrade.cattle.io", "system-upgrade-controller"),
    (
        "machineconfiguration.openshift.io",
        "the Machine Config Operator",
    ),
];

pub async fn check(
    cluster: &Cluster,
    groups: &[String],
    nodes: &[NodeView],
) -> Result<Vec<Finding>> {
    let daemon_sets: Api<DaemonSet> = Api::all(cluster.client.clone());
    let mut findings = cluster.list(&daemon_sets, kured).await?;
    for (group, name) in OPERATORS {
        if groups.iter().any(|served| served == group) {
            let message = format!("{name} is installed, and reboots nodes outside any slot");
            let fix = "remove it, or keep it from the nodes that a pool selects";
            findings.push(Finding::warning(TOPIC, message, fix));
        }
    }
    let mut reported = BTreeMap::<&str, Vec<String>>::new();
    for node in nodes {
        let warning = node.report.get().and_then(|report| report.warning.as_ref());
        if let Some(warning) = warning.filter(|warning| warning.reason == Reason::RivalUpdater) {
            let names = reported.entry(&warning.message).or_default();
            names.push(node.name.clone());
        }
    }
    for (message, names) in reported {
        let fix = "mask it in the next image, or remove it from the cluster";
        findings.push(Finding::warning(TOPIC, message, fix).on(names));
    }
    if findings.is_empty() {
        findings.push(Finding::ok(
            TOPIC,
            "no other updater is in the cluster, and no agent reports one",
        ));
    }
    Ok(findings)
}

fn kured(daemon_set: DaemonSet) -> Option<Finding> {
    let (name, namespace) = (daemon_set.name_any(), daemon_set.namespace()?);
    if !is_kured(&name) {
        return None;
    }
    Some(Finding::problem(
        TOPIC,
        format!("the DaemonSet {namespace}/{name} reboots nodes outside any slot"),
        format!("once no node is cordoned, `kubectl delete daemonset -n {namespace} {name}`"),
    ))
}
