//! What is wrong in a pool, each thing with its way out.

use rollout_plan::Assessment;
use rollout_plan::wait::{Unresolved, Wait};
use rollout_plan::words::{self, NAMES_SHOWN, Told, Words};
use serde::Serialize;

use super::state::is_stalled;
use super::{fault, safe_message, safe_name};

/// The most reasons of faults that are shown. A newer agent may report reasons that this version
/// does not know, and a broken one any number of them.
const MOST_REASONS: usize = 30;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    pub reason: String,
    /// The first few nodes that have it. Empty for a problem of the pool itself.
    pub nodes: Vec<String>,
    pub node_count: usize,
    /// What is wrong, on the first of the nodes.
    pub message: String,
    pub way_out: String,
    /// The pool's stop tells of it.
    pub in_stop: bool,
}

pub fn of<'a>(
    assessment: &'a Assessment<'a>,
    words: Words<'a>,
    stop: Option<&Told>,
) -> Vec<Problem> {
    let mut waits = assessment.degraded(words.pool).why;
    waits.extend(assessment.absentees());
    if is_stalled(words.pool) {
        let all = assessment.up_to_date(words.pool).why.into_iter();
        waits.extend(all.filter(|wait| matches!(wait, Wait::Unresolved(..))));
    }
    waits.sort_by_key(Rank::of);

    let mut problems = Vec::new();
    let mut fault_reasons = 0;
    for wait in &waits {
        if matches!(wait, Wait::Faults(_)) {
            fault_reasons += 1;
            if fault_reasons > MOST_REASONS {
                continue;
            }
        }
        let in_stop = stop.is_some_and(|stop| stop.covers(words, wait));
        problems.extend(problem(wait, words, in_stop));
    }
    problems
}

/// The order in which problems are shown.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Spec,
    FaultThatCountsTowardHalt,
    Doubt,
    OtherFault,
    Other,
    Overlap,
}

impl Rank {
    fn of(wait: &Wait) -> Self {
        match wait {
            Wait::Invalid(_) | Wait::TagError(..) => Self::Spec,
            Wait::Faults(faults) if faults.iter().any(|fault| fault.counts) => {
                Self::FaultThatCountsTowardHalt
            }
            Wait::Faults(_) => Self::OtherFault,
            Wait::Unresolved(..) => Self::Doubt,
            Wait::Overlap(..) => Self::Overlap,
            _ => Self::Other,
        }
    }
}

/// `None` for a wait that is no problem.
fn problem<'a>(wait: &Wait<'a>, words: Words<'a>, in_stop: bool) -> Option<Problem> {
    let make = |reason: &str, nodes: &[&str], what: &str, way_out: &str| Problem {
        reason: reason.into(),
        nodes: nodes
            .iter()
            .take(NAMES_SHOWN)
            .map(|node| safe_name(node))
            .collect(),
        node_count: nodes.len(),
        message: safe_message(what),
        way_out: safe_message(way_out),
        in_stop,
    };
    let reason = wait.reason();
    let remedy = words.way_out(wait);
    Some(match wait {
        Wait::Invalid(error) => make(reason, &[], error, &remedy?),
        Wait::TagError(image, error) => make(
            reason,
            &[],
            &words.tag_error(image, error),
            "check the tag, the registry and spec.pullSecretRef",
        ),
        Wait::Faults(faults) => {
            let fault = fault(faults.first()?);
            make(
                &fault.reason.to_string(),
                &words::nodes(faults),
                &fault.message,
                &remedy?,
            )
        }
        // The overview's verdict has the doubt itself.
        Wait::Unresolved(doubt, why) => {
            let (nodes, what) = match why {
                Unresolved::NoTrial(node, _) => (
                    vec![node.as_str()],
                    words.wait(&Wait::Unresolved(None, why.clone())),
                ),
                Unresolved::NoAnswer => {
                    let nodes = doubt.iter().flat_map(|doubt| &doubt.nodes);
                    let what = "a trial could not settle whether the image is the cause";
                    (nodes.map(String::as_str).collect(), what.into())
                }
                Unresolved::AtLimit => {
                    (Vec::new(), words.wait(&Wait::Unresolved(None, why.clone())))
                }
            };
            make(reason, &nodes, &what, &remedy?)
        }
        Wait::Silent(nodes) => {
            let start = "install and start the agent, and run `bootc-rollout doctor` on the host";
            let way_out = format!(
                "{start}; or give the node up with {}",
                words.exclude(nodes.first()?)
            );
            make(
                reason,
                nodes,
                "no agent has reported from this boot",
                &way_out,
            )
        }
        Wait::Down(nodes) => make(
            "NodeNotReady",
            nodes,
            "NotReady, and not yet counted as updated",
            &remedy?,
        ),
        Wait::Overlap(other, nodes) => make(
            reason,
            nodes,
            &format!("also selected by pool {other}"),
            "change the nodeSelector of one of the pools",
        ),
        _ => return None,
    })
}
