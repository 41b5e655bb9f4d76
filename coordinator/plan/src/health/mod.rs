//! How each member is doing.

mod glance;
mod problem;
mod state;

use jiff::Timestamp;
use rollout_api::{Phase, Reason, Report, names};

pub use self::glance::Glance;
pub use self::problem::Problem;
pub use self::state::NodeState;
use crate::roster::{Member, Roster};
use crate::{Plan, grace};

#[derive(Default)]
pub struct Findings<'a> {
    /// One for each member, in the roster's order.
    pub states: Vec<NodeState>,
    /// At most one for each node.
    pub problems: Vec<Problem<'a>>,
    /// Members that are out of service in a cycle whose slot is gone.
    pub slotless: Vec<&'a str>,
    /// The revision is too new for every agent to have taken it up.
    pub(crate) is_fresh: bool,
    /// The verdict adds this, once it has looked at the pods.
    pub glance: Glance,
}

impl Findings<'_> {
    /// Each member with its state.
    pub fn of<'r, 'a>(
        &'r self,
        roster: &'r Roster<'a>,
    ) -> impl Iterator<Item = (&'r Member<'a>, NodeState)> {
        roster.members.iter().zip(self.states.iter().copied())
    }

    pub fn count(&self, state: NodeState) -> usize {
        self.states.iter().filter(|other| **other == state).count()
    }

    /// How many nodes count toward a halt.
    pub fn failed(&self) -> usize {
        self.problems
            .iter()
            .filter(|problem| problem.counts)
            .count()
    }

    /// Whether the node will not go back to the pool's target, as that would lose data.
    pub fn stays(&self, node: &str) -> bool {
        let refuses = |problem: &Problem| {
            matches!(
                problem.reason,
                Reason::DatastoreUpgraded | Reason::EtcWouldBeLost
            )
        };
        self.problems
            .iter()
            .any(|problem| problem.node == node && refuses(problem))
    }

    /// Whether every member that can take part is updated. A machine that is off cannot, whereas one
    /// that is in its reboot does. A lost holder keeps no rollout from ending.
    pub fn is_complete(&self, roster: &Roster) -> bool {
        let is_through = |(member, state): (&Member, NodeState)| {
            let is_out_of_it =
                !member.node.ready && (member.slot.is_none() || state == NodeState::Degraded);
            state == NodeState::UpToDate || is_out_of_it
        };
        roster.members.iter().any(|member| member.node.ready) && self.of(roster).all(is_through)
    }

    pub fn is_all_updated(&self) -> bool {
        self.count(NodeState::UpToDate) == self.states.len()
    }
}

pub fn examine<'a>(roster: &Roster<'a>, now: Timestamp, plan: &mut Plan) -> Findings<'a> {
    let is_fresh = grace::is_fresh(roster, now, plan);
    let mut findings = Findings {
        is_fresh,
        ..Findings::default()
    };
    for member in &roster.members {
        let node = member.node;
        let problem = problem::of_member(roster, member, now, plan).filter(|problem| {
            !(is_fresh && problem::ends_with_new_revision(roster, node, problem))
        });
        findings.states.push(match problem {
            Some(_) => NodeState::Degraded,
            None if grace::is_joining(roster, node, now, plan) => NodeState::Pending,
            None => state::of_member(roster, member),
        });
        findings.problems.extend(problem);
        if has_lost_its_slot(roster, member) {
            findings.slotless.push(&node.name);
        }
    }
    for held in &roster.held {
        findings
            .problems
            .extend(problem::of_holder_outside_pool(roster, held));
    }
    findings
}

/// Whether the member is out of service in a cycle, and holds no slot.
fn has_lost_its_slot(roster: &Roster, Member { node, slot }: &Member) -> bool {
    let is_out_of_service = |report: &Report| match report.phase {
        // A report's write is not conditional, so a late one can hide a cycle. The cordon still
        // shows the cycle.
        Phase::Staging | Phase::Staged => {
            node.unschedulable && node.annotations.contains_key(names::CORDON)
        }
        // A report that still names a slot may only lag behind the release, so then the Node must
        // be down too.
        phase => {
            phase.is_disruptive()
                && phase != Phase::Draining
                && (report.slot.is_none() || !node.ready)
        }
    };
    slot.is_none()
        && roster.report(node).is_some_and(is_out_of_service)
        && roster.held_by(&node.name).is_none()
}
