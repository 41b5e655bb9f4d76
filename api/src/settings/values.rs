//! Checks and converts single values of a spec: selectors, amounts, durations and names.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::core::{Selector, SelectorExt};

use super::Amount;
use crate::crd::Span;

/// Keeps every sum of a time and a duration far from overflowing.
const LONGEST_SPAN: Duration = Duration::from_secs(365 * 24 * 3600);

/// Whether any of `selectors` matches `labels`.
pub fn any_matches(selectors: &[LabelSelector], labels: &BTreeMap<String, String>) -> bool {
    let has_labels = |selector: &&LabelSelector| {
        selector
            .match_labels
            .iter()
            .flatten()
            .all(|(key, value)| labels.get(key) == Some(value))
    };
    // The cheap test spares most pods the conversion.
    selectors.iter().filter(has_labels).any(|selector| {
        Selector::try_from(selector.clone()).is_ok_and(|parsed| parsed.matches(labels))
    })
}

pub(crate) fn selectors(field: &str, list: &[LabelSelector]) -> Result<Vec<LabelSelector>, String> {
    list.iter()
        .enumerate()
        .map(|(index, entry)| selector(&format!("{field}[{index}]"), entry).map(|_| entry.clone()))
        .collect()
}

pub(crate) fn selector(field: &str, selector: &LabelSelector) -> Result<Selector, String> {
    for (index, rule) in selector.match_expressions.iter().flatten().enumerate() {
        let has_values = rule
            .values
            .as_ref()
            .is_some_and(|values| !values.is_empty());
        let wrong = match (rule.operator.as_str(), has_values) {
            ("In" | "NotIn", true) | ("Exists" | "DoesNotExist", false) => continue,
            ("In" | "NotIn", false) => "needs values",
            ("Exists" | "DoesNotExist", true) => "takes no values",
            _ => "is not one of In, NotIn, Exists and DoesNotExist",
        };
        return Err(format!(
            "spec.{field}.matchExpressions[{index}]: the operator {:?} {wrong}",
            rule.operator
        ));
    }
    Selector::try_from(selector.clone()).map_err(|error| format!("spec.{field}: {error}"))
}

pub(crate) fn amount(value: &IntOrString) -> Option<Amount> {
    match value {
        IntOrString::Int(nodes) => usize::try_from(*nodes).ok().map(Amount::Nodes),
        IntOrString::String(text) => text
            .strip_suffix('%')?
            .parse()
            .ok()
            .filter(|n| *n <= 100)
            .map(Amount::Percent),
    }
}

pub(crate) fn duration(field: &str, Span(text): &Span) -> Result<Duration, String> {
    let parsed = text
        .parse::<SignedDuration>()
        .ok()
        .and_then(|signed| Duration::try_from(signed).ok());
    parsed
        .filter(|duration| *duration <= LONGEST_SPAN)
        .ok_or_else(|| format!("spec.{field}: {text:?} is not a duration of up to a year, such as 90s, 10m or 1h30m"))
}

/// Kubernetes often reads a timeout of 0 as "none", whereas here it would fail every node at once.
pub(super) fn deadline(field: &str, span: &Span) -> Result<Duration, String> {
    match duration(field, span)? {
        short if short < Duration::from_secs(1) => Err(format!("spec.{field}: must be 1s or more")),
        duration => Ok(duration),
    }
}

/// Whether an object in the cluster can have this name.
pub fn is_object_name(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

pub fn is_unit_name(name: &str) -> bool {
    const KINDS: [&str; 11] = [
        "service",
        "socket",
        "target",
        "mount",
        "automount",
        "device",
        "swap",
        "path",
        "timer",
        "slice",
        "scope",
    ];
    name.len() < 256
        && name
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b":-_.\\@".contains(&b))
        && name
            .rsplit_once('.')
            .is_some_and(|(stem, kind)| !stem.is_empty() && KINDS.contains(&kind))
}
