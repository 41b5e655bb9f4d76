//! `gates`: each slot is offered on a recent answer, and no answer means no.

use std::time::Duration;

use super::{Facts, Ruling};
use crate::Plan;
use crate::lookups::{self, Question, Stamp, VALID_FOR};
use crate::wait::Wait;

const INTERVAL: Duration = Duration::from_secs(5);

/// `is_closed` says that another rule lets no node go anyway.
pub fn rulings<'a>(facts: Facts<'_, 'a>, is_closed: bool, plan: &mut Plan) -> Vec<Ruling<'a>> {
    let Facts {
        roster,
        findings,
        ledger,
        pool,
        now,
        ..
    } = facts;
    if pool.gates().is_empty() {
        return Vec::new();
    }
    // What the gates said while the last node was still on its way out says nothing about the next one.
    let last_release = ledger.last_release.unwrap_or(0);
    let last_asked = lookups::current(pool, &roster.answers.gates).map(|(stamp, _)| stamp);
    let asked_since_release = last_asked.filter(|stamp| stamp.after >= last_release);
    let is_needed = !is_closed && !findings.is_all_updated();
    // After the clock is set back, an old answer would count again when its time comes round.
    let is_from_the_future = last_asked.is_some_and(|stamp| stamp.at > now);
    if is_needed || is_from_the_future || ledger.heeds_gates(pool, now) {
        let question = Question::Gates(pool.gates().to_vec());
        plan.ask(
            pool,
            Stamp::new(pool, now, last_release),
            asked_since_release,
            INTERVAL,
            question,
        );
    }
    if !is_needed {
        return Vec::new();
    }
    let Some((stamp, closed)) = lookups::recent(pool, &roster.answers.gates, now) else {
        return vec![Ruling::Hold(Wait::GateAnswer)];
    };
    plan.wake_at(stamp.at + VALID_FOR);
    let mut rulings = Vec::from_iter(
        closed
            .iter()
            .map(|gate| Ruling::Hold(Wait::Gate(&gate.why))),
    );
    if asked_since_release.is_none() {
        rulings.push(Ruling::Undecided(None));
    }
    rulings
}
