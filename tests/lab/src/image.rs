//! OS images. For container hosts they hold only what lies on top of the base system, which is never pushed.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::files::{copy, list, read, write, write_tree};
use crate::oci::{self, INDEX, Layout, MANIFEST, architecture};
use crate::registry::check_tag;
use crate::setup::system_tree;
use crate::{Entry, Kind, Lab, product};

/// Every image has its tag in this file.
pub(crate) const TAG_FILE: &str = "usr/lib/lab/image";

/// Links into `/usr` in the base system. A directory of such a name in a layer would hide all that is behind the link.
const MERGED_INTO_USR: [&str; 4] = ["bin", "sbin", "lib", "lib64"];

impl Lab {
    /// Pushes `v1` plus `entries` as `tag`, which may exist already, and returns `REPOSITORY@DIGEST`.
    /// The tag `v1` with no entries gives [`Lab::first_image`] itself.
    pub fn image(&self, tag: &str, entries: &[Entry]) -> Result<String> {
        if tag == "v1" && entries.is_empty() {
            let manifest = self.pull_manifest(&self.first_image()?)?;
            let layout = Layout::new(&self.directory)?;
            return self.push_manifest(&layout, &layout.document(MANIFEST, &manifest)?, tag);
        }
        self.push_on_first_image(tag, |tree| write_tree(tree, entries))
    }

    /// The same, with the files in `directory`.
    pub fn image_from_directory(&self, tag: &str, directory: &Path) -> Result<String> {
        ensure!(
            directory.is_dir(),
            "{} is not a directory",
            directory.display()
        );
        self.push_on_first_image(tag, |tree| copy(directory, tree))
    }

    /// Pushes `v1` with another initramfs, which needs room of its own in `/boot`. For virtual hosts.
    pub fn image_with_initramfs(
        &self,
        tag: &str,
        change: impl FnOnce(&mut Vec<u8>),
    ) -> Result<String> {
        let modules = Path::new("usr/lib/modules");
        let kernel = list(&system_tree(self).join(modules))?
            .pop()
            .context("the base system has no kernel")?;
        let path = modules.join(kernel).join("initramfs.img");
        let mut bytes = fs::read(system_tree(self).join(&path)).context("reading the initramfs")?;
        change(&mut bytes);
        self.image(tag, &[Entry::file(path, bytes)])
    }

    /// The reference by digest of the image that the hosts were installed with.
    pub fn first_image(&self) -> Result<String> {
        self.ensure_up()?;
        read(&self.path("first-image"))
    }

    /// Pushes a multi-arch index as `tag`, and returns `REPOSITORY@DIGEST`. It lists `image` for this machine,
    /// after an image for another architecture.
    pub fn index(&self, tag: &str, image: &str) -> Result<String> {
        check_tag(tag)?;
        let manifest = self.pull_manifest(image)?;
        let layout = Layout::new(&self.directory)?;
        let other = if architecture() == "arm64" {
            "amd64"
        } else {
            "arm64"
        };
        let mut foreign = self.os_manifest(&layout, other, tag, &layers(&manifest)?)?;
        self.push_manifest(&layout, &foreign, oci::digest(&foreign))?;
        foreign["platform"] = json!({"os": "linux", "architecture": other});
        let mut native = layout.document(MANIFEST, &manifest)?;
        native["platform"] = json!({"os": "linux", "architecture": architecture()});
        self.push_manifest(
            &layout,
            &layout.document(INDEX, &oci::index(&[foreign, native]))?,
            tag,
        )
    }

    pub(crate) fn push_first_image(&self) -> Result<()> {
        let image = match self.kind() {
            Kind::Container => self.push("v1", Vec::new(), |tree| {
                fake_bootc::install_into_image(tree, self.binary("fake-bootc"))?;
                product::install(tree, &self.binary("bootc-rollout"))
            }),
            Kind::Virtual { machine, .. } => {
                let layers = vec![
                    self.push_layer(&system_tree(self))?,
                    self.push_layer(&self.path("system"))?,
                ];
                self.push("v1", layers, |tree| {
                    product::install_release(tree, &system_tree(self), machine)
                })
            }
        }?;
        write(&self.path("first-image"), image)
    }

    pub(crate) fn push_on_first_image(
        &self,
        tag: &str,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<String> {
        check_tag(tag)?;
        let first = self
            .pull_manifest(&self.first_image()?)
            .context("reading the image v1 from the registry")?;
        self.push(tag, layers(&first)?, fill)
    }

    fn push(
        &self,
        tag: &str,
        mut layers: Vec<Value>,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<String> {
        let layout = Layout::new(&self.directory)?;
        let tree = layout.path().join("tree");
        fill(&tree).with_context(|| format!("gathering the files of the image {tag}"))?;
        write_tree(&tree, &[Entry::file(TAG_FILE, format!("{tag}\n"))])?;
        for name in MERGED_INTO_USR {
            ensure!(
                !tree.join(name).exists(),
                "/{name} is a link on the hosts; put its files in /usr/{name}"
            );
        }
        layers.push(self.push_layer(&tree)?);
        self.push_manifest(
            &layout,
            &self.os_manifest(&layout, architecture(), tag, &layers)?,
            tag,
        )
    }

    fn push_layer(&self, tree: &Path) -> Result<Value> {
        let layout = Layout::new(&self.directory)?;
        let layer = layout.layer(tree)?;
        self.push_blob(&layout, &layer).map(|()| layer)
    }

    /// Pushes the configuration of a bootable image, and returns its manifest.
    fn os_manifest(
        &self,
        layout: &Layout,
        architecture: &str,
        tag: &str,
        layers: &[Value],
    ) -> Result<Value> {
        let runtime =
            json!({"Labels": {"containers.bootc": "1", "org.opencontainers.image.version": tag}});
        let config = layout.config(architecture, &runtime, layers)?;
        self.push_blob(layout, &config)?;
        layout.manifest(&config, layers)
    }
}

fn layers(manifest: &Value) -> Result<Vec<Value>> {
    manifest["layers"]
        .as_array()
        .cloned()
        .context("the manifest lists no layers")
}
