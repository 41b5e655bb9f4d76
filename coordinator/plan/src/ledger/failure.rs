//! One node's failure on an image, and what answers it.

use jiff::Timestamp;
use rollout_api::status::FailedNode;
use rollout_api::{Digest, NodeView, Phase, Reason, Report, Version, names, text};
use serde::{Deserialize, Serialize};

use crate::evidence;
use crate::roster::{Held, Roster};

const LONGEST_NAME: usize = 253;
const LONGEST_REASON: usize = 64;
const LONGEST_BOOT_ID: usize = 36;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeFailure {
    /// The Node's name, or `gate/NAME` for a gate.
    pub node: String,
    pub reason: Reason,
    #[serde(deserialize_with = "serde_with::As::<serde_with::DefaultOnError>::deserialize")]
    pub stage: Stage,
    /// The Node's UID and version when the failure was entered. What that Node showed before that
    /// version answers nothing.
    pub uid: Option<String>,
    pub version: Version,
    /// The Node's retry annotation then. Only another value is a retry.
    pub retry: Option<String>,
    /// When it was entered, if that is known.
    #[serde(default)]
    pub at: Option<Timestamp>,
    /// The Node's boot ID then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<String>,
}

/// How sure it is that the image is at fault, from least to most. A stage of a later version reads as
/// the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// Only its slot says so, and the node may yet turn out never to have left its image.
    Missing,
    /// It has run the image, and is not back. The machine itself may be broken.
    #[default]
    Down,
    /// It is healthy again on another image, which shows this one to be at fault.
    Back,
}

/// The image that a failure is on.
#[derive(Clone, Copy)]
pub(super) struct Image<'a> {
    pub digest: &'a Digest,
    /// The pool wants it now.
    pub is_target: bool,
    /// Every member has run it well before.
    pub is_good: bool,
    /// It is judged, and only nodes that have joined since still go to it.
    pub is_for_newcomers: bool,
}

impl NodeFailure {
    pub(super) fn new(name: &str, node: Option<&NodeView>, reason: &Reason, stage: Stage) -> Self {
        Self {
            node: text::clip(name, LONGEST_NAME),
            reason: text::clip(&reason.to_string(), LONGEST_REASON)
                .as_str()
                .into(),
            stage,
            uid: node.map(|node| node.uid.clone()),
            version: node.map_or(0, |node| node.version),
            retry: node.and_then(retry_of).cloned(),
            at: None,
            boot: node.map(|node| text::clip(&node.boot_id, LONGEST_BOOT_ID)),
        }
    }

    /// From the history in a pool's status, which has no version of the Node.
    pub(super) fn from_status(failed: &FailedNode, node: Option<&NodeView>) -> Self {
        let reason = Reason::from(failed.reason.as_str());
        let stage = match reason {
            _ if failed.recovered => Stage::Back,
            // The coordinator marks a slot so, with no word from the node.
            Reason::RebootTimeout | Reason::NodeDeleted => Stage::Missing,
            _ => Stage::Down,
        };
        Self {
            version: 0,
            ..Self::new(&failed.node, node, &reason, stage)
        }
    }

    /// The same for a failure on `digest`, which the pool first had at `began`. The status names no
    /// UID, so a Node that is younger than that is the one that failed only if it says so.
    pub(super) fn from_rollout(
        failed: &FailedNode,
        node: Option<&NodeView>,
        digest: &Digest,
        began: Timestamp,
    ) -> Self {
        let says_so = |report: &Report| report.failed.contains(digest);
        let is_the_one = node
            .is_some_and(|node| node.created <= began || node.report.get().is_some_and(says_so));
        let failure = Self::from_status(failed, node);
        Self {
            uid: failure.uid.filter(|_| is_the_one),
            ..failure
        }
    }

    /// The failure as it is after what the cluster shows now, or `None` if it no longer stands.
    /// A retry of the whole pool is not seen here: [`super::Ledger::follow`] drops the target's failures for it.
    pub(super) fn updated_unless_answered(mut self, roster: &Roster, image: Image) -> Option<Self> {
        let held = roster.held_by(&self.node);
        let node = roster.node(&self.node);
        if let Some(node) = node.filter(|node| !self.is_about(node) || node.version >= self.version)
        {
            let is_retried = retry_of(node).is_some_and(|retry| Some(retry) != self.retry.as_ref());
            if self.has_passed(node, image.digest)
                || is_verdict_withdrawn(node, held, image.digest)
                || (is_retried && image.is_target)
            {
                return None;
            }
            // A retry while the pool wants another image is not meant for this one, now or later.
            if is_retried {
                self.retry = retry_of(node).cloned();
            }
            if self.is_in_service_on_another_image(node, image.digest) {
                let knows_of_no_failure = node
                    .report
                    .get()
                    .is_some_and(|report| !report.failed.contains(image.digest));
                if knows_of_no_failure && has_had_trial(node, image.digest) {
                    // It has gone back only to find out, and has found nothing against the image.
                    return None;
                }
                if self.stage == Stage::Missing && knows_of_no_failure {
                    // It never ran the image. The mark on its slot counts until the slot is released.
                    return held.map(|_| self);
                }
                self.stage = Stage::Back;
            }
        }
        // Giving a node up says that the machine is broken, which a node that is back has disproved.
        if self.stage != Stage::Back && self.is_given_up(node, held, image) {
            None
        } else {
            Some(self)
        }
    }

    /// Whether `node` is the Node that failed, and not a later one of its name.
    fn is_about(&self, node: &NodeView) -> bool {
        self.uid.as_ref() == Some(&node.uid)
    }

    /// Whether the node is healthy on the image after all. A later Node of its name must have passed
    /// Verify on it: a machine that was installed with the image shows nothing about the update.
    fn has_passed(&self, node: &NodeView, digest: &Digest) -> bool {
        let Some(report) = evidence::runs_well(node, digest) else {
            return false;
        };
        let is_still_in_doubt =
            self.reason == Reason::FailedInProbation && report.doubts(digest).is_some();
        (self.is_about(node) || evidence::has_verified(report, digest)) && !is_still_in_doubt
    }

    fn is_in_service_on_another_image(&self, node: &NodeView, digest: &Digest) -> bool {
        // Only an excluded node has a reason to be without a report. Another's silence shows nothing.
        // And one that was only late, and is still in the same boot, has not come back from anywhere.
        let is_unmoved = self.stage == Stage::Missing && self.boot.as_ref() == Some(&node.boot_id);
        let has_spoken = node.report.get().is_some() || (node.is_excluded() && !is_unmoved);
        has_spoken
            && self.is_about(node)
            && node.version > self.version
            && evidence::is_in_service(node)
            && evidence::runs_well(node, digest).is_none()
    }

    fn is_given_up(&self, node: Option<&NodeView>, held: Option<&Held>, image: Image) -> bool {
        let is_excluded = node.is_some_and(NodeView::is_excluded);
        let is_slot_released =
            held.is_some_and(|held| held.node().is_none() && held.slot.release_asked);
        // Machines that die and are removed would otherwise add up against an image that all have run.
        let is_removed = node.is_none()
            && (image.is_for_newcomers || (image.is_good && is_after_verify(&self.reason)));
        is_excluded || is_slot_released || is_removed
    }
}

/// Whether the node has found that the old image fails alike, and so holds nothing against this one.
/// Its report goes on saying so during the one more try that it then gets, and that try may yet fail.
fn is_verdict_withdrawn(node: &NodeView, held: Option<&Held>, digest: &Digest) -> bool {
    let is_trying_again = |report: &Report| {
        matches!(report.phase, Phase::Rebooting | Phase::Verifying)
            || held.is_some_and(|held| held.slot.committed.is_some())
    };
    node.report
        .get()
        .is_some_and(|report| report.gets_one_more_try.contains(digest) && !is_trying_again(report))
}

fn has_had_trial(node: &NodeView, digest: &Digest) -> bool {
    let result = node.report.get().and_then(|report| report.trial.as_ref());
    result.is_some_and(|result| result.number.is_some() && result.digest == *digest)
}

/// Whether a failure for this reason comes after the node has passed Verify.
fn is_after_verify(reason: &Reason) -> bool {
    matches!(
        reason,
        Reason::NotReadyAfterUpdate | Reason::FailedInProbation
    )
}

fn retry_of(node: &NodeView) -> Option<&String> {
    node.annotations.get(names::RETRY)
}
