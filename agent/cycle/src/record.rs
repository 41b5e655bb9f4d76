//! What the agent keeps across restarts and reboots: `state.json`.
//!
//! The next version of the agent reads it after an update, and the previous one after a rollback. So unknown fields
//! are ignored, a new field needs a default, and `FORMAT` rises only when an older agent must not act on the record.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use rollout_api::settings::{Drain, Health};
use rollout_api::{Digest, Fault, Retry, Target, Version};
use serde::{Deserialize, Serialize};

use crate::Uptime;
use crate::host::Deployment;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// The boot that every `Uptime` here belongs to.
    pub boot: String,
    pub node_uid: Option<String>,
    /// Why the record before this one could not be read. No cycle starts until a person asks for a retry.
    pub lost: Option<String>,
    pub claim: Option<Claim>,
    pub staging: Option<Staging>,
    /// The agent may have left the host ready to boot another image.
    pub armed: bool,
    pub attempt: Option<Attempt>,
    /// A committed attempt that was aborted, until the host is disarmed. A reboot before then still has to be verified.
    pub aborted: Option<Attempt>,
    pub trial: Option<Trial>,
    /// For each controller whose pods tolerate the cordon, the pods to evict. Its later pods are replacements.
    pub tolerating: BTreeMap<String, BTreeSet<String>>,
    pub failed: BTreeMap<Digest, Fault>,
    pub verified: Option<Digest>,
    /// Targets that turned out to be another name for a deployment's content.
    pub aliases: BTreeMap<Digest, Digest>,
    pub staging_setback: Option<Setback>,
    pub cycle_setback: Option<Setback>,
    pub retry: Retry,
    /// The UID of the pool on which `retry` was read.
    pub retry_pool: Option<String>,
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
}

/// A switch that fails can still leave its image staged, so only `Complete` is trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StagingState {
    Started,
    Complete,
    Failed,
}

/// A cycle from the take to the reboot. Dropping it is an abort.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub pool: String,
    pub target: Target,
    pub drain: Drain,
    pub health: Health,
    pub since: Uptime,
    /// The target did not boot the first time.
    pub is_second: bool,
    /// Set once the slot is committed.
    pub before: Option<Before>,
}

/// The host as it was just before its reboot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Before {
    /// The only image that a rollback may go to.
    pub booted: Option<Deployment>,
    pub target_was_rollback: bool,
    /// The DaemonSet and static pods that were Ready.
    pub residents: BTreeMap<String, Resident>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resident {
    pub is_static: bool,
    pub started: Option<Timestamp>,
}

/// A cycle from the reboot to the release. A failed one stays while a later attempt runs, and resumes if that aborts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub pool: String,
    pub target: Digest,
    pub drain: Drain,
    pub health: Health,
    pub before: Before,
    /// When the agent first ran in this boot.
    pub since: Uptime,
    /// Whether this boot runs the target, once bootc has said.
    pub on_target: Option<bool>,
    /// Whether any boot of this cycle ran it.
    pub ran_target: bool,
    pub may_try_again: bool,
    /// Nothing suggests that pods have come back since the drain.
    pub drained: bool,
    /// The node was found healthy, and is to be uncordoned.
    pub in_service: bool,
    pub failure: Option<Fault>,
    pub rollback: Rollback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rollback {
    Available,
    Started,
    /// Queued in bootc. The next boot uses it up.
    Queued,
    Spent,
}

/// A fault that is not the image's, and when to try again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setback {
    pub digest: Digest,
    pub fault: Fault,
    pub count: u32,
    pub until: Uptime,
}

impl Trial {
    pub fn new(pool: String, target: Digest, drain: Drain, health: Health, since: Uptime) -> Self {
        Self {
            pool,
            target,
            drain,
            health,
            before: Before::default(),
            since,
            on_target: None,
            ran_target: false,
            may_try_again: false,
            drained: false,
            in_service: false,
            failure: None,
            rollback: Rollback::Spent,
        }
    }

    pub fn is_rolling_back(&self) -> bool {
        matches!(self.rollback, Rollback::Started | Rollback::Queued)
    }

    /// The cycle failed, and the node was found healthy on another image.
    pub fn is_parked(&self) -> bool {
        self.failure.is_some() && self.on_target == Some(false) && self.in_service
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    record: T,
}

impl Record {
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec_pretty(&Stored { format: FORMAT, record: self })
    }

    pub fn from_json(bytes: &[u8]) -> Result<Self, String> {
        match serde_json::from_slice::<Stored<Self>>(bytes).map_err(|error| error.to_string())? {
            Stored { format: FORMAT, record } if !record.boot.is_empty() => Ok(record),
            Stored { format: FORMAT, .. } => Err("it names no boot".into()),
            Stored { format, .. } => Err(format!("it has format {format}, and this agent reads format {FORMAT}")),
        }
    }

    /// Whether `deployment` is the image that `digest` names.
    pub fn is_image(&self, deployment: &Deployment, digest: &Digest) -> bool {
        deployment.digest == *digest
            || self.aliases.get(digest) == Some(&deployment.digest)
            || Digest::of_reference(&deployment.reference).as_ref() == Some(digest)
    }

    /// Ends the attempt before its reboot.
    pub(crate) fn abort(&mut self) {
        self.aborted = self.attempt.take().filter(|attempt| attempt.before.is_some());
    }

    /// The record for a boot that has just been seen for the first time.
    pub(crate) fn rebooted(&mut self, boot: String, now: Uptime) {
        (self.boot, self.staging, self.armed) = (boot, None, false);
        for setback in [&mut self.staging_setback, &mut self.cycle_setback].into_iter().flatten() {
            setback.until = now;
        }
        // Nobody has kept the node empty since an abort.
        let drained = self.attempt.is_some();
        let attempt = self.attempt.take().or(self.aborted.take());
        if let Some(Attempt { pool, target, drain, health, is_second, before: Some(before), .. }) = attempt {
            let trial = Trial::new(pool, target.digest, drain, health, now);
            let rollback = Rollback::Available;
            // If the target was the rollback entry already, a boot loader that fell back leaves no trace.
            let may_try_again = !is_second && !before.target_was_rollback;
            self.trial = Some(Trial { before, may_try_again, drained, rollback, ..trial });
            self.cycle_setback = None;
        } else if let Some(trial) = &mut self.trial {
            (trial.since, trial.on_target) = (now, None);
        }
    }
}
