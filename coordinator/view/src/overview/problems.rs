//! What is wrong in a pool, each thing with its way out.

use rollout_plan::Assessment;
use rollout_plan::wait::Wait;
use rollout_plan::words::{self, NAMES_SHOWN, Words};
use serde::Serialize;

use super::{fault, message, name};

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

pub fn of<'a>(assessment: &'a Assessment<'a>, words: Words<'a>) -> Vec<Problem> {
    let mut waits = assessment.degraded(words.pool).why;
    waits.extend(assessment.absentees());
    waits.sort_by_key(|wait| match wait {
        Wait::Invalid(_) | Wait::TagError(..) => 0,
        Wait::Faults(alike) if alike.iter().any(|it| it.counts) => 1,
        Wait::Faults(_) => 2,
        Wait::Overlap(..) => 4,
        _ => 3,
    });
    let mut reasons = 0..MOST_REASONS;
    waits.retain(|wait| !matches!(wait, Wait::Faults(_)) || reasons.next().is_some());
    waits.iter().filter_map(|wait| problem(wait, words)).collect()
}

fn problem<'a>(wait: &Wait<'a>, words: Words<'a>) -> Option<Problem> {
    let make = |reason: &str, nodes: &[&str], what: &str, way_out: &str| Problem {
        reason: reason.into(),
        nodes: nodes.iter().take(NAMES_SHOWN).map(|node| name(node)).collect(),
        node_count: nodes.len(),
        message: message(what),
        way_out: message(way_out),
    };
    let (reason, remedy) = (wait.reason(), words.way_out(wait));
    Some(match wait {
        Wait::Invalid(error) => {
            let edit = format!("`kubectl edit rolloutpool {}`", words.pool.name);
            make(reason, &[], error, &format!("correct it with {edit}, or create what it names"))
        }
        Wait::TagError(image, error) => {
            make(reason, &[], &words.tag_error(image, error), "check the tag, the registry and spec.pullSecretRef")
        }
        Wait::Faults(alike) => {
            let fault = fault(alike.first()?);
            make(&fault.reason.to_string(), &words::nodes(alike), &fault.message, &remedy?)
        }
        Wait::Silent(nodes) => {
            let start = "install and start the agent, and run `bootc-rollout doctor` on the host";
            let way_out = format!("{start}; or give the node up with {}", words.exclude(nodes.first()?));
            make(reason, nodes, "no agent has reported from this boot", &way_out)
        }
        Wait::Down(nodes) => make("NodeNotReady", nodes, "NotReady, and not yet counted as updated", &remedy?),
        Wait::Overlap(other, nodes) => make(
            reason,
            nodes,
            &format!("also selected by pool {other}"),
            "change the nodeSelector of one of the pools",
        ),
        _ => return None,
    })
}
