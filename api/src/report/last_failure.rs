//! Why a node last failed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Fault;
use crate::Revision;

/// Why a node failed Verify, as it was seen before the rollback.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastFailure {
    pub revision: Revision,
    pub image_version: Option<String>,
    /// By the node's clock.
    pub at: Timestamp,
    pub fault: Fault,
    /// The systemd units that had failed, or kept restarting.
    #[serde(default)]
    pub units: Vec<String>,
    /// The last lines of their journal, each after its unit's name. They can hold secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}
