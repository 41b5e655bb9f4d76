//! Where a pool stands. The stored status is believed only as far as the Nodes and slots bear it out.

use rollout_api::status::{HALTED, INVALID_SPEC, MESSAGE_LIMIT, PAUSED, UP_TO_DATE, WINDOW_CLOSED};
use rollout_api::{Pool, Retry};
use serde::Serialize;

use super::problems::with_plugin;
use super::{Node, NodeState, plain};
use crate::health::{Findings, Problem};
use crate::roster::Roster;

const BEHIND: &str = "WaitingForCoordinator";
const SLOTS_DEGRADED: &str = "SlotsDegraded";
/// How the sentences start that the overview has as problems.
const SAID_ELSEWHERE: [&str; 4] =
    ["AgentNotReporting on", "NotReady and not yet", "Only degraded nodes", "Nothing reboots until the spec"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Outcome {
    Done,
    /// Moving, or waiting for something that may well come.
    UnderWay,
    /// Halted, invalid, or with a degraded holder in every slot. It takes a person.
    Stuck,
}

pub struct State {
    pub reason: String,
    pub outcome: Outcome,
    pub why: Vec<String>,
    pub next: Vec<String>,
}

pub fn of(roster: &Roster, pool: &Pool, findings: &Findings, nodes: &[Node]) -> State {
    let behind = |what: &str| State {
        reason: BEHIND.into(),
        outcome: Outcome::UnderWay,
        why: vec![format!("The coordinator has not caught up with {what}")],
        next: Vec::new(),
    };
    let Some(stored) = pool.status.condition(UP_TO_DATE).filter(|it| it.observed_generation == Some(pool.generation))
    else {
        return behind(&format!("generation {} of this pool", pool.generation));
    };
    let (reason, is_paused) = (stored.reason.as_str(), roster.settings().is_some_and(|settings| settings.paused));
    let outcome = match reason {
        _ if stored.status == "True" && findings.is_all_updated() => Outcome::Done,
        _ if stored.status == "True" => return behind("the pool's nodes"),
        HALTED | SLOTS_DEGRADED if is_retry_pending(roster, pool) => return behind("a retry"),
        HALTED if !findings.halted => return behind("the end of the halt"),
        PAUSED if !is_paused => return behind("the end of the pause"),
        HALTED | INVALID_SPEC => Outcome::Stuck,
        SLOTS_DEGRADED if findings.problems.iter().filter(|it| holds_on(it)).count() >= roster.allowed() => {
            Outcome::Stuck
        }
        _ => Outcome::UnderWay,
    };
    let why = sentences(roster, &stored.message);
    let next = next_steps(pool, reason, &why, nodes);
    State { reason: super::name(reason), outcome, why, next }
}

/// A holder reports its old fault for a moment after a new image or a retry has answered it.
fn holds_on(problem: &Problem) -> bool {
    problem.slot.is_some_and(|slot| problem.counts || problem.is_down || slot.is_unreadable())
}

fn is_retry_pending(roster: &Roster, pool: &Pool) -> bool {
    let mut marks = roster.seats.iter().filter_map(|seat| Some((seat.node()?, seat.slot.degraded.as_ref()?)));
    marks.any(|(node, mark)| Retry::of(pool, node).asked_since(&mark.retry))
}

/// The condition's message, without what the overview knows better: the counts, and what single nodes wait for.
fn sentences(roster: &Roster, message: &str) -> Vec<String> {
    let is_count = |it: &&str| it.starts_with(|c: char| c.is_ascii_digit());
    let is_of_node = |it: &str| it.split_once(" waits for ").is_some_and(|(who, _)| !who.contains(' '));
    let sentences = message.split(". ").skip_while(is_count).take_while(|it| !is_of_node(it));
    let sentences = sentences.filter(|it| !SAID_ELSEWHERE.iter().any(|start| it.starts_with(start)));
    sentences.map(|it| plain(&with_plugin(roster, it), MESSAGE_LIMIT)).collect()
}

fn next_steps(pool: &Pool, reason: &str, why: &[String], nodes: &[Node]) -> Vec<String> {
    let command = |verb: &str| format!("`kubectl bootc-rollout {verb} {}`", pool.name);
    let can_expedite = pool.digest().is_some();
    let can_undo = can_expedite && pool.status.deployed_digest.is_some();
    let of_pool = match reason {
        HALTED | SLOTS_DEGRADED if can_undo => {
            Some(format!("To go back to the last good image, use {}", command("undo")))
        }
        PAUSED if pool.paused_by_annotation => Some(format!("Go on with {}", command("resume"))),
        PAUSED => Some("To go on, set spec.rollout.paused to false".into()),
        WINDOW_CLOSED if can_expedite => Some(format!("Wait for the window, or skip it with {}", command("expedite"))),
        WINDOW_CLOSED => Some("Wait for the window, or change spec.rollout.windows".into()),
        "WaitingForStep" if can_expedite && why.iter().any(|it| it.contains(" pauses until ")) => {
            Some(format!("Wait, or skip the pause with {}", command("expedite")))
        }
        "GateClosed" => Some("Clear what the gate's query finds, or change spec.rollout.gates".into()),
        "WaitingForDependency" => Some("See the other pool with `kubectl bootc-rollout status`".into()),
        "NoSlots" => Some("To go on, raise spec.rollout.maxUnavailable".into()),
        _ => None,
    };
    let waits_for = |node: &Node, words: &[&str]| {
        node.waiting_for.as_ref().is_some_and(|it| words.iter().any(|word| it.contains(word)))
    };
    let refused = nodes.iter().find(|it| it.state == NodeState::Draining && waits_for(it, &["the eviction of pod"]));
    let refused = refused.map(|Node { name, .. }| {
        format!("An eviction on {name} is refused; if that lasts, scale the pod's workload up or relax its budget")
    });
    let blocked = nodes.iter().find(|it| waits_for(it, &["blockingPodSelectors", " is Block)", "waitForPodSelectors"]));
    let blocked = blocked.map(|Node { name, .. }| format!("A pod holds {name} up; let it finish, or delete it"));
    [of_pool, refused, blocked].into_iter().flatten().collect()
}
