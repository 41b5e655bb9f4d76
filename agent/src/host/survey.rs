//! What inspection needs and the agent's sandbox cannot see: the images of composefs, the ESP, and
//! the headers of encrypted volumes. The agent's program looks at them from outside it, and leaves
//! what it has found in `/run`.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::loader::systemd_boot;
use super::luks::{self, Unlocking};
use super::status::{Boots, Trees};
use super::{BOOTC, composefs, store};

const FILE: &str = "/run/bootc-rollout/survey.json";

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// The images of composefs, by their fs-verity digests.
    images: Vec<String>,
    has_systemd_boot: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Survey {
    /// On composefs only the switch itself can lock an image.
    pub can_switch_locked: bool,
    /// `None` for another loader, and if the ESP cannot be read.
    pub systemd_boot: Option<systemd_boot::Settings>,
    /// `None` until every header has been read.
    pub unlocking: Option<Unlocking>,
}

impl Request {
    /// `None` for a host that hides nothing from the sandbox.
    pub fn of(trees: &Trees) -> Option<Self> {
        let verities = [
            &trees.verities.booted,
            &trees.verities.staged,
            &trees.verities.rollback,
        ];
        let images = Vec::from_iter(verities.into_iter().flatten().cloned());
        if images.is_empty() && luks::volumes().is_empty() {
            return None;
        }
        Some(Self {
            images,
            has_systemd_boot: trees.boots == Boots::SystemdBoot,
        })
    }

    /// Only the agent does this, as anyone else's status can be older than the agent's.
    pub fn unmount_other_images(&self) -> Result<()> {
        composefs::unmount_all_but(&self.images)
    }

    /// Goes on past what fails, and ends with the first error. What could not be read stays as it
    /// was last found, so that a passing error takes no layer of the guard away.
    pub fn run(&self) -> Result<()> {
        let _lock = store::lock_runtime()?;
        let mut survey = last();
        let mut results = Vec::from_iter(self.images.iter().map(|verity| composefs::mount(verity)));
        if !self.images.is_empty()
            && let Ok(help) = Command::new(BOOTC).args(["switch", "--help"]).output()
        {
            survey.can_switch_locked =
                String::from_utf8_lossy(&help.stdout).contains("--download-only");
        }
        results.push(luks::unlocking().map(|unlocking| survey.unlocking = Some(unlocking)));
        // This comes last, as the mounts that follow it would be this process's own.
        if self.has_systemd_boot {
            let settings = systemd_boot::survey();
            results.push(settings.map(|settings| survey.systemd_boot = Some(settings)));
        }
        store::replace(FILE.as_ref(), &serde_json::to_vec(&survey)?)
            .with_context(|| format!("writing {FILE}"))?;
        results.into_iter().collect()
    }
}

pub fn last() -> Survey {
    let json = fs::read(FILE).unwrap_or_default();
    serde_json::from_slice(&json).unwrap_or_default()
}
