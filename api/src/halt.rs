//! Whether a rollout is halted. The coordinator and each agent decide that here, from what each
//! sees.

use crate::Settings;

/// A count of the nodes that have failed.
#[derive(Clone, Copy, Debug)]
pub struct Tally {
    pub failed: usize,
    /// How many nodes have had a turn at what those failed on.
    pub turns: usize,
}

/// `was_halted` says that a halt is on record: in the ledger, or for an agent in the pool's status.
/// Such a halt stands whatever the counts and the settings have become since.
pub fn is_halted(settings: &Settings, was_halted: bool, tallies: &[Tally]) -> bool {
    let is_too_many = |tally: &Tally| {
        tally.failed >= settings.failure_threshold
            && !settings.rules.tolerates(tally.failed, tally.turns)
    };
    was_halted || tallies.iter().any(is_too_many)
}
