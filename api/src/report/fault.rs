//! What can be wrong with a node or a slot.

use serde::{Deserialize, Serialize};

use super::MESSAGE_LIMIT;
use crate::text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub reason: Reason,
    pub message: String,
}

impl Fault {
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        Self {
            reason,
            message: text::clip(message.as_ref(), MESSAGE_LIMIT),
        }
    }
}

/// Why a node or a slot is degraded. `docs/reference/reasons.md` explains each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
pub enum Reason {
    // Found by the agent.
    BootcUnavailable,
    StagingFailed,
    CannotLock,
    DrainTimeout,
    RebootRefused,
    TargetNotBooted,
    HealthCheckFailed,
    RollbackFailed,
    RecordUnreadable,
    RecordUnwritable,
    HookFailed,
    OperationFailed,
    NotAllowed,
    AgentTooOld,
    RollbackQueued,
    ImageUnfit,
    GuardFailed,
    BootFailed,
    NoVerdict,
    FailedInProbation,
    RolledBackByHand,
    DatastoreUpgraded,
    EtcWouldBeLost,
    // Only ever warnings.
    RivalUpdater,
    StagedByHand,
    // Found by the coordinator.
    HolderSilent,
    RebootTimeout,
    HealthTimeout,
    NodeDeleted,
    NotReadyAfterUpdate,
    ReportUnreadable,
    SlotUnreadable,
    AgentNotReporting,
    GateFailed,
    /// A person has taken the pool off the image.
    Undone,
    /// A reason of a newer version.
    #[serde(untagged)]
    #[strum(transparent)]
    Other(String),
}

impl From<&str> for Reason {
    fn from(text: &str) -> Self {
        serde_json::from_value(text.into()).unwrap_or_else(|_| Self::Other(text.into()))
    }
}
