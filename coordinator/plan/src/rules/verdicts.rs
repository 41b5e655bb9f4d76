//! What the verdict on an image asks of the offer, short of a halt.

use std::time::Duration;

use rollout_api::report::WaitReason;
use rollout_api::{Digest, Reason, Report};

use super::{Facts, Offer};
use crate::Plan;
use crate::health::NodeState;
use crate::roster::Member;
use crate::wait::Wait;

/// For how long the others wait for the failed nodes to take up an undo.
const HEAD_START: Duration = Duration::from_secs(60);

pub fn narrow<'a>(facts: Facts<'_, 'a>, offer: &mut Offer<'a>, plan: &mut Plan) {
    if offer.closed.is_none() {
        no_verdicts(facts, offer);
        suspects(facts, offer);
        old_agents(facts, offer);
        failed_first(facts, offer, plan);
    }
}

/// An image can break what the old one needs too, in `/var`. So nodes without a verdict hold the others as a halt would.
fn no_verdicts<'a>(Facts { roster, findings, .. }: Facts<'_, 'a>, offer: &mut Offer<'a>) {
    let is_out = |name| roster.node(name).is_some_and(|node| node.unschedulable || !node.ready);
    let unwell = findings.problems.iter().filter(|it| it.reason == Reason::NoVerdict && is_out(it.node));
    let unwell = Vec::from_iter(unwell.map(|it| it.node));
    if !unwell.is_empty() && roster.halts(unwell.len() + findings.problems.iter().filter(|it| it.counts).count()) {
        offer.hold_back(Wait::NoVerdict(unwell));
    }
}

/// A large pool always has some, so there they hold it only if they could take it past its `failureRate`.
fn suspects<'a>(Facts { roster, findings, settings, .. }: Facts<'_, 'a>, offer: &mut Offer<'a>) {
    let Some(first) = findings.open.iter().min_by_key(|it| !it.is_compared) else { return };
    let failed = findings.problems.iter().filter(|it| it.counts).count();
    if !findings.is_all_updated() && !settings.rules.tolerates(failed + findings.open.len(), roster.turns()) {
        offer.held_back |= first.is_compared;
        offer.undecided |= !first.is_compared;
        offer.waits.push(Wait::Suspect(first.node, &first.suspect.message));
    }
}

fn old_agents<'a>(Facts { roster, findings, pool, settings, .. }: Facts<'_, 'a>, offer: &mut Offer<'a>) {
    if roster.seats.iter().filter(|seat| seat.slot.counts_against(pool)).count() >= settings.failure_threshold {
        let behind = findings.of(roster).filter(|(_, is)| is.is_behind()).map(|(member, _)| member.node);
        let old = behind.filter(|node| roster.report(node).is_some_and(|report| report.level == 0));
        let old: Vec<&str> = old.map(|node| node.name.as_str()).collect();
        offer.waits.extend((!old.is_empty()).then_some(Wait::OldAgents(old)));
    }
}

/// On the way back, a node that has failed gets a slot of its own, and no other node gets one before.
fn failed_first<'a>(
    Facts { roster, findings, ledger, pool, now, .. }: Facts<'_, 'a>,
    offer: &mut Offer<'a>,
    plan: &mut Plan,
) {
    let Some(undone) = pool.undone().filter(|_| offer.again.is_none()) else { return };
    let failures = ledger.suspect(undone.from.parse::<Digest>().ok().as_ref()).into_iter().flat_map(|it| &it.failures);
    let is_due = |at: &usize| findings.states[*at] != NodeState::UpToDate && roster.members[*at].slot.is_none();
    let failed = failures.filter_map(|it| roster.position(&it.node)).filter(is_due).map(|at| &roster.members[at]);
    let failed: Vec<&Member> = failed.filter(|it| it.node.ready && !roster.misses_undo(it.node)).collect();
    let waits = |it: &&&Member<'a>| roster.report(it.node).and_then(Report::waits) == Some(WaitReason::FreeSlot);
    let until = undone.since.0 + HEAD_START;
    if let Some(next) = failed.iter().filter(waits).find(|it| roster.is_staged(it.node)) {
        (offer.again, offer.terms.node, offer.turns) = (Some(next.node), Some(next.node.name.clone()), 1);
    } else if !failed.is_empty() && (undone.since.0..until).contains(&now) {
        offer.held_back = true;
        plan.wake_at(until);
    }
}
