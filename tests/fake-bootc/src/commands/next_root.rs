//! `/run/nextroot`, the root to which systemd changes in a soft reboot.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::Transaction;
use crate::host::BASE_LAYERS;
use crate::state::Deployment;
use crate::sysroot::Boot;

const NEXT_ROOT: &str = "run/nextroot";
/// Names the deployment that is mounted there.
const MARKER: &str = "run/ostree/nextroot-booted";

impl Transaction<'_> {
    pub(super) fn prepare_next_root(&self, next: &Deployment) -> Result<()> {
        self.reset_next_root()?;
        let host = self.host;
        if self.state.staged.is_some() {
            host.sysroot.carry_over_etc(&self.state.booted, next)?;
        }
        if host.is_real() {
            assemble(host.sysroot.directories(&next.id()), &host.path(NEXT_ROOT))
                .context("Preparing soft reboot")?;
        }
        fs::create_dir_all(host.path("run/ostree"))?;
        Ok(fs::write(host.path(MARKER), next.id())?)
    }

    pub(super) fn reset_next_root(&self) -> Result<()> {
        if self.take_marker()?.is_some() && self.host.is_real() {
            umount2(&self.host.path(NEXT_ROOT), MntFlags::MNT_DETACH)
                .context("Unmounting /run/nextroot")?;
        }
        Ok(())
    }

    /// No bootloader has run, so the root that was mounted is the booted one, whether it was locked or not.
    pub(super) fn note_soft_reboot(&mut self) -> Result<()> {
        let Some(id) = self.take_marker()? else {
            return Ok(());
        };
        let state = &mut self.state;
        let next = state
            .deployments()
            .into_iter()
            .find(|it| it.id() == id)
            .context("The next root is gone")?
            .clone();
        state.rollback = Some(std::mem::replace(&mut state.booted, next));
        (state.staged, state.rollback_queued) = (None, false);
        self.save()
    }

    fn take_marker(&self) -> Result<Option<String>> {
        let path = self.host.path(MARKER);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            id => Ok(Some(fs::remove_file(&path).and(id)?)),
        }
    }
}

/// The same mounts as the lab makes for a full boot.
fn assemble(
    Boot {
        tree,
        etc_upper,
        etc_work,
        ..
    }: Boot,
    root: &Path,
) -> Result<()> {
    let base = (0..)
        .map(|number| Path::new(BASE_LAYERS).join(number.to_string()))
        .take_while(|it| it.exists());
    let layers: Vec<PathBuf> = [tree].into_iter().chain(base).collect();
    let scratch = tempfile::Builder::new()
        .prefix("fake-bootc-root.")
        .tempdir_in("/run")?
        .keep();
    overlay(&layers, &scratch.join("upper"), &scratch.join("work"), root)?;
    overlay(
        &Vec::from_iter(layers.iter().map(|it| it.join("etc"))),
        &etc_upper,
        &etc_work,
        &root.join("etc"),
    )?;
    for name in ["var", "sysroot"] {
        let (source, target) = (Path::new("/").join(name), root.join(name));
        mount(
            Some(&source),
            &target,
            None::<&str>,
            MsFlags::MS_BIND,
            None::<&str>,
        )
        .with_context(|| format!("binding {}", target.display()))?;
    }
    Ok(())
}

fn overlay(layers: &[PathBuf], upper: &Path, work: &Path, target: &Path) -> Result<()> {
    [upper, work, target]
        .into_iter()
        .try_for_each(fs::create_dir_all)?;
    let lower = layers
        .iter()
        .map(|layer| layer.display().to_string())
        .collect::<Vec<_>>()
        .join(":");
    let options = format!(
        "lowerdir={lower},upperdir={},workdir={},index=off,metacopy=off",
        upper.display(),
        work.display()
    );
    mount(
        Some("overlay"),
        target,
        Some("overlay"),
        MsFlags::empty(),
        Some(options.as_str()),
    )
    .with_context(|| format!("mounting an overlay on {}", target.display()))
}
