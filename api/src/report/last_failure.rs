//! Why a node last failed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Fault;
use crate::Revision;

/// The agent's `LogsDirectory=`.
pub const LOG_DIRECTORY: &str = "/var/log/bootc-rollout";
/// On the host: [`LastFailure::log_heading`], then the journal's lines. The kubelet serves
/// `/var/log`.
pub const LOG_FILE: &str = "/var/log/bootc-rollout/last-failure.log";
/// The most bytes in that file.
pub const LOG_FILE_LIMIT: usize = 32 * 1024;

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
    /// Lines of their journal, from an agent of an earlier release. They can hold secrets, so
    /// [`LOG_FILE`] has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}

impl LastFailure {
    /// The first line of [`LOG_FILE`] while that file is about this failure.
    pub fn log_heading(&self) -> String {
        format!("# The failure at {}", self.at)
    }
}
