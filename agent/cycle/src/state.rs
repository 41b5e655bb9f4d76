//! Where in its cycle a node is.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use rollout_api::crd::{FailurePolicy, Operation};
use rollout_api::settings::{Drain, Health};
use rollout_api::{Digest, Fault, Reason, Revision, Target};
use serde::{Deserialize, Serialize};

use crate::Uptime;
use crate::host::Deployment;

/// Each variant has its file in `states`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cycle {
    #[default]
    Idle,
    Draining(Attempt),
    Committed(Attempt, Before),
    /// Aborted after the commit. Until the next boot is set back, a reboot by anyone still has to be verified.
    Disarming(Attempt, Before),
    Verifying(Check),
    Failed(Check, Fault),
    RollingBack(Check, Fault, Rollback),
}

/// What a cycle is for, and the pool's settings for it. They outlast the pool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub pool: String,
    pub revision: Revision,
    /// `None` if the image stays as it is.
    pub target: Option<Target>,
    pub drain: Drain,
    pub health: Health,
}

/// A cycle from the take to the reboot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    #[serde(flatten)]
    pub job: Job,
    pub operation: Option<Operation>,
    #[serde(default)]
    pub blocking_pods: Vec<LabelSelector>,
    /// When its state began.
    pub since: Uptime,
    /// The target did not boot the first time.
    pub is_second: bool,
    /// The target is reached through bootc's rollback entry, with no download.
    #[serde(default)]
    pub from_rollback: bool,
    #[serde(default)]
    pub found: Found,
    /// The last cycle, if it did not end well, and its fault. An abort goes back to it.
    #[serde(skip)]
    pub earlier: Option<Box<(Check, Option<Fault>)>>,
}

/// The node's pods as they were before the cordon.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Found {
    /// The UIDs of the controllers whose pods were not Ready.
    pub ailing: BTreeSet<String>,
    /// Those that the drain removes have no other node to go to.
    pub are_stranded: bool,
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
    pub resources: BTreeMap<String, u64>,
    /// `None` if they are not known.
    pub taints: Option<Vec<String>>,
    /// The unit in which the kubelet ran.
    pub kubelet: Option<String>,
    pub found: Found,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resident {
    pub is_static: bool,
    pub started: Option<Timestamp>,
}

/// A cycle from the reboot to the release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    #[serde(flatten)]
    pub job: Job,
    pub before: Before,
    /// When the agent first ran in this boot.
    pub since: Uptime,
    /// The boots after the first in which there was no verdict yet.
    #[serde(default)]
    pub restarts: u32,
    /// The attempt was the first of two that the target may have.
    #[serde(default)]
    pub is_first: bool,
    /// What is known of a boot of the target from which the guard has led back.
    #[serde(default)]
    pub failed_boot: Option<String>,
    /// What the target lacked when it failed.
    #[serde(default)]
    pub lack: Option<Lack>,
    /// The node may have been uncordoned since the reboot, so a rollback has to keep the changes to `/etc`.
    #[serde(default)]
    pub has_served: bool,
    /// The image before may be too old for the datastore, now that the target has run.
    #[serde(default)]
    pub is_one_way: bool,
    #[serde(skip)]
    pub running: Running,
    #[serde(skip)]
    pub service: Service,
    #[serde(skip)]
    pub may_roll_back: bool,
}

/// What a node can lack in Verify, as far as two boots can be compared by it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lack {
    Cluster,
    Kubelet,
    Network,
    Hook,
    /// A unit, a pod, a resource or a condition.
    #[serde(untagged)]
    Named(String),
}

/// Whether this boot is what the cycle was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, smart_default::SmartDefault)]
pub enum Running {
    /// bootc has yet to say.
    #[default]
    Unknown(TargetRun),
    Target,
    Other(TargetRun),
}

/// Whether another boot of this cycle ran the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TargetRun {
    OneTryLeft,
    #[default]
    Never,
    Earlier,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Service {
    /// Nothing suggests that pods have come back since the drain.
    Drained,
    #[default]
    Undrained,
    /// The cluster's only schedulable node is to be uncordoned, so that it can become healthy.
    Opened,
    /// The node was found healthy, and is to be uncordoned.
    Restored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollback {
    Started,
    /// Queued in bootc. The next boot uses it up.
    Queued,
}

impl Cycle {
    /// The state of a node that has rebooted and is not rolling back.
    pub(crate) fn checking(check: Check, failure: Option<Fault>) -> Self {
        match failure {
            Some(fault) => Self::Failed(check, fault),
            None => Self::Verifying(check),
        }
    }

    /// The attempt, unless it was aborted.
    pub fn attempt(&self) -> Option<&Attempt> {
        let (Self::Draining(attempt) | Self::Committed(attempt, _)) = self else { return None };
        Some(attempt)
    }

    pub(crate) fn attempt_mut(&mut self) -> Option<&mut Attempt> {
        let (Self::Draining(attempt) | Self::Committed(attempt, _)) = self else { return None };
        Some(attempt)
    }

    /// The check of this cycle or, during an attempt, of the last one, with its fault.
    pub fn verdict(&self) -> Option<(&Check, Option<&Fault>)> {
        match self {
            Self::Idle => None,
            Self::Draining(it) | Self::Committed(it, _) | Self::Disarming(it, _) => {
                it.earlier.as_deref().map(|(check, failure)| (check, failure.as_ref()))
            }
            Self::Verifying(check) => Some((check, None)),
            Self::Failed(check, fault) | Self::RollingBack(check, fault, _) => Some((check, Some(fault))),
        }
    }

    pub fn check(&self) -> Option<&Check> {
        Some(self.verdict()?.0)
    }

    pub fn failure(&self) -> Option<&Fault> {
        self.verdict()?.1
    }

    pub(crate) fn check_mut(&mut self) -> Option<&mut Check> {
        match self {
            Self::Idle => None,
            Self::Draining(it) | Self::Committed(it, _) | Self::Disarming(it, _) => Some(&mut it.earlier.as_mut()?.0),
            Self::Verifying(check) | Self::Failed(check, _) | Self::RollingBack(check, ..) => Some(check),
        }
    }

    /// The check, unless it has failed and the node was then found healthy on another image.
    pub fn open_check(&self) -> Option<&Check> {
        let is_over = |it: &Check| matches!((it.running, it.service), (Running::Other(_), Service::Restored));
        self.check().filter(|check| self.failure().is_none() || !is_over(check))
    }

    pub(crate) fn job(&self) -> Option<&Job> {
        self.attempt().map(|it| &it.job).or(self.check().map(|it| &it.job))
    }

    pub fn is_rolling_back(&self) -> bool {
        matches!(self, Self::RollingBack(..))
    }
}

impl Job {
    pub fn digest(&self) -> Option<&Digest> {
        self.target.as_ref().map(|target| &target.digest)
    }
}

impl Attempt {
    /// The state from which it began.
    pub(crate) fn called_off(self) -> Cycle {
        self.earlier.map_or(Cycle::Idle, |earlier| Cycle::checking(earlier.0, earlier.1))
    }
}

impl Check {
    pub(crate) fn new(job: Job, before: Before, since: Uptime) -> Self {
        let (running, service) = Default::default();
        Self {
            job,
            before,
            since,
            restarts: 0,
            is_first: false,
            failed_boot: None,
            lack: None,
            has_served: false,
            is_one_way: false,
            running,
            service,
            may_roll_back: false,
        }
    }

    /// Whether a failure leads back, by the guard or by the agent.
    pub(crate) fn wants_rollback(&self) -> bool {
        self.is_rollback_asked() && !self.is_one_way
    }

    pub(crate) fn is_rollback_asked(&self) -> bool {
        self.may_roll_back && self.job.health.failure_policy == FailurePolicy::Rollback
    }

    pub(crate) fn target_run(&self) -> TargetRun {
        let (Running::Unknown(run) | Running::Other(run)) = self.running else { return TargetRun::Earlier };
        run
    }

    pub(crate) fn is_in_service(&self) -> bool {
        matches!(self.service, Service::Opened | Service::Restored)
    }
}

/// After this failure the cycle cannot end well, whatever the host runs.
pub(crate) fn is_final(failure: Option<&Fault>) -> bool {
    failure.is_some_and(|fault| fault.reason == Reason::OperationFailed)
}
