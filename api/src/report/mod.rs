//! What an agent says about its node.

mod changes;
mod doubts;
mod fault;
mod last_failure;
mod ran;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::changes::{CHANGES_FILE, CHANGES_FILE_LIMIT, Change, Changes, PackageCounts};
pub use self::doubts::{Answer, Doubts, Finding, KUBELET, TrialResult};
pub use self::fault::{Fault, Reason};
pub use self::last_failure::*;
pub use self::ran::{MOST_RAN, Ran};
use crate::{Digest, Retry, Revision, level, text};

/// The format of the report. Adding a field, a phase or a reason does not change it.
pub const FORMAT: u32 = 1;
/// The most characters in a fault's message, or in what a node waits for.
pub const MESSAGE_LIMIT: usize = 600;
/// The most characters in an image's version.
pub const VERSION_LIMIT: usize = 63;

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub version: u32,
    /// See [`level`].
    #[serde(default, skip_serializing_if = "is_zero")]
    pub level: u32,
    pub pool: String,
    /// The revision that the phase is about.
    pub revision: Option<Revision>,
    pub phase: Phase,
    /// When the phase began, by the node's clock. It is for people, and no decision reads it.
    pub since: Option<Timestamp>,
    pub waiting_for: Option<String>,
    /// The same, for programs.
    pub wait_reason: Option<WaitReason>,
    pub booted: Option<String>,
    /// The digest of that image, if its reference has none.
    pub booted_digest: Option<Digest>,
    /// The label `org.opencontainers.image.version` of that image.
    pub image_version: Option<String>,
    /// That label of the revision's image, once the host has the image.
    pub target_version: Option<String>,
    pub staged: Option<String>,
    /// What the revision's image changes, while that is staged.
    pub changes: Option<Box<Changes>>,
    pub rollback: Option<String>,
    /// The node's last images, the newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ran: Vec<Ran>,
    /// The image that this cycle may still go back to. The agent reads it back if its record is
    /// lost.
    pub rollback_to: Option<String>,
    pub slot: Option<String>,
    pub boot: String,
    /// When that boot began, by the clock that also gives the times in the status of its pods.
    pub boot_started: Option<Timestamp>,
    pub agent_version: String,
    pub fault: Option<Fault>,
    /// Why the node last failed. This stays until the node next passes Verify, and so outlasts the
    /// fault.
    pub last_failure: Option<Box<LastFailure>>,
    /// What a person should mend, though it stops nothing and degrades nothing.
    pub warning: Option<Fault>,
    /// What would protect the node from its next image.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Layer>,
    /// Why the other layers are missing, or would be for some images.
    pub unprotected: Option<String>,
    /// Digests that failed on this node and wait for a retry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<Digest>,
    /// Digests whose try here has shown nothing about them, and that get one more.
    #[serde(default, rename = "untried", skip_serializing_if = "Vec::is_empty")]
    pub gets_one_more_try: Vec<Digest>,
    /// Absent while there is nothing against the image.
    pub probation: Option<Box<Doubts>>,
    /// The result of its last trial, while the pool wants that image.
    pub trial: Option<Box<TrialResult>>,
    /// The revision that this node last rebooted into and found healthy.
    pub verified: Option<Revision>,
    /// When that was, by the node's clock. The node that has waited longest goes first.
    pub verified_at: Option<Timestamp>,
    /// The Node is younger than the revision's operation, and so leaves it out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spared: bool,
    /// How many drains in a row have timed out.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub drain_timeouts: u32,
    /// The retries that the agent has acted on.
    #[serde(default, skip_serializing_if = "Retry::is_empty")]
    pub retry: Retry,
    /// The requests to reboot that the agent has acted on.
    #[serde(default, skip_serializing_if = "Retry::is_empty")]
    pub reboots: Retry,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
pub enum Phase {
    UpToDate,
    Staging,
    Staged,
    Draining,
    Rebooting,
    Verifying,
    RollingBack,
    RolledBack,
    /// A phase of a newer agent.
    #[default]
    #[serde(other)]
    Unknown,
}

impl Phase {
    /// The phases in which the agent may cordon its node.
    pub fn is_disruptive(self) -> bool {
        matches!(
            self,
            Self::Draining | Self::Rebooting | Self::Verifying | Self::RollingBack
        )
    }
}

/// `docs/reference/way-back.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum Layer {
    Inspection,
    Timer,
    OneTry,
    /// A layer of a newer agent.
    #[serde(other)]
    Unknown,
}

/// What a node waits for, as far as a program acts on it. The most telling come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WaitReason {
    FreeSlot,
    /// A window, a pause or a halt, which every member waits for.
    Pool,
    RefusedEviction,
    BlockingPod,
    /// The node cannot go back for its trial.
    NoWayBack,
    #[serde(other)]
    Other,
}

/// What a Node's report annotation turned out to hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reported {
    #[default]
    Nothing,
    Unreadable(String),
    Report(Box<Report>),
}

impl Reported {
    pub fn parse(annotation: Option<&str>) -> Self {
        match annotation.map(serde_json::from_str) {
            None => Self::Nothing,
            Some(Ok(report)) => Self::Report(report),
            Some(Err(error)) => Self::Unreadable(text::clip(&error.to_string(), MESSAGE_LIMIT)),
        }
    }

    pub fn get(&self) -> Option<&Report> {
        match self {
            Self::Report(report) => Some(report),
            Self::Nothing | Self::Unreadable(_) => None,
        }
    }
}

/// The Node condition that mirrors a report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Degraded {
    pub status: bool,
    pub reason: String,
    pub message: String,
}

impl Report {
    pub fn new(pool: &str, revision: Option<Revision>, phase: Phase, boot: &str) -> Self {
        Self {
            version: FORMAT,
            level: level::OF_THIS_AGENT,
            pool: pool.into(),
            revision,
            phase,
            boot: boot.into(),
            ..Self::default()
        }
    }

    pub fn doubts(&self, digest: &Digest) -> Option<&Doubts> {
        self.probation
            .as_deref()
            .filter(|doubts| doubts.digest == *digest)
    }

    /// Whether the node is staged, and yet cannot take a slot, for example because of a pod or an
    /// inhibitor.
    pub fn is_blocked(&self) -> bool {
        self.phase == Phase::Staged && self.wait_reason.is_some() && !self.is_in_line()
    }

    /// Whether it wants a slot, and nothing of its own is in the way.
    pub fn is_in_line(&self) -> bool {
        matches!(
            self.wait_reason,
            Some(WaitReason::FreeSlot | WaitReason::Pool)
        )
    }

    pub fn condition(&self) -> Degraded {
        let warning = self
            .warning
            .as_ref()
            .map(|warning| format!(", but {}", warning.message))
            .unwrap_or_default();
        let (reason, message) = match &self.fault {
            Some(fault) => (fault.reason.to_string(), fault.message.clone()),
            None => (
                "Healthy".into(),
                format!("The agent reports no fault{warning}"),
            ),
        };
        Degraded {
            status: self.fault.is_some(),
            reason,
            message,
        }
    }
}
