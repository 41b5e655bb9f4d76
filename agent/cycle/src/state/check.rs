//! A cycle's data from the reboot to the release.

use std::time::Duration;

use rollout_api::crd::FailurePolicy;
use rollout_api::image::Reference;
use rollout_api::report::{Finding, KUBELET};
use rollout_api::status::Subject;
use rollout_api::{Digest, Target};
use serde::{Deserialize, Serialize};

use super::{Before, Job, TryNumber};
use crate::Uptime;

/// A cycle from the reboot to the release. `record/stored.rs` writes the fields that serde skips.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    #[serde(flatten)]
    pub job: Job,
    pub before: Before,
    /// When the agent first ran in this boot.
    pub since: Uptime,
    /// How often the host has restarted again before there was a verdict.
    #[serde(default)]
    pub restarts: u32,
    /// What is known of a boot of the target from which the guard has led back.
    #[serde(default)]
    pub failed_boot: Option<String>,
    /// What was wrong on the target when it failed.
    #[serde(default, rename = "lack")]
    pub symptom: Option<Symptom>,
    /// The node may have been uncordoned since the reboot, so a rollback has to keep the changes to
    /// `/etc`.
    #[serde(default)]
    pub has_served: bool,
    /// The image before may be too old for the datastore, now that the target has run.
    #[serde(default)]
    pub is_one_way: bool,
    /// In a trial: for how long the node had been well when it got its symptom.
    #[serde(default)]
    pub took_to_fail: Duration,
    /// In a trial: what has yet to get its answer, and the answers so far.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watched: Vec<Watched>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub running: Running,
    #[serde(skip)]
    pub service: Service,
    /// A cycle has one rollback at most. This is false once that is used up or ruled out.
    #[serde(skip)]
    pub may_roll_back: bool,
}

/// What keeps a node from passing Verify, in a form by which two boots can be compared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Symptom {
    Cluster,
    Kubelet,
    Network,
    Hook,
    /// A unit, a pod, a resource, a condition or a taint.
    #[serde(untagged)]
    Named(String),
}

impl Symptom {
    /// The name by which the coordinator knows it.
    pub fn subject(&self) -> String {
        match self {
            Self::Cluster => "the link to the cluster",
            Self::Kubelet => KUBELET,
            Self::Network => "the pod network",
            Self::Hook => "a health hook",
            Self::Named(name) => name,
        }
        .into()
    }
}

/// Something that was in doubt when the node left the image on trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Watched {
    pub subject: Subject,
    /// How many of the workload's pods were well then, and stayed on the node.
    pub well_before: usize,
}

/// Which image this boot runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, smart_default::SmartDefault)]
pub enum Running {
    /// bootc has yet to say.
    #[default]
    Unknown(TargetRun),
    Target,
    Other(TargetRun),
}

/// Whether an earlier boot of this cycle ran the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TargetRun {
    /// None did, and the second try is still to come.
    OneTryLeft,
    /// None did, and no try follows.
    #[default]
    Never,
    Earlier,
}

/// How far the node is back in service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Service {
    /// Nothing suggests that pods have come back since the drain.
    Drained,
    /// The node is to stay cordoned, but may have pods.
    #[default]
    Undrained,
    /// The cluster's only schedulable node is to be uncordoned, so that it can become healthy.
    Opened,
    /// The node was found healthy, and is to be uncordoned.
    Restored,
}

impl TargetRun {
    /// What it means on that try if the host does not come up on the target.
    pub(crate) fn missed_on(try_number: TryNumber) -> Self {
        match try_number {
            TryNumber::First => Self::OneTryLeft,
            TryNumber::Second => Self::Never,
        }
    }
}

impl Check {
    pub(crate) fn new(job: Job, before: Before, since: Uptime) -> Self {
        Self {
            job,
            before,
            since,
            restarts: 0,
            failed_boot: None,
            symptom: None,
            has_served: false,
            is_one_way: false,
            took_to_fail: Duration::ZERO,
            watched: Vec::new(),
            findings: Vec::new(),
            running: Running::default(),
            service: Service::default(),
            may_roll_back: false,
        }
    }

    /// Whether a failure leads back to the image before, by the guard or by the agent.
    pub(crate) fn wants_rollback(&self) -> bool {
        self.is_rollback_asked() && !self.is_one_way
    }

    /// Whether the pool's policy asks for a rollback, and this cycle still has one.
    pub(crate) fn is_rollback_asked(&self) -> bool {
        self.may_roll_back && self.job.health.failure_policy == FailurePolicy::Rollback
    }

    /// Whether the target has run, as the next boot will see it.
    pub(crate) fn target_run(&self) -> TargetRun {
        match self.running {
            Running::Unknown(run) | Running::Other(run) => run,
            Running::Target => TargetRun::Earlier,
        }
    }

    pub(crate) fn is_on_another_image(&self) -> bool {
        matches!(self.running, Running::Other(_))
    }

    pub(crate) fn is_in_service(&self) -> bool {
        matches!(self.service, Service::Opened | Service::Restored)
    }

    /// The image that ran before, as a target. If it comes from the pool's repository, it is pulled
    /// with the pool's secret and signature policy.
    pub(crate) fn previous_image(&self) -> Option<Target> {
        let booted = self.before.booted.as_ref()?;
        let digest =
            Digest::of_reference(&booted.reference).unwrap_or_else(|| booted.digest.clone());
        // bootc takes a repository alone for its tag `latest`.
        let name = booted.reference.split('@').next()?;
        let repository = format!("{name}@{digest}")
            .parse::<Reference>()
            .ok()?
            .repository;
        match &self.job.target {
            Some(failed) if failed.repository == repository => Some(Target {
                digest,
                ..failed.clone()
            }),
            _ => Some(Target {
                repository,
                digest,
                secret: None,
                signed: false,
            }),
        }
    }
}
