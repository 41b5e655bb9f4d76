//! What becomes of a held slot. Time alone never takes it from its holder.

use jiff::Timestamp;
use rollout_api::slot::{LENT, State, Terms};
use rollout_api::status::WAITING_FOR_WORKLOADS;
use rollout_api::{NodeView, Reason, Retry, Slot};

use crate::kind::{self, Kind, Purpose};
use crate::reoffer::Reoffers;
use crate::roster::Held;
use crate::rules::Closure;
use crate::{Assessment, Change, Plan, deadline};

const MOST_FAILURES_ELSEWHERE: usize = 16;

/// Plans at most one write for each held slot. Holders that have failed come before any node without
/// a slot, so this returns how many turns of the current step they leave for those.
pub fn plan(assessment: &Assessment, now: Timestamp, plan: &mut Plan) -> Option<usize> {
    let mut reoffers = Reoffers::new(assessment);
    // If the reoffers do not go round, the control plane gets one first, and then a Ready node.
    let roster = &assessment.roster;
    let mut all = Vec::from_iter(roster.held.iter().chain(&roster.held_by_new_nodes));
    all.sort_by_key(|held| !held.node().is_some_and(|node| node.ready));
    all.sort_by_key(|held| !held.slot.is_control_plane());
    for held in all {
        plan_one(assessment, held, &mut reoffers, now, plan);
    }
    reoffers.turns_left
}

fn plan_one<'a>(
    assessment: &Assessment<'a>,
    held: &Held<'a>,
    reoffers: &mut Reoffers<'_, 'a>,
    now: Timestamp,
    plan: &mut Plan,
) {
    let (roster, slot) = (&assessment.roster, held.slot);
    let withdrawal = reason_to_withdraw(assessment, held);
    let premise = || {
        roster
            .premise()
            .and_node(held.holder, held.node_of_that_name)
    };
    // The mark may be all that shows a failure, so it stays until the ledger has that.
    if slot.state() == State::Degraded && !assessment.is_ledger_stored {
        return withdraw(slot, withdrawal, plan);
    }
    if roster.is_reclaimable(held) {
        return plan.update_if(
            premise(),
            slot.released().withdrawn_for("Reclaimed"),
            Change::Reclaimed,
        );
    }
    let Some(node) = held.node() else {
        if slot.state() == State::Degraded {
            return withdraw(slot, withdrawal, plan);
        }
        return plan.update_if(
            premise(),
            slot.degraded_by(Reason::NodeDeleted, Retry::default()),
            Change::HolderGone,
        );
    };
    if is_to_give_way(assessment, held) {
        return lend(slot, plan);
    }
    if let Some(again) = reoffers.offer(held, node, withdrawal) {
        let premise = assessment
            .premise_of_turns()
            .and_node(held.holder, held.node_of_that_name);
        return plan.update_if(premise, again, Change::OfferedAgain);
    }
    if is_to_lend(assessment, held) {
        return lend(slot, plan);
    }
    // Of the writes that are left, the one that stops a reboot comes first.
    if withdrawal.is_some() && slot.withdrawn.is_none() {
        return withdraw(slot, withdrawal, plan);
    }
    if let Some(ticket) = made_ticket(assessment, slot, node) {
        return plan.update(ticket, Change::MadeTicket);
    }
    if let Some(marked) = with_failures_elsewhere(assessment, slot) {
        return plan.update(marked, Change::ToldOfOthers);
    }
    let trial = roster
        .pool
        .and_then(|pool| assessment.ledger.verdict(pool)?.trial.as_ref());
    deadline::plan(roster, held, node, trial, now, plan);
}

/// The holder gives the slot up itself, as only it knows for sure that it is in service.
fn lend(slot: &Slot, plan: &mut Plan) {
    if slot.withdrawn.as_deref() != Some(LENT) {
        plan.update(slot.withdrawn_for(LENT), Change::Lent);
    }
}

/// A worker whose failure no longer stands must not drain while others still run the image that failed.
fn is_to_give_way<'a>(Assessment { roster, offer, .. }: &Assessment<'a>, held: &Held<'a>) -> bool {
    !offer.queue.on_doubted_image.is_empty()
        && !held.slot.is_control_plane()
        && roster.can_lend(held)
        && (held.slot.is_standing_by() || !roster.is_still_asked(held.slot))
}

fn is_to_lend(Assessment { roster, ledger, .. }: &Assessment, held: &Held) -> bool {
    let verdict = roster.pool.and_then(|pool| ledger.verdict(pool));
    roster.can_lend(held)
        && held.slot.withdrawn.as_deref() != Some(LENT)
        && verdict.is_some_and(|verdict| verdict.lenders.iter().any(|name| name == held.holder))
}

/// A holder sees only its own node. This tells it what has failed on others since its commit.
fn with_failures_elsewhere(Assessment { findings, .. }: &Assessment, slot: &Slot) -> Option<Slot> {
    let room = MOST_FAILURES_ELSEWHERE.saturating_sub(slot.fails_elsewhere.len());
    let is_new = |name: &&String| !slot.fails_elsewhere.contains(name) && !name.contains(',');
    let new = Vec::from_iter(
        findings
            .glance
            .fails_elsewhere
            .iter()
            .filter(is_new)
            .take(room)
            .cloned(),
    );
    if slot.state() != State::Committed || new.is_empty() {
        return None;
    }
    Some(Slot {
        fails_elsewhere: [slot.fails_elsewhere.clone(), new].concat(),
        ..slot.clone()
    })
}

/// Why the holder must start no reboot that it has not committed to. It becomes the mark on the slot.
fn reason_to_withdraw(Assessment { offer, .. }: &Assessment, held: &Held) -> Option<&'static str> {
    if held.slot.is_outside_budget() {
        offer.closed_to_new_nodes.as_ref().map(Closure::mark)
    } else if let Some(closure) = &offer.closed {
        Some(closure.mark())
    } else if held.slot.terms.trial != offer.terms.trial {
        Some(WAITING_FOR_WORKLOADS)
    } else if held.slot.is_control_plane() && offer.control_plane.health.is_needed(held.holder) {
        Some("ControlPlaneNotReady")
    } else if offer.capacity.is_overfull && held.slot.committed.is_none() && !held.slot.reoffered {
        Some("OverBudget")
    } else {
        None
    }
}

fn withdraw(slot: &Slot, reason: Option<&str>, plan: &mut Plan) {
    if let Some(reason) = reason
        && slot.withdrawn.is_none()
    {
        plan.update(slot.withdrawn_for(reason), Change::Withdrawn);
    }
}

/// An open slot comes free at its release, with no look from the coordinator. If the pool has come to
/// need tickets since the take, this is the slot as a ticket.
fn made_ticket(
    Assessment { roster, offer, .. }: &Assessment,
    slot: &Slot,
    holder: &NodeView,
) -> Option<Slot> {
    if slot.is_ticket() || kind::of(roster, offer, Purpose::HeldBy(holder)) == Kind::Open {
        return None;
    }
    let terms = Terms {
        shared_limit: offer.terms.shared_limit.clone(),
        ..slot.terms.as_ticket_for(&holder.name)
    };
    Some(Slot {
        terms,
        ..slot.clone()
    })
}
