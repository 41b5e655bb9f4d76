//! What a node had before its reboot. Verify compares the node with this.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::host::Deployment;

/// The host as it was just before its reboot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Before {
    /// The only image that a rollback may go to.
    pub booted: Option<Deployment>,
    /// That image's agent could see a trial through.
    pub knew_trials: bool,
    /// The target was bootc's rollback entry already, so finding it there later does not show that
    /// it has booted.
    pub target_was_rollback: bool,
    /// Those that were Ready, by `Pod::node_pod_name`.
    #[serde(rename = "residents")]
    pub node_pods: BTreeMap<String, NodePod>,
    /// How many of each extended resource, such as GPUs, were allocatable.
    pub resources: BTreeMap<String, u64>,
    /// How many devices each driver offered for dynamic resource allocation.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub devices: BTreeMap<String, u64>,
    /// `None` if the taints are not known.
    pub taints: Option<Vec<String>>,
    /// The unit in which the kubelet ran.
    pub kubelet: Option<String>,
    #[serde(rename = "found")]
    pub pods_at_cordon: PodsAtCordon,
}

impl Before {
    /// These taints are no longer new.
    pub(crate) fn note_taints<'a>(&mut self, keys: impl Iterator<Item = &'a str>) {
        let Some(known) = &mut self.taints else {
            return;
        };
        for key in keys {
            if !known.iter().any(|other| other == key) {
                known.push(key.into());
            }
        }
    }
}

/// A pod that belongs to its node, and that no drain removes: a DaemonSet's pod or a static pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodePod {
    pub is_static: bool,
    pub started: Option<Timestamp>,
}

/// The node's pods as they were just before the cordon.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodsAtCordon {
    /// The format has this list. No decision reads it.
    #[serde(rename = "ailing")]
    pub unready_controllers: BTreeSet<String>,
    /// The pods that the drain removes have no other node to go to.
    pub are_stranded: bool,
}
