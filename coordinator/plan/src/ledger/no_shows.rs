//! The members that say they wait for a slot, and have not come for one that named them.
//!
//! An agent sends no heartbeat, so this is the only sign that one has stopped on a Ready node.

use super::Ledger;
use crate::roster::Roster;

/// This keeps the ledger small. With more stopped agents, a pool finds out only that it makes no progress.
const MOST: usize = 100;

impl Ledger {
    /// By name, so that the status does not change with each further call.
    pub(crate) fn no_shows(&self) -> Vec<String> {
        let mut names = self.no_shows.clone();
        names.sort_unstable();
        names
    }

    /// `None` for a node that has not missed a call. Otherwise, the lower the longer ago its last one was.
    pub fn missed_call(&self, node: &str) -> Option<usize> {
        self.no_shows.iter().position(|name| name == node)
    }

    /// `late` are the nodes that a free slot has named in vain just now.
    pub(super) fn follow_no_shows(&mut self, roster: &Roster, late: &[String]) {
        let still_waits = |name: &String| {
            roster
                .position(name)
                .is_some_and(|index| roster.wants_slot(&roster.members[index]))
        };
        self.no_shows.retain(|name| !late.contains(name));
        self.no_shows.extend_from_slice(late);
        self.no_shows.retain(still_waits);
        self.no_shows.truncate(MOST);
    }
}
