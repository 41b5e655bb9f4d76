//! What the agent knows about its host.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rollout_api::Digest;
use rollout_api::report::Layer;
use serde::{Deserialize, Serialize};

pub use crate::clues::{Clues, FailedBoot};
use crate::policy::Policy;

/// The agent goes on beside greenboot, which some distributions need, and only warns.
pub const GREENBOOT: &str = "greenboot is enabled, and runs `bootc rollback` by itself: after a reboot with a locked image, or to undo the agent's";
/// Its second unit is required by ostree's finalization, so a mask would keep every image from booting.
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
    /// Whether systemd counts soft reboots. Without the count, nothing would show that one has happened.
    pub can_soft_reboot: bool,
    /// Whether `/run/nextroot` is mounted.
    pub has_next_root: bool,
    pub has_greenboot: bool,
    /// Another program that reboots this host outside any slot.
    pub rebooter: Option<String>,
    /// Why the record is kept only until the next reboot, which then finds an older one.
    pub unsaved: Option<String>,
    pub guard: Guard,
}

/// What is there of the way back from an image that does not come up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guard {
    /// After this long, it reboots the host.
    pub timer: Option<Duration>,
    pub flag: Option<Flag>,
}

/// The boot loader's note of the one try.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flag {
    /// Of the content that is tried.
    pub digest: Digest,
    pub state: Try,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Try {
    /// The next boot is of the first entry, with the timer, and spends the try.
    Armed,
    /// Each boot is of the second entry, if there is one.
    Spent,
    /// The same, after the agent's own verdict. This outlasts a record that the failed image could not save.
    Failed,
}

/// Why a host lacks a layer of protection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Gap {
    #[display("no layer works without the ostree backend of bootc 1.12 or later")]
    NoView,
    #[display("image.inspect is false")]
    InspectionOff,
    #[display("boot_guard is false in agent.toml")]
    GuardOff,
    #[display("health.failurePolicy is Hold")]
    Hold,
    #[display("greenboot is enabled")]
    Greenboot,
    #[display("the staged image has no agent that can disarm the guard")]
    OldAgent,
    #[display("the boot loader is not a GRUB that reads grubenv, custom.cfg and ostree's entries")]
    OtherLoader,
    #[display("GRUB cannot write grubenv on RAID, LVM or btrfs")]
    UnwritableBoot,
    #[display("a pinned or third deployment could be taken for the way back")]
    KeptDeployment,
    #[display("/etc is transient, so no timer reaches the new image")]
    TransientEtc,
    #[display("the staged image takes {program} from {from} to {to}, and no server is taken back to an older minor")]
    NewerMinor { program: &'static str, from: Minor, to: Minor },
    #[display("the staged image may have a newer minor of {_0}, whose version cannot be read")]
    UnknownMinor(&'static str),
    /// Costs nothing until an image is staged.
    #[display("this is a server of {_0}, which is not taken back from an image with a newer minor")]
    Server(&'static str),
}

impl Gap {
    pub fn costs(self, layer: Layer) -> bool {
        match self {
            Self::NoView => true,
            Self::Server(_) => false,
            Self::InspectionOff => layer == Layer::Inspection,
            Self::TransientEtc => layer == Layer::Timer,
            _ => layer != Layer::Inspection,
        }
    }
}

/// What the files of the staged image show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inspection {
    pub flaws: Vec<Flaw>,
    /// Why the guard must not be armed for it.
    pub gap: Option<Gap>,
}

/// What the staged image lacks, and the booted one has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Flaw {
    #[display("lacks {_0}")]
    Lacks(&'static str),
    #[display("masks bootc-rollout.service")]
    Masked,
    #[display("does not enable bootc-rollout.service")]
    NotEnabled,
    #[display("needs {needed} MiB in /boot for its kernel and initramfs, where there is room for {room} MiB")]
    TooLarge { needed: u64, room: u64 },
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
    /// By the host's clock, and rounded down to the second as the kubelet's times are.
    pub started: Timestamp,
}

impl Boot {
    pub fn name(&self) -> String {
        format!("{}/{}", self.id, self.soft_reboots)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnitState {
    Active,
    Missing,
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

/// What `bootc status` says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Images {
    pub backend: Backend,
    /// Whether a staged image can be kept from applying at the next shutdown.
    pub can_lock: bool,
    pub booted: Deployment,
    pub staged: Option<Deployment>,
    pub staged_locked: bool,
    /// Whether the staged image was pulled with its signature enforced.
    pub staged_signed: bool,
    pub rollback: Option<Deployment>,
    pub rollback_queued: bool,
    /// Of the deployments that have one, by the digest of the content.
    pub versions: BTreeMap<Digest, String>,
    /// Why the last shutdown did not apply the staged image, in ostree's words.
    pub finalize_error: Option<String>,
    /// What this host itself lacks for a way back.
    pub gap: Option<Gap>,
    /// `None` if nothing is staged, or it cannot be seen.
    pub inspection: Option<Inspection>,
    /// What the journal has of a boot that the guard has ended.
    pub failed_boot: Option<FailedBoot>,
    /// The paths whose local changes in `/etc` the rollback entry lacks, or that cannot be compared.
    pub etc_lost: Vec<String>,
    /// `None` unless the image holds this node's control plane.
    pub control_plane: Option<ControlPlane>,
}

/// A server whose program comes with the image, and upgrades the datastore in `/var` when it starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlPlane {
    pub program: &'static str,
    /// The host's deployments, and images that it had earlier.
    pub releases: Vec<Release>,
}

impl ControlPlane {
    pub fn minor_in(&self, image: &Deployment) -> Option<Minor> {
        self.releases.iter().find(|release| release.image.digest == image.digest)?.minor
    }
}

/// What is known of the server's program in one image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub image: Deployment,
    pub minor: Option<Minor>,
    /// When the image was made.
    pub built: Option<Timestamp>,
}

/// The first two numbers of a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
#[display("{_0}.{_1}")]
pub struct Minor(pub u32, pub u32);

impl Images {
    /// A host with nothing but its booted image, whose files are out of sight.
    pub fn only(booted: Deployment, backend: Backend, can_lock: bool) -> Self {
        Self {
            backend,
            can_lock,
            booted,
            staged: None,
            staged_locked: false,
            staged_signed: false,
            rollback: None,
            rollback_queued: false,
            versions: BTreeMap::new(),
            finalize_error: None,
            gap: Some(Gap::NoView),
            inspection: None,
            failed_boot: None,
            etc_lost: Vec::new(),
            control_plane: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Ostree,
    Composefs,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    /// As it was asked for. For a multi-arch image, this holds the digest of the index.
    pub reference: String,
    /// The digest of the content for this platform.
    pub digest: Digest,
}
