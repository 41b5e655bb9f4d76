//! What the agent keeps across restarts and reboots.

mod history;
mod new_boot;
mod parts;
mod recent;
mod stored;
mod transitions;
mod trials;

use std::collections::{BTreeMap, BTreeSet};

pub use history::{FailedJob, History, Progress};
pub use parts::{
    ByHand, Claim, HookRuns, Probation, Reboots, Requests, Setback, Setbacks, Staging,
    StagingState, TargetOnHost, Trouble,
};
pub use recent::Recent;
use rollout_api::{Digest, Revision};
use serde::{Deserialize, Serialize};

use crate::host::Deployment;
use crate::state::{Attempt, Before, Check, Cycle, TargetRun, TryNumber};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// Private, so that only the methods in `transitions.rs`, `trials.rs` and `new_boot.rs` can change the
    /// state.
    #[serde(skip)]
    cycle: Cycle,
    /// The boot that every `Uptime` here belongs to.
    pub boot: String,
    pub node_uid: Option<String>,
    /// Why the record before this one could not be read. No cycle starts until a person asks for a
    /// retry.
    pub lost: Option<String>,
    /// How many attempts this host has begun. The number tells the hooks of one attempt from those
    /// of the next.
    #[serde(rename = "cycle")]
    pub attempts: u64,
    pub claim: Option<Claim>,
    pub staging: Option<Staging>,
    /// The agent may have left the host ready to boot another image.
    pub armed: bool,
    /// For each controller whose pods tolerate the cordon, the pods to evict. Its later pods are
    /// replacements.
    pub tolerating: BTreeMap<String, BTreeSet<String>>,
    pub probation: Option<Box<Probation>>,
    pub by_hand: ByHand,
    #[serde(flatten)]
    pub history: History,
    #[serde(flatten)]
    pub hooks: HookRuns,
    #[serde(flatten)]
    pub setbacks: Setbacks,
    #[serde(flatten)]
    pub requests: Requests,
}

impl Record {
    /// The record that takes the place of one that cannot be read.
    pub fn after_loss(error: String) -> Self {
        Self {
            lost: Some(error),
            ..Self::default()
        }
    }

    pub fn cycle(&self) -> &Cycle {
        &self.cycle
    }

    /// The attempt, unless it was aborted. As with the next two, what changes is the data and never
    /// the state.
    pub(crate) fn attempt_mut(&mut self) -> Option<&mut Attempt> {
        let (Cycle::Draining(attempt) | Cycle::Committed(attempt, _)) = &mut self.cycle else {
            return None;
        };
        Some(attempt)
    }

    /// What a committed attempt has noted of the host.
    pub(crate) fn before_mut(&mut self) -> Option<&mut Before> {
        let Cycle::Committed(_, before) = &mut self.cycle else {
            return None;
        };
        Some(before)
    }

    /// The check of this cycle or, during an attempt, of the cycle before.
    pub(crate) fn check_mut(&mut self) -> Option<&mut Check> {
        match &mut self.cycle {
            Cycle::Idle => None,
            Cycle::Draining(attempt)
            | Cycle::Committed(attempt, _)
            | Cycle::Disarming(attempt, _) => Some(&mut attempt.earlier.as_mut()?.check),
            Cycle::Verifying(check)
            | Cycle::Failed(check, _)
            | Cycle::RollingBack(check, ..)
            | Cycle::OnTrial(check) => Some(check),
        }
    }

    /// Which try a new attempt at `revision` would be. `image` is the digest that the attempt would
    /// boot, if any.
    pub(crate) fn next_try(&self, revision: &Revision, image: Option<&Digest>) -> TryNumber {
        let has_missed_boot = self.cycle.check().is_some_and(|check| {
            check.job.revision == *revision && check.target_run() == TargetRun::OneTryLeft
        });
        if has_missed_boot || image.is_some_and(|digest| self.history.had_no_verdict(digest)) {
            TryNumber::Second
        } else {
            TryNumber::First
        }
    }

    /// Whether `deployment` is the image that `digest` names.
    pub fn is_image(&self, deployment: &Deployment, digest: &Digest) -> bool {
        deployment.digest == *digest
            || self.history.aliases.get(digest) == Some(&deployment.digest)
            || Digest::of_reference(&deployment.reference).as_ref() == Some(digest)
    }

    pub(crate) fn set_staging_state(&mut self, state: StagingState) {
        if let Some(staging) = &mut self.staging {
            staging.state = state;
        }
    }
}
