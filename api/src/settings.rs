//! A pool's spec, checked and with its text turned into values.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize};

use crate::Target;
use crate::crd::{
    DrainPolicy, DrainSpec, FailurePolicy, HealthSpec, ImageSpec, NodeCondition, Operation, PodPolicy, RebootPolicy,
    RolloutPoolSpec, SignaturePolicy, Span, TagPolicy,
};
use crate::image::{Reference, is_word};
use crate::rules::Rules;

/// Keeps every sum of a time and a duration far from overflowing.
const LONGEST_SPAN: Duration = Duration::from_secs(365 * 24 * 3600);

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
    pub poll_interval: Duration,
    pub secret: Option<String>,
    pub signed: bool,
}

impl Image {
    fn new(spec: &ImageSpec, secret: Option<String>) -> Result<Self, String> {
        Ok(Self {
            text: spec.reference.clone(),
            reference: spec.reference.parse().map_err(|error| format!("spec.image.ref: {error}"))?,
            follow: spec.tag_policy == TagPolicy::Follow,
            poll_interval: deadline("image.pollInterval", &spec.poll_interval)?,
            secret,
            signed: spec.signature_policy == SignaturePolicy::Required,
        })
    }

    pub fn at(&self, digest: crate::Digest) -> Target {
        let repository = self.reference.repository.clone();
        Target { repository, digest, secret: self.secret.clone(), signed: self.signed }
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
    pub failure_policy: FailurePolicy,
}

impl Settings {
    /// The error names the first field that is wrong.
    pub fn new(spec: &RolloutPoolSpec) -> Result<Self, String> {
        selector("nodeSelector", &spec.node_selector)?;
        let image = spec.image.as_ref();
        let spread = image.and_then(|image| image.staging_spread.as_ref());
        let threshold = usize::try_from(spec.rollout.failure_threshold).ok().filter(|threshold| *threshold > 0);
        let secret = spec.pull_secret_ref.as_ref().map(|secret| secret.name.clone());
        if let Some(name) = secret.as_ref().filter(|name| !is_object_name(name)) {
            return Err(format!("spec.pullSecretRef.name: {name:?} is not the name of a Secret"));
        }
        let image = image.map(|image| Image::new(image, secret)).transpose()?;
        Ok(Self {
            target: image.as_ref().and_then(|image| Some(image.at(image.reference.digest.clone()?))),
            image,
            operation: spec.operation.as_ref().map(operation).transpose()?,
            staging_spread: spread.map(|spread| duration("image.stagingSpread", spread)).transpose()?,
            inspect: spec.image.as_ref().and_then(|image| image.inspect).unwrap_or(true),
            max_unavailable: amount(&spec.rollout.max_unavailable)
                .ok_or("spec.rollout.maxUnavailable: must be a number from 0, or a percentage up to 100%")?,
            paused: spec.rollout.paused,
            failure_threshold: threshold.ok_or("spec.rollout.failureThreshold: must be 1 or more")?,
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
        Some(unit) if !is_unit_name(unit) => {
            Err(format!("spec.operation.unit: {unit:?} is not a full unit name such as rotate-certs.service"))
        }
        None if !spec.reboot => Err("spec.operation: does nothing; give it a unit, or set reboot: true".into()),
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
    fn new(spec: &HealthSpec) -> Result<Self, String> {
        if let Some((index, unit)) = spec.units.iter().enumerate().find(|(_, unit)| !is_unit_name(unit)) {
            return Err(format!(
                "spec.health.units[{index}]: {unit:?} is not a full unit name such as kubelet.service"
            ));
        }
        let is_sound = |it: &NodeCondition| !it.kind.is_empty() && ["True", "False"].contains(&it.status.as_str());
        if let Some(index) = spec.conditions.iter().position(|it| !is_sound(it)) {
            return Err(format!("spec.health.conditions[{index}]: needs a type, and the status \"True\" or \"False\""));
        }
        Ok(Self {
            reboot_timeout: deadline("health.rebootTimeout", &spec.reboot_timeout)?,
            timeout: deadline("health.timeout", &spec.timeout)?,
            soak: duration("health.soak", &spec.soak)?,
            units: spec.units.clone(),
            conditions: spec.conditions.clone(),
            failure_policy: spec.failure_policy,
        })
    }
}

/// Whether any of `selectors` matches `labels`.
pub fn any_matches(selectors: &[LabelSelector], labels: &BTreeMap<String, String>) -> bool {
    let has_labels =
        |it: &&LabelSelector| it.match_labels.iter().flatten().all(|(key, value)| labels.get(key) == Some(value));
    // The cheap test spares most pods the conversion.
    selectors.iter().filter(has_labels).any(|it| Selector::try_from(it.clone()).is_ok_and(|it| it.matches(labels)))
}

pub(crate) fn selectors(field: &str, list: &[LabelSelector]) -> Result<Vec<LabelSelector>, String> {
    list.iter().enumerate().map(|(index, it)| selector(&format!("{field}[{index}]"), it).map(|_| it.clone())).collect()
}

pub(crate) fn selector(field: &str, selector: &LabelSelector) -> Result<Selector, String> {
    for (index, rule) in selector.match_expressions.iter().flatten().enumerate() {
        let has_values = rule.values.as_ref().is_some_and(|values| !values.is_empty());
        let wrong = match (rule.operator.as_str(), has_values) {
            ("In" | "NotIn", true) | ("Exists" | "DoesNotExist", false) => continue,
            ("In" | "NotIn", false) => "needs values",
            ("Exists" | "DoesNotExist", true) => "takes no values",
            _ => "is not one of In, NotIn, Exists and DoesNotExist",
        };
        return Err(format!("spec.{field}.matchExpressions[{index}]: the operator {:?} {wrong}", rule.operator));
    }
    Selector::try_from(selector.clone()).map_err(|error| format!("spec.{field}: {error}"))
}

pub(crate) fn amount(value: &IntOrString) -> Option<Amount> {
    match value {
        IntOrString::Int(nodes) => usize::try_from(*nodes).ok().map(Amount::Nodes),
        IntOrString::String(text) => text.strip_suffix('%')?.parse().ok().filter(|n| *n <= 100).map(Amount::Percent),
    }
}

pub(crate) fn duration(field: &str, Span(text): &Span) -> Result<Duration, String> {
    let parsed = text.parse::<SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    parsed
        .filter(|duration| *duration <= LONGEST_SPAN)
        .ok_or_else(|| format!("spec.{field}: {text:?} is not a duration of up to a year, such as 90s, 10m or 1h30m"))
}

/// Kubernetes often reads a timeout of 0 as "none", whereas here it would fail every node at once.
fn deadline(field: &str, span: &Span) -> Result<Duration, String> {
    match duration(field, span)? {
        short if short < Duration::from_secs(1) => Err(format!("spec.{field}: must be 1s or more")),
        duration => Ok(duration),
    }
}

/// Whether an object in the cluster can have this name.
pub fn is_object_name(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

pub fn is_unit_name(name: &str) -> bool {
    const KINDS: [&str; 11] =
        ["service", "socket", "target", "mount", "automount", "device", "swap", "path", "timer", "slice", "scope"];
    name.len() < 256
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b":-_.\\@".contains(&b))
        && name.rsplit_once('.').is_some_and(|(stem, kind)| !stem.is_empty() && KINDS.contains(&kind))
}
