//! What the agent asks its driver to do, and what can come of it.

use std::collections::BTreeMap;
use std::time::Duration;

use rollout_api::{NodeView, Report, Slot, Target, Version};
use serde::{Deserialize, Serialize};

use crate::Uptime;
use crate::host::{Clues, Flag, Images};
use crate::pod::PodId;
use crate::record::Record;
use crate::view::{Read, View};
use crate::wait::Wait;

/// Any action can end in [`Outcome::Failed`]. Without a note, success is [`Outcome::Done`].
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "there is one action at a time")]
pub enum Action {
    /// Replace the record on disk, atomically, and sync it.
    Save(Box<Record>),
    /// Create or remove the file that disables bootc's own update service.
    SetMember(bool),
    /// Run `bootc status`. Gives `Images`.
    Inspect,
    /// Find the failed units, and keep the journal of those and of these on the host. Gives
    /// `Clues`.
    Diagnose(Vec<String>),
    Bootc(Op),
    Guard(GuardOp),
    /// Start `bootc switch` in the background. With `lock`, the host locks whatever is staged when
    /// it ends.
    StartDownload {
        target: Target,
        lock: bool,
    },
    /// Stop the download if it still runs, and forget it.
    EndDownload,
    /// Start `unit` afresh, with `environment` in the hooks' environment file. `key` names this run
    /// in the host's facts.
    StartHook {
        key: String,
        unit: String,
        environment: Vec<(&'static str, String)>,
    },
    /// Stop the hook if it has not finished, and forget it.
    EndHook,
    /// Forget that a reboot was asked for on the host.
    DropRequest,
    /// Fails only if logind refuses. A lost answer is `Done`, since the shutdown may have cut it
    /// off.
    Reboot,
    /// The same, but of userspace alone if systemd can.
    SoftReboot,
    /// Read past every cache, the Node before its pods. Gives `View`.
    Refresh(Read),
    /// Gives `Slot`, or `Conflict` if the Lease has left the slot's version.
    WriteSlot(Slot),
    /// Gives `Node` or `Conflict`.
    EditNode(NodeEdit),
    /// Write or remove the report and its two mirrors. Gives `Node`, or `Conflict` if the Node has
    /// another UID.
    Report {
        uid: String,
        report: Option<Box<Report>>,
        /// Whether the condition changes its status.
        transition: bool,
    },
    /// Ask for each eviction independently. Gives `Evictions`.
    Evict(Vec<PodId>),
    /// Sleep until an event, a change on the host, or `until`.
    Wait {
        /// `None` when there is nothing to do.
        why: Option<Wait>,
        until: Option<Uptime>,
    },
}

impl Action {
    /// Whether this is a plain change on the host, to whose failure the only answer is to try
    /// again.
    pub(crate) fn is_host_write(&self) -> bool {
        matches!(
            self,
            Self::Save(_)
                | Self::SetMember(_)
                | Self::EndDownload
                | Self::EndHook
                | Self::DropRequest
        )
    }
}

/// A quick change of the host's deployments. Only the next `Inspect` says whether it worked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Op {
    Lock,
    Unlock,
    /// Unlock, and mount the image as the next root if it can do without a new kernel.
    UnlockSoft,
    /// Undo that mount. A lock leaves it in place, and `systemctl reboot` would use it.
    DropNextRoot,
    /// Remove the first deployment: the staged one, or else the default that the boot loader passed
    /// over.
    Undeploy,
    /// Remove the rollback entry. On ostree, an image must be staged.
    DropRollback,
    /// `bootc rollback`: queues the rollback or takes it off the queue, and drops what is staged.
    ToggleRollback,
}

/// A change of the guard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GuardOp {
    /// Write the timer and the boot loader's lines. Both act only in the boot that the flag gives.
    Install(Duration),
    Set(Flag),
    /// Start the timer's time anew.
    PutOff,
    Clear,
    /// Stop the timer, and remove it.
    Remove,
}

/// One patch of the Node, conditional on `version`. A `None` value removes its key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeEdit {
    pub version: Version,
    pub unschedulable: Option<bool>,
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Done,
    Images(Images),
    Clues(Clues),
    View(Box<View>),
    Slot(Slot),
    Node(NodeView),
    Evictions(Vec<(PodId, Eviction)>),
    /// The object has changed or is gone, and nothing was written.
    Conflict,
    /// The API server has turned a write of the Node down, as an admission webhook can make it.
    Refused(String),
    /// A download was not started, as the API server gave no answer about its pull secret.
    NotStarted(String),
    /// A write to the cluster that has failed may still land.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// The pod is on its way out, or gone already.
    Accepted,
    /// The text names the budget or the error.
    Refused(String),
}
