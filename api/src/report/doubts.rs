//! What a node reports of its probation, and of its trial.

use serde::{Deserialize, Serialize};

use super::Fault;
use crate::Digest;
use crate::status::Subject;

/// The subject of a doubt about a Node that is not Ready, whoever notices it.
pub const KUBELET: &str = "the kubelet";

/// What a node has found against an image since it passed Verify on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubts {
    pub digest: Digest,
    /// What Verify checked has stopped being true.
    pub fault: Option<Fault>,
    /// What that is about, in the same words on every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The format demands this list. No decision reads it.
    pub suspects: Vec<serde_json::Value>,
}

impl Doubts {
    pub fn none(digest: Digest) -> Self {
        Self {
            digest,
            fault: None,
            subject: None,
            suspects: Vec::new(),
        }
    }
}

/// What a node saw on the image before.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TrialResult {
    /// That of the coordinator's order. `None` for the control after a failed Verify.
    pub number: Option<u32>,
    /// The image on trial.
    pub digest: Digest,
    /// A subject is missing if it had passed before the node left, or if the trial ended before it
    /// had its answer.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub subject: Subject,
    pub answer: Answer,
    /// Completes a sentence about the node.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// It was better, and the node holds that against the image.
    Convicted,
    /// It was better, but the reboot alone may have done that.
    Cured,
    NoBetter,
    /// The trial showed nothing.
    #[serde(other)]
    Unknown,
}
