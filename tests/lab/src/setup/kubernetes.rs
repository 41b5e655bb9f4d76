//! The Kubernetes binaries: from this machine, else from conda-forge, else from the official release.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{CACHE, cached, find};
use crate::files::{copy, remove_directory, sha256};
use crate::oci::architecture;
use crate::process::{Run, tool};

const MINOR: &str = "1.34";
const RELEASE: &str = "v1.34.3";
const PROGRAMS: [&str; 5] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "kubectl",
];

/// The directory that holds [`PROGRAMS`].
pub(crate) fn kubernetes() -> PathBuf {
    Path::new(CACHE).join(format!("kubernetes-{MINOR}"))
}

pub(super) fn fetch() -> Result<()> {
    cached(
        &kubernetes(),
        &format!("fetching Kubernetes {MINOR}"),
        |directory| {
            if let Some(present) = PROGRAMS
                .into_iter()
                .map(find_present)
                .collect::<Option<Vec<_>>>()
            {
                return present
                    .iter()
                    .zip(PROGRAMS)
                    .try_for_each(|(path, name)| copy(path, &directory.join(name)));
            }
            if let Some(micromamba) = find("micromamba") {
                match from_conda(&micromamba, directory) {
                    Ok(()) => return Ok(()),
                    Err(error) => {
                        eprintln!("lab: warning: trying the official release, because {error:#}")
                    }
                }
            }
            PROGRAMS
                .into_iter()
                .try_for_each(|program| from_release(program, directory))
        },
    )
}

fn find_present(program: &str) -> Option<PathBuf> {
    let path = find(program)?;
    let arguments: &[_] = if program == "kubectl" {
        &["version", "--client"]
    } else {
        &["--version"]
    };
    let version = Command::new(&path).args(arguments).run().ok()?;
    version.contains(&format!(" v{MINOR}.")).then_some(path)
}

fn from_conda(micromamba: &Path, directory: &Path) -> Result<()> {
    let scratch = directory.join("conda");
    let prefix = scratch.join("environment");
    Command::new(micromamba)
        .args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ])
        .arg(&prefix)
        .args(["server", "node", "client"].map(|part| format!("kubernetes-{part}={MINOR}")))
        .env("MAMBA_ROOT_PREFIX", scratch.join("root"))
        .run()?;
    PROGRAMS
        .into_iter()
        .try_for_each(|name| copy(&prefix.join("bin").join(name), &directory.join(name)))?;
    remove_directory(&scratch)
}

fn from_release(program: &str, directory: &Path) -> Result<()> {
    let url = format!(
        "https://dl.k8s.io/release/{RELEASE}/bin/linux/{}/{program}",
        architecture()
    );
    let path = directory.join(program);
    let options = [
        "--fail",
        "--silent",
        "--show-error",
        "--location",
        "--retry",
        "3",
    ];
    tool("curl")
        .args(options)
        .arg("--output")
        .arg(&path)
        .arg(&url)
        .run()?;
    let published = tool("curl")
        .args(options)
        .arg(format!("{url}.sha256"))
        .run()?;
    let actual = sha256(&path)?;
    ensure!(
        published.trim() == actual,
        "{url} has the checksum {actual}, not {}",
        published.trim()
    );
    fs::set_permissions(&path, Permissions::from_mode(0o755))
        .with_context(|| format!("making {program} executable"))
}
