//! The `RolloutPool` resource as people write it. The doc comments become `kubectl explain`.
//!
//! A new field of `drain`, `health` or `disruption` must have no default: an agent that meets one
//! that it does not know takes no slot, and only a value that a person set may hold it back.

mod cycle;
mod rollout;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

pub use self::cycle::*;
pub use self::rollout::*;
use crate::status::PoolStatus;

/// Which nodes run which image, and how carefully they move to it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "bootc-rollout.dev",
    version = "v1alpha1",
    kind = "RolloutPool",
    doc = "A set of nodes that move to a bootc image a few at a time.",
    status = "PoolStatus",
    annotation("helm.sh/resource-policy", "keep"),
    validation = Rule::new("size(self.metadata.name) <= 63").message("a pool's name has at most 63 characters"),
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodeCount"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updatedCount"}"#,
    printcolumn = r#"{"name":"Updating","type":"integer","jsonPath":".status.updatingCount"}"#,
    printcolumn = r#"{"name":"Degraded","type":"integer","jsonPath":".status.degradedCount"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.conditions[?(@.type==\"UpToDate\")].reason"}"#,
    printcolumn = r#"{"name":"Health","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Degraded\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Target","type":"string","priority":1,"jsonPath":".status.targetDigest"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"UpToDate\")].message"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.imageVersion"}"#,
    printcolumn = r#"{"name":"Why","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = RecursiveTransform(limit_lists), transform = RecursiveTransform(refuse_empty_labels))]
pub struct RolloutPoolSpec {
    /// The nodes of this pool. `{}` selects every node.
    pub node_selector: LabelSelector,
    /// The image to run. Without one, the pool only coordinates reboots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageSpec>,
    /// A `kubernetes.io/dockerconfigjson` Secret in the namespace bootc-rollout. Every node can read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_secret_ref: Option<SecretRef>,
    /// How many nodes move at once, and when to stop.
    #[serde(default)]
    pub rollout: RolloutSpec,
    /// How a node is emptied before it reboots.
    #[serde(default)]
    pub drain: DrainSpec,
    /// What a node must show after it reboots.
    #[serde(default)]
    pub health: HealthSpec,
    /// How a node reboots.
    #[serde(default)]
    pub disruption: DisruptionSpec,
    /// Work that each member does once, on a drained node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<Operation>,
}

/// Only the API server knows these limits, so a pool that was stored with a longer list still works.
fn limit_lists(schema: &mut Schema) {
    let properties = schema
        .get_mut("properties")
        .and_then(|properties| properties.as_object_mut())
        .into_iter()
        .flatten();
    for (name, list) in properties
        .filter(|(_, field)| field.get("items").is_some() && field.get("maxItems").is_none())
    {
        // A selector may name every node.
        list["maxItems"] = if name == "values" { 10_000 } else { 128 }.into();
    }
}

/// A label whose value is left blank is dropped on its way in, and what remains of its selector would select everything.
fn refuse_empty_labels(schema: &mut Schema) {
    if let Some(labels) = schema.pointer_mut("/properties/matchLabels") {
        labels["minProperties"] = 1.into();
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DisruptionSpec {
    /// `AllowSoftReboot` restarts only userspace when the new image has the same kernel.
    pub reboot_policy: RebootPolicy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Operation {
    /// Each new id runs the operation once on the Nodes that exist by then.
    pub id: String,
    /// A systemd unit to run. The host must list it in `allowed_operations`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// Whether to reboot afterwards.
    #[serde(default)]
    pub reboot: bool,
}

#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageSpec {
    /// The image, by tag, digest or both. A digest needs no look-up in the registry.
    #[serde(rename = "ref")]
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[^@ ]+(@sha256:[0-9a-f]{64})?$')",
        "message": "must be registry.example.com/os:TAG or registry.example.com/os@sha256:DIGEST (64 hex digits)",
    }]))]
    pub reference: String,
    /// `Pin` resolves a tag once for each value of `ref`. `Follow` rolls out whenever the tag moves.
    #[serde(default)]
    pub tag_policy: TagPolicy,
    /// A digest is taken only this long after the coordinator first saw it under the tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_age: Option<Span>,
    /// How often the registry is asked where the tag points.
    #[serde_inline_default("5m".into())]
    pub poll_interval: Span,
    /// With `Required`, bootc refuses to pull unless the host's policy rejects images by default.
    #[serde(default)]
    pub signature_policy: SignaturePolicy,
    /// Each node starts its download at a random moment within this time. The default is 1s per member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staging_spread: Option<Span>,
    /// Unless this is false, a node takes no slot for an image that lacks the agent or bootc, or does not fit in /boot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inspect: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TagPolicy {
    #[default]
    Pin,
    Follow,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SignaturePolicy {
    #[default]
    HostDefault,
    Required,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RebootPolicy {
    #[default]
    RebootOnly,
    AllowSoftReboot,
}

/// A duration as written, such as `90s` or `1h30m`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(description = "", extend("maxLength" = 32, "x-kubernetes-validations" = [{
    "rule": "self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$')",
    "message": "must be a duration such as 90s, 10m or 1h30m; a day is 24h",
}]))]
pub struct Span(pub String);

impl From<&str> for Span {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}
