//! Where in its cycle a node is. Only the transitions of `Record` move it on.

mod attempt;
mod before;
mod check;

pub use attempt::{Attempt, Earlier, Job, TryNumber};
pub use before::{Before, NodePod, PodsAtCordon};
pub use check::{Check, Running, Service, Symptom, TargetRun, Watched};
use rollout_api::{Fault, Reason};

/// What the agent does in each variant is in the file of that name in `states`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cycle {
    #[default]
    Idle,
    Draining(Attempt),
    Committed(Attempt, Before),
    /// Aborted after the commit. Until the next boot is set back, a reboot by anyone still has to
    /// be verified.
    Disarming(Attempt, Before),
    Verifying(Check),
    Failed(Check, Fault),
    /// After that fault or, with none, for a trial.
    RollingBack(Check, Option<Fault>, Rollback),
    /// Back on the image before, to see whether what was in doubt gets better.
    OnTrial(Check),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollback {
    Started,
    /// Queued in bootc. The next boot uses it up.
    Queued,
}

impl Cycle {
    /// The attempt, unless it was aborted.
    pub fn attempt(&self) -> Option<&Attempt> {
        let (Self::Draining(attempt) | Self::Committed(attempt, _)) = self else {
            return None;
        };
        Some(attempt)
    }

    /// The check of this cycle or, during an attempt, of the cycle before, with its failure if it
    /// has failed.
    pub fn check_and_failure(&self) -> Option<(&Check, Option<&Fault>)> {
        match self {
            Self::Idle => None,
            Self::Draining(attempt) | Self::Committed(attempt, _) | Self::Disarming(attempt, _) => {
                let earlier = attempt.earlier.as_ref()?;
                Some((&earlier.check, earlier.failure.as_ref()))
            }
            Self::Verifying(check) | Self::OnTrial(check) => Some((check, None)),
            Self::Failed(check, fault) => Some((check, Some(fault))),
            Self::RollingBack(check, fault, _) => Some((check, fault.as_ref())),
        }
    }

    pub fn check(&self) -> Option<&Check> {
        let (check, _) = self.check_and_failure()?;
        Some(check)
    }

    pub fn failure(&self) -> Option<&Fault> {
        let (_, failure) = self.check_and_failure()?;
        failure
    }

    /// The check, unless it has failed and the node was then found healthy on another image.
    pub fn open_check(&self) -> Option<&Check> {
        let (check, failure) = self.check_and_failure()?;
        let is_healthy_elsewhere =
            check.is_on_another_image() && check.service == Service::Restored;
        if failure.is_some() && is_healthy_elsewhere {
            None
        } else {
            Some(check)
        }
    }

    /// The job of the attempt, or else that of the check.
    pub(crate) fn job(&self) -> Option<&Job> {
        match self.attempt() {
            Some(attempt) => Some(&attempt.job),
            None => self.check().map(|check| &check.job),
        }
    }

    /// The job that the node still works on, as opposed to one of which it has only kept the slot.
    pub(crate) fn open_job(&self) -> Option<&Job> {
        match self.attempt() {
            Some(attempt) => Some(&attempt.job),
            None => self.open_check().map(|check| &check.job),
        }
    }

    pub fn is_rolling_back(&self) -> bool {
        matches!(self, Self::RollingBack(..))
    }

    /// Whether the next boot may be of another image than the one that runs.
    pub(crate) fn may_be_armed(&self) -> bool {
        match self {
            Self::Committed(attempt, _) => attempt.job.target.is_some(),
            Self::RollingBack(..) => true,
            Self::Idle
            | Self::Draining(_)
            | Self::Disarming(..)
            | Self::Verifying(_)
            | Self::Failed(..)
            | Self::OnTrial(_) => false,
        }
    }

    /// After a failed operation the cycle cannot end well, whatever image the host runs.
    pub(crate) fn has_failed_operation(&self) -> bool {
        self.failure()
            .is_some_and(|fault| fault.reason == Reason::OperationFailed)
    }

    /// What an attempt that begins now goes back to if it is aborted.
    pub(crate) fn as_earlier(&self) -> Option<Box<Earlier>> {
        let (check, failure) = self.check_and_failure()?;
        Some(Box::new(Earlier {
            check: check.clone(),
            failure: failure.cloned(),
        }))
    }
}
