//! The transitions of a trial. As in `transitions.rs`, each says which states it leaves.

use rollout_api::report::{Answer, Finding, LastFailure, TrialResult};

use super::Record;
use crate::state::{Check, Cycle, Job, Rollback, Watched};

impl Record {
    /// Leaves `Draining` for `RollingBack`. `check` takes the place of the probation.
    pub(crate) fn go_back_for_trial(&mut self, check: Check) {
        let Cycle::Draining(_) = self.cycle else {
            return;
        };
        self.probation = None;
        self.by_hand.target = None;
        self.hooks.owes_after_uncordon = true;
        self.setbacks.attempt = None;
        self.cycle = Cycle::RollingBack(check, None, Rollback::Started);
    }

    /// Leaves `Draining` for `Idle`, as nothing that the trial asks about shows here any more.
    pub(crate) fn decline_trial(&mut self) {
        if let Cycle::Draining(attempt) = &self.cycle {
            self.history.trial_result = result(&attempt.job, Vec::new());
            self.abort();
        }
    }

    /// Leaves `RollingBack` or `OnTrial` for `Verifying`, as the host has not left the image on
    /// trial. It has to prove its health there like any other.
    pub(crate) fn abandon_trial(&mut self, mut check: Check, why: &str) {
        let (Cycle::RollingBack(_, None, _) | Cycle::OnTrial(_)) = self.cycle else {
            return;
        };
        let unanswered = |Watched { subject, .. }| Finding {
            subject,
            answer: Answer::Unknown,
            message: format!("it could not leave the image, as {why}"),
        };
        let findings = check.watched.drain(..).map(unanswered).collect();
        self.note_findings(&check, findings);
        check.job.trial = None;
        check.symptom = None;
        check.may_roll_back = false;
        self.cycle = Cycle::Verifying(check);
    }

    /// Leaves `OnTrial` for `Idle`. The node then goes forward again like any that is not updated.
    pub(crate) fn end_trial(&mut self, check: &Check, findings: Vec<Finding>) {
        if let Cycle::OnTrial(_) = self.cycle {
            self.note_findings(check, findings);
            self.cycle = Cycle::Idle;
        }
    }

    /// Leaves `OnTrial` for `Failed`, as the node was better on the image before.
    pub(crate) fn convict(&mut self, check: &Check, findings: Vec<Finding>, failure: LastFailure) {
        if let Cycle::OnTrial(_) = self.cycle {
            self.note_findings(check, findings);
            self.fail(failure, None);
        }
    }

    /// Keeps `findings`, and those that the check has already, for the report.
    pub(crate) fn note_findings(&mut self, check: &Check, findings: Vec<Finding>) {
        let all = check.findings.iter().cloned().chain(findings);
        self.history.trial_result = result(&check.job, all.collect());
    }
}

fn result(job: &Job, findings: Vec<Finding>) -> Option<Box<TrialResult>> {
    Some(Box::new(TrialResult {
        number: job.trial.as_ref().map(|trial| trial.number),
        digest: job.revision.digest.clone()?,
        findings,
    }))
}
