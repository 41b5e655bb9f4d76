//! Every way from one state of the cycle to another, apart from a reboot, which is in
//! `new_boot.rs`, and a trial, which is in `trials.rs`.
//!
//! Each method says which states it leaves, and in any other state it leaves the cycle as it is. It
//! also changes whatever else in the record has to change in the same write.

use jiff::Timestamp;
use rollout_api::report::LastFailure;
use rollout_api::{Fault, Reason};

use super::{FailedJob, Record};
use crate::Uptime;
use crate::state::{Attempt, Before, Check, Cycle, Earlier, Rollback, Service, Symptom, TryNumber};

impl Record {
    /// Leaves `Idle`, `Verifying`, `Failed` or `RollingBack` for `Draining`.
    pub(crate) fn begin_attempt(&mut self, attempt: Attempt) {
        let (Cycle::Idle | Cycle::Verifying(_) | Cycle::Failed(..) | Cycle::RollingBack(..)) =
            self.cycle
        else {
            return;
        };
        // A pod that came while the node was in service is no replacement.
        let is_still_drained = self
            .cycle
            .check()
            .is_some_and(|check| check.service == Service::Drained);
        if attempt.job.try_number == TryNumber::First || !is_still_drained {
            self.tolerating.clear();
        }
        self.attempts += 1;
        self.hooks.passed.clear();
        self.cycle = Cycle::Draining(attempt);
    }

    /// Leaves `Draining` for `Committed`.
    pub(crate) fn commit(&mut self, before: Before, now: Uptime) {
        let Cycle::Draining(attempt) = self.cycle.clone() else {
            return;
        };
        if attempt.job.target.is_some() {
            self.armed = true;
            self.by_hand.target = None;
        }
        // The new image may bring hooks of its own.
        self.hooks.owes_after_uncordon = true;
        if let Some(setback) = &self.setbacks.attempt
            && matches!(
                setback.fault.reason,
                Reason::DrainTimeout | Reason::HookFailed
            )
        {
            self.setbacks.attempt = None;
        }
        self.cycle = Cycle::Committed(
            Attempt {
                since: now,
                ..attempt
            },
            before,
        );
    }

    /// Leaves `Draining` or `Committed` for the state from which the attempt began. If an image may
    /// be unlocked, the way there is through `Disarming`.
    pub(crate) fn abort(&mut self) {
        self.history.forget_started_operations();
        self.cycle = match self.cycle.clone() {
            Cycle::Committed(attempt, before) if attempt.job.target.is_some() => {
                Cycle::Disarming(attempt, before)
            }
            Cycle::Draining(attempt) | Cycle::Committed(attempt, _) => state_before(attempt),
            other => other,
        };
    }

    /// The next boot is known to be of the running image. Leaves `Disarming` for the state from
    /// which the attempt began.
    pub(crate) fn finish_disarming(&mut self) {
        self.armed = false;
        if let Cycle::Disarming(attempt, _) = self.cycle.clone() {
            self.cycle = state_before(attempt);
        }
    }

    /// Leaves `Committed` or `Disarming` with no new image to check: for `Verifying`, or for
    /// `Failed` after an `error`.
    pub(crate) fn end_operation(&mut self, error: Option<&str>, now: Uptime) {
        let (Cycle::Committed(attempt, before) | Cycle::Disarming(attempt, before)) =
            self.cycle.clone()
        else {
            return;
        };
        let mut check = Check::new(attempt.job, before, now);
        // Nothing has to restart these pods. They only have to be Ready.
        for pod in check.before.node_pods.values_mut() {
            pod.started = None;
        }
        self.setbacks.attempt = None;
        let Some(error) = error else {
            self.cycle = Cycle::Verifying(check);
            return;
        };
        let fault = Fault::new(Reason::OperationFailed, error);
        self.history.forget_started_operations();
        self.history.failed_job = Some(FailedJob {
            revision: check.job.revision.clone(),
            fault: fault.clone(),
        });
        check.job.target = None;
        self.cycle = Cycle::Failed(check, fault);
    }

    /// Leaves `Idle` for `Verifying`, when a slot shows a cycle that the record does not know.
    pub(crate) fn verify_lost_cycle(&mut self, check: Check) {
        if self.cycle == Cycle::Idle {
            self.cycle = Cycle::Verifying(check);
        }
    }

    /// Leaves `Verifying` or `Failed` for `Idle`, as the node has stayed healthy through its soak.
    pub(crate) fn pass(&mut self, time: Timestamp) {
        let (Cycle::Verifying(check) | Cycle::Failed(check, _)) = &self.cycle else {
            return;
        };
        if let Some(digest) = check.job.digest() {
            self.history.forget_tries(digest);
        }
        self.history.verified = Some(check.job.revision.clone());
        self.history.verified_at = Some(time);
        self.history.last_failure = None;
        self.history.failed_job = None;
        self.cycle = Cycle::Idle;
    }

    /// Leaves `Verifying` or `OnTrial` for `Failed`.
    pub(crate) fn fail(&mut self, failure: LastFailure, symptom: Option<Symptom>) {
        let (Cycle::Verifying(check) | Cycle::OnTrial(check)) = self.cycle.clone() else {
            return;
        };
        let fault = failure.fault.clone();
        if let Some(digest) = check.job.digest() {
            self.history.failed.insert(digest.clone(), fault.clone());
        } else {
            self.history.failed_job = Some(FailedJob {
                revision: check.job.revision.clone(),
                fault: fault.clone(),
            });
        }
        self.history.last_failure = Some(Box::new(failure));
        self.cycle = Cycle::Failed(Check { symptom, ..check }, fault);
    }

    /// Leaves `Verifying`, `OnTrial` or `Failed` for a `Failed` that holds nothing against the target, which
    /// gets one more try.
    pub(crate) fn fail_without_verdict(&mut self, why: String) {
        let (Cycle::Verifying(check) | Cycle::OnTrial(check) | Cycle::Failed(check, _)) =
            self.cycle.clone()
        else {
            return;
        };
        if let Some(digest) = check.job.digest() {
            self.history.note_no_verdict(digest);
        }
        self.cycle = Cycle::Failed(
            Check {
                symptom: None,
                ..check
            },
            Fault::new(Reason::NoVerdict, why),
        );
    }

    /// Leaves `Failed` for `Idle`, once the node is in service on another image and has no use for
    /// its slot.
    pub(crate) fn end_failed_cycle(&mut self) {
        if let Cycle::Failed(..) = self.cycle {
            self.cycle = Cycle::Idle;
        }
    }

    /// Leaves `Failed` for `RollingBack`.
    pub(crate) fn start_rollback(&mut self) {
        if let Cycle::Failed(check, fault) = self.cycle.clone() {
            self.cycle = Cycle::RollingBack(check, Some(fault), Rollback::Started);
        }
    }

    /// Stays in `RollingBack`, and notes that the next boot uses the rollback up. `check` takes the
    /// place of the old.
    pub(crate) fn queue_rollback(&mut self, check: Check) {
        if let Cycle::RollingBack(_, fault, _) = self.cycle.clone() {
            self.cycle = Cycle::RollingBack(check, fault, Rollback::Queued);
        }
    }

    /// Leaves `RollingBack` for `Failed`, or without a fault for `OnTrial`, as the rollback is done or no longer wanted.
    pub(crate) fn end_rollback(&mut self, check: Check) {
        if let Cycle::RollingBack(_, fault, _) = self.cycle.clone() {
            self.cycle = match fault {
                Some(fault) => Cycle::Failed(check, fault),
                None => Cycle::OnTrial(check),
            };
        }
    }

    /// Leaves `Failed` or `RollingBack` for a `Failed` that has no way back. `why` is added to the
    /// fault. A trial has none, and is abandoned.
    pub(crate) fn give_up_rollback(&mut self, check: Check, reason: Reason, why: &str) {
        let (Cycle::Failed(_, fault) | Cycle::RollingBack(_, Some(fault), _)) = &self.cycle else {
            return self.abandon_trial(check, why);
        };
        let fault = Fault::new(reason, format!("{}; not rolled back: {why}", fault.message));
        self.cycle = Cycle::Failed(
            Check {
                may_roll_back: false,
                ..check
            },
            fault,
        );
    }
}

/// The state from which `attempt` began.
pub(super) fn state_before(attempt: Attempt) -> Cycle {
    match attempt.earlier.map(|earlier| *earlier) {
        None => Cycle::Idle,
        Some(Earlier {
            check,
            failure: None,
        }) => Cycle::Verifying(check),
        Some(Earlier {
            check,
            failure: Some(fault),
        }) => Cycle::Failed(check, fault),
    }
}
