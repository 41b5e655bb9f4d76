//! The part of a pod that the verdict on an image needs.

mod runs;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

pub use self::runs::{Exit, PodState, Runs, steady_time, watch_time};
use crate::settings::any_matches;
use crate::workload::{Workload, fingerprint};

/// The coordinator keeps one for each pod of the cluster, so it is small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodView {
    /// The fingerprint of its UID.
    pub id: i64,
    pub workload: Workload,
    /// `None` for a pod that the scheduler has found no node for.
    pub node: Option<Box<str>>,
    /// As `key=value,key=value`. Neither sign can be part of a label.
    pub labels: Box<str>,
    pub runs: Runs,
}

impl PodView {
    /// `None` for a pod that says nothing about an image: it is of no workload, is not meant to run
    /// any longer, or has yet to meet the scheduler.
    pub fn of(pod: &Pod) -> Option<Self> {
        let node = pod.spec.as_ref()?.node_name.as_deref();
        if node.is_none() && !is_unschedulable(pod) {
            return None;
        }
        let labels = pod.metadata.labels.iter().flatten();
        let labels = Vec::from_iter(labels.map(|(key, value)| format!("{key}={value}")));
        Some(Self {
            id: fingerprint(pod.metadata.uid.as_ref()?),
            workload: Workload::of(&pod.metadata)?,
            node: node.map(Into::into),
            labels: labels.join(",").into(),
            runs: Runs::of(pod)?,
        })
    }

    pub fn matches(&self, selectors: &[LabelSelector]) -> bool {
        if selectors.is_empty() {
            return false;
        }
        let pairs = self
            .labels
            .split(',')
            .filter_map(|pair| pair.split_once('='));
        let labels = BTreeMap::from_iter(pairs.map(|(key, value)| (key.into(), value.into())));
        any_matches(selectors, &labels)
    }
}

fn is_unschedulable(pod: &Pod) -> bool {
    let mut conditions = pod
        .status
        .iter()
        .flat_map(|status| &status.conditions)
        .flatten();
    conditions.any(|condition| condition.reason.as_deref() == Some("Unschedulable"))
}
