//! The ledger's verdict: when a new one begins, and what it means for the history.

use jiff::Timestamp;
use rollout_api::status::{Effect, Stage};
use rollout_api::{Digest, Pool};

use super::Ledger;
use crate::health::{Findings, Glance};
use crate::roster::Roster;
use crate::verdict::{Facts, Progress, Verdict};
use crate::{Cluster, Plan};

impl Ledger {
    /// The verdict on the pool's target. The way back has none.
    pub fn verdict(&self, pool: &Pool) -> Option<&Verdict> {
        let digest = pool.digest().filter(|_| pool.undone().is_none())?;
        self.verdict
            .as_ref()
            .filter(|verdict| verdict.digest == *digest)
    }

    /// The last verdict. During an undo, it is that on the image which the pool has left.
    pub fn last_verdict(&self) -> Option<&Verdict> {
        self.verdict.as_ref()
    }

    /// Whether the last probation has ended with no doubt, or the image has needed none.
    pub fn is_judged(&self, pool: &Pool) -> bool {
        self.verdict(pool)
            .is_none_or(|verdict| !verdict.is_pending())
    }

    /// Unlike [`Ledger::is_judged`], this is false for an image that has needed no verdict.
    pub(crate) fn has_passed_probation(&self, pool: &Pool) -> bool {
        self.verdict(pool)
            .is_some_and(|verdict| verdict.progress == Progress::Judged)
    }

    /// Whether the pool last left this image with a doubt open.
    pub(crate) fn was_left_in_doubt(&self, digest: &Digest) -> bool {
        let mut rollouts = self.history.iter();
        let last = rollouts.find(|rollout| rollout.digest == Some(digest.to_string()));
        last.is_some_and(|rollout| rollout.in_doubt)
    }

    /// A retry accepts how things stand.
    pub(super) fn start_verdict_anew(&mut self, roster: &Roster, pool: &Pool) {
        if let (Some(digest), None) = (pool.digest(), pool.undone()) {
            self.verdict = Some(Verdict::after(self.verdict.take(), digest, roster));
        }
    }

    /// Comes after [`Ledger::follow`].
    pub(crate) fn follow_verdict(
        &mut self,
        cluster: &Cluster,
        roster: &Roster,
        findings: &Findings,
        now: Timestamp,
        plan: &mut Plan,
    ) -> Glance {
        let (Some(pool), Some(settings)) = (roster.pool, roster.settings()) else {
            return Glance::default();
        };
        if let (Some(verdict), Some(_)) = (&mut self.verdict, pool.undone()) {
            verdict.set_aside();
        }
        if self.is_ahead_of(pool) || pool.revision().is_none() || pool.undone().is_some() {
            plan.wants_pods |= self
                .verdict(pool)
                .is_some_and(|verdict| verdict.progress == Progress::Begun);
            return Glance::default();
        }
        let Some(digest) = pool.digest() else {
            self.verdict = None;
            return Glance::default();
        };
        let mut verdict = match self.verdict.take() {
            Some(verdict) if verdict.digest == *digest => verdict,
            last => Verdict::after(last, digest, roster),
        };
        let earlier = self.history.iter().filter(|rollout| rollout.in_doubt);
        let left_in_doubt =
            Vec::from_iter(earlier.filter_map(|rollout| super::parse(&rollout.digest)));
        let failed = Vec::from_iter(
            self.failures_on(Some(digest))
                .iter()
                .map(|failure| failure.node.as_str()),
        );
        let facts = Facts {
            roster,
            findings,
            settings,
            pods: cluster.pods,
            nodes: &cluster.nodes,
            began: self
                .history
                .first()
                .map_or(now, |rollout| rollout.started_at.0),
            failed: &failed,
            is_contested: self.is_halted(Some(digest)) || self.is_a_gate_firing(),
            left_in_doubt: &left_in_doubt,
            has_missed_call: &|node| self.missed_call(node).is_some(),
            now,
        };
        let glance = verdict.follow(facts, plan);
        if let Some(rollout) = self.history.first_mut() {
            // One conviction may be short of a halt, and still makes the image no way back.
            let is_convicted = verdict.doubts().any(|doubt| doubt.stage == Stage::Proven);
            rollout.in_doubt = verdict.effect() != Effect::None || is_convicted;
        }
        self.verdict = Some(verdict);
        glance
    }
}
