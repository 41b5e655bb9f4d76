//! What the agent keeps across restarts and reboots.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollout_api::report::{Doubts, LastFailure};
use rollout_api::settings::Health;
use rollout_api::{Digest, Fault, Retry, Revision, Version};
use serde::{Deserialize, Serialize};

use crate::Uptime;
use crate::host::Deployment;
use crate::state::{Before, Cycle};

/// In `Record::ran`: the operation's unit has run in this attempt.
pub(crate) const OPERATION_RAN: &str = "operation";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    #[serde(skip)]
    pub cycle: Cycle,
    /// The boot that every `Uptime` here belongs to.
    pub boot: String,
    pub node_uid: Option<String>,
    /// Why the record before this one could not be read. No cycle starts until a person asks for a retry.
    pub lost: Option<String>,
    pub claim: Option<Claim>,
    pub staging: Option<Staging>,
    /// The agent may have left the host ready to boot another image.
    pub armed: bool,
    /// For each controller whose pods tolerate the cordon, the pods to evict. Its later pods are replacements.
    pub tolerating: BTreeMap<String, BTreeSet<String>>,
    pub failed: BTreeMap<Digest, Fault>,
    /// Digests that have had a try without a verdict. Whatever comes of the next one counts.
    pub untried: BTreeSet<Digest>,
    pub probation: Option<Box<Probation>>,
    /// The failure of a cycle that was not about an image.
    pub failed_job: Option<FailedJob>,
    pub last_failure: Option<Box<LastFailure>>,
    pub verified: Option<Revision>,
    pub verified_at: Option<Timestamp>,
    /// By id.
    pub operations: BTreeMap<String, Progress>,
    #[serde(rename = "cycle")]
    pub attempts: u64,
    /// The hooks that have passed in this attempt and this boot.
    pub ran: BTreeSet<String>,
    pub owes_after_uncordon: bool,
    pub hook_fault: Option<Fault>,
    /// Targets that turned out to be another name for a deployment's content.
    pub aliases: BTreeMap<Digest, Digest>,
    pub staging_setback: Option<Setback>,
    pub cycle_setback: Option<Setback>,
    pub retry: Retry,
    /// The UID of the pool on which `retry` was read.
    pub retry_pool: Option<String>,
    pub reboots: Option<Reboots>,
    pub by_hand: ByHand,
}

/// The reboots that people have asked for with an annotation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reboots {
    pub pool_uid: String,
    pub seen: Retry,
    /// Those of them that no boot has answered yet.
    pub owed: Retry,
    /// A restore of etcd can bring one back, and that asks for nothing.
    pub earlier: Vec<Retry>,
}

/// What someone else has done to the host's images.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ByHand {
    pub target: Option<Stay>,
    /// What took the place of the staged target in this boot.
    pub staged: Option<String>,
}

/// What has become of a target that the host has run outside any cycle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stay {
    On(Digest),
    Left(Digest),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedJob {
    pub revision: Revision,
    pub fault: Fault,
}

/// The watch over an image that has passed Verify.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Probation {
    pub doubts: Doubts,
    pub health: Health,
    pub before: Before,
    pub since: Uptime,
}

/// How far an operation has come on this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    Started,
    /// Its unit has succeeded, and its reboot is still owed.
    Ran,
    Done,
}

/// The one slot that this node holds, or may come to hold. It stays until the slot is seen not to be ours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub slot: String,
    /// While the take is in doubt, the version on which it was conditional.
    pub tried_at: Option<Version>,
}

/// The image that the agent has staged, or tried to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Staging {
    pub digest: Digest,
    pub state: StagingState,
    /// On a host that cannot lock, the download belongs to a committed slot.
    pub in_slot: bool,
    #[serde(default)]
    pub signed: bool,
}

/// A switch that fails can still leave its image staged, so only `Complete` is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StagingState {
    Started,
    Complete,
    #[serde(rename = "Failed")]
    Untrusted,
}

/// A fault that is not the image's, and when to try again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setback {
    pub revision: Revision,
    pub fault: Fault,
    pub count: u32,
    pub until: Uptime,
}

impl Record {
    /// Whether `deployment` is the image that `digest` names.
    pub fn is_image(&self, deployment: &Deployment, digest: &Digest) -> bool {
        deployment.digest == *digest
            || self.aliases.get(digest) == Some(&deployment.digest)
            || Digest::of_reference(&deployment.reference).as_ref() == Some(digest)
    }

    /// The failure here that keeps this node from trying `revision`.
    pub fn failure(&self, revision: &Revision) -> Option<&Fault> {
        let job = self.failed_job.as_ref().filter(|job| revision.inherits(&job.revision, &job.fault.reason));
        revision.digest.as_ref().and_then(|digest| self.failed.get(digest)).or(job.map(|job| &job.fault))
    }

    pub(crate) fn end_backoffs(&mut self, now: Uptime) {
        self.staging_setback.iter_mut().chain(&mut self.cycle_setback).for_each(|setback| setback.until = now);
    }
}
