//! What became of each revision, and which images are known to be good.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use rollout_api::report::VERSION_LIMIT;
use rollout_api::status::{FailedNode, Outcome, Rollout};
use rollout_api::text::plain;
use rollout_api::{Digest, Report, Revision};

use super::{Ledger, Stage};
use crate::evidence;
use crate::health::{Findings, NodeState};
use crate::roster::{Member, Roster};

/// Of revisions, of good digests, and of the failed nodes of one revision.
const KEPT: usize = 10;

impl Ledger {
    pub(super) fn follow_history(&mut self, roster: &Roster, revision: &Revision, findings: &Findings, now: Timestamp) {
        if *revision == Revision::default() {
            return;
        }
        // A machine that is off cannot take part. One that is in its reboot does.
        let taking_part = || findings.of(roster).filter(|(it, _)| it.node.ready || it.slot.is_some());
        let has_witness = roster.members.iter().any(|it| it.node.ready);
        // A holder that is lost keeps no rollout from ending, but it has a say in where an undo would take it.
        let is_through =
            |(it, is): (&Member, _)| is == NodeState::UpToDate || (!it.node.ready && is == NodeState::Degraded);
        let is_complete = has_witness && taking_part().all(is_through);
        if let Some(reports) =
            taking_part().map(|(it, _)| roster.report(it.node)).collect::<Option<Vec<_>>>().filter(|_| has_witness)
        {
            self.learn_earlier_image(roster, &reports, revision);
        }

        // Stored times have whole seconds.
        let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
        if self.history.first().is_none_or(|it| !it.is_of(revision)) {
            let (digest, operation) = (revision.digest.as_ref().map(Digest::to_string), revision.operation.clone());
            let image_version =
                self.history.iter().filter(|it| it.digest == digest).find_map(|it| it.image_version.clone());
            if let Some(last) = self.history.first_mut().filter(|it| it.outcome == Outcome::InProgress) {
                (last.outcome, last.ended_at) = (Outcome::Superseded, Some(now.clone()));
            }
            let (started_at, outcome) = (now.clone(), Outcome::InProgress);
            let (ended_at, failed) = (None, Vec::new());
            self.history.insert(0, Rollout { digest, image_version, operation, started_at, ended_at, outcome, failed });
            self.history.truncate(KEPT);
            self.gates.clear();
        }
        if self.history[0].image_version.is_none() {
            let reports = roster.members.iter().filter_map(|member| roster.report(member.node));
            let mut current =
                reports.filter(|it| it.target_version.is_some() && it.revision.as_ref() == Some(revision));
            self.history[0].image_version =
                current.find_map(|it| Some(plain(it.target_version.as_ref()?, VERSION_LIMIT)));
        }
        let outcome = match self.history[0].outcome {
            _ if self.is_halted(revision.digest.as_ref()) => Outcome::Halted,
            was if is_complete || was == Outcome::Completed => Outcome::Completed,
            _ => Outcome::InProgress,
        };
        let failures = self.failures_on(revision.digest.as_ref()).iter().take(KEPT);
        self.history[0].failed = failures
            .map(|it| FailedNode {
                node: it.node.clone(),
                reason: it.reason.to_string(),
                recovered: it.stage == Stage::Back,
            })
            .collect();
        if std::mem::replace(&mut self.history[0].outcome, outcome) != outcome {
            self.history[0].ended_at = (outcome != Outcome::InProgress).then_some(now);
        }
        // Also long after the end, as the nodes may have been on another pool's image meanwhile.
        if let Some(digest) = revision.digest.clone().filter(|_| is_complete && outcome == Outcome::Completed) {
            self.note_good(digest);
        }
    }

    /// An image that all have run is good even if no coordinator saw its rollout end, as that of the installation is.
    fn learn_earlier_image(&mut self, roster: &Roster, reports: &[&Report], revision: &Revision) {
        // While some node runs the newest good image, any other that all have run is older.
        let newest = self.good.first();
        if newest.is_some_and(|newest| reports.iter().any(|it| evidence::image(it).as_ref() == Some(newest))) {
            return;
        }
        // The nodes of another pool can be on their way here, and the first to arrive does not speak for them.
        let is_here = |name: &&str| roster.position(name).is_some();
        let is_split = |nodes: &BTreeSet<&str>| nodes.iter().any(is_here) && !nodes.iter().all(is_here);
        if !roster.arriving.is_empty() || roster.overlaps.values().any(is_split) {
            return;
        }
        // `undo` will look for it in the pool's repository.
        let Some(repository) = roster.settings().and_then(|it| Some(&it.image.as_ref()?.reference.repository)) else {
            return;
        };
        let is_ours = |it: &&Report| {
            it.booted.as_ref().and_then(|it| it.strip_prefix(repository)).is_some_and(|it| it.starts_with([':', '@']))
        };
        // Nodes may all have been down on an image, so one must be seen Ready on it.
        let ready = roster.members.iter().filter(|it| it.node.ready).filter_map(|it| roster.report(it.node));
        let running: BTreeSet<Digest> = ready.filter(is_ours).filter_map(evidence::image).collect();
        let is_new = |digest: &Digest| Some(digest) != revision.digest.as_ref() && !self.good.contains(digest);
        if let Some(digest) =
            running.into_iter().find(|it| is_new(it) && reports.iter().all(|report| evidence::has_run(report, it)))
        {
            self.note_good(digest);
        }
    }

    pub(super) fn note_good(&mut self, digest: Digest) {
        self.good.retain(|it| *it != digest);
        self.good.insert(0, digest);
        self.good.truncate(KEPT);
    }
}
