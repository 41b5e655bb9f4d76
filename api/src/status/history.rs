//! The entries of `status.history`. The doc comments become `kubectl explain`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What became of one revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// Its image.
    pub digest: Option<String>,
    /// The version of that image, as the first member to have it read it.
    pub image_version: Option<String>,
    /// The id of its operation.
    pub operation: Option<String>,
    /// When it became the target.
    pub started_at: Time,
    /// When it was completed, halted or superseded.
    pub ended_at: Option<Time>,
    /// `Completed` means that every Ready member ran it.
    #[serde(deserialize_with = "serde_with::As::<serde_with::DefaultOnError>::deserialize")]
    pub outcome: Outcome,
    /// A doubt about its image is open, or was when the pool left it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_doubt: bool,
    /// Since when the pool has been `Ready` on it with no fault, or had been when it moved on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_since: Option<Time>,
    /// The first ten nodes that failed on its image.
    #[serde(default)]
    pub failed: Vec<FailedNode>,
}

impl Rollout {
    pub fn is_of(&self, revision: &crate::Revision) -> bool {
        self.digest == revision.digest.as_ref().map(ToString::to_string)
            && self.operation == revision.operation
    }
}

// An outcome of a later version reads as the default, which says nothing for or against the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    InProgress,
    Completed,
    Halted,
    #[default]
    Superseded,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedNode {
    /// The Node's name, or `gate/NAME` for a gate that has failed the image.
    pub node: String,
    /// The reason of its fault.
    pub reason: String,
    /// It is healthy again on another image.
    #[serde(default)]
    pub recovered: bool,
}
