//! `spec.rollout`: which slots are on offer.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::{SecretRef, Span};

/// The first three letters or more.
const EACH_IS_A_DAY: &str = "self.all(day, size(day) > 2 && \
    ['monday', 'tuesday', 'wednesday', 'thursday', 'friday', 'saturday', 'sunday'].exists(it, it.startsWith(day.lowerAscii())))";
const NOT_A_TIME: &str = "must be a time on the 24-hour clock, such as 9:00 or 22:30";

#[serde_with::apply(Vec => #[serde(skip_serializing_if = "Vec::is_empty")])]
#[derive(
    Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, smart_default::SmartDefault,
)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutSpec {
    /// How many nodes may be out at once: a number, or a percentage that is rounded up. 0 offers no slot.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')",
        "message": "must be a number from 0 without quotes, or a percentage up to 100%",
    }]))]
    #[default(IntOrString::Int(1))]
    pub max_unavailable: IntOrString,
    /// Starts no more reboots. Downloads go on.
    pub paused: bool,
    /// The rollout halts when this many nodes have failed on the image.
    #[schemars(range(min = 1))]
    #[default(2)]
    pub failure_threshold: i32,
    /// A second condition of the halt: the failed nodes are at least this share of those that had a turn, as `2%`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^(100|[1-9]?[0-9]([.][0-9]{1,4})?)%$')",
        "message": "must be a percentage up to 100%, such as 2% or 0.5%",
    }]))]
    pub failure_rate: Option<String>,
    /// For how long a node and its pods are watched after it has released its slot. The default is 10m; 0s is off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probation: Option<Span>,
    /// Once the image has stopped the pool, `Undo` takes every node back to the last good image. The default, `Stay`, takes back only those that it harms.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_halt: Option<OnHalt>,
    /// With `Count`, each member that is NotReady, or that someone else has cordoned, uses up a slot.
    pub not_ready_nodes: NotReadyNodes,
    /// Groups of nodes that go first, each after the one before. The rest follow the last.
    pub order: Vec<LabelSelector>,
    /// One limit for all the pools that name it, beside the `maxUnavailable` of each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_limit: Option<SharedLimit>,
    /// Taints the members that are still to reboot, so that an evicted pod moves only once. The default is false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steer_pods: Option<bool>,
    /// Canaries: the rollout stops at each step until its nodes have stayed healthy. The rest follow the last.
    #[schemars(length(max = 32))]
    pub steps: Vec<StepSpec>,
    /// A Node label. Only nodes with the same value of it are out at one time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_key: Option<String>,
    /// Pools that must be `Ready` before this one reboots a node.
    pub depends_on: Vec<Dependency>,
    /// Reboots start only while one of these is open. With none, they start at any time.
    pub windows: Vec<WindowSpec>,
    /// Whole days on which no reboot starts.
    pub freezes: Vec<FreezeSpec>,
    /// No slot is offered while a gate's query returns a series, or cannot be answered.
    pub gates: Vec<Gate>,
    /// A node takes no slot while such a pod runs on it.
    pub blocking_pod_selectors: Vec<LabelSelector>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NotReadyNodes {
    Ignore,
    #[default]
    Count,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnHalt {
    Stay,
    Undo,
}

#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StepSpec {
    /// How many nodes have had their turn by the end of this step: a number, or a percentage that is rounded up.
    // Kubernetes 1.30 deems any CEL rule on a number-or-string in a list too costly, and refuses the whole CRD.
    #[schemars(extend("maxLength" = 16, "minimum" = 1, "pattern" = "^0*(100|[1-9][0-9]?)%$"))]
    pub updated_nodes: IntOrString,
    /// How long those nodes must stay healthy before the next step opens.
    #[serde_inline_default("0s".into())]
    pub pause: Span,
    /// Whether the next step also waits for `kubectl bootc-rollout approve`. The default is false.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SharedLimit {
    /// Pools with the same name here share the limit.
    pub name: String,
    /// How many nodes of those pools may be out at once. The smallest value that any of them gives counts.
    pub max_unavailable: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dependency {
    /// The other pool.
    pub name: String,
    /// Whether it must also have the same target digest as this one.
    #[serde(default)]
    pub same_image: bool,
    /// For how long it must have been `Ready`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub soak: Option<Span>,
}

#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.from <= self.until", "fieldPath": ".until", "message": "must not be before from"},
]))]
pub struct FreezeSpec {
    /// The first day, such as `2027-12-20`.
    #[schemars(extend("format" = "date"))]
    pub from: String,
    /// The last day.
    #[schemars(extend("format" = "date"))]
    pub until: String,
    /// An IANA name, such as `Europe/Berlin`.
    #[serde_inline_default("UTC".into())]
    pub time_zone: String,
}

#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WindowSpec {
    /// The days on which the window opens, such as `Saturday` or `Sat`. The default is every day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128), inner(length(max = 32)), extend("x-kubernetes-validations" = [
        {"rule": "size(self) > 0", "message": "is empty; leave it out to mean every day"},
        {"rule": EACH_IS_A_DAY, "message": "must name each day by itself, as Saturday or Sat"},
    ]))]
    pub days: Option<Vec<String>>,
    /// When it opens, such as `22:00`.
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([01]?[0-9]|2[0-3]):[0-5][0-9]$')",
        "message": NOT_A_TIME,
    }]))]
    pub start: String,
    /// When it shuts, up to `24:00`. A time before `start` is on the next day.
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$')",
        "message": NOT_A_TIME,
    }]))]
    pub end: String,
    /// An IANA name, such as `Europe/Berlin`.
    #[serde_inline_default("UTC".into())]
    pub time_zone: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Gate {
    /// What the status calls this gate.
    pub name: String,
    /// The query, and where to send it.
    pub prometheus: PrometheusGate,
    /// Halts the rollout if the gate was open at its start, and returns a series for this long once a node is updated.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fail_after: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PrometheusGate {
    /// The server, without `/api/v1`.
    pub url: String,
    /// An instant query. The gate is open while it returns no series.
    pub query: String,
    /// A Secret in bootc-rollout-system, with any of `token`, `username`, `password`, `ca.crt` and `header.NAME`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
}
