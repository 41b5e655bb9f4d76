//! The registry of OS images, which speaks plain HTTP.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::Lab;
use crate::files::write;
use crate::oci::{Layout, MANIFEST, digest};
use crate::process::Run;
use crate::setup::daemon;

/// The repository of every OS image, as the hosts and the coordinator reach it.
pub const REPOSITORY: &str = "10.77.0.1:5000/os";

const API: &str = "http://10.77.0.1:5000/v2";

impl Lab {
    /// Kills the registry, so that connections to it are refused. It keeps its images.
    pub fn stop_registry(&self) -> Result<()> {
        self.service("registry").kill()
    }

    pub fn start_registry(&self) -> Result<()> {
        self.ensure_up()?;
        let config = self.path("registry/config.yaml");
        write(&config, include_str!("../files/registry.yaml"))?;
        let registry = self.service("registry");
        registry.start(daemon("docker-registry"), |command| {
            command.arg("serve").arg(&config).env("REGISTRY_STORAGE_FILESYSTEM_ROOTDIRECTORY", self.path("registry"));
        })?;
        registry.wait_for_url(&format!("{API}/"))
    }

    pub(crate) fn push_blob(&self, layout: &Layout, blob: &Value) -> Result<()> {
        let begin = ["--request", "POST", "--dump-header", "-", &format!("{API}/os/blobs/uploads/")];
        let headers = self.curl()?.args(begin).run()?;
        let location = headers.lines().find_map(|line| line.strip_prefix("Location: "));
        let location = location.with_context(|| format!("the registry named no place to upload to: {headers}"))?;
        let url = format!("{}&digest={}", location.trim(), digest(blob));
        self.curl()?.arg("--upload-file").arg(layout.blob(blob)).arg(url).run().map(drop)
    }

    /// Pushes a manifest or an index under a tag or its own digest, and returns its reference by digest.
    pub(crate) fn push_manifest(&self, layout: &Layout, manifest: &Value, version: &str) -> Result<String> {
        let content_type = format!("Content-Type: {}", manifest["mediaType"].as_str().unwrap_or(MANIFEST));
        let mut curl = self.curl()?;
        curl.args(["--header", &content_type, "--upload-file"]).arg(layout.blob(manifest));
        curl.arg(format!("{API}/os/manifests/{version}")).run()?;
        Ok(format!("{REPOSITORY}@{}", digest(manifest)))
    }

    /// The manifest of `image`, a reference by digest. The lab writes JSON in one way only, so writing it again
    /// gives the same digest.
    pub(crate) fn pull_manifest(&self, image: &str) -> Result<Value> {
        let digest = image.strip_prefix(REPOSITORY).and_then(|rest| rest.strip_prefix('@'));
        let digest = digest.with_context(|| format!("{image} does not have the form {REPOSITORY}@DIGEST"))?;
        let request = ["--header", &format!("Accept: {MANIFEST}"), &format!("{API}/os/manifests/{digest}")];
        serde_json::from_str(&self.curl()?.args(request).run()?).with_context(|| format!("parsing {image}"))
    }
}

pub(crate) fn check_tag(tag: &str) -> Result<()> {
    let valid = (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    ensure!(
        valid,
        "{tag:?} cannot be a tag: use letters, digits, '.', '-' and '_', and begin with neither '.' nor '-'"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_oci_tags_are_accepted() {
        for (tag, valid) in [("v2", true), ("1.2_rc-1", true), ("", false), ("..", false), ("os:v2", false)] {
            assert_eq!(check_tag(tag).is_ok(), valid, "{tag}");
        }
    }
}
