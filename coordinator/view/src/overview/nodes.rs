//! A pool's members and slots, as the overview shows them.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use rollout_api::report::LastFailure;
use rollout_api::text::plain;
use rollout_api::{Fault, NodeView, Phase, Pool, Reason, names};
use rollout_plan::health::{Findings, NodeState, Problem};
use rollout_plan::roster::{Member, Roster};
use rollout_plan::versions;
use rollout_plan::words::{self, NAMES_SHOWN};
use serde::Serialize;

use super::{Verdict, safe_message, safe_name};

/// The label that gives a node's zone, unless the pool names another.
const ZONE: &str = "topology.kubernetes.io/zone";
/// The most characters in a reason or a version that comes from a node.
const LONGEST_WORD: usize = words::LONGEST_REASON;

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
    /// The booted image's own version, or else the same as `version`.
    pub image_version: Option<String>,
    pub agent_version: Option<String>,
    pub slot: Option<String>,
    pub waiting_for: Option<String>,
    /// An open doubt shows on it.
    pub in_doubt: bool,
    /// It goes back to the image before, or is there, to see whether things get better.
    pub on_trial: bool,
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
    fn of(failure: &LastFailure) -> Self {
        Self {
            at: failure.at,
            image_version: plain(
                &failure
                    .image_version
                    .clone()
                    .unwrap_or_else(|| failure.revision.short()),
                LONGEST_WORD,
            ),
            fault: safe_fault(&failure.fault.reason, &failure.fault.message),
            units: failure
                .units
                .iter()
                .take(NAMES_SHOWN)
                .map(|unit| safe_name(unit))
                .collect(),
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

/// A problem of a node, as a fault that is safe to show.
pub fn fault(problem: &Problem) -> Fault {
    safe_fault(&problem.reason, words::detail(problem))
}

fn safe_fault(reason: &Reason, text: &str) -> Fault {
    Fault {
        reason: Reason::Other(plain(&reason.to_string(), LONGEST_WORD)),
        message: safe_message(text),
    }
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

pub fn members(roster: &Roster, findings: &Findings, verdict: Option<&Verdict>) -> Vec<Node> {
    let problems: HashMap<&str, &Problem> = findings
        .problems
        .iter()
        .map(|problem| (problem.node, problem))
        .collect();
    let doubts = verdict.iter().flat_map(|verdict| &verdict.doubts);
    let open_doubts = doubts.filter(|doubt| doubt.open);
    let in_doubt: HashSet<&String> = open_doubts.flat_map(|doubt| &doubt.nodes).collect();
    let nodes = findings.of(roster).map(|(member, state)| {
        let problem = problems.get(member.node.name.as_str()).copied();
        Node {
            in_doubt: state != NodeState::Degraded && in_doubt.contains(&member.node.name),
            ..of_member(roster, member, state, problem)
        }
    });
    let mut nodes = Vec::from_iter(nodes);
    nodes.sort_by_cached_key(|node| in_reading_order(&node.name));
    nodes
}

/// A key that puts edge-2 before edge-10: each number in the name is padded with zeros.
fn in_reading_order(name: &str) -> Vec<u8> {
    const DIGITS: usize = 20;
    let is_same_kind = |one: &u8, other: &u8| one.is_ascii_digit() == other.is_ascii_digit();
    let mut key = Vec::new();
    for part in name.as_bytes().chunk_by(is_same_kind) {
        if part.iter().all(u8::is_ascii_digit) {
            key.resize(key.len() + DIGITS.saturating_sub(part.len()), b'0');
        }
        key.extend(part);
    }
    key
}

fn of_member<'a>(
    roster: &Roster<'a>,
    member: &Member<'a>,
    state: NodeState,
    problem: Option<&Problem>,
) -> Node {
    let node = member.node;
    let zone_label = roster
        .settings()
        .and_then(|settings| settings.rules.topology_key.as_deref())
        .unwrap_or(ZONE);
    // Whatever the agent wrote last, also if that was about another pool.
    let last_report = node.report.get();
    let report = roster.report(node);
    let current_report = if has_current_report(state) {
        report
    } else {
        None
    };
    let waiting_for = match state {
        NodeState::Pending => Some(match roster.pool.and_then(Pool::why_no_revision) {
            Some(why) => safe_message(&why),
            None => words::TAKING_UP.into(),
        }),
        NodeState::NotReporting => Some("a report from its agent".into()),
        _ => report
            .and_then(|report| report.waiting_for.as_deref())
            .map(safe_message),
    };
    Node {
        name: node.name.clone(),
        state,
        phase: report.map(|report| report.phase),
        since: current_report.and_then(|report| report.since),
        ready: node.ready,
        zone: node.labels.get(zone_label).cloned(),
        version: last_report
            .and_then(|report| report.booted.as_deref())
            .map(versions::of_reference),
        image_version: versions::of_node(node),
        last_failure: last_report
            .and_then(|report| report.last_failure.as_deref())
            .map(Failure::of),
        agent_version: last_report.map(|report| plain(&report.agent_version, LONGEST_WORD)),
        slot: member.slot.map(|slot| slot.name.clone()),
        waiting_for,
        in_doubt: false,
        // A node that has convicted the image keeps the slot of its trial.
        on_trial: state != NodeState::Degraded
            && member.slot.is_some_and(|slot| slot.terms.trial.is_some()),
        fault: if state == NodeState::Degraded {
            problem.map(fault)
        } else {
            None
        },
    }
}

/// Whether a member in this state has reported on the pool's current revision.
pub fn has_current_report(state: NodeState) -> bool {
    !matches!(state, NodeState::Pending | NodeState::NotReporting)
}

pub fn left_out(roster: &Roster) -> Vec<LeftOut> {
    let nodes = roster
        .members
        .iter()
        .map(|member| member.node)
        .chain(roster.excluded.iter().copied());
    nodes.filter_map(LeftOut::of).collect()
}

impl LeftOut {
    /// `None` if nobody has set the node aside.
    fn of(node: &NodeView) -> Option<Self> {
        let left_out = |kind, why| Self {
            name: node.name.clone(),
            kind,
            why,
            image_version: versions::of_node(node),
        };
        if node.is_excluded() {
            return Some(left_out("Excluded", None));
        }
        if let Some((key, why)) = node.hold() {
            let why = if key == names::MANUAL_HOLD {
                safe_message(why)
            } else {
                safe_message(&format!("{key}={why}"))
            };
            return Some(left_out("Held", Some(why)));
        }
        let taint = node.removal()?;
        Some(left_out("Removing", Some(safe_message(taint))))
    }
}

/// The slots that are held, then those on offer.
pub fn slots(roster: &Roster) -> Vec<Slot> {
    let live = roster
        .slots()
        .chain(roster.held_by_new_nodes.iter().map(|held| held.slot))
        .filter(|slot| slot.is_held() || !slot.is_withdrawn());
    let slots = live.map(|slot| Slot {
        name: slot.name.clone(),
        state: slot_state(slot),
        holder: slot.holder.as_ref().map(|holder| safe_name(&holder.name)),
        since: slot.clock.map(|clock| clock.since),
    });
    slots.collect()
}

fn slot_state(slot: &rollout_api::Slot) -> SlotState {
    match &slot.holder {
        None => SlotState::Free,
        Some(_) if slot.degraded.is_some() => SlotState::Degraded,
        Some(_) if slot.committed.is_some() => SlotState::Committed,
        Some(_) if slot.is_withdrawn() => SlotState::Withdrawn,
        Some(_) => SlotState::Held,
    }
}
