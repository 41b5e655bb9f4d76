//! The coordinator as users install it: the shipped image, and the chart.

use anyhow::{Context, Result};

use crate::process::{Run, START_TIMEOUT};
use crate::registry::{REGISTRY, plain_registries};
use crate::setup::helm;
use crate::{Lab, checkout};

const NAME: &str = "bootc-rollout-coordinator";

impl Lab {
    pub(crate) fn install_chart(&self) -> Result<()> {
        let scratch =
            tempfile::tempdir_in(&self.directory).context("making a directory for an image")?;
        let archive = self.coordinator_archive(scratch.path())?;
        let repository = format!("{REGISTRY}/{NAME}");
        self.command("skopeo")?
            .args(["copy", "--dest-tls-verify=false"])
            .arg(format!("oci-archive:{}", archive.display()))
            .arg(format!(
                "docker://{repository}:{}",
                env!("CARGO_PKG_VERSION")
            ))
            .run()?;
        let registries = plain_registries().join(",");
        self.command(helm()?)?
            .args(["install", "bootc-rollout", "--namespace=kube-system"])
            .arg(checkout()?.join("packaging/chart"))
            .arg(format!("--set=image.repository={repository}"))
            .arg(format!("--set=insecureRegistries={{{registries}}}"))
            .env("KUBECONFIG", self.admin_kubeconfig())
            .env("HOME", self.path("home"))
            .run()?;
        self.wait_for_definitions()
    }

    pub(crate) fn wait_for_coordinator_pod(&self) -> Result<()> {
        self.kubectl(&[
            "rollout",
            "status",
            "--namespace=bootc-rollout-system",
            &format!("deployment/{NAME}"),
            &format!("--timeout={}s", START_TIMEOUT.as_secs()),
        ])
        .map(drop)
    }
}
