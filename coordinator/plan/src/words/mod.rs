//! The sentences for a pool's waits and remedies. Nothing reads them back.

mod doubts;
mod nodes;
mod remedies;
mod stop;
mod waits;

use rollout_api::{Pool, text};

pub use self::doubts::workloads_seen;
pub use self::nodes::{detail, named, nodes, progress, still_tainted};
pub use self::remedies::expedite_command;
pub use self::stop::Told;
use crate::Assessment;
use crate::wait::Wait;

/// How many nodes a message names for one problem, before it counts the rest.
pub const NAMES_SHOWN: usize = 10;
/// The most characters in a reason. One that this version does not know is text from a node.
pub const LONGEST_REASON: usize = 64;
pub const TAKING_UP: &str = "its agent to take up this revision";

#[derive(Clone, Copy)]
pub struct Words<'a> {
    pub assessment: &'a Assessment<'a>,
    pub pool: &'a Pool,
    /// A pool's status names commands that need only kubectl, unless those would need a whole
    /// digest. The plugin and the page name the plugin's shorter ones.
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
}

/// For a phrase that begins a sentence.
pub fn capitalised(phrase: &str) -> String {
    let mut characters = phrase.chars();
    let first = characters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(characters).collect()
}

fn listed(names: &[impl AsRef<str>]) -> String {
    text::some_of(names, NAMES_SHOWN)
}
