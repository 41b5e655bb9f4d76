//! A pool's spec, checked and with its text turned into values.

mod values;

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};

use self::values::deadline;
pub(crate) use self::values::{amount, duration, selector, selectors};
pub use self::values::{any_matches, is_object_name, is_unit_name};
use crate::Target;
use crate::crd::{
    DrainPolicy, DrainSpec, FailurePolicy, HealthSpec, ImageSpec, NodeCondition, Operation,
    PodPolicy, RebootPolicy, RolloutPoolSpec, SignaturePolicy, TagPolicy,
};
use crate::image::{Reference, is_word};
use crate::rules::Rules;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub image: Option<Image>,
    /// `None` also while the image's tag is not resolved.
    pub target: Option<Target>,
    pub operation: Option<Operation>,
    pub staging_spread: Option<Duration>,
    pub inspect: bool,
    pub max_unavailable: Amount,
    pub paused: bool,
    pub failure_threshold: usize,
    pub drain: Drain,
    pub health: Health,
    pub rules: Rules,
    pub allow_soft_reboot: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// As written.
    pub text: String,
    pub reference: Reference,
    pub follow: bool,
    pub min_age: Duration,
    pub poll_interval: Duration,
    pub secret: Option<String>,
    pub signed: bool,
}

impl Image {
    fn new(spec: &ImageSpec, secret: Option<String>) -> Result<Self, String> {
        let min_age = spec.min_age.as_ref();
        let min_age = min_age.map(|age| duration("image.minAge", age));
        Ok(Self {
            min_age: min_age.transpose()?.unwrap_or_default(),
            text: spec.reference.clone(),
            reference: spec
                .reference
                .parse()
                .map_err(|error| format!("spec.image.ref: {error}"))?,
            follow: spec.tag_policy == TagPolicy::Follow,
            poll_interval: deadline("image.pollInterval", &spec.poll_interval)?,
            secret,
            signed: spec.signature_policy == SignaturePolicy::Required,
        })
    }

    pub fn at(&self, digest: crate::Digest) -> Target {
        let repository = self.reference.repository.clone();
        Target {
            repository,
            digest,
            secret: self.secret.clone(),
            signed: self.signed,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Nodes(usize),
    Percent(usize),
}

impl Amount {
    pub fn of(self, members: usize) -> usize {
        match self {
            Self::Nodes(nodes) => nodes,
            Self::Percent(percent) => (members * percent).div_ceil(100),
        }
    }
}

/// The agent stores this in its record, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    pub policy: DrainPolicy,
    pub timeout: Duration,
    pub unmanaged_pods: PodPolicy,
    pub empty_dir_pods: PodPolicy,
    pub skip: Vec<LabelSelector>,
    pub wait_for: Vec<LabelSelector>,
    pub exclude_from_load_balancers: bool,
    /// The pool has been undone, and a pod that would block the drain for good stays where it is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_way_back: bool,
}

/// The agent stores this in its record, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub reboot_timeout: Duration,
    pub timeout: Duration,
    pub soak: Duration,
    pub units: Vec<String>,
    #[serde(default)]
    pub conditions: Vec<NodeCondition>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_pods: Vec<LabelSelector>,
    pub failure_policy: FailurePolicy,
}

impl Settings {
    /// The error names the first field that is wrong.
    pub fn new(spec: &RolloutPoolSpec) -> Result<Self, String> {
        selector("nodeSelector", &spec.node_selector)?;
        let image = spec.image.as_ref();
        let spread = image.and_then(|image| image.staging_spread.as_ref());
        let threshold = usize::try_from(spec.rollout.failure_threshold)
            .ok()
            .filter(|threshold| *threshold > 0);
        let secret = spec
            .pull_secret_ref
            .as_ref()
            .map(|secret| secret.name.clone());
        if let Some(name) = secret.as_ref().filter(|name| !is_object_name(name)) {
            return Err(format!(
                "spec.pullSecretRef.name: {name:?} is not the name of a Secret"
            ));
        }
        let image = image.map(|image| Image::new(image, secret)).transpose()?;
        Ok(Self {
            target: image
                .as_ref()
                .and_then(|image| Some(image.at(image.reference.digest.clone()?))),
            image,
            operation: spec.operation.as_ref().map(operation).transpose()?,
            staging_spread: spread
                .map(|spread| duration("image.stagingSpread", spread))
                .transpose()?,
            inspect: spec
                .image
                .as_ref()
                .and_then(|image| image.inspect)
                .unwrap_or(true),
            max_unavailable: amount(&spec.rollout.max_unavailable).ok_or(
                "spec.rollout.maxUnavailable: must be a number from 0, or a percentage up to 100%",
            )?,
            paused: spec.rollout.paused,
            failure_threshold: threshold
                .ok_or("spec.rollout.failureThreshold: must be 1 or more")?,
            drain: Drain::new(&spec.drain)?,
            health: Health::new(&spec.health)?,
            rules: Rules::new(&spec.rollout)?,
            allow_soft_reboot: spec.disruption.reboot_policy == RebootPolicy::AllowSoftReboot,
        })
    }

    /// Whether the pool's author lets the coordinator go back to another image.
    pub fn may_undo(&self) -> bool {
        self.rules.undoes && self.health.failure_policy == FailurePolicy::Rollback
    }
}

fn operation(spec: &Operation) -> Result<Operation, String> {
    match &spec.unit {
        _ if !is_word(&spec.id) || spec.id.len() > 63 => Err(format!(
            "spec.operation.id: {:?} is not up to 63 letters, digits, ., _ and -, such as certs-2027-01",
            spec.id
        )),
        Some(unit) if !is_unit_name(unit) => Err(format!(
            "spec.operation.unit: {unit:?} is not a full unit name such as rotate-certs.service"
        )),
        None if !spec.reboot => {
            Err("spec.operation: does nothing; give it a unit, or set reboot: true".into())
        }
        _ => Ok(spec.clone()),
    }
}

impl Drain {
    fn new(spec: &DrainSpec) -> Result<Self, String> {
        Ok(Self {
            policy: spec.policy,
            timeout: deadline("drain.timeout", &spec.timeout)?,
            unmanaged_pods: spec.unmanaged_pods,
            empty_dir_pods: spec.empty_dir_pods,
            skip: selectors("drain.skipPodSelectors", &spec.skip_pod_selectors)?,
            wait_for: selectors("drain.waitForPodSelectors", &spec.wait_for_pod_selectors)?,
            exclude_from_load_balancers: spec.exclude_from_load_balancers,
            is_way_back: false,
        })
    }
}

impl Health {
    /// These settings after the pool's have become `edited`, for a node that has rebooted already.
    /// It takes up all but a further unit or condition, which its image was never asked for.
    pub fn following(&self, edited: &Self) -> Self {
        let mut health = edited.clone();
        health.units.retain(|unit| self.units.contains(unit));
        health
            .conditions
            .retain(|condition| self.conditions.contains(condition));
        health
    }

    fn new(spec: &HealthSpec) -> Result<Self, String> {
        if let Some((index, unit)) = spec
            .units
            .iter()
            .enumerate()
            .find(|(_, unit)| !is_unit_name(unit))
        {
            return Err(format!(
                "spec.health.units[{index}]: {unit:?} is not a full unit name such as kubelet.service"
            ));
        }
        let is_sound = |condition: &NodeCondition| {
            !condition.kind.is_empty() && ["True", "False"].contains(&condition.status.as_str())
        };
        if let Some(index) = spec
            .conditions
            .iter()
            .position(|condition| !is_sound(condition))
        {
            return Err(format!(
                "spec.health.conditions[{index}]: needs a type, and the status \"True\" or \"False\""
            ));
        }
        Ok(Self {
            reboot_timeout: deadline("health.rebootTimeout", &spec.reboot_timeout)?,
            timeout: deadline("health.timeout", &spec.timeout)?,
            soak: duration("health.soak", &spec.soak)?,
            units: spec.units.clone(),
            conditions: spec.conditions.clone(),
            ignored_pods: selectors("health.ignorePodSelectors", &spec.ignore_pod_selectors)?,
            failure_policy: spec.failure_policy,
        })
    }
}
