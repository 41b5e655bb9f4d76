//! What is wrong in a pool, each thing with its way out.

use std::collections::BTreeMap;

use rollout_api::status::{DEGRADED, INVALID_SPEC, TAG_ERROR};
use rollout_api::{Pool, Reason, names};
use serde::Serialize;

use super::{Fault, message, name};
use crate::advice::{self, NAMES_SHOWN};
use crate::health::{self, Findings, Standing};
use crate::roster::Roster;

/// A newer agent may report reasons that this version does not know, and a broken one any number of them.
const MOST_REASONS: usize = 30;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    pub reason: String,
    /// The first few. None for a problem of the pool itself.
    pub nodes: Vec<String>,
    pub node_count: usize,
    /// About the first node.
    pub message: String,
    pub way_out: String,
}

pub fn of(roster: &Roster, pool: &Pool, findings: &Findings) -> Vec<Problem> {
    let problem = |reason: &str, nodes: &[&str], what: &str, way_out: &str| Problem {
        reason: reason.into(),
        nodes: nodes.iter().take(NAMES_SHOWN).map(|node| name(node)).collect(),
        node_count: nodes.len(),
        message: message(what),
        way_out: message(&with_plugin(roster, way_out)),
    };
    let mut problems = Vec::new();

    let stored = pool.status.condition(DEGRADED).filter(|it| it.observed_generation == Some(pool.generation));
    let said = |start: &str| stored?.message.split(". ").find_map(|sentence| sentence.strip_prefix(start));
    if let Some(error) = pool.settings.as_ref().err().map(String::as_str).or_else(|| said("The spec is invalid: ")) {
        let way_out = format!("correct it with `kubectl edit rolloutpool {}`, or create what it names", pool.name);
        problems.push(problem(INVALID_SPEC, &[], error, &way_out));
    }
    if let Some(error) = said("spec.image.ref: ") {
        problems.push(problem(TAG_ERROR, &[], error, "check the tag, the registry and spec.pullSecretRef"));
    }

    let mut by_reason: BTreeMap<&Reason, Vec<&health::Problem>> = BTreeMap::new();
    findings.problems.iter().for_each(|it| by_reason.entry(&it.reason).or_default().push(it));
    let mut groups: Vec<_> = by_reason.into_values().collect();
    groups.sort_by_key(|alike| !alike.iter().any(|it| it.counts));
    for alike in groups.iter().take(MOST_REASONS) {
        let (fault, nodes) = (Fault::of(alike[0]), Vec::from_iter(alike.iter().map(|it| it.node)));
        problems.push(problem(&fault.reason, &nodes, &fault.message, &advice::way_out(&pool.name, alike)));
    }

    let silent = findings.of(roster).filter(|(_, is)| *is == Standing::Silent);
    let silent: Vec<&str> = silent.map(|(member, _)| member.node.name.as_str()).collect();
    if let Some(first) = silent.first() {
        let way_out = format!(
            "install and start the agent, and run `bootc-rollout doctor` on the host; or give the node up with {}",
            advice::exclude(first)
        );
        problems.push(problem("AgentNotReporting", &silent, "no agent has reported from this boot", &way_out));
    }
    let is_behind = |is: Standing| matches!(is, Standing::Pending | Standing::In(_) | Standing::NotReady);
    let down = findings.of(roster).filter(|(it, is)| is_behind(*is) && it.slot.is_none() && !it.node.ready);
    let down: Vec<&str> = down.map(|(member, _)| member.node.name.as_str()).collect();
    if let Some(first) = down.first() {
        let way_out = format!("repair the node, or give it up with {}", advice::exclude(first));
        problems.push(problem("NodeNotReady", &down, "NotReady, and not yet counted as updated", &way_out));
    }
    for (other, nodes) in &roster.overlaps {
        let (nodes, what) = (Vec::from_iter(nodes.iter().copied()), format!("also selected by pool {other}"));
        problems.push(problem("NodeConflict", &nodes, &what, "change the nodeSelector of one of the pools"));
    }
    problems
}

/// A pool's status names commands that need only kubectl. This puts the plugin's shorter ones in their place.
pub fn with_plugin(roster: &Roster, text: &str) -> String {
    let shorter = |command: &str| {
        let words: Vec<&str> = command.split(' ').collect();
        let sets = |word: &str, key| word.split('=').next() == Some(key);
        match words.strip_prefix(&["kubectl", "annotate"])? {
            ["--overwrite", "rolloutpool", pool, key, ..] if sets(key, names::RETRY) => Some(format!("retry {pool}")),
            ["node", node, key] if sets(key, names::EXCLUDED) => Some(format!("release {node}")),
            // Where the holder's Node is still there, `release` would exclude it, which is more than was advised.
            ["lease", "-n", _, lease, key] if sets(key, names::RELEASE) => {
                let seat = roster.seats.iter().find(|seat| seat.slot.name == *lease && seat.node().is_none())?;
                rollout_api::settings::is_object_name(seat.holder).then(|| format!("release {}", seat.holder))
            }
            _ => None,
        }
    };
    let part = |part| shorter(part).map_or_else(|| part.into(), |command| format!("kubectl bootc-rollout {command}"));
    text.split('`').map(part).collect::<Vec<String>>().join("`")
}
