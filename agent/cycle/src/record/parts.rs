//! The smaller parts of the record.

use std::collections::BTreeSet;
use std::time::Duration;

use rollout_api::report::Doubts;
use rollout_api::settings::Health;
use rollout_api::{Digest, Fault, Retry, Revision, Version};
use serde::{Deserialize, Serialize};

use crate::Uptime;
use crate::state::{Before, Symptom};

/// The one slot that this node holds, or may come to hold. The claim stays until the slot is seen
/// not to be ours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    pub slot: String,
    /// While the take is in doubt, the slot's version on which the take was conditional.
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

/// The watch over an image that has passed Verify. It is kept for as long as the node runs that
/// image, since a workload can be cause for a trial at any time in the rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probation {
    pub doubts: Doubts,
    pub health: Health,
    pub before: Before,
    pub since: Uptime,
    /// What `doubts` is about.
    #[serde(default)]
    pub trouble: Option<Trouble>,
    /// The node no longer watches itself.
    #[serde(default)]
    pub is_over: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub symptom: Symptom,
    /// For how long the node had been well.
    pub took: Duration,
}

impl Probation {
    pub(crate) fn cleared(&self) -> Self {
        Self {
            doubts: Doubts::none(self.doubts.digest.clone()),
            trouble: None,
            ..self.clone()
        }
    }

    pub(crate) fn ended(&self) -> Self {
        Self {
            is_over: true,
            ..self.cleared()
        }
    }
}

/// What has come of the hooks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HookRuns {
    /// The keys of the hooks that have passed in this attempt and this boot.
    #[serde(rename = "ran")]
    pub passed: BTreeSet<String>,
    pub owes_after_uncordon: bool,
    /// The last failure of an `after_uncordon` hook, until all of those have passed.
    #[serde(rename = "hookFault")]
    pub fault: Option<Fault>,
}

impl HookRuns {
    /// The key in `passed` which says that the operation's unit has run in this attempt.
    pub(crate) const OPERATION: &str = "operation";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setbacks {
    /// Of a download outside any slot.
    #[serde(rename = "stagingSetback")]
    pub staging: Option<Setback>,
    /// Of an attempt that gave its slot back.
    #[serde(rename = "cycleSetback")]
    pub attempt: Option<Setback>,
}

/// A fault that is not the image's, and when to try again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setback {
    pub revision: Revision,
    pub fault: Fault,
    /// How many setbacks in a row this revision has had.
    pub count: u32,
    pub until: Uptime,
}

impl Setbacks {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Setback> {
        self.staging.iter().chain(&self.attempt)
    }

    /// Allows the next tries at once. The faults stay in the report.
    pub(crate) fn end_backoffs(&mut self, now: Uptime) {
        for setback in self.staging.iter_mut().chain(&mut self.attempt) {
            setback.until = now;
        }
    }
}

/// What people have asked for with annotations.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Requests {
    /// The values of the retry annotation that the agent has answered.
    pub retry: Retry,
    /// The UID of the pool on which `retry` was read.
    pub retry_pool: Option<String>,
    pub reboots: Option<Reboots>,
}

/// The values of the reboot annotation, on the pool and on the Node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reboots {
    pub pool_uid: String,
    pub seen: Retry,
    /// The values in `seen` that no boot has answered yet.
    pub owed: Retry,
    /// A restore of etcd can bring an earlier value back, and that asks for nothing.
    pub earlier: Vec<Retry>,
}

/// What someone else has done to the host's images.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ByHand {
    pub target: Option<TargetOnHost>,
    /// What took the place of the staged target in this boot.
    pub staged: Option<String>,
    /// Someone has staged the booted image again, and the agent has locked that until the guard is
    /// gone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_held_back: bool,
}

/// What has become of a target that the host has run outside any cycle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TargetOnHost {
    #[serde(rename = "On")]
    Booted(Digest),
    /// Someone else has taken the host off that target.
    Left(Digest),
}
