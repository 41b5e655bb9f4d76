//! When things began. `timers` keeps this up to date.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rollout_api::{Digest, Version};

use crate::Uptime;

/// When each state was first seen, for as long as it lasts.
#[derive(Clone, Debug, Default)]
pub struct Timers {
    pub target: Option<(Digest, Uptime)>,
    /// By their versions.
    pub free_slots: BTreeMap<Version, Uptime>,
    pub terminating: BTreeMap<String, Uptime>,
    pub emptied: Option<Uptime>,
    pub healthy: Option<Uptime>,
    /// In service, and not healthy.
    pub relapsed: Option<Uptime>,
    /// On the image before, the node lacks what the target did.
    pub fails_alike: Option<Uptime>,
    /// In probation, and not healthy.
    pub lacking: Option<Uptime>,
    pub ailments: BTreeMap<String, Ailment>,
    pub daemon_gone: Option<Uptime>,
    pub rollback_failed: Option<Uptime>,
    pub hook_failed: Option<Uptime>,
    /// The link is partial.
    pub refused: Option<Uptime>,
}

/// Of a pod that has been seen unready.
#[derive(Clone, Copy, Debug)]
pub struct Ailment {
    pub since: Uptime,
    /// Its count when it was first seen so.
    pub restarts: u32,
    pub first_crash: Option<Timestamp>,
    pub ready_since: Option<Uptime>,
}
