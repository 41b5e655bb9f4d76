//! The part of a Node that the decisions need.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;

use crate::report::Degraded;
use crate::{Reported, Version, names};

const MACHINE: &str = "cluster.x-k8s.io/machine";
/// Each condition of pressure, and the taint that Kubernetes gives a Node for it.
const PRESSURES: [(&str, &str); 3] = [
    ("DiskPressure", "node.kubernetes.io/disk-pressure"),
    ("MemoryPressure", "node.kubernetes.io/memory-pressure"),
    ("PIDPressure", "node.kubernetes.io/pid-pressure"),
];
/// These only repeat what the Node's conditions say.
const REPEATING_TAINTS: [&str; 3] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/network-unavailable",
];

/// The subject of a doubt about one of [`NodeView::burdens`].
pub fn burden_name(key: &str) -> String {
    match PRESSURES.iter().find(|(_, taint)| *taint == key) {
        Some((condition, _)) => format!("the condition {condition}"),
        None => format!("the taint {key}"),
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    pub name: String,
    pub uid: String,
    pub version: Version,
    pub created: Timestamp,
    pub deleting: bool,
    pub labels: BTreeMap<String, String>,
    /// Only the annotations that bootc-rollout reads or sets, apart from the report.
    pub annotations: BTreeMap<String, String>,
    pub unschedulable: bool,
    pub ready: bool,
    /// When `ready` last changed.
    pub ready_changed: Option<Timestamp>,
    /// When the kubelet last posted its status, by the node's own clock.
    pub heartbeat: Option<Timestamp>,
    /// The boot in which the kubelet last posted its status.
    pub boot_id: String,
    /// The `PRETTY_NAME` of what it runs, as the kubelet has it.
    pub os_image: String,
    pub attached_volumes: Vec<String>,
    /// The type and status of each condition, apart from bootc-rollout's own.
    pub conditions: Vec<(String, String)>,
    /// The extended resources and hugepages of which some are allocatable.
    pub resources: BTreeMap<String, u64>,
    /// The keys of the taints that keep pods away, apart from that of a cordon.
    pub taints: Vec<String>,
    /// It has the taint [`names::PENDING`].
    pub has_pending_taint: bool,
    /// Cluster API has made it.
    pub is_machine: bool,
    pub report: Reported,
    pub degraded: Option<Degraded>,
}

impl NodeView {
    pub fn is_excluded(&self) -> bool {
        self.annotations.contains_key(names::EXCLUDED)
    }

    /// The first annotation that holds the node back, and its value.
    pub fn hold(&self) -> Option<(&String, &String)> {
        self.annotations
            .iter()
            .find(|(key, _)| key.starts_with(names::HOLD))
    }

    /// When the plugin's hold ends, if it has an end.
    pub fn hold_ends(&self) -> Option<Timestamp> {
        self.annotations
            .get(names::MANUAL_HOLD)?
            .rsplit_once(" until ")?
            .1
            .parse()
            .ok()
    }

    /// The taint of an autoscaler that has begun to remove the node.
    pub fn removal(&self) -> Option<&String> {
        self.taints
            .iter()
            .find(|taint| names::AUTOSCALER_TAINTS.contains(&taint.as_str()))
    }

    /// What keeps pods off a Node that is Ready, and may come from its image: the keys of its taints,
    /// and of those that its pressures lead to. An autoscaler's removal is none.
    pub fn burdens(&self) -> impl Iterator<Item = &str> {
        let pressures = PRESSURES
            .iter()
            .filter(|(kind, _)| self.condition(kind) == Some("True"));
        let taints = self.taints.iter().map(String::as_str);
        let taints = taints.filter(|key| {
            !REPEATING_TAINTS.contains(key)
                && !names::AUTOSCALER_TAINTS.contains(key)
                && *key != names::NEW
        });
        pressures.map(|(_, taint)| *taint).chain(taints)
    }

    /// Whether it has the taint [`names::NEW`], and so serves nobody yet.
    pub fn is_new(&self) -> bool {
        self.taints.iter().any(|key| key == names::NEW)
    }

    /// Whether someone else has said that the node is to take no slot.
    pub fn is_kept_back(&self) -> bool {
        self.hold().is_some() || self.removal().is_some()
    }

    /// Whether it has a cordon that no cycle will lift.
    pub fn is_cordoned_by_others(&self) -> bool {
        let is_ours = |marks: &String| {
            serde_json::from_str::<serde_json::Value>(marks)
                .is_ok_and(|marks| marks["cordon"] == "Ours")
        };
        self.unschedulable && !self.annotations.get(names::CORDON).is_some_and(is_ours)
    }

    pub fn is_control_plane(&self) -> bool {
        names::CONTROL_PLANE_LABELS
            .iter()
            .any(|label| self.labels.contains_key(*label))
    }

    pub fn condition(&self, kind: &str) -> Option<&str> {
        self.conditions
            .iter()
            .find(|(other, _)| other == kind)
            .map(|(_, status)| status.as_str())
    }

    /// The nodes that lack the label make up one zone.
    pub fn zone(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }
}

impl From<Node> for NodeView {
    fn from(node: Node) -> Self {
        let (meta, spec, status) = (
            node.metadata,
            node.spec.unwrap_or_default(),
            node.status.unwrap_or_default(),
        );
        let mut annotations = meta.annotations.unwrap_or_default();
        let report = Reported::parse(annotations.get(names::REPORT).map(String::as_str));
        let is_machine = annotations.contains_key(MACHINE);
        annotations.retain(|key, value| bears_on_decisions(key, value));
        let condition = |kind: &str| {
            status
                .conditions
                .iter()
                .flatten()
                .find(|condition| condition.type_ == kind)
        };
        let ready = condition("Ready");
        let conditions = status
            .conditions
            .iter()
            .flatten()
            .filter(|condition| condition.type_ != names::DEGRADED_CONDITION);
        let allocatable = status.allocatable.into_iter().flatten();
        let extended =
            allocatable.filter(|(name, _)| name.contains('/') || name.starts_with("hugepages-"));
        let amounts = extended
            .filter_map(|(name, amount)| Some((name, parse_size::parse_size(amount.0).ok()?)));
        let has_pending_taint = spec
            .taints
            .iter()
            .flatten()
            .any(|taint| taint.key == names::PENDING);
        let taints = spec
            .taints
            .into_iter()
            .flatten()
            .filter(|taint| taint.effect != "PreferNoSchedule");
        let info = status.node_info.unwrap_or_default();
        Self {
            conditions: conditions
                .map(|condition| (condition.type_.clone(), condition.status.clone()))
                .collect(),
            resources: amounts.filter(|(_, amount)| *amount > 0).collect(),
            taints: taints
                .map(|taint| taint.key)
                .filter(|key| key != "node.kubernetes.io/unschedulable")
                .collect(),
            has_pending_taint,
            is_machine,
            name: meta.name.unwrap_or_default(),
            uid: meta.uid.unwrap_or_default(),
            version: crate::version(meta.resource_version.as_deref()),
            created: meta
                .creation_timestamp
                .map(|time| time.0)
                .unwrap_or_default(),
            deleting: meta.deletion_timestamp.is_some(),
            labels: meta.labels.unwrap_or_default(),
            annotations,
            unschedulable: spec.unschedulable.unwrap_or(false),
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_changed: ready
                .and_then(|ready| ready.last_transition_time.as_ref())
                .map(|time| time.0),
            heartbeat: ready
                .and_then(|ready| ready.last_heartbeat_time.as_ref())
                .map(|time| time.0),
            degraded: condition(names::DEGRADED_CONDITION).map(|condition| Degraded {
                status: condition.status == "True",
                reason: condition.reason.clone().unwrap_or_default(),
                message: condition.message.clone().unwrap_or_default(),
            }),
            boot_id: info.boot_id,
            os_image: info.os_image,
            attached_volumes: status
                .volumes_attached
                .into_iter()
                .flatten()
                .map(|volume| volume.name)
                .collect(),
            report,
        }
    }
}

/// An annotation that a person has set to "false" counts as absent.
fn bears_on_decisions(key: &str, value: &str) -> bool {
    if key.starts_with(names::HOLD) || [names::EXCLUDED, names::RETRY, names::REBOOT].contains(&key)
    {
        return !names::is_off(value);
    }
    key == names::CORDON || key.starts_with(names::BY) || names::AUTOSCALER_GUARDS.contains(&key)
}
