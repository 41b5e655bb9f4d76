//! What became of each revision, and which images are known to be good.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rollout_api::report::VERSION_LIMIT;
use rollout_api::status::{FailedNode, Outcome, Rollout, stored_time};
use rollout_api::text::plain;
use rollout_api::{Digest, Pool, Report, Revision};

use super::{Ledger, Stage};
use crate::evidence;
use crate::health::Findings;
use crate::roster::Roster;

/// How many revisions, good digests and failed nodes of one revision are kept.
const KEPT: usize = 10;

impl Ledger {
    pub(super) fn follow_history(
        &mut self,
        roster: &Roster,
        revision: &Revision,
        findings: &Findings,
        now: Timestamp,
    ) {
        if *revision == Revision::default() {
            return;
        }
        // A machine that is off cannot take part. One that is in its reboot does.
        let taking_part = || {
            findings
                .of(roster)
                .filter(|(member, _)| member.node.ready || member.slot.is_some())
        };
        let is_any_ready = roster.members.iter().any(|member| member.node.ready);
        let is_complete = findings.is_complete(roster);
        // The report of a lost holder counts in the choice of a good image.
        let reports: Option<Vec<&Report>> = taking_part()
            .map(|(member, _)| roster.report(member.node))
            .collect();
        if let Some(reports) = reports
            && is_any_ready
        {
            self.learn_earlier_image(roster, &reports, revision);
        }

        let now = stored_time(now);
        if self
            .history
            .first()
            .is_none_or(|rollout| !rollout.is_of(revision))
        {
            self.begin_rollout(revision, &now);
        }
        if self.history[0].image_version.is_none() {
            self.history[0].image_version = reported_version(roster, revision);
        }
        self.history[0].failed = self.failed_nodes(revision);
        self.update_outcome(revision, is_complete, now);
        // This goes on long after the rollout's end, as the nodes may have been on another pool's
        // image meanwhile.
        if let Some(digest) = &revision.digest
            && is_complete
            && self.history[0].outcome == Outcome::Completed
        {
            self.note_good(digest.clone());
        }
    }

    /// Comes after the verdict. A node that joins, or reboots on request, does not start a soak anew.
    pub(crate) fn follow_readiness(&mut self, pool: &Pool, findings: &Findings, now: Timestamp) {
        if self.is_ahead_of(pool) {
            return;
        }
        let is_judged = self.is_judged(pool);
        let is_current = |rollout: &&mut Rollout| {
            pool.revision()
                .is_some_and(|revision| rollout.is_of(revision))
        };
        let Some(rollout) = self.history.first_mut().filter(is_current) else {
            return;
        };
        let is_sound = is_judged && findings.problems.is_empty() && pool.undone().is_none();
        if !is_sound || rollout.outcome != Outcome::Completed {
            rollout.ready_since = None;
        } else if findings.is_all_updated() && rollout.ready_since.is_none() {
            rollout.ready_since = Some(stored_time(now));
        }
    }

    /// Puts `revision` at the head of the history. A rollout that was in progress is superseded.
    fn begin_rollout(&mut self, revision: &Revision, now: &Time) {
        if let Some(last) = self.history.first_mut()
            && last.outcome == Outcome::InProgress
        {
            last.outcome = Outcome::Superseded;
            last.ended_at = Some(now.clone());
        }
        if let Some(left) = self.history.first().filter(|last| last.in_doubt) {
            self.good
                .retain(|good| left.digest != Some(good.to_string()));
        }
        let digest = revision.digest.as_ref().map(Digest::to_string);
        let image_version = self
            .history
            .iter()
            .filter(|earlier| earlier.digest == digest)
            .find_map(|earlier| earlier.image_version.clone());
        let rollout = Rollout {
            digest,
            image_version,
            operation: revision.operation.clone(),
            started_at: now.clone(),
            ended_at: None,
            outcome: Outcome::InProgress,
            in_doubt: false,
            ready_since: None,
            failed: Vec::new(),
        };
        self.history.insert(0, rollout);
        self.history.truncate(KEPT);
        self.gates.clear();
    }

    fn failed_nodes(&self, revision: &Revision) -> Vec<FailedNode> {
        let failures = self.failures_on(revision.digest.as_ref()).iter().take(KEPT);
        failures
            .map(|failure| FailedNode {
                node: failure.node.clone(),
                reason: failure.reason.to_string(),
                recovered: failure.stage == Stage::Back,
            })
            .collect()
    }

    /// Sets the outcome of the newest rollout. One that is completed stays so, unless it halts.
    fn update_outcome(&mut self, revision: &Revision, is_complete: bool, now: Time) {
        let is_halted = self.is_halted(revision.digest.as_ref());
        let rollout = &mut self.history[0];
        let outcome = if is_halted {
            Outcome::Halted
        } else if is_complete || rollout.outcome == Outcome::Completed {
            Outcome::Completed
        } else {
            Outcome::InProgress
        };
        if outcome != rollout.outcome {
            rollout.outcome = outcome;
            rollout.ended_at = if outcome == Outcome::InProgress {
                None
            } else {
                Some(now)
            };
        }
    }

    /// An image that all members have run is good even if no coordinator saw its rollout end. The
    /// image that they were installed with is one.
    fn learn_earlier_image(&mut self, roster: &Roster, reports: &[&Report], revision: &Revision) {
        // While some node runs the newest good image, any other that all have run is older.
        let newest = self.good.first();
        if newest.is_some_and(|newest| {
            reports
                .iter()
                .any(|report| evidence::image(report).as_ref() == Some(newest))
        }) {
            return;
        }
        // The nodes of another pool can be on their way here, and the first to arrive does not
        // speak for them.
        let is_here = |name: &&str| roster.position(name).is_some();
        let is_split =
            |nodes: &BTreeSet<&str>| nodes.iter().any(is_here) && !nodes.iter().all(is_here);
        if !roster.arriving.is_empty() || roster.overlaps.values().any(is_split) {
            return;
        }
        // An undo will look for the image in the pool's repository.
        let Some(repository) = roster
            .settings()
            .and_then(|settings| Some(&settings.image.as_ref()?.reference.repository))
        else {
            return;
        };
        let is_from_repository = |report: &&Report| {
            let tag_or_digest = report
                .booted
                .as_ref()
                .and_then(|booted| booted.strip_prefix(repository));
            tag_or_digest.is_some_and(|rest| rest.starts_with([':', '@']))
        };
        // Nodes may all have been down on an image, so one must be seen Ready on it.
        let ready = roster
            .members
            .iter()
            .filter(|member| member.node.ready)
            .filter_map(|member| roster.report(member.node));
        let running: BTreeSet<Digest> = ready
            .filter(is_from_repository)
            .filter_map(evidence::image)
            .collect();
        let is_new = |digest: &Digest| {
            Some(digest) != revision.digest.as_ref()
                && !self.good.contains(digest)
                && !self.was_left_in_doubt(digest)
        };
        if let Some(digest) = running.into_iter().find(|digest| {
            is_new(digest)
                && reports
                    .iter()
                    .all(|report| evidence::has_run(report, digest))
        }) {
            self.note_good(digest);
        }
    }

    pub(super) fn note_good(&mut self, digest: Digest) {
        self.good.retain(|other| *other != digest);
        self.good.insert(0, digest);
        self.good.truncate(KEPT);
    }
}

/// The version of the revision's image, from the first member that has read it.
fn reported_version(roster: &Roster, revision: &Revision) -> Option<String> {
    let reports = roster
        .members
        .iter()
        .filter_map(|member| roster.report(member.node));
    let version = reports
        .filter(|report| report.revision.as_ref() == Some(revision))
        .find_map(|report| report.target_version.as_ref())?;
    Some(plain(version, VERSION_LIMIT))
}
