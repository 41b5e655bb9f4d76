//! Which members have agents that are too old for their pool.

use rollout_api::{NodeView, Pool};

use super::Roster;
use crate::evidence;

impl<'a> Roster<'a> {
    /// Whether the node's agent is below the pool's level, and so gets no slot.
    pub fn is_too_old(&self, node: &'a NodeView) -> bool {
        self.pool
            .zip(self.report(node))
            .is_some_and(|(pool, report)| report.level < pool.required_level())
    }

    /// Whether the node runs the target well, though its agent is too old and takes another image
    /// for the target.
    pub fn is_too_old_but_done(&self, node: &'a NodeView) -> bool {
        let Some(digest) = self.pool.and_then(Pool::digest) else {
            return false;
        };
        self.is_too_old(node)
            && self
                .report(node)
                .is_some_and(|report| report.revision.as_ref() != self.revision())
            && evidence::runs_well(node, digest).is_some()
    }

    /// Whether the node's agent would go back if the pool were undone.
    pub fn can_follow_undo(&self, node: &'a NodeView) -> bool {
        self.pool
            .zip(self.report(node))
            .is_none_or(|(pool, report)| report.level >= pool.level_to_follow_undo())
    }
}
