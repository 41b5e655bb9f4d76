//! The hidden commands of the composefs backend.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::mount::{MsFlags, mount};

use super::{Transaction, rollback};
use crate::host::Host;
use crate::state::{Backend, Deployment};

/// `bootc internals cfs mount`. Like status, it does not wait for a switch.
pub fn mount_image(host: &Host, verity: &str, mountpoint: &Path) -> Result<()> {
    host.require_privileges()?;
    let state = host.sysroot.load()?;
    let deployment = state
        .deployments()
        .into_iter()
        .find(|deployment| state.backend == Backend::Composefs && deployment.verity() == verity)
        .with_context(|| format!("Mounting image '{verity}': No such file or directory"))?;
    ensure!(host.is_real(), "only a running host can mount an image");
    let tree = host.sysroot.directories(&deployment.id()).tree;
    let read_only = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
    mount(
        Some(&tree),
        mountpoint,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .and_then(|()| {
        mount(
            None::<&str>,
            mountpoint,
            None::<&str>,
            read_only,
            None::<&str>,
        )
    })
    .context("Attaching mount at target path")
}

/// `bootc delete-deployment`.
pub fn delete(host: &Host, verity: &str) -> Result<()> {
    let mut transaction = Transaction::begin(host)?;
    ensure!(
        !transaction.is_ostree(),
        "DeleteDeployment is only supported for composefs backend"
    );
    let is_meant = |deployment: &Deployment| deployment.verity() == verity;
    let state = &transaction.state;
    ensure!(
        !is_meant(&state.booted),
        "Cannot delete currently booted deployment"
    );
    if state.staged_deployment().is_some_and(is_meant) {
        host.sysroot.drop_staged_entries()?;
        transaction.state.staged = None;
    } else if state.rollback.as_ref().is_some_and(is_meant) {
        if state.rollback_queued {
            rollback::toggle(&mut transaction)?;
        }
        host.sysroot.drop_entry(verity)?;
        transaction.state.rollback = None;
    } else {
        bail!("Deployment {verity} not found");
    }
    host.sysroot.save_and_clean(&transaction.state)
}
