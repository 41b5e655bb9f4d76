//! Everything that the agent can wait for, and the words for each.

use std::time::Duration;

use rollout_api::node::burden_name;
use rollout_api::report::WaitReason;
use rollout_api::{Target, names, text};

use crate::host::Minor;
use crate::pod::PodId;
use crate::state::Symptom;

/// The text of each variant completes "waiting for".
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Wait {
    // The host
    #[display("the host to shut down")]
    Shutdown,
    #[display("the host: {_0}")]
    HostError(String),
    #[display("its record to be saved")]
    SavedRecord,
    #[display("bootc to report its status")]
    BootcStatus,
    #[display("bootc: {_0}")]
    Bootc(String),
    #[display("a shutdown inhibitor: {_0}")]
    Inhibitor(String),
    #[display("logind to allow the reboot: {_0}")]
    Logind(String),
    #[display("the next boot to be set back to the running image")]
    Disarmed,
    #[display("a change of the boot guard: {_0}")]
    Guard(String),
    Hook(String),
    #[display("a hook to pass, as {_0}")]
    FailedHook(String),
    #[display("another try at the rollback: {_0}")]
    RollbackRetry(String),
    // The cluster and the pool
    #[display("the cluster: {_0}")]
    Cluster(String),
    #[display("the Node {_0} to be registered")]
    Registration(String),
    #[display("the deletion of this Node")]
    NodeDeletion,
    #[display("its removal, as it has the taint {_0}")]
    Removal(String),
    #[display("the end of the hold {_0} ({_1})")]
    Hold(String, String),
    /// In the words of `Pool::why_no_revision`.
    Revision(String),
    #[display("a pool that this node can follow")]
    AllowedPool,
    #[display("the pool to be resumed")]
    Resume,
    #[display("the halt to end")]
    HaltEnd,
    #[display("{}", _0.awaited())]
    Window(rollout_api::window::Opening),
    #[display(
        "a new value of the annotation {} on this Node or its pool",
        names::RETRY
    )]
    Retry,
    #[display("another image or operation, or {}", Self::Retry)]
    RetryOrRevision,
    // The image
    #[display("its turn to download (image.stagingSpread)")]
    DownloadTurn,
    #[display("its turn to download, after the control-plane node {_0}")]
    ControlPlaneDownload(String),
    #[display("the coordinator to say which control-plane node downloads first")]
    DownloadOrder,
    #[display("the download of {_0}")]
    Download(Target),
    #[display("the next try at staging")]
    StagingRetry,
    #[display("an image that passes inspection")]
    FitImage,
    #[display("the servers to go from {_0} to {_1}, as a kubelet must not be newer than they are")]
    ServerUpgrade(Minor, Minor),
    #[display("an image that is not too old for its datastore")]
    ImageForDatastore,
    #[display("an image that it can reach without losing changes to /etc")]
    ImageKeepingEtc,
    #[display("the removal of a half-staged image; try `ostree admin undeploy 0`")]
    HalfStagedImage,
    #[display("someone's staged image to be removed, as a reboot would leave the pool's image")]
    ForeignImage,
    #[display("someone's queued rollback to be undone with `bootc rollback`, or booted")]
    ForeignRollback,
    #[display("an image to return to ({_0})")]
    WayBack(String),
    // A slot
    #[display("a free slot")]
    FreeSlot,
    #[display("the time of its next try, or a retry")]
    NextTry,
    #[display("its slot {_0} to be offered again")]
    Reoffer(String),
    #[display("the release of {_0}, which an earlier Node of this name holds")]
    SlotOfEarlierNode(String),
    #[display("the release of {_0}, which may be from a cycle of this node")]
    DoubtfulSlot(String),
    // The drain
    #[display("{}", text::some_of(&Vec::from_iter(_0.iter().map(Self::to_string)), 2))]
    Pods(Vec<Wait>),
    #[display("pod {_0} to stop")]
    PodStop(PodId),
    /// With the command that removes it.
    #[display("pod {_0}, which hangs in Terminating; remove it with `{_1}`")]
    HungPod(PodId, String),
    #[display("pod {_0} to finish ({_1})")]
    PodEnd(PodId, &'static str),
    #[display("pod {_0} to go (drain.{_1} is Block)")]
    PodRemoval(PodId, &'static str),
    #[display("the taint {} to be lifted, as pod {_0} runs here", names::NEW)]
    NewNodeServes(PodId),
    #[display("the eviction of pod {_0} ({_1})")]
    Eviction(PodId, String),
    #[display("volumes to detach: {}", text::some_of(_0, 2))]
    Volumes(Vec<String>),
    #[display("a new drain, which needs {_0}")]
    NewDrain(Box<Wait>),
    // Health
    #[display("the state of {_0}")]
    UnitState(String),
    #[display("{_0}, which {_1}")]
    Unit(String, String),
    #[display("the kubelet to report the Node Ready in this boot")]
    NodeReady,
    #[display("the Node to be Ready, to lift the cordon of an earlier cycle")]
    NodeReadyToUncordon,
    #[display("{_0} to be Ready")]
    NodePod(String),
    #[display("a pod of {_0}, which the new taint {_1} may keep away")]
    Tainted(String, String),
    #[display("the kubelet's unit {_0}, which is {_1}")]
    Kubelet(String, String),
    #[display("the API server and the kubelet's unit {_0}, which is failing again and again")]
    KubeletAndCluster(String),
    #[display("the pod network, as the Node has the condition NetworkUnavailable")]
    Network,
    #[display("{_0}, of which {_1} are allocatable and {_2} were")]
    Resource(String, u64, u64),
    #[display("the devices of {_0}, of which its ResourceSlices have {_1} and had {_2}")]
    Devices(String, u64, u64),
    #[display("the Node's condition {_0} to be {_1}")]
    Condition(String, String),
    #[display("the end of {}, which it did not have before", burden_name(_0))]
    Burden(String),
    #[display("the result of its trial on the image before")]
    Trial,
    #[display("the end of its {} soak", text::span(*_0))]
    Soak(Duration),
}

impl Wait {
    /// `None` for a wait that is about the agent's own means, or not about health.
    pub(crate) fn symptom(&self) -> Option<Symptom> {
        Some(match self {
            Self::Cluster(_) | Self::Registration(_) | Self::KubeletAndCluster(_) => {
                Symptom::Cluster
            }
            Self::NodeReady | Self::Kubelet(..) => Symptom::Kubelet,
            Self::Network => Symptom::Network,
            Self::Hook(_) | Self::FailedHook(_) => Symptom::Hook,
            Self::Unit(name, _) | Self::NodePod(name) | Self::Tainted(name, _) => {
                Symptom::Named(name.clone())
            }
            Self::Resource(name, ..) | Self::Devices(name, ..) | Self::Condition(name, _) => {
                Symptom::Named(name.clone())
            }
            Self::Burden(key) => Symptom::Named(burden_name(key)),
            _ => return None,
        })
    }

    pub(crate) fn reason(&self) -> WaitReason {
        match self {
            Self::FreeSlot => WaitReason::FreeSlot,
            Self::Window(_) | Self::Resume | Self::HaltEnd => WaitReason::Pool,
            Self::WayBack(_) => WaitReason::NoWayBack,
            Self::Eviction(..) => WaitReason::RefusedEviction,
            Self::PodEnd(..)
            | Self::PodRemoval(..)
            | Self::HungPod(..)
            | Self::NewNodeServes(_) => WaitReason::BlockingPod,
            Self::Pods(pods) => pods
                .iter()
                .map(Self::reason)
                .min()
                .unwrap_or(WaitReason::Other),
            _ => WaitReason::Other,
        }
    }
}
