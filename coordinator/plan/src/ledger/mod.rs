//! What a pool remembers of its images. It outlasts the slots, the reports and the pool's own object.

mod failures;
mod gates;
mod history;
mod undos;

use std::collections::BTreeMap;

use rollout_api::status::{Outcome, Rollout, Undone};
use rollout_api::{Digest, NodeView, Pool, Version, names};
use serde::{Deserialize, Serialize};

pub use self::failures::{Failure, Stage};
use crate::health::Findings;
use crate::pin::Pin;
use crate::roster::Roster;

/// Readers ignore unknown fields, and a new field has a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    /// The UID of the pool that was last taken up, and its retry annotation then.
    pub pool_uid: String,
    pub retry: Option<String>,
    /// The version of that pool at the last change.
    pub pool_version: Version,
    /// Each list has the newest first.
    pub history: Vec<Rollout>,
    pub good: Vec<Digest>,
    pub suspects: Vec<Suspect>,
    pub pin: Option<Pin>,
    /// The undo that a person has asked for, while it is in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undone: Option<Undone>,
    /// The gates with `failAfter`, by name, as they have been in the newest revision.
    gates: BTreeMap<String, gates::State>,
}

/// A digest on which some node has failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    pub digest: Digest,
    /// It stays so until a failure is answered, whatever becomes of `failureThreshold`.
    pub halted: bool,
    pub failures: Vec<Failure>,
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
    /// The ledger, without versions that are later than its own. Those are from before the store was renumbered.
    pub(crate) fn sound(&self) -> Option<Ledger> {
        let mut ledger = self.ledger.clone().ok()?;
        let failures = ledger.suspects.iter_mut().flat_map(|it| &mut it.failures).map(|it| &mut it.version);
        failures.chain([&mut ledger.pool_version]).filter(|it| **it > self.version).for_each(|it| *it = 0);
        Some(ledger)
    }
}

impl Ledger {
    /// As much as the pool's status has. A pool that has no ledger yet starts from this, and the plugin works with it.
    pub fn from_status(roster: &Roster, pool: &Pool) -> Self {
        let status = &pool.status;
        let parse = |digest: &Option<String>| digest.as_ref()?.parse::<Digest>().ok();
        let mut ledger = Self { pool_uid: pool.uid.clone(), retry: status.observed_retry.clone(), ..Self::default() };
        let completed = status.history.iter().filter(|it| it.outcome == Outcome::Completed).map(|it| &it.digest);
        let current = completed.clone().take(1).filter(|digest| **digest == status.target_digest);
        let all = current.chain([&status.last_good_digest]).chain(completed);
        let all = Vec::from_iter(all.chain([&status.deployed_digest, &status.previous_digest]).filter_map(parse));
        all.into_iter().rev().for_each(|digest| ledger.note_good(digest));
        for (rollout, digest) in status.history.iter().rev().filter_map(|it| Some((it, parse(&it.digest)?))) {
            let failures = rollout.failed.iter().map(|it| Failure::recalled(it, roster.node(&it.node))).collect();
            let halted = rollout.outcome == Outcome::Halted && rollout.digest != status.last_good_digest;
            ledger.suspects.retain(|it| it.digest != digest);
            ledger.suspects.insert(0, Suspect { digest, halted, failures });
        }
        Self { history: status.history.clone(), ..ledger }
    }

    /// Takes in what the cluster shows now.
    pub(crate) fn follow(&mut self, roster: &Roster, pool: &Pool, findings: &Findings, now: jiff::Timestamp) {
        // A retry waits for as long as the revision is unknown, as it does on the nodes.
        let (Some(revision), Some(settings), false) = (pool.revision(), roster.settings(), self.is_ahead_of(pool))
        else {
            return;
        };
        let is_retry = self.pool_uid == pool.uid && pool.retry.is_some() && pool.retry != self.retry;
        self.suspects.retain(|it| !is_retry || Some(&it.digest) != pool.digest());
        self.retry = pool.retry.clone().or(self.retry.take());
        self.pool_uid.clone_from(&pool.uid);
        self.pin = Pin::of(pool);
        self.follow_undo(pool, now);
        self.gates.retain(|name, _| !is_retry && settings.rules.fail_after.contains_key(name));
        let failed_gate = self.follow_gates(roster, pool, now);
        self.follow_failures(roster, pool, findings, failed_gate, now);
        self.follow_history(roster, revision, findings, now);
    }

    /// Whether `pool` comes from a cache that is behind.
    pub(crate) fn is_ahead_of(&self, pool: &Pool) -> bool {
        self.pool_uid == pool.uid && self.pool_version > pool.version
    }

    pub fn suspect(&self, digest: Option<&Digest>) -> Option<&Suspect> {
        self.suspects.iter().find(|it| Some(&it.digest) == digest)
    }

    pub fn is_halted(&self, digest: Option<&Digest>) -> bool {
        self.suspect(digest).is_some_and(|it| it.halted)
    }

    pub fn last_good(&self, pool: &Pool) -> Option<&Digest> {
        let asked = pool.undone().map_or(pool.digest().cloned(), |undone| undone.from.parse().ok());
        self.good.iter().find(|digest| Some(*digest) != asked.as_ref() && !self.is_halted(Some(digest)))
    }

    /// Whether the pool has yet to arrive at an image that it has had before, and on which nothing has failed.
    pub fn is_going_back(&self, pool: &Pool, is_stalled: bool) -> bool {
        let is_under_way = is_stalled || self.history.first().is_some_and(|it| it.outcome == Outcome::InProgress);
        let has_halted_before = |rollout: &Rollout| {
            rollout.outcome == Outcome::Halted && rollout.digest == pool.digest().map(Digest::to_string)
        };
        is_under_way
            && !self.history.iter().any(has_halted_before)
            && pool.undone().is_none()
            && pool.digest().is_some_and(|it| self.good.contains(it))
            && self.suspect(pool.digest()).is_none()
    }
}

fn retry_of(node: Option<&NodeView>) -> Option<String> {
    node?.annotations.get(names::RETRY).cloned()
}
