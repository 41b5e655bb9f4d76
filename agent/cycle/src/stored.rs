//! The record as `state.json`.
//!
//! The next version of the agent reads it after an update, and the previous one after a rollback. So unknown fields
//! are ignored, a new field needs a default, and `FORMAT` rises only when an older agent must not act on the record.

use rollout_api::Fault;
use serde::{Deserialize, Serialize};

use crate::record::Record;
use crate::state::{self, Attempt, Before, Check, Cycle, Rollback, Running, Service, TargetRun};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct File {
    format: u32,
    #[serde(flatten)]
    record: Record,
    attempt: Option<StoredAttempt>,
    aborted: Option<StoredAttempt>,
    trial: Option<StoredCheck>,
}

#[derive(Serialize, Deserialize)]
struct StoredAttempt {
    #[serde(flatten)]
    attempt: Attempt,
    before: Option<Before>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredCheck {
    #[serde(flatten)]
    check: Check,
    spoiled: bool,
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
        let stored = |it: &Attempt, before| Some(StoredAttempt { attempt: it.clone(), before });
        let (attempt, aborted) = match &self.cycle {
            Cycle::Draining(it) => (stored(it, None), None),
            Cycle::Committed(it, before) => (stored(it, Some(before.clone())), None),
            Cycle::Disarming(it, before) => (None, stored(it, Some(before.clone()))),
            Cycle::Idle | Cycle::Verifying(_) | Cycle::Failed(..) | Cycle::RollingBack(..) => (None, None),
        };
        let trial = self.cycle.verdict().map(|(check, failure)| StoredCheck {
            check: check.clone(),
            spoiled: state::is_final(failure),
            on_target: (!matches!(check.running, Running::Unknown(_))).then_some(check.running == Running::Target),
            ran_target: check.target_run() == TargetRun::Earlier,
            may_try_again: check.target_run() == TargetRun::OneTryLeft,
            drained: check.service == Service::Drained,
            in_service: check.service == Service::Restored,
            opened: check.service == Service::Opened,
            failure: failure.cloned(),
            rollback: match self.cycle {
                Cycle::RollingBack(.., Rollback::Started) => StoredRollback::Started,
                Cycle::RollingBack(.., Rollback::Queued) => StoredRollback::Queued,
                _ if check.may_roll_back => StoredRollback::Available,
                _ => StoredRollback::Spent,
            },
        });
        serde_json::to_vec_pretty(&File { format: FORMAT, record: self.clone(), attempt, aborted, trial })
    }

    pub fn from_json(bytes: &[u8]) -> Result<Self, String> {
        let file: File = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        if file.format != FORMAT {
            return Err(format!("it has format {}, and this agent reads format {FORMAT}", file.format));
        }
        let last = file.trial.map_or(Cycle::Idle, StoredCheck::into_cycle);
        let earlier = last.verdict().map(|(check, failure)| Box::new((check.clone(), failure.cloned())));
        let is_aborted = file.attempt.is_none();
        let cycle = match file.attempt.or(file.aborted).map(|it| (Attempt { earlier, ..it.attempt }, it.before)) {
            Some((attempt, Some(before))) if is_aborted => Cycle::Disarming(attempt, before),
            Some((attempt, Some(before))) => Cycle::Committed(attempt, before),
            Some((attempt, None)) => Cycle::Draining(attempt),
            None => last,
        };
        if file.record.boot.is_empty() { Err("it names no boot".into()) } else { Ok(Self { cycle, ..file.record }) }
    }
}

impl StoredCheck {
    fn into_cycle(self) -> Cycle {
        let untried = if self.may_try_again { TargetRun::OneTryLeft } else { TargetRun::Never };
        let run = if self.ran_target { TargetRun::Earlier } else { untried };
        let known = |on_target| if on_target { Running::Target } else { Running::Other(run) };
        let services =
            [(self.in_service, Service::Restored), (self.opened, Service::Opened), (self.drained, Service::Drained)];
        let check = Check {
            running: self.on_target.map_or(Running::Unknown(run), known),
            service: services.into_iter().find(|(is, _)| *is).map_or(Service::Undrained, |(_, service)| service),
            may_roll_back: self.rollback != StoredRollback::Spent,
            ..self.check
        };
        match (self.rollback, self.failure) {
            (StoredRollback::Started, Some(fault)) => Cycle::RollingBack(check, fault, Rollback::Started),
            (StoredRollback::Queued, Some(fault)) => Cycle::RollingBack(check, fault, Rollback::Queued),
            (_, failure) => Cycle::checking(check, failure),
        }
    }
}
