//! `spec.drain` and `spec.health`: how a node is emptied, and what it must show after its reboot.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SmartDefault)]
#[serde(rename_all = "camelCase", default)]
pub struct DrainSpec {
    /// `None` cordons the node but evicts nothing, for one-node clusters.
    pub policy: DrainPolicy,
    /// After this long the node uncordons, gives its slot back and tries again later.
    #[default("30m".into())]
    pub timeout: Span,
    /// With `Block`, a pod that has no controller keeps its node from taking a slot. `Evict` deletes it for good.
    #[default(PodPolicy::Block)]
    pub unmanaged_pods: PodPolicy,
    /// With `Block`, a pod that has an emptyDir volume keeps its node from taking a slot.
    pub empty_dir_pods: PodPolicy,
    /// Pods that stay on the node through the reboot.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skip_pod_selectors: Vec<LabelSelector>,
    /// Pods that are not evicted: the cordoned node waits for them to finish.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wait_for_pod_selectors: Vec<LabelSelector>,
    /// Takes the node out of external load balancers while it is cordoned.
    pub exclude_from_load_balancers: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, SmartDefault)]
#[serde(rename_all = "camelCase", default)]
pub struct HealthSpec {
    /// The time allowed from the commit to the first report of the new boot.
    #[default("30m".into())]
    pub reboot_timeout: Span,
    /// The time allowed from the boot until the node is healthy, and for a doubt to pass by itself.
    #[default("10m".into())]
    pub timeout: Span,
    /// How long the node must stay healthy, uncordoned, before it releases its slot.
    #[default("30s".into())]
    pub soak: Span,
    /// systemd units that must be active, such as `kubelet.service`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub units: Vec<String>,
    /// Node conditions that must have the given status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<NodeCondition>,
    /// Pods that say nothing about an image, in Verify or afterwards.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore_pod_selectors: Vec<LabelSelector>,
    /// `Rollback` boots the previous image again. `Hold` stays on the new image, cordoned.
    pub failure_policy: FailurePolicy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeCondition {
    /// The condition's type, such as `GpuHealthy`.
    #[serde(rename = "type")]
    pub kind: String,
    /// `"True"` or `"False"`, in quotes.
    #[schemars(extend("enum" = ["True", "False"]))]
    pub status: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DrainPolicy {
    #[default]
    Evict,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PodPolicy {
    #[default]
    Evict,
    Block,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailurePolicy {
    #[default]
    Rollback,
    Hold,
}
