//! Builds the blobs of OCI images.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::files::{create_directory, sha256, write};
use crate::process::{Run, tool};

pub(crate) const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(crate) const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

/// A temporary directory with blobs where an OCI layout has them. Each method returns its blob's descriptor.
/// Nothing depends on the time, so the same files give the same digest.
pub(crate) struct Layout(TempDir);

impl Layout {
    pub fn new(parent: &Path) -> Result<Self> {
        let directory = tempfile::tempdir_in(parent).context("making a directory for an image")?;
        create_directory(&directory.path().join("blobs/sha256"))?;
        Ok(Self(directory))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn blob(&self, descriptor: &Value) -> PathBuf {
        self.path()
            .join("blobs")
            .join(digest(descriptor).replace(':', "/"))
    }

    pub fn layer(&self, tree: &Path) -> Result<Value> {
        self.add(LAYER, |path| archive(tree, path))
    }

    pub fn config(&self, architecture: &str, runtime: &Value, layers: &[Value]) -> Result<Value> {
        // A layer that is not compressed is its own diff.
        let rootfs =
            json!({"type": "layers", "diff_ids": layers.iter().map(digest).collect::<Vec<_>>()});
        let config = json!({
            "architecture": architecture, "os": "linux", "created": "2025-01-01T00:00:00Z",
            "config": runtime, "rootfs": rootfs, "history": vec![json!({"created_by": "lab"}); layers.len()],
        });
        self.document(CONFIG, &config)
    }

    pub fn manifest(&self, config: &Value, layers: &[Value]) -> Result<Value> {
        self.document(
            MANIFEST,
            &json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers}),
        )
    }

    pub fn document(&self, media_type: &str, content: &Value) -> Result<Value> {
        self.add(media_type, |path| write(path, content.to_string()))
    }

    fn add(&self, media_type: &str, produce: impl FnOnce(&Path) -> Result<()>) -> Result<Value> {
        let new = self.path().join("new");
        produce(&new)?;
        let digest = format!("sha256:{}", sha256(&new)?);
        let descriptor =
            json!({"mediaType": media_type, "digest": digest, "size": new.metadata()?.len()});
        fs::rename(new, self.blob(&descriptor))
            .with_context(|| format!("storing the blob {digest}"))?;
        Ok(descriptor)
    }
}

pub(crate) fn index(manifests: &[Value]) -> Value {
    json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests})
}

pub(crate) fn digest(descriptor: &Value) -> &str {
    descriptor["digest"].as_str().unwrap_or_default()
}

pub(crate) fn archive(tree: &Path, to: &Path) -> Result<()> {
    let mut tar = tool("tar");
    tar.args([
        "--create",
        "--sort=name",
        "--mtime=@1",
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        "--file",
    ]);
    tar.arg(to)
        .arg("--directory")
        .arg(tree)
        .arg(".")
        .run()
        .map(drop)
}

/// This machine's architecture, as Go and OCI name it.
pub(crate) fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layers_digest_depends_on_its_content_alone() {
        let scratch = tempfile::tempdir().unwrap();
        let layout = Layout::new(scratch.path()).unwrap();
        let layer = |name: &str, content: &str| {
            write(&scratch.path().join(name).join("file"), content).unwrap();
            layout.layer(&scratch.path().join(name)).unwrap()
        };
        assert_eq!(layer("a", "same"), layer("b", "same"));
        assert_ne!(layer("a", "same"), layer("c", "other"));
        assert!(layout.blob(&layer("a", "same")).exists());
    }
}
