//! What the agent keeps across restarts and reboots: `state.json`.
//!
//! The next version of the agent reads it after an update, and the previous one after a rollback. So unknown fields
//! are ignored, a new field needs a default, and `FORMAT` rises only when an older agent must not act on the record.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use rollout_api::crd::Operation;
use rollout_api::settings::{Drain, Health};
use rollout_api::{Digest, Fault, Reason, Retry, Revision, Target, Version};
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
    /// The failure of a cycle that was not about an image.
    pub failed_job: Option<FailedJob>,
    pub verified: Option<Revision>,
    /// By id.
    pub operations: BTreeMap<String, Progress>,
    /// Counts the attempts.
    pub cycle: u64,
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
    Failed,
}

/// A cycle from the take to the reboot. Dropping it is an abort.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub pool: String,
    pub revision: Revision,
    /// `None` if the image stays as it is.
    pub target: Option<Target>,
    pub operation: Option<Operation>,
    pub drain: Drain,
    pub health: Health,
    /// They outlast the pool, for a commit that cannot be taken back.
    #[serde(default)]
    pub blocking_pods: Vec<LabelSelector>,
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
    pub revision: Revision,
    /// `None` if the cycle brought no image, and so has none to roll back.
    pub target: Option<Target>,
    /// The operation's unit failed, so this cycle cannot end well.
    pub spoiled: bool,
    pub drain: Drain,
    pub health: Health,
    pub before: Before,
    /// When the agent first ran in this boot.
    pub since: Uptime,
    /// The boots after the first in which the trial was still undecided.
    #[serde(default)]
    pub restarts: u32,
    /// Whether this boot is what the cycle was for, once bootc has said.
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
    pub revision: Revision,
    pub fault: Fault,
    pub count: u32,
    pub until: Uptime,
}

impl Trial {
    pub fn new(
        pool: String,
        revision: Revision,
        target: Option<Target>,
        drain: Drain,
        health: Health,
        since: Uptime,
    ) -> Self {
        Self {
            pool,
            revision,
            target,
            spoiled: false,
            drain,
            health,
            before: Before::default(),
            since,
            restarts: 0,
            on_target: None,
            ran_target: false,
            may_try_again: false,
            drained: false,
            in_service: false,
            failure: None,
            rollback: Rollback::Spent,
        }
    }

    pub fn digest(&self) -> Option<&Digest> {
        self.target.as_ref().map(|target| &target.digest)
    }

    fn after(attempt: Attempt, now: Uptime) -> Self {
        let Attempt { pool, revision, target, drain, health, before, .. } = attempt;
        Self { before: before.unwrap_or_default(), ..Self::new(pool, revision, target, drain, health, now) }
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

    /// The failure here that keeps this node from trying `revision`.
    pub fn failure(&self, revision: &Revision) -> Option<&Fault> {
        let job = self.failed_job.as_ref().filter(|job| revision.inherits(&job.revision, &job.fault.reason));
        revision.digest.as_ref().and_then(|digest| self.failed.get(digest)).or(job.map(|job| &job.fault))
    }

    /// Ends the attempt before its reboot.
    pub(crate) fn abort(&mut self) {
        self.operations.retain(|_, progress| *progress != Progress::Started);
        self.aborted = self.attempt.take().filter(|attempt| attempt.before.is_some() && attempt.target.is_some());
    }

    /// Turns an attempt that needs no reboot into its trial.
    pub(crate) fn verify_in_this_boot(&mut self, now: Uptime) {
        let Some(mut trial) = self.attempt.take().map(|attempt| Trial::after(attempt, now)) else { return };
        // Nothing has to restart these pods. They only have to be Ready.
        trial.before.residents.values_mut().for_each(|resident| resident.started = None);
        (self.trial, self.cycle_setback) = (Some(trial), None);
    }

    /// Ends an attempt whose operation has failed. The node keeps its slot, as after a rollback.
    pub(crate) fn spoil(&mut self, fault: Fault, now: Uptime) {
        self.operations.retain(|_, progress| *progress != Progress::Started);
        self.verify_in_this_boot(now);
        if let Some(trial) = &mut self.trial {
            self.failed_job = Some(FailedJob { revision: trial.revision.clone(), fault: fault.clone() });
            (trial.spoiled, trial.target, trial.failure) = (true, None, Some(fault));
        }
    }

    /// The record for a boot that has just been seen for the first time.
    pub(crate) fn rebooted(&mut self, boot: String, now: Uptime) {
        (self.boot, self.staging, self.armed) = (boot, None, false);
        // Hooks answer for one boot. An operation that has run was a turn in the steps, whatever follows.
        self.ran.retain(|key| key == crate::operation::RAN);
        for setback in [&mut self.staging_setback, &mut self.cycle_setback].into_iter().flatten() {
            setback.until = now;
        }
        let operation = self.attempt.as_ref().and_then(|attempt| attempt.operation.clone());
        let progress = operation.as_ref().and_then(|operation| self.operations.get(&operation.id)).copied();
        if progress == Some(Progress::Started) {
            // Running it again could be a reboot loop, if the unit itself is what rebooted.
            return self
                .spoil(Fault::new(Reason::OperationFailed, "the host rebooted while the operation's unit ran"), now);
        }
        // Nobody has kept the node empty since an abort.
        let drained = self.attempt.is_some();
        match self.attempt.take().or(self.aborted.take()).filter(|attempt| attempt.before.is_some()) {
            Some(attempt) => {
                if let Some(operation) = operation.filter(|it| it.unit.is_none() || progress.is_some()) {
                    self.operations.insert(operation.id, Progress::Done);
                }
                let is_second = attempt.is_second;
                let mut trial = Trial { drained, ..Trial::after(attempt, now) };
                if trial.target.is_some() {
                    trial.rollback = Rollback::Available;
                    // If the target was the rollback entry already, a boot loader that fell back leaves no trace.
                    trial.may_try_again = !is_second && !trial.before.target_was_rollback;
                }
                (self.trial, self.cycle_setback) = (Some(trial), None);
            }
            None => {
                for trial in self.trial.iter_mut() {
                    (trial.since, trial.on_target) = (now, None);
                    trial.restarts += u32::from(trial.failure.is_none());
                }
            }
        }
    }
}
