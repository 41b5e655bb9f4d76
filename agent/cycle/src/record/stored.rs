//! The record as `state.json`.
//!
//! The next version of the agent reads the file after an update, and the previous one after a
//! rollback. So unknown fields are ignored, a new field needs a default, and `FORMAT` rises only
//! when an older agent must not act on the record. The format has flags where the code has enums,
//! and this file maps between the two.

use rollout_api::Fault;
use serde::{Deserialize, Serialize};

use super::Record;
use crate::state::{
    Attempt, Before, Check, Cycle, Rollback, Running, Service, TargetRun, TryNumber,
};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct File {
    format: u32,
    #[serde(flatten)]
    record: Record,
    /// In `Draining` and `Committed`.
    attempt: Option<StoredAttempt>,
    /// In `Disarming`.
    aborted: Option<StoredAttempt>,
    /// Beside an attempt, this is the check of the cycle before.
    #[serde(rename = "trial")]
    check: Option<StoredCheck>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredAttempt {
    #[serde(flatten)]
    attempt: Attempt,
    is_second: bool,
    /// From the commit on.
    before: Option<Before>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredCheck {
    #[serde(flatten)]
    check: Check,
    #[serde(default)]
    is_first: bool,
    /// The format demands it, but `failure` says the same.
    #[serde(rename = "spoiled")]
    has_failed_operation: bool,
    on_target: Option<bool>,
    ran_target: bool,
    may_try_again: bool,
    drained: bool,
    in_service: bool,
    #[serde(default)]
    opened: bool,
    failure: Option<Fault>,
    rollback: StoredRollback,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum StoredRollback {
    Available,
    Started,
    Queued,
    Spent,
}

impl Record {
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        let (attempt, aborted) = match &self.cycle {
            Cycle::Draining(attempt) => (Some(StoredAttempt::of(attempt, None)), None),
            Cycle::Committed(attempt, before) => {
                (Some(StoredAttempt::of(attempt, Some(before))), None)
            }
            Cycle::Disarming(attempt, before) => {
                (None, Some(StoredAttempt::of(attempt, Some(before))))
            }
            Cycle::Idle
            | Cycle::Verifying(_)
            | Cycle::Failed(..)
            | Cycle::RollingBack(..)
            | Cycle::OnTrial(_) => (None, None),
        };
        let check = StoredCheck::of(&self.cycle);
        serde_json::to_vec_pretty(&File {
            format: FORMAT,
            record: self.clone(),
            attempt,
            aborted,
            check,
        })
    }

    pub fn from_json(bytes: &[u8]) -> Result<Self, String> {
        let file: File = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        if file.format != FORMAT {
            return Err(format!(
                "it has format {}, and this agent reads format {FORMAT}",
                file.format
            ));
        }
        if file.record.boot.is_empty() {
            return Err("it names no boot".into());
        }
        let checking = file.check.map_or(Cycle::Idle, StoredCheck::into_cycle);
        let is_aborted = file.attempt.is_none();
        let cycle = match file.attempt.or(file.aborted) {
            Some(attempt) => attempt.into_cycle(&checking, is_aborted),
            None => checking,
        };
        Ok(Self {
            cycle,
            ..file.record
        })
    }
}

impl StoredAttempt {
    fn of(attempt: &Attempt, before: Option<&Before>) -> Self {
        let is_second = attempt.job.try_number == TryNumber::Second;
        Self {
            attempt: attempt.clone(),
            is_second,
            before: before.cloned(),
        }
    }

    fn into_cycle(self, earlier: &Cycle, is_aborted: bool) -> Cycle {
        let mut attempt = self.attempt;
        attempt.earlier = earlier.as_earlier();
        attempt.job.try_number = if self.is_second {
            TryNumber::Second
        } else {
            TryNumber::First
        };
        match self.before {
            Some(before) if is_aborted => Cycle::Disarming(attempt, before),
            Some(before) => Cycle::Committed(attempt, before),
            None => Cycle::Draining(attempt),
        }
    }
}

impl StoredCheck {
    fn of(cycle: &Cycle) -> Option<Self> {
        let (check, failure) = cycle.check_and_failure()?;
        Some(Self {
            check: check.clone(),
            is_first: check.job.try_number == TryNumber::First,
            has_failed_operation: cycle.has_failed_operation(),
            on_target: match check.running {
                Running::Unknown(_) => None,
                Running::Target => Some(true),
                Running::Other(_) => Some(false),
            },
            ran_target: check.target_run() == TargetRun::Earlier,
            may_try_again: check.target_run() == TargetRun::OneTryLeft,
            drained: check.service == Service::Drained,
            in_service: check.service == Service::Restored,
            opened: check.service == Service::Opened,
            failure: failure.cloned(),
            rollback: match cycle {
                Cycle::RollingBack(.., Rollback::Started) => StoredRollback::Started,
                Cycle::RollingBack(.., Rollback::Queued) => StoredRollback::Queued,
                _ if check.may_roll_back => StoredRollback::Available,
                _ => StoredRollback::Spent,
            },
        })
    }

    fn running(&self) -> Running {
        let run = if self.ran_target {
            TargetRun::Earlier
        } else if self.may_try_again {
            TargetRun::OneTryLeft
        } else {
            TargetRun::Never
        };
        match self.on_target {
            None => Running::Unknown(run),
            Some(true) => Running::Target,
            Some(false) => Running::Other(run),
        }
    }

    fn service(&self) -> Service {
        if self.in_service {
            Service::Restored
        } else if self.opened {
            Service::Opened
        } else if self.drained {
            Service::Drained
        } else {
            Service::Undrained
        }
    }

    fn into_cycle(self) -> Cycle {
        let mut check = Check {
            running: self.running(),
            service: self.service(),
            may_roll_back: self.rollback != StoredRollback::Spent,
            ..self.check
        };
        check.job.try_number = if self.is_first {
            TryNumber::First
        } else {
            TryNumber::Second
        };
        match (self.failure, self.rollback) {
            (fault, StoredRollback::Started) => Cycle::RollingBack(check, fault, Rollback::Started),
            (fault, StoredRollback::Queued) => Cycle::RollingBack(check, fault, Rollback::Queued),
            (Some(fault), _) => Cycle::Failed(check, fault),
            (None, _) if check.job.trial.is_some() => Cycle::OnTrial(check),
            (None, _) => Cycle::Verifying(check),
        }
    }
}
