//! The words for nodes: their problems, their versions and how many are in each state.

use std::collections::BTreeMap;

use rollout_api::report::MESSAGE_LIMIT;
use rollout_api::{NodeView, Reason, text};

use super::{LONGEST_REASON, listed};
use crate::health::{Findings, NodeState, Problem};
use crate::versions;
use crate::wait::Away;

/// For problems that all have one reason. Only the first is told in detail.
pub(super) fn faults(alike: &[&Problem]) -> String {
    let Some(first) = alike.first() else {
        return String::new();
    };
    let whose = if alike.len() > 1 && first.detail.is_some() {
        format!("{}: ", first.node)
    } else {
        String::new()
    };
    let reason = text::clip(&first.reason.to_string(), LONGEST_REASON);
    format!(
        "{reason} on {} ({whose}{})",
        listed(&nodes(alike)),
        text::clip(detail(first), MESSAGE_LIMIT)
    )
}

pub fn detail<'a>(problem: &Problem<'a>) -> &'a str {
    problem.detail.unwrap_or(match problem.reason {
        Reason::HolderSilent => "holds a slot, and has gone silent",
        Reason::RebootTimeout => "no report from a new boot within health.rebootTimeout",
        Reason::HealthTimeout => "not seen healthy within health.timeout",
        Reason::NodeDeleted => "the Node was deleted after it had committed to a reboot",
        Reason::NotReadyAfterUpdate => "updated in this rollout, then NotReady for health.timeout",
        Reason::SlotUnreadable => "its Lease no longer says which Node holds it, or for what",
        _ => "marked on its Lease",
    })
}

/// The counts of the members, as in "7/10 updated; 2 staged, 1 rebooting".
pub fn progress(findings: &Findings) -> String {
    let mut counts: BTreeMap<NodeState, usize> = BTreeMap::new();
    for state in &findings.states {
        *counts.entry(*state).or_default() += 1;
    }
    let updated = format!(
        "{}/{} updated",
        counts.remove(&NodeState::UpToDate).unwrap_or(0),
        findings.states.len()
    );
    let word = |state| match state {
        NodeState::RollingBack => "rolling back".into(),
        NodeState::RolledBack => "rolled back".into(),
        NodeState::Unknown => "in an unknown phase".into(),
        NodeState::NotReady => "NotReady".into(),
        NodeState::NotReporting => "not reporting".into(),
        _ => format!("{state:?}").to_lowercase(),
    };
    let troubled = counts.split_off(&NodeState::Unknown);
    let rest = Vec::from_iter(
        counts
            .into_iter()
            .rev()
            .chain(troubled)
            .map(|(state, n)| format!("{n} {}", word(state))),
    );
    if rest.is_empty() {
        updated
    } else {
        format!("{updated}; {}", rest.join(", "))
    }
}

pub fn nodes<'a>(problems: &[&Problem<'a>]) -> Vec<&'a str> {
    problems.iter().map(|problem| problem.node).collect()
}

pub(super) fn with_versions(nodes: &[&NodeView]) -> String {
    let with_version = |node: &&NodeView| match versions::of_node(node) {
        Some(version) => format!("{} (runs {version})", node.name),
        None => node.name.clone(),
    };
    listed(&Vec::from_iter(nodes.iter().map(with_version)))
}

/// The name of each node, with the reason why it is away.
pub fn named(away: &[Away]) -> Vec<String> {
    let name = |Away { node, .. }: &Away| {
        format!(
            "{} ({})",
            node.name,
            if node.ready { "cordoned" } else { "NotReady" }
        )
    };
    away.iter().map(name).collect()
}

/// Of new nodes whose taint the API server will not let the coordinator lift.
pub fn still_tainted(nodes: &str, error: &str) -> String {
    format!(
        "The taint {} keeps pods off {nodes}, and cannot be lifted: {error}; apply steer-pods.yaml, or set steerPods in the chart",
        rollout_api::names::NEW
    )
}
