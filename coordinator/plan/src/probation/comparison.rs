//! Compares the pods that fail on an updated node with those of the same workload on another image.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollout_api::report::Suspect;
use rollout_api::workload::Workload;
use rollout_api::{Digest, NodeView, Phase};

use super::{Judged, Open};
use crate::evidence;
use crate::lookups::{Placement, Placements};
use crate::roster::Roster;

/// Whether the node is in service on an image other than `digest`, so that its pods are something
/// to compare with.
pub(super) fn serves_on_other_image(node: &NodeView, digest: &Digest) -> bool {
    let Some(report) = node.report.get() else {
        return false;
    };
    node.ready
        && report.doubts(digest).is_none()
        && evidence::image(report).as_ref() != Some(digest)
        && (report.phase == Phase::Draining || evidence::is_in_service(node))
}

/// What the suspects are compared with.
pub(super) struct Comparison<'r, 'a> {
    pub roster: &'r Roster<'a>,
    pub digest: &'a Digest,
    /// Some member is in service on another image.
    pub can_compare: bool,
    pub asked: Vec<Workload>,
    pub answer: Option<&'a Result<Placements, String>>,
    /// When the rollout began.
    pub began: Timestamp,
    /// The nodes that the history lists as failed in probation. Evidence outlasts the pods that it
    /// was compared with.
    pub failed_before: Vec<&'a str>,
}

impl<'a> Comparison<'_, 'a> {
    /// Compares each suspect with the pods on the other image.
    pub(super) fn judge_each(&self, suspects: &[(&'a str, &'a Suspect)], judged: &mut Judged<'a>) {
        for &(node, suspect) in suspects {
            let pods = self.pods_of(&suspect.workload);
            let is_compared = pods.is_some_and(|pods| self.work_only_on_other_image(pods, node));
            let is_awaited = pods.is_none()
                && self.answer.is_none_or(Result::is_ok)
                && self.asked.contains(&suspect.workload);
            if suspect.lasting && is_compared {
                judged.evidence.insert(node, suspect);
            } else if suspect.lasting && self.failed_before.contains(&node) {
                judged.evidence.entry(node).or_insert(suspect);
            } else if (is_compared || is_awaited)
                && judged.open.last().is_none_or(|open| open.node != node)
            {
                judged.open.push(Open {
                    node,
                    suspect,
                    is_compared,
                });
            }
        }
    }

    /// A workload that is evidence on one node counts on the others too. The drain that brings a
    /// second node its pods can be the one that removes the last pods to compare with.
    pub(super) fn judge_by_other_nodes(
        &self,
        suspects: &[(&'a str, &'a Suspect)],
        judged: &mut Judged<'a>,
    ) {
        let proven = BTreeSet::from_iter(judged.evidence.values().map(|suspect| &suspect.workload));
        for &(node, suspect) in suspects {
            if !proven.contains(&suspect.workload)
                || self.may_fail_on_other_image(&suspect.workload)
            {
                continue;
            }
            if suspect.lasting {
                judged.evidence.entry(node).or_insert(suspect);
            } else if judged.open.iter().all(|open| open.node != node) {
                judged.open.push(Open {
                    node,
                    suspect,
                    is_compared: true,
                });
            }
        }
    }

    fn pods_of(&self, workload: &Workload) -> Option<&'a Placement> {
        self.answer?.as_ref().ok()?.get(workload)
    }

    fn is_on_other_image(&self, name: &str) -> bool {
        self.roster.position(name).is_some_and(|index| {
            serves_on_other_image(self.roster.members[index].node, self.digest)
        })
    }

    fn may_fail_on_other_image(&self, workload: &Workload) -> bool {
        let fail_there = |pods: &Placement| {
            pods.failing
                .iter()
                .any(|(name, _)| self.is_on_other_image(name))
        };
        self.can_compare && self.pods_of(workload).is_none_or(fail_there)
    }

    /// Whether none of the pods works on `node`, and most of those on the other image do.
    ///
    /// A large workload always has some pod that fails, and that is overlooked. A failing pod that
    /// was made since the rollout began is not: like the suspect's, it has had to start under
    /// today's conditions.
    fn work_only_on_other_image(&self, pods: &Placement, node: &str) -> bool {
        let working = pods
            .working
            .iter()
            .filter(|name| self.is_on_other_image(name))
            .count();
        let failing: Vec<_> = pods
            .failing
            .iter()
            .filter(|(name, _)| self.is_on_other_image(name))
            .collect();
        pods.working.iter().all(|name| name != node)
            && working > failing.len()
            && failing.iter().all(|(_, made)| *made < self.began)
    }
}
