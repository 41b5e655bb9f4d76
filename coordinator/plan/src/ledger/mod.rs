//! What a pool remembers. It outlasts the slots, the reports and the pool's own object.

mod actions;
mod failure;
mod failures;
mod gates;
mod history;
mod no_shows;
mod tag;
mod turns;
mod undos;
mod verdicts;

use std::collections::BTreeMap;

use jiff::Timestamp;
use rollout_api::status::{Outcome, Rollout, Undone};
use rollout_api::{Digest, Pool, Version};
use serde::{Deserialize, Serialize};

pub use self::actions::Actions;
pub use self::failure::{NodeFailure, Stage};
pub use self::failures::FailedImage;
pub use self::tag::{Choice, TagLog};
pub use self::turns::{Turn, Turns, ticket_name, ticket_number};
use crate::Premise;
use crate::health::Findings;
use crate::pin::Pin;
use crate::roster::Roster;
use crate::verdict::Verdict;

/// Readers ignore unknown fields, a new field has a default, and so has each enum for a variant that
/// is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    /// The UID of the pool that was last taken up, and its retry annotation then.
    pub pool_uid: String,
    pub retry: Option<String>,
    /// The version of that pool at the last change.
    pub pool_version: Version,
    /// These three lists have the newest first.
    pub history: Vec<Rollout>,
    pub good: Vec<Digest>,
    #[serde(rename = "suspects")]
    pub failed_images: Vec<FailedImage>,
    pub pin: Option<Pin>,
    /// If this cannot be read, every age counts from now.
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "serde_with::As::<serde_with::DefaultOnError>::deserialize"
    )]
    pub tag: Option<TagLog>,
    pub actions: Actions,
    /// The undo that a person has asked for, while it is in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undone: Option<Undone>,
    /// The gates with `failAfter`, by name, as they have been in the newest revision.
    #[serde(
        deserialize_with = "serde_with::As::<BTreeMap<serde_with::Same, serde_with::DefaultOnError>>::deserialize"
    )]
    gates: BTreeMap<String, gates::State>,
    /// In a pool with gates, the version of the last slot that ended. An answer from before that is too old.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_release: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    turns: Option<Turns>,
    /// The node that missed its call longest ago is first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    no_shows: Vec<String>,
    /// One that cannot be read is begun anew.
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "serde_with::As::<serde_with::DefaultOnError>::deserialize"
    )]
    verdict: Option<Verdict>,
}

/// A ledger as the API server has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored {
    pub pool: String,
    pub version: Version,
    /// The error is the text that could not be read.
    pub ledger: Result<Ledger, String>,
}

impl Stored {
    /// The ledger, without versions that are later than its own. Those are from before the store was
    /// renumbered.
    pub(crate) fn sound(&self) -> Option<Ledger> {
        let mut ledger = self.ledger.clone().ok()?;
        let failures = ledger
            .failed_images
            .iter_mut()
            .flat_map(|image| &mut image.failures);
        let of_failures = failures.map(|failure| &mut failure.version);
        for version in of_failures
            .chain([&mut ledger.pool_version])
            .chain(&mut ledger.last_release)
        {
            if *version > self.version {
                *version = 0;
            }
        }
        Some(ledger)
    }
}

impl Ledger {
    /// As much as the pool's status and the reports have. A pool that has no ledger yet starts from this,
    /// and the plugin works with it.
    pub fn from_status(roster: &Roster, pool: &Pool) -> Self {
        let status = &pool.status;
        let mut ledger = Self {
            pool_uid: pool.uid.clone(),
            retry: status.observed_retry.clone(),
            history: status.history.clone(),
            actions: Actions::from_status(status),
            turns: Turns::from_reports(roster, pool),
            no_shows: status.no_shows.clone(),
            verdict: status
                .verdict
                .as_ref()
                .and_then(|verdict| Verdict::from_status(verdict, pool)),
            ..Self::default()
        };
        for digest in good_in_status(pool).into_iter().rev() {
            ledger.note_good(digest);
        }
        for rollout in status.history.iter().rev() {
            let Some(digest) = parse(&rollout.digest) else {
                continue;
            };
            let mut oldest_first = status.history.iter().rev();
            let first = oldest_first.find(|first| first.digest == rollout.digest);
            let began = first.unwrap_or(rollout).started_at.0;
            let failures = Vec::from_iter(rollout.failed.iter().map(|failed| {
                NodeFailure::from_rollout(failed, roster.node(&failed.node), &digest, began)
            }));
            let halted =
                rollout.outcome == Outcome::Halted && rollout.digest != status.last_good_digest;
            ledger.failed_images.retain(|image| image.digest != digest);
            ledger.failed_images.insert(
                0,
                FailedImage {
                    digest,
                    halted,
                    failures,
                },
            );
        }
        ledger
    }

    /// Takes in what the cluster shows now. Returns what has to be confirmed before the result is stored.
    pub(crate) fn follow(
        &mut self,
        roster: &Roster,
        pool: &Pool,
        findings: &Findings,
        no_shows: &[String],
        now: Timestamp,
    ) -> Vec<Premise> {
        // A retry waits for as long as the revision is unknown, as it does on the nodes.
        let (Some(revision), Some(settings)) = (pool.revision(), roster.settings()) else {
            return Vec::new();
        };
        if self.is_ahead_of(pool) {
            return Vec::new();
        }
        let is_retry =
            self.pool_uid == pool.uid && pool.retry.is_some() && pool.retry != self.retry;
        if is_retry {
            self.failed_images
                .retain(|image| Some(&image.digest) != pool.digest());
            self.gates.clear();
            self.start_verdict_anew(roster, pool);
        }
        self.retry = pool.retry.clone().or(self.retry.take());
        self.pool_uid.clone_from(&pool.uid);
        self.pin = Pin::of(pool);
        self.follow_undo(pool, now);
        self.gates
            .retain(|name, _| settings.rules.fail_after.contains_key(name));
        let failed_gate = self.follow_gates(roster, pool, now);
        self.follow_failures(roster, pool, findings, failed_gate, now);
        self.follow_history(roster, revision, findings, now);
        self.follow_releases(roster, pool);
        self.follow_no_shows(roster, no_shows);
        self.follow_turns(roster, pool, revision, is_retry)
    }

    fn follow_releases(&mut self, roster: &Roster, pool: &Pool) {
        let ended = roster
            .free
            .iter()
            .filter(|slot| slot.is_withdrawn())
            .map(|slot| slot.version);
        self.last_release = if pool.gates().is_empty() {
            None
        } else {
            ended.chain(self.last_release).max()
        };
    }

    /// Whether `pool` comes from a cache that is behind.
    pub(crate) fn is_ahead_of(&self, pool: &Pool) -> bool {
        self.pool_uid == pool.uid && self.pool_version > pool.version
    }

    pub fn failed_image(&self, digest: Option<&Digest>) -> Option<&FailedImage> {
        self.failed_images
            .iter()
            .find(|image| Some(&image.digest) == digest)
    }

    pub fn failures_on(&self, digest: Option<&Digest>) -> &[NodeFailure] {
        self.failed_image(digest)
            .map_or(&[], |image| &image.failures)
    }

    /// Whether a halt on this digest is on record.
    pub fn is_halted(&self, digest: Option<&Digest>) -> bool {
        self.failed_image(digest).is_some_and(|image| image.halted)
    }

    pub fn last_good(&self, pool: &Pool) -> Option<&Digest> {
        let asked = pool
            .undone()
            .map_or(pool.digest().cloned(), |undone| undone.from.parse().ok());
        self.good.iter().find(|digest| {
            Some(*digest) != asked.as_ref()
                && !self.is_halted(Some(digest))
                && !self.was_left_in_doubt(digest)
        })
    }

    /// Whether the pool has yet to arrive at an image that it has had before, and on which nothing has failed.
    pub fn is_going_back(&self, pool: &Pool, is_stalled: bool) -> bool {
        let is_in_progress = self
            .history
            .first()
            .is_some_and(|rollout| rollout.outcome == Outcome::InProgress);
        let has_halted_before = |rollout: &Rollout| {
            rollout.outcome == Outcome::Halted
                && rollout.digest == pool.digest().map(Digest::to_string)
        };
        (is_stalled || is_in_progress)
            && !self.history.iter().any(has_halted_before)
            && pool.undone().is_none()
            && pool
                .digest()
                .is_some_and(|digest| self.good.contains(digest))
            && self.failed_image(pool.digest()).is_none()
    }
}

/// The digests that a pool's status shows to be good, newest first. One may stand there twice.
fn good_in_status(pool: &Pool) -> Vec<Digest> {
    let status = &pool.status;
    let completed = status
        .history
        .iter()
        .filter(|rollout| rollout.outcome == Outcome::Completed);
    let completed = completed.map(|rollout| &rollout.digest);
    let current = completed
        .clone()
        .take(1)
        .filter(|digest| **digest == status.target_digest);
    let all = current.chain([&status.last_good_digest]).chain(completed);
    all.chain([&status.deployed_digest, &status.previous_digest])
        .filter_map(parse)
        .collect()
}

fn parse(digest: &Option<String>) -> Option<Digest> {
    digest.as_ref()?.parse().ok()
}
