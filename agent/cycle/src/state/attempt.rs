//! What a cycle is for, and its data from the take to the reboot.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use rollout_api::crd::Operation;
use rollout_api::settings::{Drain, Health};
use rollout_api::status::Trial;
use rollout_api::{Digest, Fault, Revision, Target};
use serde::{Deserialize, Serialize};

use super::{Check, PodsAtCordon};
use crate::Uptime;

/// What a cycle is for, and the pool's settings for it. The settings are copied, as the pool may be
/// deleted meanwhile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub pool: String,
    pub revision: Revision,
    /// `None` if the image stays as it is.
    pub target: Option<Target>,
    pub drain: Drain,
    pub health: Health,
    /// The job is to go back from the revision's image, for this trial.
    #[serde(default, rename = "order", skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    #[serde(skip)]
    pub try_number: TryNumber,
}

/// Which try at its target a job is. `Record::next_try` counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TryNumber {
    /// If the host does not come up on the target, that may be due to a power cut. So a second try
    /// follows.
    #[default]
    First,
    /// The reboot is a full one. If the host does not come up on the target, the target has failed.
    Second,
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
    /// When the attempt entered its present state.
    pub since: Uptime,
    /// The target is reached through bootc's rollback entry, with no download.
    #[serde(default)]
    pub from_rollback: bool,
    #[serde(default, rename = "found")]
    pub pods_at_cordon: PodsAtCordon,
    /// An abort goes back to this, or to `Idle` if there is none.
    #[serde(skip)]
    pub earlier: Option<Box<Earlier>>,
}

/// The cycle before an attempt, if it did not end well.
#[derive(Clone, Debug, PartialEq)]
pub struct Earlier {
    pub check: Check,
    pub failure: Option<Fault>,
}

impl Job {
    pub fn digest(&self) -> Option<&Digest> {
        self.target.as_ref().map(|target| &target.digest)
    }
}
