//! When each condition that has a deadline began. `crate::timers` sets these anew before each
//! decision.

use std::collections::BTreeMap;

use rollout_api::workload::WorkloadId;
use rollout_api::{Digest, Version};

use crate::Uptime;

/// When each condition was first seen, for as long as it lasts.
#[derive(Clone, Debug, Default)]
pub struct Timers {
    /// The pool has this target.
    pub target: Option<(Digest, Uptime)>,
    /// The slot of this version is free for this node.
    pub free_slots: BTreeMap<Version, Uptime>,
    /// The pod of this UID is terminating.
    pub terminating: BTreeMap<String, Uptime>,
    /// The drain has no pod left to wait for.
    pub emptied: Option<Uptime>,
    /// The node is uncordoned and healthy.
    pub soaking: Option<Uptime>,
    /// The node was found healthy in this cycle, but is not soaking.
    pub relapsed: Option<Uptime>,
    /// On the image before, the node has the symptom that the target had.
    pub fails_alike: Option<Uptime>,
    /// In a trial, the pod of this UID is Ready in this boot, and has not restarted.
    pub steady_pods: BTreeMap<String, SteadyPod>,
    /// In a trial, this workload has had a pod to watch. That may have been replaced since, if it
    /// was not Ready.
    pub pod_came: BTreeMap<WorkloadId, Uptime>,
    pub failing_kubelet: Option<FailingKubelet>,
    /// A DaemonSet that had a pod here before the reboot has none.
    pub daemon_gone: Option<Uptime>,
    /// `bootc rollback` has changed nothing.
    pub rollback_failed: Option<Uptime>,
    pub hook_failed: Option<Uptime>,
    /// The API server refuses the pools or the slots.
    pub refused: Option<Uptime>,
}

#[derive(Clone, Copy, Debug)]
pub struct SteadyPod {
    pub workload: Option<WorkloadId>,
    pub since: Uptime,
    pub restarts: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct FailingKubelet {
    pub since: Uptime,
    /// `None` for a unit that stays down.
    pub last_restart: Option<Uptime>,
}
