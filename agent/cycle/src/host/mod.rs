//! What the agent knows about its host.

mod guard;
mod images;
mod minor;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use guard::{Flag, Flaw, Gap, Guard, Inspection, Try};
pub use images::{Backend, ControlPlane, Deployment, FailedBoot, Images, Release};
use jiff::Timestamp;
pub use minor::{Kubelet, Minor};
use rollout_api::NodeView;
use rollout_api::report::Changes;

pub use crate::clues::Clues;
use crate::policy::Policy;

/// The agent goes on beside greenboot, which some distributions need, and only warns.
pub const GREENBOOT: &str = "greenboot is enabled, and runs `bootc rollback` by itself: after a reboot with a locked image, or to undo the agent's";
/// greenboot's second unit is required by ostree's finalization, so a mask would keep every image
/// from booting.
pub const GREENBOOT_FIX: &str =
    "run `systemctl disable greenboot-healthcheck.service`, in the image too; do not mask it";

/// The facts that are cheap enough to read before every decision.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    pub boot: Boot,
    pub shutting_down: bool,
    /// Another program that blocks a shutdown, and its reason.
    pub inhibitor: Option<String>,
    pub units: BTreeMap<String, UnitState>,
    pub download: Option<Download>,
    /// Whether the file that disables bootc's own update service is there.
    pub member: bool,
    pub time_of_day: Timestamp,
    pub policy: Arc<Policy>,
    pub hook: Option<Hook>,
    /// `bootc-rollout reboot` was run in this boot.
    pub reboot_requested: bool,
    /// Whether systemd counts soft reboots. Without the count, nothing would show that one has
    /// happened.
    pub can_soft_reboot: bool,
    /// Whether `/run/nextroot` is mounted.
    pub has_next_root: bool,
    pub has_greenboot: bool,
    /// Another program that reboots this host outside any slot.
    pub rebooter: Option<String>,
    /// Why the record is kept only until the next reboot, which then finds an older one.
    pub unsaved: Option<String>,
    pub guard: Guard,
    /// What the staged image changes, once that is worked out. It is only for people.
    pub changes: Option<Arc<Changes>>,
}

/// A unit that the agent has started. It outlives the agent, and stays until the agent ends it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    pub key: String,
    pub state: HookState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookState {
    /// Also while systemd restarts it.
    Running,
    Succeeded,
    /// Completes a sentence about the unit.
    Failed(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Boot {
    /// The kernel's boot ID, which a soft reboot keeps.
    pub id: String,
    pub soft_reboots: u32,
    /// When userspace started, by the host's clock, and rounded down to the second as the kubelet's
    /// times are.
    pub started: Timestamp,
}

impl Boot {
    pub fn name(&self) -> String {
        format!("{}/{}", self.id, self.soft_reboots)
    }

    /// Whether the kubelet has reported `node` Ready in this boot. A soft reboot keeps the boot ID,
    /// so there only the time of the heartbeat tells the boots apart.
    pub(crate) fn is_node_ready(&self, node: &NodeView) -> bool {
        node.ready
            && node.boot_id == self.id
            && (self.soft_reboots == 0 || node.heartbeat > Some(self.started))
    }
}

/// The text of each variant completes "is".
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum UnitState {
    #[display("active")]
    Active,
    #[display("missing")]
    Missing,
    /// It has failed or is masked, and nothing will start it.
    Down(String),
    /// It has ended once more, and systemd is about to restart it.
    #[display("failing again and again")]
    Looping,
    /// Any other state, in systemd's word for it.
    Other(String),
}

/// A `bootc switch`. It outlives the agent, and stays until the agent ends it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Download {
    Running,
    Succeeded,
    /// composefs refuses to stage content that it has deployed already.
    SameAsBooted,
    SameAsRollback,
    Failed(String),
}
