//! A pool's members and slots, as the overview shows them.

use std::collections::HashMap;

use jiff::Timestamp;
use rollout_api::{Digest, Fault, Phase, Reason};
use rollout_plan::health::{Findings, NodeState, Problem};
use rollout_plan::roster::Roster;
use rollout_plan::words::{self, LONGEST_REASON as LONGEST_WORD, plain};
use serde::Serialize;

use super::{message, name};

const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub name: String,
    pub state: NodeState,
    /// What its agent last said.
    pub phase: Option<Phase>,
    /// When that phase began, by the node's clock.
    pub since: Option<Timestamp>,
    pub ready: bool,
    pub zone: Option<String>,
    /// The start of the booted image's digest, or else the end of its reference.
    pub version: Option<String>,
    pub agent_version: Option<String>,
    pub slot: Option<String>,
    pub waiting_for: Option<String>,
    pub fault: Option<Fault>,
}

pub fn fault(problem: &Problem) -> Fault {
    let reason = Reason::Other(plain(&problem.reason.to_string(), LONGEST_WORD));
    Fault { reason, message: message(words::detail(problem)) }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::VariantArray)]
pub enum SlotState {
    Free,
    Held,
    Committed,
    Withdrawn,
    Degraded,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Slot {
    pub name: String,
    pub state: SlotState,
    pub holder: Option<String>,
    /// When the holder's current deadline began, by the coordinator's clock.
    pub since: Option<Timestamp>,
}

pub fn members(roster: &Roster, findings: &Findings) -> Vec<Node> {
    let key = roster.settings().and_then(|settings| settings.rules.topology_key.as_deref()).unwrap_or(ZONE);
    let problems: HashMap<&str, &Problem> = findings.problems.iter().map(|problem| (problem.node, problem)).collect();
    let nodes = findings.of(roster).map(|(member, state)| {
        let (node, report) = (member.node, roster.report(member.node));
        let is_current = !matches!(state, NodeState::Pending | NodeState::NotReporting);
        let current = report.filter(|_| is_current);
        Node {
            name: node.name.clone(),
            state,
            phase: report.map(|report| report.phase),
            since: current.and_then(|report| report.since),
            ready: node.ready,
            zone: node.labels.get(key).cloned(),
            version: node.report.get().and_then(|report| report.booted.as_deref()).map(version),
            agent_version: node.report.get().map(|report| plain(&report.agent_version, LONGEST_WORD)),
            slot: member.slot.map(|slot| slot.name.clone()),
            waiting_for: match state {
                NodeState::Pending => Some(words::TAKING_UP.into()),
                NodeState::NotReporting => Some("a report from its agent".into()),
                _ => current.and_then(|report| report.waiting_for.as_deref()).map(message),
            },
            fault: problems.get(node.name.as_str()).filter(|_| state == NodeState::Degraded).map(|it| fault(it)),
        }
    });
    nodes.collect()
}

fn version(reference: &str) -> String {
    match Digest::of_reference(reference) {
        Some(digest) => digest.short().trim_start_matches("sha256:").into(),
        None => plain(reference.rsplit('/').next().unwrap_or_default(), LONGEST_WORD / 2),
    }
}

/// Those that are held, then those on offer. Used ones are only a record.
pub fn slots(roster: &Roster) -> Vec<Slot> {
    let live = roster.slots().filter(|slot| slot.is_held() || !slot.is_withdrawn());
    let slots = live.map(|slot| Slot {
        name: slot.name.clone(),
        state: match &slot.holder {
            None => SlotState::Free,
            Some(_) if slot.degraded.is_some() => SlotState::Degraded,
            Some(_) if slot.committed.is_some() => SlotState::Committed,
            Some(_) if slot.is_withdrawn() => SlotState::Withdrawn,
            Some(_) => SlotState::Held,
        },
        holder: slot.holder.as_ref().map(|holder| name(&holder.name)),
        since: slot.clock.map(|clock| clock.since),
    });
    slots.collect()
}
