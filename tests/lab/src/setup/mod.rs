//! Fetches what the lab needs, once per machine.

mod bootable;
mod debian;
mod kubernetes;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::files::{create_directory, remove_directory};
use crate::process::{Run, SYSTEM_PATH};
use crate::{Machine, binaries};

pub(crate) use bootable::{add_policy, firmware, in_tree, set_system_tree, system_tree};
pub(crate) use debian::{daemon, host_tree, kubeadm_tree};
pub use kubernetes::Kubernetes;

pub(crate) const CACHE: &str = "/var/cache/bootc-rollout-lab";

/// Installs or fetches whatever is missing. With nothing missing, it needs no network and takes no time.
pub fn setup() -> Result<()> {
    setup_with(Kubernetes::from_env()?)
}

pub(crate) fn setup_with(version: Kubernetes) -> Result<()> {
    let _lock = lock()?;
    debian::install_packages()?;
    kubernetes::fetch(version)?;
    debian::build_host_trees()
}

/// The same for a cluster that kubeadm makes.
pub fn setup_kubeadm(version: Kubernetes) -> Result<()> {
    setup_with(version)?;
    helm()?;
    let _lock = lock()?;
    debian::build_kubeadm_tree()
}

/// Fetches Helm if need be, and returns its path.
pub(crate) fn helm() -> Result<PathBuf> {
    let script = binaries::checkout()?.join("packaging/tool.sh");
    Ok(Command::new(script).arg("helm").run()?.trim().into())
}

/// [`setup`] for virtual hosts, and the agent's release build. Returns where their base system is.
pub fn setup_virtual(machine: Machine) -> Result<PathBuf> {
    let folder = bootable::bootc_folder(machine)?;
    setup()?;
    binaries::build_release()?;
    bootable::build(&folder)
}

fn lock() -> Result<File> {
    lock_named("lock")
}

/// A part of the cache that takes minutes to make has a lock of its own, so that labs of containers do not wait.
pub(crate) fn lock_named(name: &str) -> Result<File> {
    ensure_root()?;
    create_directory(Path::new(CACHE))?;
    let lock = File::create(Path::new(CACHE).join(name)).context("opening the cache's lock")?;
    lock.lock().context("waiting for another set-up")?;
    Ok(lock)
}

pub(crate) fn ensure_root() -> Result<()> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the lab makes namespaces and mounts, so run it as root"
    );
    Ok(())
}

/// Has `fill` make the directory `path` unless it exists. An interrupted attempt is never taken for a finished one.
pub(crate) fn cached(
    path: &Path,
    doing: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    eprintln!("lab: {doing}");
    let partial = path.with_added_extension("partial");
    remove_directory(&partial)?;
    create_directory(&partial)?;
    fill(&partial).context(doing.to_owned())?;
    fs::rename(&partial, path).with_context(|| format!("moving {} into place", partial.display()))
}

/// Looks for a program among the system's, and then on the caller's `PATH`.
fn find(program: &str) -> Option<PathBuf> {
    let own = env::var_os("PATH").unwrap_or_default();
    let directories = env::split_paths(SYSTEM_PATH).chain(env::split_paths(&own));
    directories
        .map(|directory| directory.join(program))
        .find(|path| path.is_file())
}
