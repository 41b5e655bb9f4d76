//! The host's deployments.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rollout_api::Digest;
use rollout_api::report::Ran;
use serde::{Deserialize, Serialize};

use super::guard::{Gap, Inspection};
use super::minor::Minor;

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
    /// The version of each deployment that has one, by the digest of the content.
    pub versions: BTreeMap<Digest, String>,
    /// Why the last shutdown did not apply the staged image, in ostree's words.
    pub finalize_error: Option<String>,
    /// What this host itself lacks for a way back.
    pub gap: Option<Gap>,
    /// What weakens its guard, and takes no layer away.
    pub weaknesses: Vec<Gap>,
    /// `None` if nothing is staged, or it cannot be seen.
    pub inspection: Option<Inspection>,
    /// What the journal has of a boot that the guard has ended.
    pub failed_boot: Option<FailedBoot>,
    /// The paths whose local changes in `/etc` the rollback entry lacks, or that cannot be
    /// compared.
    pub etc_lost: Vec<String>,
    /// `None` unless the image holds this node's control plane.
    pub control_plane: Option<ControlPlane>,
    /// The host's last images, the newest first.
    pub ran: Vec<Ran>,
}

/// A server whose program comes with the image, and upgrades the datastore in `/var` when it
/// starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlPlane {
    pub program: &'static str,
    /// The host's deployments, and images that it had earlier.
    pub releases: Vec<Release>,
}

impl ControlPlane {
    pub fn minor_in(&self, image: &Deployment) -> Option<Minor> {
        self.releases
            .iter()
            .find(|release| release.image.digest == image.digest)?
            .minor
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

impl Images {
    /// The booted deployment, then the staged one, then the rollback entry.
    pub fn deployments(&self) -> impl Iterator<Item = &Deployment> {
        [&self.booted]
            .into_iter()
            .chain(&self.staged)
            .chain(&self.rollback)
    }

    /// Whether `Op::Undeploy` works. On composefs, a bootc that can show its images can also delete
    /// one.
    pub fn can_undeploy(&self) -> bool {
        self.backend == Backend::Ostree || self.gap != Some(Gap::NoView)
    }

    /// TuneD and kdumpctl stage the booted image again, to change its kernel arguments. The agent
    /// never does.
    pub fn has_booted_staged_again(&self) -> bool {
        self.staged.as_ref() == Some(&self.booted)
    }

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
            weaknesses: Vec::new(),
            inspection: None,
            failed_boot: None,
            etc_lost: Vec::new(),
            control_plane: None,
            ran: Vec::new(),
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

/// The journal has errors of a boot that the guard has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FailedBoot;
