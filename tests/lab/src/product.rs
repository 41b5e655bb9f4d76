//! The product's own artefacts, made by the scripts that make the shipped ones.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::binaries::release_output;
use crate::files::{create_directory, remove_directory, write_tree};
use crate::process::{Run, tool};
use crate::{Entry, Lab, Machine, checkout};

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

/// Installs the release build into a layer of a virtual host's image, which lies on `base`.
pub(crate) fn install_release(root: &Path, base: &Path, machine: Machine) -> Result<()> {
    let agent = release_output()?.join("bootc-rollout");
    ensure!(
        agent.exists(),
        "{} is missing; make it with `cargo lab setup --vm`",
        agent.display()
    );
    if machine == Machine::Selinux {
        install_rpm(root, base)?;
    } else {
        install(root, &agent)?;
    }
    // With the manual in the image, each commit would need a new installed disk.
    remove_directory(&root.join("usr/share"))
}

/// The package's scripts run in the base system. That has no RPM database, so it meets none of the dependencies.
fn install_rpm(root: &Path, base: &Path) -> Result<()> {
    const SCRIPT: &str = r#"mkdir "$3/work" "$3/merged"
        mount -t overlay -o "lowerdir=$2,upperdir=$1,workdir=$3/work" layer "$3/merged"
        mount -t tmpfs database "$3/merged/tmp"
        rpm --root "$3/merged" --dbpath /tmp --define '_tmppath /tmp' --nodeps --install "$4""#;
    create_directory(root)?;
    // An overlay's work directory must be in the file system of its upper one.
    let scratch = tempfile::tempdir_in(root.parent().unwrap_or(root))
        .context("making a directory for the package")?;
    let rpm = package("rpm.sh", &release_output()?, scratch.path())?;
    tool("unshare")
        .args(["--mount", "sh", "-ec", SCRIPT, "sh"])
        .args([root, base, scratch.path(), &rpm])
        .run()
        .map(drop)
}

fn install_deb(root: &Path, deb: &Path) -> Result<()> {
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
