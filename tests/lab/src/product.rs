//! Installs the agent into an image, as its package would.

use std::path::Path;

use anyhow::Result;

use crate::checkout;
use crate::files::{copy, list};
use crate::process::{Run, tool};

const UNIT: &str = "bootc-rollout.service";
const PRESET: &str = "80-bootc-rollout.preset";

pub(crate) fn install(root: &Path, agent: &Path) -> Result<()> {
    let checkout = checkout()?;
    let systemd = checkout.join("systemd");
    copy(agent, &root.join("usr/bin/bootc-rollout"))?;
    copy(&checkout.join("config/agent.toml"), &root.join("usr/lib/bootc-rollout/agent.toml"))?;
    copy(&systemd.join(PRESET), &root.join("usr/lib/systemd/system-preset").join(PRESET))?;
    for name in list(&systemd)?.into_iter().filter(|name| name == UNIT || name.ends_with(".d")) {
        copy(&systemd.join(&name), &root.join("usr/lib/systemd/system").join(&name))?;
    }
    tool("systemctl").arg("--root").arg(root).args(["preset", UNIT]).run().map(drop)
}
