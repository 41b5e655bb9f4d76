//! Everything that the agent can wait for, and the words for each.

use std::fmt;
use std::time::Duration;

use rollout_api::report::{FREE_SLOT, WaitReason};
use rollout_api::{Target, names, text};

use crate::pod::PodId;

/// Its text completes "waiting for".
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    // The host
    Shutdown,
    HostError(String),
    SavedRecord,
    Bootc(Option<String>),
    Inhibitor(String),
    Logind(String),
    Disarmed,
    Hook(String),
    FailedHook(String),
    RollbackRetry(String),
    // The cluster and the pool
    Cluster(String),
    Registration(String),
    NodeDeletion,
    /// In the words of `Pool::doubt`.
    Revision(String),
    AllowedPool,
    Resume,
    HaltEnd,
    Window(String),
    Retry,
    RetryOrRevision,
    // The image
    DownloadTurn,
    Download(Target),
    StagingRetry,
    HalfStagedImage,
    ForeignImage,
    ForeignRollback,
    // A slot
    FreeSlot,
    NextTry,
    Reoffer(String),
    SlotOfEarlierNode(String),
    DoubtfulSlot(String),
    // The drain
    Pods(Vec<Wait>),
    PodStop(PodId),
    /// With the field of the pool that asks for this.
    PodEnd(PodId, &'static str),
    PodRemoval(PodId, &'static str),
    Eviction(PodId, String),
    Volumes(Vec<String>),
    NewDrain(Box<Wait>),
    // Health
    UnitState(String),
    /// With what is wrong with it.
    Unit(String, String),
    NodeReady,
    NodeReadyToUncordon,
    Resident(String),
    Soak(Duration),
}

impl Wait {
    pub(crate) fn reason(&self) -> WaitReason {
        match self {
            Self::FreeSlot => WaitReason::FreeSlot,
            Self::Eviction(..) => WaitReason::RefusedEviction,
            Self::PodEnd(..) | Self::PodRemoval(..) => WaitReason::BlockingPod,
            Self::Pods(pods) => pods.iter().map(Self::reason).min().unwrap_or(WaitReason::Other),
            _ => WaitReason::Other,
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shutdown => write!(f, "the host to shut down"),
            Self::HostError(error) => write!(f, "the host: {error}"),
            Self::SavedRecord => write!(f, "its record to be saved"),
            Self::Bootc(None) => write!(f, "bootc to report its status"),
            Self::Bootc(Some(error)) => write!(f, "bootc: {error}"),
            Self::Inhibitor(who) => write!(f, "a shutdown inhibitor: {who}"),
            Self::Logind(refusal) => write!(f, "logind to allow the reboot: {refusal}"),
            Self::Disarmed => write!(f, "the next boot to be set back to the running image"),
            Self::Hook(what) | Self::Revision(what) => f.write_str(what),
            Self::FailedHook(how) => write!(f, "a hook to pass, as {how}"),
            Self::RollbackRetry(error) => write!(f, "another try at the rollback: {error}"),
            Self::Cluster(error) => write!(f, "the cluster: {error}"),
            Self::Registration(node) => write!(f, "the Node {node} to be registered"),
            Self::NodeDeletion => write!(f, "the deletion of this Node"),
            Self::AllowedPool => write!(f, "a pool that this node can follow"),
            Self::Resume => write!(f, "the pool to be resumed"),
            Self::HaltEnd => write!(f, "the halt to end"),
            Self::Window(when) => write!(f, "the window that opens on {when}"),
            Self::Retry => write!(f, "a new value of the annotation {} on this Node or its pool", names::RETRY),
            Self::RetryOrRevision => write!(f, "another image or operation, or {}", Self::Retry),
            Self::DownloadTurn => write!(f, "its turn to download (image.stagingSpread)"),
            Self::Download(target) => write!(f, "the download of {target}"),
            Self::StagingRetry => write!(f, "the next try at staging"),
            Self::HalfStagedImage => write!(f, "the removal of a half-staged image; try `ostree admin undeploy 0`"),
            Self::ForeignImage => {
                write!(f, "someone's staged image to be removed, as a reboot would leave the pool's image")
            }
            Self::ForeignRollback => {
                write!(f, "someone's queued rollback to be undone with `bootc rollback`, or booted")
            }
            Self::FreeSlot => f.write_str(FREE_SLOT),
            Self::NextTry => write!(f, "the time of its next try, or a retry"),
            Self::Reoffer(slot) => write!(f, "its slot {slot} to be offered again"),
            Self::SlotOfEarlierNode(slot) => {
                write!(f, "the release of {slot}, which an earlier Node of this name holds")
            }
            Self::DoubtfulSlot(slot) => write!(f, "the release of {slot}, which may be from a cycle of this node"),
            Self::Pods(pods) => f.write_str(&text::some_of(&Vec::from_iter(pods.iter().map(Self::to_string)), 2)),
            Self::PodStop(pod) => write!(f, "pod {pod} to stop"),
            Self::PodEnd(pod, field) => write!(f, "pod {pod} to finish ({field})"),
            Self::PodRemoval(pod, field) => write!(f, "pod {pod} to go (drain.{field} is Block)"),
            Self::Eviction(pod, refusal) => write!(f, "the eviction of pod {pod} ({refusal})"),
            Self::Volumes(volumes) => write!(f, "volumes to detach: {}", text::some_of(volumes, 2)),
            Self::NewDrain(view) => write!(f, "a new drain, which needs {view}"),
            Self::UnitState(unit) => write!(f, "the state of {unit}"),
            Self::Unit(unit, how) => write!(f, "{unit}, which {how}"),
            Self::NodeReady => write!(f, "the kubelet to report the Node Ready in this boot"),
            Self::NodeReadyToUncordon => write!(f, "the Node to be Ready, to lift the cordon of an earlier cycle"),
            Self::Resident(name) => write!(f, "{name} to be Ready"),
            Self::Soak(soak) => write!(f, "the end of its {} soak", text::span(*soak)),
        }
    }
}
