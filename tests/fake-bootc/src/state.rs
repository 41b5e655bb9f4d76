//! What a host remembers between commands and across boots.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// The storage backends of bootc, which differ in more than storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    #[default]
    Ostree,
    Composefs,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    pub digest: String,
    pub size: u64,
}

/// An image for one platform.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image {
    /// The digest of the platform's manifest, even if the image was found through an index.
    pub digest: String,
    pub architecture: String,
    pub version: Option<String>,
    pub created: Option<String>,
    pub layers: Vec<Layer>,
}

/// The image that a deployment follows, as the user wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub reference: String,
    pub enforce_policy: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deployment {
    pub origin: Origin,
    pub image: Image,
    pub checksum: String,
    /// Tells apart deployments of one image.
    pub serial: u32,
    /// A digest of the files that decide whether a soft reboot is possible.
    pub kernel_arguments: String,
}

impl Deployment {
    pub fn id(&self) -> String {
        format!("{}.{}", self.checksum, self.serial)
    }

    /// Its name on composefs.
    pub fn verity(&self) -> String {
        self.checksum.repeat(2)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Staged {
    pub deployment: Deployment,
    pub locked: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    pub backend: Backend,
    pub booted: Deployment,
    /// The bootloader's other entry.
    pub rollback: Option<Deployment>,
    /// Whether the other entry boots next.
    pub rollback_queued: bool,
    pub staged: Option<Staged>,
    /// Images whose layers are all here, by canonical reference.
    pub pulled: BTreeMap<String, Image>,
    /// What `upgrade --check` found, by the origin's reference.
    pub updates: BTreeMap<String, Image>,
}

impl State {
    /// What status shows as `spec.image`: a lock or a queued rollback makes no difference to it.
    pub fn origin(&self) -> &Origin {
        &self.staged_deployment().unwrap_or(&self.booted).origin
    }

    pub fn staged_deployment(&self) -> Option<&Deployment> {
        self.staged.as_ref().map(|staged| &staged.deployment)
    }

    pub fn staged_mut(&mut self) -> Result<&mut Staged> {
        self.staged.as_mut().context("No staged deployment found")
    }

    /// Every deployment, in the order in which ostree numbers them.
    pub fn deployments(&self) -> Vec<&Deployment> {
        let mut entries = [Some(&self.booted), self.rollback.as_ref()];
        if self.rollback_queued {
            entries.reverse();
        }
        self.staged_deployment()
            .into_iter()
            .chain(entries.into_iter().flatten())
            .collect()
    }

    pub fn can_soft_reboot_into(&self, deployment: &Deployment) -> bool {
        deployment.kernel_arguments == self.booted.kernel_arguments
    }
}
