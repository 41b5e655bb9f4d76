//! What the coordinator says about a pool.

mod action;
mod history;
mod verdict;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::action::{Action, Verb};
pub use self::history::{FailedNode, Outcome, Rollout};
pub use self::verdict::{Doubt, Effect, Question, Stage, Subject, Trial, VerdictStatus};

pub const UP_TO_DATE: &str = "UpToDate";
pub const DEGRADED: &str = "Degraded";
pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";
pub const STEP_FAILED: &str = "StepFailed";
pub const HALTED: &str = "RolloutHalted";
pub const UNDONE: &str = "RolloutUndone";
pub const WAITING_FOR_WORKLOADS: &str = "WaitingForWorkloads";
pub const IN_PROBATION: &str = "InProbation";
pub const IN_DOUBT: &str = "ImageInDoubt";
pub const AGENT_TOO_OLD: &str = "AgentTooOld";
pub const NO_PROGRESS: &str = "NoProgress";
pub const PAUSED: &str = "Paused";
pub const INVALID_SPEC: &str = "InvalidSpec";
pub const RESOLVING_TAG: &str = "ResolvingTag";
pub const TAG_ERROR: &str = "TagResolutionError";
pub const SLOTS_DEGRADED: &str = "SlotsDegraded";
pub const GATE_CLOSED: &str = "GateClosed";
pub const WINDOW_CLOSED: &str = "WindowClosed";
/// The most characters in a condition's message.
pub const MESSAGE_LIMIT: usize = 8000;

/// `time` as a status stores it, in whole seconds.
pub fn stored_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// How far the pool is, and what is wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
// A new pool so has `observedGeneration: 0`. With no status at all, Flux cannot evaluate its checks.
#[schemars(extend("default" = {}))]
pub struct PoolStatus {
    /// The generation of the spec that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// The level that an agent needs for what is set in this pool. One below it gets no slot.
    pub required_level: Option<u32>,
    /// The digest that the members are moving to.
    pub target_digest: Option<String>,
    /// The version of the target image, or the start of its digest until a member has it or if it has none.
    pub image_version: Option<String>,
    /// When the current revision became the target.
    pub started_at: Option<Time>,
    /// The last digest that every member ran.
    pub deployed_digest: Option<String>,
    /// The digest that every member ran before `deployedDigest`.
    pub previous_digest: Option<String>,
    /// The newest digest, other than that of the spec, that did not halt and that every Ready member ran.
    pub last_good_digest: Option<String>,
    /// Set while `onHalt: Undo` or a person's undo has put another target in the place of the spec's.
    pub undone: Option<Undone>,
    /// What is known for and against the target.
    pub verdict: Option<VerdictStatus>,
    /// The last ten revisions, newest first.
    #[serde(default)]
    pub history: Vec<Rollout>,
    /// The last twenty things that people have asked of the pool and its nodes, newest first.
    #[serde(default)]
    pub actions: Vec<Action>,
    /// The value of the pool's retry annotation that this status has taken up.
    pub observed_retry: Option<String>,
    /// The value of the pool's undo annotation that this status has taken up.
    pub observed_undo: Option<String>,
    /// The value of the pool's expedite annotation, once the rollout that it was for has ended.
    pub ended_expedite: Option<String>,
    /// For how long the rollout has not moved. Absent while it does.
    pub standstill: Option<Standstill>,
    /// The members that have not come for a slot that named them.
    #[serde(default)]
    pub no_shows: Vec<String>,
    /// Where the tag points now, if that is not the target.
    pub available_digest: Option<String>,
    /// The digest that becomes the target next, once it has reached `image.minAge`.
    pub next_image: Option<NextImage>,
    /// The tag that `targetDigest` was resolved from.
    pub resolved_ref: Option<String>,
    /// The current operation.
    pub operation: Option<OperationStatus>,
    /// How far the current revision has come through `spec.rollout.steps`.
    pub steps: Option<StepsStatus>,
    /// The one control-plane node of the cluster that may download now, while one of this pool is not updated. Empty for none.
    pub control_plane_download: Option<String>,
    /// Members, without the excluded nodes.
    #[serde(default)]
    pub node_count: i32,
    /// Members that run the target and hold no slot.
    #[serde(default)]
    pub updated_count: i32,
    /// Members that hold a slot and have no fault.
    #[serde(default)]
    pub updating_count: i32,
    /// Members with a fault.
    #[serde(default)]
    pub degraded_count: i32,
    /// Selected nodes that a person has excluded.
    #[serde(default)]
    pub excluded_count: i32,
    /// What the coordinator was told when it asked outside the pool, if that is in the way.
    pub lookup_errors: Option<LookupErrors>,
    /// `UpToDate` and `Degraded`, and for GitOps tools `Ready`, `Reconciling` and `Stalled`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LookupErrors {
    /// Why the tag cannot be resolved.
    pub tag: Option<String>,
    /// Why the pull secret cannot be used.
    pub pull_secret: Option<String>,
    /// Why each of the first ten closed gates is closed.
    #[serde(default)]
    pub gates: Vec<String>,
    /// Why the pool's ledger cannot be written.
    pub ledger: Option<String>,
    /// Why workloads are not judged.
    pub workloads: Option<String>,
    /// Why pods are not steered.
    pub taints: Option<String>,
    /// The control-plane nodes whose etcd or API server is not well.
    #[serde(default)]
    pub control_plane: Vec<UnwellMember>,
    /// Why their pods cannot be looked at.
    pub control_plane_pods: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NextImage {
    /// Its digest.
    pub digest: String,
    /// When it is old enough.
    pub at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnwellMember {
    /// The Node's name.
    pub node: String,
    /// What is wrong with it.
    pub why: String,
}

/// The time without progress. A wait that the spec or a person has asked for adds nothing to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Standstill {
    /// When the present stretch began. Absent during a wait that the spec or a person has asked for.
    pub since: Option<Time>,
    /// The total length of the earlier stretches without progress.
    #[serde(default)]
    pub earlier_seconds: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Undone {
    /// The digest that the pool has left. Empty if its tag was not resolved.
    pub from: String,
    /// The last good digest then, which is now the target.
    pub to: String,
    /// `spec.image.ref` then. Another one ends the undo.
    #[serde(rename = "ref")]
    pub reference: String,
    /// The pool's retry annotation then. Another value ends the undo.
    pub retry: Option<String>,
    /// When it began.
    pub since: Time,
    /// What failed.
    pub cause: String,
    /// The pool's undo annotation, if a person asked for this undo.
    pub request: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OperationStatus {
    /// Its id.
    pub id: String,
    /// When that id appeared. Younger Nodes leave it out.
    pub since: Time,
    /// Every member has done it.
    #[serde(default)]
    pub finished: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StepsStatus {
    /// The revision that this is about.
    pub revision: String,
    /// How many of the spec's steps it has passed.
    pub passed: i32,
    /// Each step that it has passed, as the spec had it then.
    #[serde(default)]
    pub passed_steps: Option<Vec<PassedStep>>,
    /// The first hundred nodes that have had a turn, and have left the pool since.
    #[serde(default)]
    pub gone: Vec<String>,
    /// Since when the nodes of the current step have all been healthy.
    pub healthy_since: Option<Time>,
    /// Every member has had this revision, so nodes that join later need no steps.
    pub finished: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PassedStep {
    /// A number, or a percentage.
    pub updated_nodes: String,
    /// Its pause.
    pub pause_seconds: i64,
    /// Whether a person approved it.
    pub approved: bool,
}

impl PoolStatus {
    /// Reads a status that a later version may have written. A field that cannot be read is left out,
    /// and the others stay.
    pub fn from_json(json: &Value) -> Self {
        Self::deserialize(json).unwrap_or_else(|_| {
            let mut fields = json.as_object().cloned().unwrap_or_default();
            fields.retain(|name, value| Self::deserialize(json!({name: value})).is_ok());
            Self::deserialize(Value::Object(fields)).unwrap_or_default()
        })
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.type_ == kind)
    }

    /// The version of an image in the history.
    pub fn version_of(&self, digest: &str) -> Option<&String> {
        self.history
            .iter()
            .filter(|rollout| rollout.digest.as_deref() == Some(digest))
            .find_map(|rollout| rollout.image_version.as_ref())
    }

    pub fn members(&self) -> usize {
        usize::try_from(self.node_count).unwrap_or(0)
    }

    /// The members that have yet to take a slot.
    pub fn waiting(&self) -> usize {
        let served = self.updated_count.saturating_add(self.updating_count);
        usize::try_from(self.node_count.saturating_sub(served)).unwrap_or(0)
    }
}
