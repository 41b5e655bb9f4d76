//! The Kubernetes binaries: from this machine, else from conda-forge, else from the official release.

use std::fmt;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use super::{CACHE, cached, find};
use crate::files::{copy, remove_directory, sha256, write_tree};
use crate::oci::architecture;
use crate::process::{Run, tool};
use crate::{Entry, Lab};

const VARIABLE: &str = "BOOTC_ROLLOUT_LAB_KUBERNETES";
const PROGRAMS: [&str; 6] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubeadm",
    "kubelet",
    "kubectl",
];

/// A minor version of Kubernetes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kubernetes {
    minor: &'static str,
    /// The official release that serves where neither this machine nor conda-forge has one.
    release: &'static str,
}

impl Kubernetes {
    pub const NEWEST: Self = Self::new("1.34", "v1.34.3");
    /// The one from which a cluster is upgraded to the newest.
    pub const PREVIOUS: Self = Self::new("1.33", "v1.33.5");
    const ALL: [Self; 5] = [
        Self::new("1.30", "v1.30.14"),
        Self::new("1.31", "v1.31.13"),
        Self::new("1.32", "v1.32.9"),
        Self::PREVIOUS,
        Self::NEWEST,
    ];

    const fn new(minor: &'static str, release: &'static str) -> Self {
        Self { minor, release }
    }

    /// The one that `BOOTC_ROLLOUT_LAB_KUBERNETES` names, or the newest.
    pub fn from_env() -> Result<Self> {
        match crate::variable(VARIABLE) {
            Some(minor) => minor.parse().context(VARIABLE),
            None => Ok(Self::NEWEST),
        }
    }

    /// The whole version of the programs in the cache, such as `v1.34.3`.
    pub fn installed_release(self) -> Result<String> {
        let answer = Command::new(self.directory().join("kubeadm"))
            .args(["version", "--output=short"])
            .run()?;
        Ok(answer.trim().into())
    }

    /// The directory that holds [`PROGRAMS`]. Raise the number whenever they change.
    pub(crate) fn directory(self) -> PathBuf {
        Path::new(CACHE).join(format!("kubernetes-{self}-2"))
    }
}

impl fmt::Display for Kubernetes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.minor)
    }
}

impl FromStr for Kubernetes {
    type Err = anyhow::Error;

    fn from_str(minor: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|known| known.minor == minor);
        found.with_context(|| {
            let (oldest, newest) = (Self::ALL[0], Self::NEWEST);
            format!("the lab has Kubernetes {oldest} to {newest}, and not {minor:?}")
        })
    }
}

impl Lab {
    /// The directory with the programs of the Kubernetes that this lab was started with.
    pub(crate) fn kubernetes(&self) -> PathBuf {
        self.path("kubernetes")
    }

    pub(crate) fn set_kubernetes(&self, version: Kubernetes) -> Result<()> {
        let link = Entry::symlink("kubernetes", version.directory());
        write_tree(&self.path(""), &[link])
    }
}

pub(super) fn fetch(version: Kubernetes) -> Result<()> {
    cached(
        &version.directory(),
        &format!("fetching Kubernetes {version}"),
        |directory| {
            if let Some(present) = PROGRAMS
                .into_iter()
                .map(|program| find_present(program, version))
                .collect::<Option<Vec<_>>>()
            {
                return present
                    .iter()
                    .zip(PROGRAMS)
                    .try_for_each(|(path, name)| copy(path, &directory.join(name)));
            }
            if let Some(micromamba) = find("micromamba") {
                match from_conda(&micromamba, version, directory) {
                    Ok(()) => return Ok(()),
                    Err(error) => {
                        eprintln!("lab: warning: trying the official release, because {error:#}")
                    }
                }
            }
            PROGRAMS
                .into_iter()
                .try_for_each(|program| from_release(program, version, directory))
        },
    )
}

fn find_present(program: &str, version: Kubernetes) -> Option<PathBuf> {
    let path = find(program)?;
    let arguments: &[_] = match program {
        "kubectl" => &["version", "--client"],
        "kubeadm" => &["version", "--output=short"],
        _ => &["--version"],
    };
    let answer = Command::new(&path).args(arguments).run().ok()?;
    let wanted = format!("v{version}.");
    let is_wanted = answer
        .split_whitespace()
        .any(|word| word.starts_with(&wanted));
    is_wanted.then_some(path)
}

fn from_conda(micromamba: &Path, version: Kubernetes, directory: &Path) -> Result<()> {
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
        .args(["server", "node", "client"].map(|part| format!("kubernetes-{part}={version}")))
        .env("MAMBA_ROOT_PREFIX", scratch.join("root"))
        .run()?;
    PROGRAMS
        .into_iter()
        .try_for_each(|name| copy(&prefix.join("bin").join(name), &directory.join(name)))?;
    remove_directory(&scratch)
}

fn from_release(program: &str, version: Kubernetes, directory: &Path) -> Result<()> {
    let url = format!(
        "https://dl.k8s.io/release/{}/bin/linux/{}/{program}",
        version.release,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_minor_that_the_lab_has_is_accepted() {
        assert_eq!("1.30".parse::<Kubernetes>().unwrap().to_string(), "1.30");
        for minor in ["1.29", "1.3", "v1.34", "1.34.3", "../1.34"] {
            assert!(minor.parse::<Kubernetes>().is_err(), "{minor}");
        }
    }
}
