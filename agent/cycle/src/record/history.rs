//! What has come of the images and operations that this host was asked for.

use jiff::Timestamp;
use rollout_api::crd::Operation;
use rollout_api::report::{LastFailure, TrialResult};
use rollout_api::{Digest, Fault, Revision};
use serde::{Deserialize, Serialize};

use super::recent::{Recent, drop_oldest};

/// How many entries each list of the history keeps. `failed` and `no_verdict` are in the Node's
/// report too.
const MOST_ENTRIES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct History {
    /// The digests that have failed here. None is tried again until a person asks for a retry.
    pub failed: Recent<Digest, Fault>,
    /// The digests whose first try has shown nothing about them. Whatever comes of the next try
    /// counts.
    #[serde(rename = "untried")]
    pub no_verdict: Vec<Digest>,
    /// For each target that has turned out to be another name for a deployment, the digest of that
    /// deployment.
    pub aliases: Recent<Digest, Digest>,
    /// By id.
    pub operations: Recent<String, Progress>,
    /// The failure of a cycle that was not about an image.
    pub failed_job: Option<FailedJob>,
    pub last_failure: Option<Box<LastFailure>>,
    pub trial_result: Option<Box<TrialResult>>,
    /// The revision on which the node last passed Verify.
    pub verified: Option<Revision>,
    pub verified_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedJob {
    pub revision: Revision,
    pub fault: Fault,
}

/// How far an operation has come on this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    Started,
    /// The operation's unit has succeeded, and its reboot is still owed.
    Ran,
    Done,
}

impl History {
    /// The failure here that keeps this node from trying `revision`.
    pub fn failure(&self, revision: &Revision) -> Option<&Fault> {
        if let Some(fault) = revision
            .digest
            .as_ref()
            .and_then(|digest| self.failed.get(digest))
        {
            return Some(fault);
        }
        let job = self.failed_job.as_ref()?;
        if revision.inherits(&job.revision, &job.fault.reason) {
            Some(&job.fault)
        } else {
            None
        }
    }

    pub(crate) fn had_no_verdict(&self, digest: &Digest) -> bool {
        self.no_verdict.contains(digest)
    }

    /// The next try at `digest` is then a first one again.
    pub(crate) fn forget_tries(&mut self, digest: &Digest) {
        self.failed.remove(digest);
        self.no_verdict.retain(|known| known != digest);
    }

    pub(super) fn note_no_verdict(&mut self, digest: &Digest) {
        self.forget_tries(digest);
        self.no_verdict.push(digest.clone());
    }

    pub(crate) fn is_too_long(&self) -> bool {
        let lengths = [
            self.failed.len(),
            self.no_verdict.len(),
            self.aliases.len(),
            self.operations.len(),
        ];
        lengths.into_iter().any(|length| length > MOST_ENTRIES)
    }

    /// Drops the oldest entries beyond the limit, but none about a digest or an operation that is
    /// needed.
    pub(crate) fn trim(
        &mut self,
        needs_digest: impl Fn(&Digest) -> bool,
        needs_operation: impl Fn(&String) -> bool,
    ) {
        self.failed.trim(MOST_ENTRIES, &needs_digest);
        drop_oldest(&mut self.no_verdict, MOST_ENTRIES, &needs_digest);
        self.aliases.trim(MOST_ENTRIES, &needs_digest);
        self.operations.trim(MOST_ENTRIES, needs_operation);
    }

    pub(crate) fn progress(&self, operation: &Operation) -> Option<Progress> {
        self.operations.get(&operation.id).copied()
    }

    pub(crate) fn set_progress(&mut self, operation: &Operation, progress: Progress) {
        self.operations.insert(operation.id.clone(), progress);
    }

    /// An operation that has not run to its end starts afresh in the next attempt.
    pub(super) fn forget_started_operations(&mut self) {
        self.operations
            .retain(|_, progress| *progress != Progress::Started);
    }
}
