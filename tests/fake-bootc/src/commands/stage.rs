//! Turns a pulled image into the staged deployment.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::Transaction;
use super::pull::human_size;
use crate::host::Fault;
use crate::reference::Reference;
use crate::state::{Image, Origin, Staged};

impl Transaction<'_> {
    /// Replaces whatever is staged, lock and all. A queued rollback stays queued.
    pub(super) fn stage(&mut self, origin: &Origin, image: &Image, locked: bool) -> Result<()> {
        if locked {
            self.host
                .fail_on(Fault::LockFails)
                .context("Staging: Locking finalization")?;
        }
        if self.is_ostree() {
            self.progress.staging(image);
        } else {
            self.refuse_equal_content(image)?;
        }
        let start = Instant::now();
        let deployment = self.host.sysroot.deploy(origin, image);
        if self.is_ostree() {
            eprintln!("Deploying...done ({} seconds)", start.elapsed().as_secs());
        }
        let deployment = deployment.context("Staging: Writing deployment: Staging deployment")?;
        if !self.is_ostree() {
            self.host
                .sysroot
                .stage_entries(&self.state.booted, &deployment)?;
        }
        self.state.staged = Some(Staged {
            deployment: deployment.clone(),
            locked,
        });
        self.host.sysroot.save_and_clean(&self.state)?;

        // Bound images come after the deployment is written, so their failure leaves it staged.
        if self.host.has(Fault::BoundImageMissing)
            || self.host.image_has(&deployment, Fault::BoundImageMissing)
        {
            return fail_bound_image(origin);
        }
        self.prune()?;
        if self.is_ostree() {
            println!("Queued for next boot: {}", origin.reference);
            describe(image);
            self.host.announce(&deployment)?;
        }
        Ok(())
    }

    fn refuse_equal_content(&self, image: &Image) -> Result<()> {
        for (role, deployment) in [
            ("Booted", Some(&self.state.booted)),
            ("Rollback", self.state.rollback.as_ref()),
        ] {
            ensure!(
                deployment.is_none_or(|deployment| deployment.image.layers != image.layers),
                "Target image has the same fs-verity digest as the existing Some({role}) deployment."
            );
        }
        Ok(())
    }

    /// Forgets the images that no deployment follows, so that staging one again needs the registry.
    fn prune(&mut self) -> Result<()> {
        let deployments = self.state.deployments().into_iter();
        let followed = deployments
            .map(|deployment| Ok(Reference::parse(&deployment.origin.reference)?.canonical()));
        let followed = followed.collect::<Result<Vec<_>>>()?;
        let images = self
            .state
            .pulled
            .extract_if(.., |reference, _| !followed.contains(reference))
            .count();
        self.save()?;
        let layers: Vec<_> = self
            .state
            .pulled
            .values()
            .flat_map(|image| &image.layers)
            .collect();
        let sizes = self.host.sysroot.blobs().retain(&layers)?;
        if self.is_ostree() && (images > 0 || !sizes.is_empty()) {
            println!(
                "Pruned images: {images} (layers: {}, objsize: {})",
                sizes.len(),
                human_size(sizes.iter().sum())
            );
        }
        Ok(())
    }
}

pub fn describe(image: &Image) {
    if let Some(version) = &image.version {
        println!("  Version: {version}");
    }
    println!("  Digest: {}", image.digest);
}

fn fail_bound_image(origin: &Origin) -> Result<()> {
    let name = format!("{}/missing", Reference::parse(&origin.reference)?.registry);
    eprintln!("Fetching bound image: {name}:latest...done (0 seconds)");
    bail!(
        "Staging: Pulling bound images: Pulling bound images: Failed to pull image: \
         Subprocess failed: ExitStatus(unix_wait_status(32000))\n\
         Trying to pull {name}:latest...\n\
         Error: unable to copy from source docker://{name}:latest: initializing source docker://{name}:latest: \
         reading manifest latest in {name}: manifest unknown\n"
    )
}
