//! The other programs that would reboot a pool's members.

use std::collections::{BTreeMap, HashSet};

use rollout_api::report::MESSAGE_LIMIT;
use rollout_api::text::plain;
use rollout_api::{Pool, Reason};
use rollout_cycle::pod::Owner;
use rollout_cycle::rivals::{KURED, about, is_kured};
use rollout_plan::Cluster;

use crate::blockers::Workloads;

/// For each warning about such a program, the nodes that it applies to.
pub type Rivals = BTreeMap<String, Vec<String>>;

/// A node in no pool does not report yet, so kured is also looked for among the pods.
pub fn of(cluster: &Cluster, pool: &Pool, workloads: &Workloads) -> Rivals {
    let mut with_kured = HashSet::new();
    for (node, pod) in workloads.pods() {
        if matches!(&pod.owner, Owner::DaemonSet { name } if is_kured(name)) {
            with_kured.insert(node);
        }
    }
    let mut rivals = Rivals::new();
    for node in cluster
        .nodes
        .iter()
        .filter(|node| pool.selects(&node.labels) && !node.is_excluded())
    {
        let mut note = |message: String| rivals.entry(message).or_default().push(node.name.clone());
        let warning = node.report.get().and_then(|report| report.warning.as_ref());
        let reported = warning
            .filter(|warning| warning.reason == Reason::RivalUpdater)
            .map(|warning| &warning.message);
        if let Some(message) = reported {
            note(plain(message, MESSAGE_LIMIT));
        }
        if with_kured.contains(node.name.as_str())
            && !reported.is_some_and(|message| message.contains(KURED))
        {
            note(about(KURED));
        }
    }
    for nodes in rivals.values_mut() {
        nodes.sort();
    }
    rivals
}
