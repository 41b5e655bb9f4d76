//! What protects a host from an image that does not work, and why it can lack that.

use std::time::Duration;

use rollout_api::Digest;
use rollout_api::report::Layer;
use serde::{Deserialize, Serialize};

use super::minor::{Kubelet, Minor};

/// The parts of the boot guard that are on the host. The guard is the way back from an image that
/// does not come up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guard {
    /// After this long, the timer reboots the host.
    pub timer: Option<Duration>,
    pub flag: Option<Flag>,
}

/// The boot loader's note of the one try.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flag {
    /// The digest of the content that is tried.
    pub digest: Digest,
    pub state: Try,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum Try {
    /// The next boot is of the first entry, with the timer, and spends the try.
    Armed,
    /// Each boot is of the second entry, if there is one.
    Spent,
    /// The same, after the agent's own verdict. This outlasts a record that the failed image could
    /// not save.
    Failed,
}

/// Why a host lacks a layer of protection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Gap {
    #[display(
        "no layer works on ostree before bootc 1.12, or on composefs if bootc cannot mount its images"
    )]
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
    #[display(
        "the boot loader is neither systemd-boot with composefs, nor a GRUB that reads grubenv, custom.cfg and ostree's entries"
    )]
    OtherLoader,
    #[display(
        "GRUB has no grubenv or reads no custom.cfg, which `bootc-rollout mend-grub` changes"
    )]
    OldGrubConfig,
    #[display(
        "a disk's key is bound to PCR 8 or 9, so the guard's changes to GRUB would keep the old image from unlocking too"
    )]
    MeasuredGrub,
    #[display(
        "a LUKS header cannot be read, and its key may be bound to what the guard changes in GRUB"
    )]
    UnreadLuks,
    #[display("composefs boots the image of its rollback entry without staging it")]
    RollbackEntry,
    #[display("the ESP cannot be read")]
    NoEsp,
    #[display(
        "systemd-boot has a default entry, in loader.conf or LoaderEntryDefault, which outranks boot counting"
    )]
    DefaultEntry,
    #[display("a unified kernel image takes none of the guard's kernel arguments")]
    Uki,
    #[display("GRUB cannot write grubenv on RAID, LVM or btrfs")]
    UnwritableBoot,
    #[display("a pinned or third deployment could be taken for the way back")]
    KeptDeployment,
    #[display("/etc is transient, so no timer reaches the new image")]
    TransientEtc,
    #[display(
        "the staged image takes {program} from {from} to {to}, and no server is taken back to an older minor"
    )]
    NewerMinor {
        program: &'static str,
        from: Minor,
        to: Minor,
    },
    #[display("the staged image may have a newer minor of {_0}, whose version cannot be read")]
    UnknownMinor(&'static str),
    /// Costs nothing until an image is staged.
    #[display("this is a server of {_0}, which is not taken back from an image with a newer minor")]
    Server(&'static str),
    #[display(
        "the kernel argument {_0} overrides the guard's, so some failed boots wait for a reset"
    )]
    Overridden(&'static str),
    #[display(
        "a boot waits for {_0}, and a good image fails if that outlasts health.rebootTimeout"
    )]
    SlowBoot(&'static str),
}

impl Gap {
    /// Whether this gap takes `layer` away.
    pub fn costs(self, layer: Layer) -> bool {
        match self {
            Self::NoView => true,
            Self::Server(_) | Self::Overridden(_) | Self::SlowBoot(_) => false,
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
    /// `None` if its minor stays or cannot be read, and on a server whose image holds the control plane.
    pub kubelet: Option<Kubelet>,
}

/// Why the staged image must not boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Flaw {
    #[display("lacks {_0}")]
    Lacks(&'static str),
    #[display("cannot be mounted")]
    Unreadable,
    #[display("has no sound SELinux policy, without which an enforcing host hangs")]
    NoPolicy,
    #[display("masks bootc-rollout.service")]
    Masked,
    #[display("does not enable bootc-rollout.service")]
    NotEnabled,
    #[display(
        "needs {needed} MiB in /boot for its kernel and initramfs, where there is room for {room} MiB"
    )]
    TooLarge { needed: u64, room: u64 },
    #[display(
        "has kubelet {kubelet}, which is newer than the API server's {server}; upgrade the control plane first"
    )]
    KubeletTooNew { kubelet: Minor, server: Minor },
    #[display("has kubelet {kubelet}, which is too old for the API server's {server}")]
    KubeletTooOld { kubelet: Minor, server: Minor },
    #[display("takes {program} from {from} to {to}, and a server must not skip a minor")]
    SkipsMinor {
        program: &'static str,
        from: Minor,
        to: Minor,
    },
}
