//! `gates`: each slot is offered on a recent answer, and no answer means no.

use std::time::Duration;

use super::{Facts, Offer};
use crate::Plan;
use crate::lookups::{self, Question, Stamp, VALID_FOR};
use crate::wait::Wait;

const INTERVAL: Duration = Duration::from_secs(5);

pub fn narrow<'a>(facts: Facts<'_, 'a>, offer: &mut Offer<'a>, plan: &mut Plan) {
    let Facts { roster, findings, ledger, pool, now, .. } = facts;
    let gates = pool.gates();
    if gates.is_empty() {
        return;
    }
    offer.terms.single_use = true;
    // What the gates said while the last node was still on its way out says nothing about the next one.
    let after = roster.free.iter().filter(|slot| slot.is_withdrawn()).map(|slot| slot.version).max().unwrap_or(0);
    let last = lookups::current(pool, &roster.answers.gates);
    let since_release = last.map(|(stamp, _)| stamp).filter(|stamp| stamp.after >= after);
    let is_outdated = after > 0 && since_release.is_none();
    let is_needed = offer.closed.is_none() && !findings.is_all_updated();
    offer.undecided |= is_outdated;
    // After the clock is set back, an old answer would count again when its time comes round.
    if is_needed || is_outdated || ledger.heeds_gates(pool, now) || last.is_some_and(|(stamp, _)| stamp.at > now) {
        let stamp = Stamp::new(pool, now, after);
        plan.ask(pool, stamp, since_release, INTERVAL, Question::Gates(gates.to_vec()));
    }
    match lookups::recent(pool, &roster.answers.gates, now) {
        _ if !is_needed => offer.held_back = true,
        None => offer.hold_back(Wait::GateAnswer),
        Some((stamp, closed)) => {
            plan.wake_at(stamp.at + VALID_FOR);
            closed.iter().for_each(|gate| offer.hold_back(Wait::Gate(&gate.why)));
        }
    }
}
