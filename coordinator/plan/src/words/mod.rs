//! The sentences for a pool's waits and remedies. Nothing reads them back.

mod doubts;
mod nodes;
mod remedies;
mod waits;

use rollout_api::{Pool, text};

pub use self::doubts::{doubt, workloads_seen};
pub use self::nodes::{detail, named, nodes, progress, still_tainted};
use crate::Assessment;
use crate::wait::{Limit, Wait};

/// How many nodes a message names for one problem, before it counts the rest.
pub const NAMES_SHOWN: usize = 10;
/// The most characters in a reason. One that this version does not know is text from a node.
pub const LONGEST_REASON: usize = 64;
pub const TAKING_UP: &str = "its agent to take up this revision";

#[derive(Clone, Copy)]
pub struct Words<'a> {
    pub assessment: &'a Assessment<'a>,
    pub pool: &'a Pool,
    /// A pool's status names commands that need only kubectl. The plugin and the page name the
    /// plugin's shorter ones.
    pub has_plugin: bool,
}

impl<'a> Words<'a> {
    /// The wait, and its remedy.
    pub fn sentence(self, wait: &Wait<'a>) -> String {
        match self.way_out(wait) {
            Some(way_out) => format!("{}; {way_out}", self.wait(wait)),
            None => self.wait(wait),
        }
    }

    /// A standstill, with what the pool waits for and its faults.
    pub(crate) fn standstill(self, limit: Limit, waits: &[Wait], troubles: &[Wait]) -> String {
        let is_cause = |wait: &&Wait| {
            !matches!(
                wait,
                Wait::Standstill(_) | Wait::OnlyDegraded | Wait::Zone(..)
            )
        };
        let faults = troubles
            .iter()
            .filter(|wait| matches!(wait, Wait::Faults(_)));
        let causes = waits
            .iter()
            .filter(is_cause)
            .take(2)
            .chain(faults.take(1))
            .map(|wait| self.wait(wait));
        [self.wait(&Wait::Standstill(limit))]
            .into_iter()
            .chain(causes)
            .collect::<Vec<_>>()
            .join(". ")
    }
}

fn listed(names: &[impl AsRef<str>]) -> String {
    text::some_of(names, NAMES_SHOWN)
}
