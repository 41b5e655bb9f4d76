//! The product's own artefacts, made by the scripts that make the shipped ones.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::binaries::shipped;
use crate::files::{create_directory, write_tree};
use crate::oci::architecture;
use crate::process::{Run, tool};
use crate::{Entry, Lab, checkout};

impl Lab {
    /// Pushes `v1` with the package of another `bootc-rollout`, which is in the directory `programs`, and `entries`.
    pub fn image_with_agent(
        &self,
        tag: &str,
        programs: &Path,
        entries: &[Entry],
    ) -> Result<String> {
        let tree =
            tempfile::tempdir_in(&self.directory).context("making a directory for an image")?;
        let root = tree.path().join("root");
        install(&root, &programs.join("bootc-rollout"))?;
        write_tree(&root, entries)?;
        self.image_from_directory(tag, &root)
    }

    /// Makes the coordinator's OCI archive in `directory`, and returns its path.
    pub fn coordinator_archive(&self, directory: &Path) -> Result<PathBuf> {
        package("image.sh", &self.path("bin"), directory)
    }
}

/// Installs the deb of `agent` into an image's tree.
pub(crate) fn install(root: &Path, agent: &Path) -> Result<()> {
    let scratch = tempfile::tempdir().context("making a directory for the package")?;
    let deb = package(
        "deb.sh",
        agent.parent().context("the agent has no directory")?,
        scratch.path(),
    )?;
    install_deb(root, &deb)
}

/// The deb that `make dist` made.
pub(crate) fn shipped_deb() -> Result<PathBuf> {
    let deb = shipped()?.join(format!(
        "bootc-rollout_{}-1_{}.deb",
        env!("CARGO_PKG_VERSION"),
        architecture()
    ));
    ensure!(
        deb.exists(),
        "{} is missing; make it with `cargo lab setup --vm`",
        deb.display()
    );
    Ok(deb)
}

pub(crate) fn install_deb(root: &Path, deb: &Path) -> Result<()> {
    let scratch = tempfile::tempdir().context("making a directory for dpkg's database")?;
    create_directory(root)?;
    // The tree is only a layer: it has neither the package's dependencies nor a shell for its scripts, and a database
    // in it would hide the base system's.
    let mut dpkg = tool("dpkg");
    dpkg.arg(format!("--root={}", root.display()))
        .arg(format!("--admindir={}", scratch.path().display()));
    dpkg.args([
        "--force-depends",
        "--force-script-chrootless",
        "--force-unsafe-io",
    ]);
    dpkg.args(["--log=/dev/null", "--path-include=*", "--install"])
        .arg(deb)
        .run()
        .map(drop)
}

fn package(script: &str, programs: &Path, directory: &Path) -> Result<PathBuf> {
    let script = checkout()?.join("packaging").join(script);
    Ok(tool("bash")
        .arg(script)
        .arg(programs)
        .arg(directory)
        .env("QUICK", "2")
        .run()?
        .trim()
        .into())
}
