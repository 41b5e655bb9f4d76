//! `failAfter`: a gate that an image has closed.

use jiff::Timestamp;
use rollout_api::status::{Outcome, Rollout};
use rollout_api::{Pool, Reason};
use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::lookups;
use crate::roster::Roster;
use crate::verdict::Verdict;

/// What a gate with `failAfter` has shown in this revision. A state of a later version reads as the
/// default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// Its first answer in this revision had a series, so it says nothing about the image.
    #[default]
    ClosedBefore,
    Open,
    FiringSince(Timestamp),
}

impl Ledger {
    /// Whether a gate can still fail the target: in its rollout, and for as long as the last node's
    /// probation.
    pub(crate) fn heeds_gates(&self, pool: &Pool, now: Timestamp) -> bool {
        let (Ok(settings), Some(digest), None) = (&pool.settings, pool.digest(), pool.undone())
        else {
            return false;
        };
        let is_of_target = |rollout: &Rollout| rollout.digest == Some(digest.to_string());
        let Some(rollout) = self.history.first() else {
            return false;
        };
        if settings.rules.fail_after.is_empty()
            || !is_of_target(rollout)
            || rollout.outcome == Outcome::Halted
        {
            return false;
        }
        // An operation says nothing about an image that has had a rollout of its own.
        if let Some(previous) = self.history.get(1)
            && is_of_target(previous)
            && previous.outcome == Outcome::Completed
        {
            return false;
        }
        rollout
            .ended_at
            .as_ref()
            .is_none_or(|end| now < end.0 + settings.rules.probation)
            || self.verdict(pool).is_some_and(Verdict::is_pending)
            || self.is_a_gate_firing()
    }

    pub(super) fn is_a_gate_firing(&self) -> bool {
        self.gates
            .values()
            .any(|state| matches!(state, State::FiringSince(_)))
    }

    pub(crate) fn has_failed_gate(&self, pool: &Pool) -> bool {
        self.failures_on(pool.digest())
            .iter()
            .any(|failure| failure.reason == Reason::GateFailed)
    }

    /// Brings the state of each gate up to date, and returns the name of a gate that has failed the
    /// target.
    pub(super) fn follow_gates<'a>(
        &mut self,
        roster: &Roster<'a>,
        pool: &Pool,
        now: Timestamp,
    ) -> Option<&'a str> {
        let (stamp, closed) = lookups::recent(pool, &roster.answers.gates, now)?;
        if !self.heeds_gates(pool, now) {
            return None;
        }
        let mut verified = roster
            .members
            .iter()
            .filter_map(|member| roster.report(member.node)?.verified.as_ref());
        let is_any_updated = verified.any(|revision| revision.digest.as_ref() == pool.digest());
        let mut failed = None;
        for (name, limit) in &roster.settings()?.rules.fail_after {
            let has_series = closed
                .iter()
                .find(|gate| gate.name == *name)
                .map(|gate| gate.has_series);
            let state = match (self.gates.get(name).copied(), has_series) {
                (None, Some(false)) => continue,
                (None, Some(true)) | (Some(State::ClosedBefore), _) => State::ClosedBefore,
                (Some(State::FiringSince(since)), Some(true)) if since <= now => {
                    State::FiringSince(since)
                }
                (_, Some(true)) if is_any_updated => State::FiringSince(now),
                _ => State::Open,
            };
            if matches!(state, State::FiringSince(since) if stamp.at >= since + *limit) {
                failed = Some(name.as_str());
            }
            self.gates.insert(name.clone(), state);
        }
        failed
    }
}
