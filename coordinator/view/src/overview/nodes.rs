//! A pool's members and slots, as the overview shows them.

use std::collections::HashMap;

use jiff::Timestamp;
use rollout_api::report::LastFailure;
use rollout_api::text::plain;
use rollout_api::{Fault, Phase, Reason, names};
use rollout_plan::health::{Findings, NodeState, Problem};
use rollout_plan::roster::Roster;
use rollout_plan::versions;
use rollout_plan::words::{self, LONGEST_REASON as LONGEST_WORD, NAMES_SHOWN};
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
    /// Its version, or else the same.
    pub image_version: Option<String>,
    pub agent_version: Option<String>,
    pub slot: Option<String>,
    pub waiting_for: Option<String>,
    pub fault: Option<Fault>,
    pub last_failure: Option<Failure>,
}

/// Why a node last failed Verify. It has no line of the journal, as those can hold secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub at: Timestamp,
    pub image_version: String,
    pub fault: Fault,
    pub units: Vec<String>,
}

impl Failure {
    fn of(it: &LastFailure) -> Self {
        Self {
            at: it.at,
            image_version: plain(&it.image_version.clone().unwrap_or_else(|| it.revision.short()), LONGEST_WORD),
            fault: safe(&it.fault.reason, &it.fault.message),
            units: it.units.iter().take(NAMES_SHOWN).map(|unit| name(unit)).collect(),
        }
    }
}

/// A node that someone has set aside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LeftOut {
    pub name: String,
    /// `Excluded`, `Held`, or `Removing` under an autoscaler.
    pub kind: &'static str,
    pub why: Option<String>,
    pub image_version: Option<String>,
}

pub fn fault(problem: &Problem) -> Fault {
    safe(&problem.reason, words::detail(problem))
}

fn safe(reason: &Reason, text: &str) -> Fault {
    Fault { reason: Reason::Other(plain(&reason.to_string(), LONGEST_WORD)), message: message(text) }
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
            version: node.report.get().and_then(|report| report.booted.as_deref()).map(versions::of_reference),
            image_version: versions::of_node(node),
            last_failure: node.report.get().and_then(|report| report.last_failure.as_deref()).map(Failure::of),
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

pub fn left_out(roster: &Roster) -> Vec<LeftOut> {
    let nodes = roster.members.iter().map(|member| member.node).chain(roster.excluded.iter().copied());
    let left_out = nodes.filter_map(|node| {
        let (kind, why) = match (node.is_excluded(), node.hold(), node.removal()) {
            (true, ..) => ("Excluded", None),
            (_, Some((key, why)), _) if key == names::MANUAL_HOLD => ("Held", Some(message(why))),
            (_, Some((key, why)), _) => ("Held", Some(message(&format!("{key}={why}")))),
            (.., taint) => ("Removing", Some(message(taint?))),
        };
        Some(LeftOut { name: node.name.clone(), kind, why, image_version: versions::of_node(node) })
    });
    left_out.collect()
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
