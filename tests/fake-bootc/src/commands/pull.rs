//! Finds an image and fetches its layers.

use anyhow::{Context, Result, ensure};

use super::Transaction;
use crate::auth;
use crate::host::Fault;
use crate::reference::Reference;
use crate::registry::Registry;
use crate::state::{Image, Origin};

/// An image whose manifest is known, and whose layers may not be here yet.
pub struct Found {
    pub image: Image,
    /// Whether an earlier pull of the same reference brought the same image.
    pub present: bool,
    reference: Reference,
    registry: Registry,
}

impl Transaction<'_> {
    pub(super) fn find(&self, origin: &Origin) -> Result<Found> {
        let text = &origin.reference;
        let reference = Reference::parse(text)
            .inspect_err(|error| eprintln!("Error: parsing reference {text:?}: {error}"))?;
        let registry = Registry::new(&reference, auth::credentials(self.host, &reference)?);
        let known = self.state.pulled.get(&reference.canonical());
        let resolve = || {
            if origin.enforce_policy {
                auth::require_strict_policy(self.host)?;
            }
            ensure!(
                self.is_ostree() || reference.tag.is_none() || reference.digest.is_none(),
                "failed to invoke method OpenImage: \
                 Docker references with both a tag and digest are currently not supported"
            );
            match known {
                // An index's digest is never that of the stored manifest, so an index always needs the registry.
                Some(image)
                    if self.is_ostree() && reference.digest.as_ref() == Some(&image.digest) =>
                {
                    Ok(image.clone())
                }
                _ => registry.resolve(),
            }
        };
        let image = resolve().with_context(|| match self.is_ostree() {
            true => "Preparing import: Fetching manifest".into(),
            false => {
                format!("Checking if image {text} is pulled: Getting container info: Opening image docker://{text}")
            }
        })?;
        let present = known.is_some_and(|known| known.digest == image.digest);
        Ok(Found {
            image,
            present,
            reference,
            registry,
        })
    }

    pub(super) fn pull(&mut self, origin: &Origin, found: Found) -> Result<Image> {
        let Found {
            image,
            present,
            reference,
            registry,
        } = found;
        if present {
            if self.is_ostree() {
                println!("No changes in {} => {}", origin.reference, image.digest);
            }
            return Ok(image);
        }
        let blobs = self.host.sysroot.blobs();
        let (here, needed): (Vec<_>, Vec<_>) = image
            .layers
            .iter()
            .partition(|layer| blobs.path(layer).exists());
        let size = human_size(needed.iter().map(|layer| layer.size).sum());
        if self.is_ostree() && !needed.is_empty() {
            println!(
                "layers already present: {}; layers needed: {} ({size})",
                here.len(),
                needed.len()
            );
        }
        ensure!(
            !self.host.has(Fault::DiskFull),
            "Insufficient free space for {} (available: 0 bytes required: {size})",
            origin.reference
        );
        // A slow pull stalls halfway.
        let total: u64 = needed.iter().map(|layer| layer.size).sum();
        if !needed.is_empty() {
            self.progress.pulling(&image, &needed, total.div_ceil(2));
        }
        self.host.wait_out(Fault::SlowPull);
        for layer in &needed {
            blobs.download(&registry, layer).context("Importing")?;
        }
        if !needed.is_empty() {
            self.progress.pulling(&image, &needed, total);
        }
        if self.is_ostree() {
            self.progress.importing(&image);
        }
        self.state
            .pulled
            .insert(reference.canonical(), image.clone());
        self.state.updates.remove(&origin.reference);
        self.save()?;
        Ok(image)
    }
}

pub fn human_size(bytes: u64) -> String {
    match [(1_000_000_000, "GB"), (1_000_000, "MB"), (1_000, "kB")]
        .into_iter()
        .find(|(unit, _)| bytes >= *unit)
    {
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} bytes"),
    }
}
