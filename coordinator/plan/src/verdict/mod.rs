//! The verdict on a pool's target: suspicion only stops the rollout, and an experiment convicts.
//!
//! `census` counts the pods, `baseline` has how they stood before, and `sightings` says what is worse
//! now. `doubt` follows each such thing through its stages, and `trials` sends a node back for it.
//! `rules/verdicts.rs` turns the result into slots.

mod baseline;
mod census;
mod doubt;
mod follow;
mod places;
mod sightings;
pub mod trials;
mod weigh;

use jiff::Timestamp;
use rollout_api::status::{Doubt, Effect, Stage, Trial, VerdictStatus, stored_time};
use rollout_api::{Digest, NodeView, PodView, Pool, Report, Settings};
use serde::{Deserialize, Serialize};

use self::baseline::Baseline;
use self::doubt::{Evidence, Record};
use crate::health::{Findings, Glance};
use crate::roster::Roster;

/// In the status, which every agent receives.
const MOST_SHOWN: usize = 10;

/// The cluster's pods, which the driver watches only while a plan asks for them.
#[derive(Clone, Copy, Debug, Default)]
pub enum Pods<'a> {
    /// They are not watched, or have yet to be listed.
    #[default]
    Unknown,
    /// With the reason why the coordinator may not see them.
    Refused(&'a str),
    Listed(&'a [&'a PodView]),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Progress {
    /// No member is known to need the image.
    Unneeded,
    /// Some member does, and none has begun.
    Due,
    /// A state of a later version reads as this.
    #[default]
    Begun,
    /// Every Ready member runs the image, and the last probation has ended with no doubt.
    Judged,
}

/// What a verdict may look at.
#[derive(Clone, Copy)]
pub struct Facts<'r, 'a> {
    pub roster: &'r Roster<'a>,
    pub findings: &'r Findings<'a>,
    pub settings: &'a Settings,
    pub pods: Pods<'a>,
    pub nodes: &'r [&'a NodeView],
    /// When the pool took up its target.
    pub began: Timestamp,
    /// The nodes whose failures on the target stand.
    pub failed: &'r [&'r str],
    /// A halt stands, or a gate may yet lead to one.
    pub is_contested: bool,
    pub left_in_doubt: &'r [Digest],
    pub has_missed_call: &'r dyn Fn(&str) -> bool,
    pub now: Timestamp,
}

/// A part of the ledger.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub digest: Digest,
    #[serde(deserialize_with = "serde_with::As::<serde_with::DefaultOnError>::deserialize")]
    pub progress: Progress,
    /// Since when every Ready member has run the image.
    complete_since: Option<Timestamp>,
    /// How many members there were when it was judged.
    judged_on: usize,
    baseline: Baseline,
    /// The baseline may come from the verdict before, so it does not show this.
    #[serde(default)]
    has_seen_pods: bool,
    doubts: Vec<Record>,
    /// Something that is worse has found no room among the doubts, or no trial is left for it.
    pub is_at_limit: bool,
    pub trial: Option<Trial>,
    /// The nodes that could not have that trial.
    refused: Vec<String>,
    /// The number of the last trial that was ordered.
    ordered: u32,
    /// Those up to this number belong to earlier verdicts.
    #[serde(default)]
    inherited: u32,
    /// The last orders that have had no result, each with its node. One that was called off may have
    /// been too late.
    unanswered: Vec<(u32, String)>,
    /// How many trials have convicted nothing.
    trials_in_vain: u32,
    pub lenders: Vec<String>,
}

impl Verdict {
    fn new(digest: Digest, last_trial: u32) -> Self {
        Self {
            digest,
            progress: Progress::Unneeded,
            complete_since: None,
            judged_on: 0,
            baseline: Baseline::default(),
            has_seen_pods: false,
            doubts: Vec::new(),
            is_at_limit: false,
            trial: None,
            refused: Vec::new(),
            ordered: last_trial,
            inherited: last_trial,
            unanswered: Vec::new(),
            trials_in_vain: 0,
            lenders: Vec::new(),
        }
    }

    /// As much as a status has.
    pub(crate) fn from_status(status: &VerdictStatus, pool: &Pool) -> Option<Self> {
        let probation = pool
            .settings
            .as_ref()
            .map(|settings| settings.rules.probation);
        let ends = status.probation_ends.as_ref().map(|time| time.0);
        let ordered = status.trial.as_ref().map_or(0, |trial| trial.number);
        Some(Self {
            progress: if status.judged {
                Progress::Judged
            } else {
                Progress::Begun
            },
            complete_since: ends
                .zip(probation.ok())
                .and_then(|(ends, length)| ends.checked_sub(length).ok()),
            doubts: status
                .doubts
                .iter()
                .cloned()
                .map(Record::from_status)
                .collect(),
            is_at_limit: status.at_limit,
            trial: status.trial.clone(),
            unanswered: status
                .trial
                .iter()
                .map(|trial| (trial.number, trial.node.clone()))
                .collect(),
            judged_on: pool.status.members(),
            inherited: 0,
            lenders: status.lenders.clone(),
            ..Self::new(status.digest.parse().ok()?, ordered)
        })
    }

    /// `None` while no member needs the image.
    pub(crate) fn status(&self, pool: &Pool, glance: &Glance) -> Option<VerdictStatus> {
        if self.progress == Progress::Unneeded {
            return None;
        }
        let digest = self.digest.to_string();
        // The pods are no longer watched once the image is judged or left, so the last count stays.
        let old = pool
            .status
            .verdict
            .as_ref()
            .filter(|old| old.digest == digest);
        let (workloads_seen, workloads) = glance
            .workloads
            .or(old.map(|old| (old.workloads_seen, old.workloads)))
            .unwrap_or_default();
        // A workload that has been seen still has when its pods move on.
        let seen_before = old.map_or(0, |old| old.workloads_seen.min(workloads));
        let workloads_seen = workloads_seen.max(seen_before);
        let shown = self
            .doubts()
            .filter(|doubt| doubt.stage != Stage::Passed || doubt.finding.is_some());
        Some(VerdictStatus {
            digest,
            judged: self.progress == Progress::Judged,
            probation_ends: self.probation_ends(pool).map(stored_time),
            workloads,
            workloads_seen,
            starting: glance.starting.iter().take(MOST_SHOWN).cloned().collect(),
            doubts: shown.take(MOST_SHOWN).cloned().collect(),
            at_limit: self.is_at_limit,
            trial: self.trial.clone(),
            lenders: self.lenders.clone(),
        })
    }

    /// The weightiest first.
    pub fn doubts(&self) -> impl Iterator<Item = &Doubt> {
        self.doubts.iter().map(|record| &record.doubt)
    }

    pub fn open_doubts(&self) -> impl Iterator<Item = &Doubt> {
        self.doubts().filter(|doubt| doubt.stage.is_open())
    }

    /// What the doubts do to the rollout.
    pub fn effect(&self) -> Effect {
        if self.is_at_limit || self.trial.is_some() {
            return Effect::Withdraws;
        }
        self.doubts()
            .map(|doubt| doubt.stage.effect())
            .max()
            .unwrap_or(Effect::None)
    }

    /// Whether the report has the result of a trial that this verdict has ordered.
    pub(crate) fn has_tried(&self, report: &Report) -> bool {
        let mut results = report.trial.iter();
        results.any(|result| result.digest == self.digest && result.number > Some(self.inherited))
    }

    /// The nodes that were better in a trial, and have to go forward again before anything more is known.
    pub(crate) fn retesting(&self) -> impl Iterator<Item = &str> {
        self.doubts
            .iter()
            .filter_map(|record| match &record.evidence {
                Evidence::Cured { node, .. } if record.doubt.stage == Stage::Retesting => {
                    Some(node.as_str())
                }
                _ => None,
            })
    }

    /// Whether the pool is not done until more is known.
    pub fn is_pending(&self) -> bool {
        matches!(self.progress, Progress::Due | Progress::Begun)
    }

    pub fn probation_ends(&self, pool: &Pool) -> Option<Timestamp> {
        let probation = pool.settings.as_ref().ok()?.rules.probation;
        self.complete_since
            .filter(|_| self.is_pending())?
            .checked_add(probation)
            .ok()
    }
}
