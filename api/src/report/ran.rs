//! What a node has run.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How many images a report lists.
pub const MOST_RAN: usize = 10;

/// An image in which the agent has run. It ran until the next one's `since`.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ran {
    /// Short, as in `sha256:0123456789ab`.
    pub digest: String,
    pub version: Option<String>,
    /// The start of the first boot in which the agent found it, by the node's clock.
    pub since: Timestamp,
}
