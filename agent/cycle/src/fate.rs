//! What a drain does about each pod.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::crd::{DrainPolicy, PodPolicy};
use rollout_api::settings::{Drain, any_matches};

use crate::pod::{Owner, Pod};

/// The kubelet kills a pod at the end of its grace period. One that is still there so long after
/// will not go by itself.
const HANGS_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Stays,
    Evict,
    Terminating,
    /// The pod has been terminating for too long, as when its container's shim hangs.
    Hangs,
    /// The pod matches `waitForPodSelectors`.
    Finishes,
    /// The named field of the pool says `Block`.
    Blocks(&'static str),
}

impl Fate {
    /// Whether a drain would be in vain, as only a person can remove the pod.
    pub fn prevents_drain(self) -> bool {
        matches!(self, Self::Hangs | Self::Blocks(_))
    }

    /// The fate in a rollback or an undo, which no pod holds up that only a person could remove. A
    /// pod without a controller starts again after the reboot.
    pub(crate) fn on_the_way_back(self) -> Self {
        match self {
            Self::Hangs | Self::Blocks(UNMANAGED_PODS) => Self::Stays,
            other => other,
        }
    }
}

const UNMANAGED_PODS: &str = "unmanagedPods";

/// The fate of a pod that is there when the drain begins.
pub fn first_fate(drain: &Drain, pod: &Pod, now: Timestamp) -> Fate {
    let fate = if drain.policy == DrainPolicy::None
        || pod.finished
        || matches!(pod.owner, Owner::Static | Owner::DaemonSet { .. })
        || any_matches(&drain.skip, &pod.labels)
    {
        Fate::Stays
    } else if hangs_from(pod).is_some_and(|from| from <= now) {
        Fate::Hangs
    } else if pod.terminating.is_some() {
        Fate::Terminating
    } else if any_matches(&drain.wait_for, &pod.labels) {
        Fate::Finishes
    } else if pod.owner == Owner::Nobody && drain.unmanaged_pods == PodPolicy::Block {
        Fate::Blocks(UNMANAGED_PODS)
    } else if pod.has_empty_dir && drain.empty_dir_pods == PodPolicy::Block {
        Fate::Blocks("emptyDirPods")
    } else {
        Fate::Evict
    };
    if drain.is_way_back {
        fate.on_the_way_back()
    } else {
        fate
    }
}

pub(crate) fn hangs_from(pod: &Pod) -> Option<Timestamp> {
    pod.grace_ends?.checked_add(HANGS_AFTER).ok()
}
