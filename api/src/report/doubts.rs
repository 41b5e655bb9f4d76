//! What a node reports during its probation.

use serde::{Deserialize, Serialize};

use super::Fault;
use crate::Digest;
use crate::workload::Workload;

/// What a node has found against an image since it passed Verify on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Doubts {
    pub digest: Digest,
    /// What Verify checked has stopped being true.
    pub fault: Option<Fault>,
    pub suspects: Vec<Suspect>,
}

/// A workload whose pods fail on one node. Only the coordinator can see whether they work
/// elsewhere.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspect {
    pub workload: Workload,
    /// The pods have failed for long enough to count. Until then the suspect is open.
    pub lasting: bool,
    pub message: String,
}

impl Doubts {
    pub fn is_empty(&self) -> bool {
        self.fault.is_none() && self.suspects.is_empty()
    }
}
