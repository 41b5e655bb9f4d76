//! What an edit of the Node can rest on, when others write the Node faster than the agent can read and patch it.

use std::collections::BTreeMap;

use rollout_api::{NodeView, Reported, names};

/// The fields that an edit must find unchanged. A `None` value is a key that must be absent.
///
/// The agent changes its report before it releases a slot. So the report keeps an edit that timed out from landing
/// after that, as the Node's version does otherwise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Premise {
    pub uid: String,
    pub unschedulable: bool,
    pub labels: BTreeMap<&'static str, Option<String>>,
    pub annotations: BTreeMap<&'static str, Option<String>>,
}

impl Premise {
    /// `None` if the report is unreadable, since its text is not kept.
    pub fn of(node: &NodeView) -> Option<Self> {
        let report = match &node.report {
            Reported::Nothing => None,
            Reported::Report(report) => Some(serde_json::to_string(report).ok()?),
            Reported::Unreadable(_) => return None,
        };
        let keys = [names::CORDON, names::EXCLUDED].into_iter().chain(names::AUTOSCALER_GUARDS);
        let annotations = keys.map(|key| (key, node.annotations.get(key).cloned()));
        Some(Self {
            uid: node.uid.clone(),
            unschedulable: node.unschedulable,
            labels: [(names::NO_LOAD_BALANCERS, node.labels.get(names::NO_LOAD_BALANCERS).cloned())].into(),
            annotations: annotations.chain([(names::REPORT, report)]).collect(),
        })
    }
}
