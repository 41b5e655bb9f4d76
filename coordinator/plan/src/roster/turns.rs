//! Counts the members that have had a turn at the pool's target.

use rollout_api::halt::Tally;
use rollout_api::{Revision, Slot};

use super::{Member, Roster};

impl<'a> Roster<'a> {
    /// `failed` nodes, beside the number of members that have had a turn at the target.
    pub fn tally(&self, failed: usize) -> Tally {
        Tally {
            failed,
            turns: self.turns(),
        }
    }

    /// How many members have had a turn at the target's image.
    pub fn turns(&self) -> usize {
        self.turns_at(|revision| {
            self.revision()
                .is_some_and(|current| current.digest == revision.digest)
        })
    }

    /// How many members have had a turn at the target's image with its operation.
    pub fn turns_at_revision(&self) -> usize {
        self.turns_at(|revision| Some(revision) == self.revision())
    }

    fn turns_at(&self, is_counted: impl Fn(&Revision) -> bool) -> usize {
        let has_had_one = |Member { node, slot }: &&Member<'a>| {
            let committed_to = slot
                .filter(|slot| slot.committed.is_some())
                .and_then(|slot| slot.revision.as_ref());
            let verified = self
                .report(node)
                .and_then(|report| report.verified.as_ref());
            committed_to.is_some_and(&is_counted) || verified.is_some_and(&is_counted)
        };
        self.members.iter().filter(has_had_one).count()
    }

    /// The node that has committed this ticket for the current revision, and so has had its turn.
    pub fn turn_spent_in(&self, slot: &'a Slot) -> Option<&'a str> {
        slot.spent_by
            .as_deref()
            .filter(|_| self.owns(slot) && slot.revision.as_ref() == self.revision())
    }
}
