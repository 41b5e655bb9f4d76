//! Which nodes have had a turn in the steps of the current revision.
//!
//! A turn shows on its ticket while that is held. Once the ticket has ended, the turn is entered
//! here, and only then is the Lease deleted. So every turn is in one of the two places.

use rollout_api::{Pool, Report, Revision};
use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::Premise;
use crate::roster::Roster;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turns {
    /// A pool that is made anew begins its steps anew, and so does each revision.
    pool_uid: String,
    revision: Revision,
    spent: Vec<Turn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub node: String,
    /// That of its ticket, if the ticket had one. See [`ticket_name`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<usize>,
}

/// The tickets of a step are numbered, so that two coordinators which both give out the last turn
/// create the same Lease, and only one of them succeeds.
pub fn ticket_name(pool: &Pool, revision: &Revision, number: usize) -> String {
    format!("{}{number}", prefix(pool, revision))
}

/// The number of the step's ticket of this name.
pub fn ticket_number(pool: &Pool, name: &str) -> Option<usize> {
    name.strip_prefix(&prefix(pool, pool.revision()?))?
        .parse()
        .ok()
}

fn prefix(pool: &Pool, revision: &Revision) -> String {
    format!("{}-step-{}-", pool.name, revision.fingerprint())
}

impl Turns {
    fn new(pool: &Pool, revision: &Revision, spent: Vec<Turn>) -> Self {
        Self {
            pool_uid: pool.uid.clone(),
            revision: revision.clone(),
            spent,
        }
    }

    fn are_of(&self, pool: &Pool) -> bool {
        self.pool_uid == pool.uid && Some(&self.revision) == pool.revision()
    }

    /// For whoever has no ledger: the members that say they have passed Verify on the revision or have
    /// failed, and the nodes that the status names as gone.
    pub(super) fn from_reports(roster: &Roster, pool: &Pool) -> Option<Self> {
        let revision = pool.revision().filter(|_| pool.step().is_some())?;
        let (current, earlier) = pool
            .status
            .history
            .split_first()
            .filter(|(current, _)| current.is_of(revision))?;
        // If the pool has had this revision before, only a node's clock tells which rollout it passed in.
        let is_repeated = earlier.iter().any(|rollout| rollout.is_of(revision));
        let has_had_turn = |report: &Report| {
            let is_recent = !is_repeated || report.verified_at >= Some(current.started_at.0);
            let has_failed = revision
                .digest
                .as_ref()
                .is_some_and(|digest| report.failed.contains(digest));
            has_failed || (report.verified.as_ref() == Some(revision) && is_recent)
        };
        let members = roster.members.iter().filter(|member| {
            member.slot.is_none() && roster.report(member.node).is_some_and(has_had_turn)
        });
        let names = members
            .map(|member| member.node.name.clone())
            .chain(pool.steps()?.gone);
        let spent = Vec::from_iter(names.map(|node| Turn { node, number: None }));
        (!spent.is_empty()).then(|| Self::new(pool, revision, spent))
    }
}

impl Ledger {
    /// The turns in the steps of the pool's current revision.
    pub fn turns(&self, pool: &Pool) -> &[Turn] {
        self.turns
            .as_ref()
            .filter(|turns| turns.are_of(pool))
            .map_or(&[], |turns| &turns.spent)
    }

    /// To forget a turn frees the way, and a cache that is behind can make a turn seem to have lapsed.
    /// So this returns what has to be confirmed before the ledger is written.
    pub(super) fn follow_turns(
        &mut self,
        roster: &Roster,
        pool: &Pool,
        revision: &Revision,
        is_retry: bool,
    ) -> Vec<Premise> {
        let mut premises = Vec::new();
        // A premise is confirmed against the stored pool. That has a new revision only once its status is
        // written, which in turn waits for the ledger.
        let is_in_history = *revision == Revision::default()
            || pool
                .status
                .history
                .first()
                .is_some_and(|rollout| rollout.is_of(revision));
        if is_in_history
            && !roster.has_new_revision
            && let Some(turns) = &mut self.turns
        {
            let are_steps_over = pool.steps().is_none_or(|steps| steps.finished);
            if are_steps_over || !turns.are_of(pool) {
                self.turns = None;
                premises.push(roster.premise());
            } else {
                premises = forget_lapsed(&mut turns.spent, roster, is_retry);
            }
        }
        let mut spent = self.turns(pool).to_vec();
        if pool.step().is_some() {
            enter_ended(&mut spent, roster, pool);
        }
        if !spent.is_empty() {
            self.turns = Some(Turns::new(pool, revision, spent));
        }
        premises
    }
}

/// The turn of an excluded node goes to another. After a retry, so does that of a node which has left.
fn forget_lapsed(spent: &mut Vec<Turn>, roster: &Roster, is_retry: bool) -> Vec<Premise> {
    let mut premises = Vec::new();
    spent.retain(|turn| {
        let is_on_a_lease = || {
            roster
                .slots()
                .any(|slot| roster.turn_spent_in(slot) == Some(&turn.node))
        };
        if let Some(node) = roster
            .excluded_node(&turn.node)
            .filter(|_| !is_on_a_lease())
        {
            premises.push(roster.premise().and_node(&node.name, Some(node)));
            return false;
        }
        !(is_retry && roster.node(&turn.node).is_none())
    });
    premises
}

fn enter_ended(spent: &mut Vec<Turn>, roster: &Roster, pool: &Pool) {
    for slot in &roster.free {
        if let Some(node) = roster.turn_spent_in(slot)
            && spent.iter().all(|turn| turn.node != node)
        {
            spent.push(Turn {
                node: node.into(),
                number: ticket_number(pool, &slot.name),
            });
        }
    }
}
