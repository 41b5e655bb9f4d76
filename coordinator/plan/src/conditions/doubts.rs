//! What the conditions say of the verdict.

use rollout_api::Pool;
use rollout_api::status::{Effect, Stage};

use crate::Assessment;
use crate::verdict::Verdict;
use crate::verdict::trials::Obstacle;
use crate::wait::{ControlPlane, Unresolved, Wait};

/// How many doubts a message tells.
const DOUBTS_SHOWN: usize = 3;

impl<'a> Assessment<'a> {
    fn verdict(&self) -> Option<&Verdict> {
        self.ledger.verdict(self.roster.pool?)
    }

    pub fn is_judged(&self) -> bool {
        self.roster
            .pool
            .is_none_or(|pool| self.ledger.is_judged(pool))
    }

    pub(crate) fn effect_of_doubts(&self) -> Effect {
        self.verdict().map_or(Effect::None, Verdict::effect)
    }

    /// The weightiest of the open doubts, after what keeps them from an end.
    pub(super) fn doubts(&self) -> Vec<Wait<'a>> {
        let open = self.verdict().into_iter().flat_map(Verdict::open_doubts);
        let mut open = open.take(DOUBTS_SHOWN).map(|doubt| Box::new(doubt.clone()));
        let first = open.next();
        let first = match self.unresolved() {
            Some(why) => Some(Wait::Unresolved(first, why)),
            None => first.map(Wait::Doubt),
        };
        first.into_iter().chain(open.map(Wait::Doubt)).collect()
    }

    /// Why only a person can end the doubts.
    fn unresolved(&self) -> Option<Unresolved<'a>> {
        let verdict = self.verdict()?;
        let lacks_quorum = self
            .offer
            .waits
            .iter()
            .any(|wait| matches!(wait, Wait::ControlPlane(ControlPlane::NoMajority(_))));
        if let Some(trial) = &verdict.trial {
            let quorum =
                Some(Obstacle::Quorum).filter(|_| lacks_quorum && self.offer.terms.trial.is_some());
            return Some(Unresolved::NoTrial(
                trial.node.clone(),
                self.offer.no_trial.or(quorum)?,
            ));
        }
        if verdict
            .doubts()
            .any(|doubt| matches!(doubt.stage, Stage::Inconclusive | Stage::Spreading))
        {
            Some(Unresolved::NoAnswer)
        } else if verdict.is_at_limit {
            Some(Unresolved::AtLimit)
        } else {
            None
        }
    }

    /// For the condition `Degraded`: the doubt that has not passed by itself.
    pub(super) fn lasting_doubt(&self) -> Option<Wait<'a>> {
        let verdict = self.verdict()?;
        let lasting = verdict
            .doubts()
            .find(|doubt| doubt.stage < Stage::Failing)?;
        Some(Wait::LastingDoubt(Box::new(lasting.clone())))
    }

    /// What a pool whose members are all updated still waits for.
    pub(super) fn until_judged(&'a self, pool: &Pool) -> Vec<Wait<'a>> {
        if self.is_judged() {
            return Vec::new();
        }
        // A halt outlasts the nodes that failed, and no image is judged while one stands.
        let mut waits = Vec::from_iter(self.halt().into_iter().chain(self.doubts()));
        let failures = self.ledger.failures_on(pool.digest());
        if self.roster.members.is_empty() && self.halt.is_none() && !failures.is_empty() {
            let nodes = failures.iter().map(|failure| failure.node.clone());
            return vec![Wait::Deserted(nodes.collect())];
        }
        let about_pods = self
            .offer
            .waits
            .iter()
            .filter(|wait| matches!(wait, Wait::Starting(_) | Wait::Pods));
        waits.extend(about_pods.cloned());
        waits.push(Wait::Probation(
            self.verdict()
                .and_then(|verdict| verdict.probation_ends(pool)),
        ));
        waits.extend(self.findings.glance.refusal.clone().map(Wait::Unjudged));
        waits
    }
}
