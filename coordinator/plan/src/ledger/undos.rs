//! A person's undo halts the image that it leaves. So nothing but a retry brings that image back: not a
//! reverted commit, and not a pool that is made anew.

use jiff::Timestamp;
use rollout_api::status::{FailedNode, Outcome, stored_time};
use rollout_api::{Digest, Pool, Reason};

use super::{FailedImage, Ledger, NodeFailure};

/// It stands in the place of a node's name, and no Node can be called so.
const WHO: &str = "a person's request";

impl Ledger {
    pub(super) fn follow_undo(&mut self, pool: &Pool, now: Timestamp) {
        let asked = pool.undone().filter(|undone| undone.request.is_some());
        let is_new = asked.map(|undone| &undone.request)
            != self.undone.as_ref().map(|undone| &undone.request);
        self.undone = asked.cloned();
        if is_new && let Some(left) = asked.and_then(|undone| undone.from.parse().ok()) {
            self.halt_by_request(left, now);
        }
    }

    /// Whether a person has undone this digest, and nobody has retried it since.
    pub fn was_undone(&self, digest: Option<&Digest>) -> bool {
        self.failures_on(digest)
            .iter()
            .any(|failure| failure.reason == Reason::Undone)
    }

    fn halt_by_request(&mut self, digest: Digest, now: Timestamp) {
        if self.was_undone(Some(&digest)) {
            return;
        }
        let entry = FailedNode {
            node: WHO.into(),
            reason: Reason::Undone.to_string(),
            recovered: true,
        };
        let earlier = self.failures_on(Some(&digest)).to_vec();
        // It goes in front, where no limit on the list can drop it.
        let failures = [NodeFailure::from_status(&entry, None)]
            .into_iter()
            .chain(earlier)
            .collect();
        if let Some(rollout) = self
            .history
            .iter_mut()
            .find(|rollout| rollout.digest == Some(digest.to_string()))
        {
            rollout.outcome = Outcome::Halted;
            rollout.failed.insert(0, entry);
            rollout.ended_at.get_or_insert(stored_time(now));
        }
        self.good.retain(|good| *good != digest);
        self.failed_images.retain(|image| image.digest != digest);
        self.failed_images.insert(
            0,
            FailedImage {
                digest,
                halted: true,
                failures,
            },
        );
    }
}
