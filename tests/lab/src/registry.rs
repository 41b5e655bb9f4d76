//! The registry of OS images, which speaks plain HTTP, and two more that guard the same images.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::Lab;
use crate::files::{remove_directory, write};
use crate::oci::{INDEX, Layout, MANIFEST, digest};
use crate::process::{Run, tool};
use crate::service::Service;
use crate::setup::daemon;

/// The repository of every OS image, as the hosts and the coordinator reach it.
pub const REPOSITORY: &str = "10.77.0.1:5000/os";
/// The same images, after [`Lab::start_password_registry`].
pub const PASSWORD_REPOSITORY: &str = "10.77.0.1:5001/os";
/// The same images, after [`Lab::start_tls_registry`]. The hosts cannot pull from it.
pub const TLS_REPOSITORY: &str = "10.77.0.1:5443/os";
/// An address at which a test can play a registry without TLS.
pub const SPARE_REGISTRY: &str = "10.77.0.1:5002";

pub(crate) const REGISTRY: &str = "10.77.0.1:5000";
const API: &str = "http://10.77.0.1:5000/v2";

/// The registry rewrites its links in place, and a pull that meets an empty link fails. So tests that share a lab
/// push in turn, and only what is new.
static PUSHING: Mutex<()> = Mutex::new(());

impl Lab {
    /// Kills the registry, so that connections to it are refused. It keeps its images.
    pub fn stop_registry(&self) -> Result<()> {
        self.service("registry").kill()
    }

    pub fn start_registry(&self) -> Result<()> {
        self.launch_registry("registry", REPOSITORY, &[])?
            .wait_for_url(&format!("{API}/"))
    }

    /// Starts a registry that admits only this user, or changes the login of the one that runs.
    pub fn start_password_registry(&self, user: &str, password: &str) -> Result<()> {
        // The registry accepts only bcrypt, and every Debian has Perl.
        let hash = tool("perl")
            .args(["-e", "print crypt(<STDIN>, '$2b$04$' . '.' x 22)"])
            .run_with(password)?;
        let file = self.path("registry/htpasswd");
        write(&file, format!("{user}:{hash}\n"))?;
        let settings = [
            ("AUTH_HTPASSWD_REALM", Path::new("lab")),
            ("AUTH_HTPASSWD_PATH", &file),
        ];
        let registry = self.launch_registry("password-registry", PASSWORD_REPOSITORY, &settings)?;
        registry.wait_for_url(&format!("http://{}/", address(PASSWORD_REPOSITORY)))
    }

    pub fn stop_password_registry(&self) -> Result<()> {
        self.service("password-registry").kill()
    }

    /// Starts a registry whose certificate is signed by [`Lab::authority`].
    pub fn start_tls_registry(&self) -> Result<()> {
        let identity = self.serving_certificate();
        let settings = [
            ("HTTP_TLS_CERTIFICATE", identity.as_path()),
            ("HTTP_TLS_KEY", &identity),
        ];
        let registry = self.launch_registry("tls-registry", TLS_REPOSITORY, &settings)?;
        registry.wait_for_url(&format!("https://{}/", address(TLS_REPOSITORY)))
    }

    /// Deletes a tag, as a retention policy would. Its image can still be pulled by digest.
    pub fn remove_tag(&self, tag: &str) -> Result<()> {
        check_tag(tag)?;
        let tags = self.path("registry/docker/registry/v2/repositories/os/_manifests/tags");
        ensure!(tags.join(tag).exists(), "the registry has no tag {tag}");
        remove_directory(&tags.join(tag))
    }

    fn launch_registry(
        &self,
        name: &str,
        repository: &str,
        settings: &[(&str, &Path)],
    ) -> Result<Service> {
        self.ensure_up()?;
        let config = self.path(format!("registry/{name}.yaml"));
        write(&config, include_str!("../files/registry.yaml"))?;
        let registry = self.service(name);
        registry.start(daemon("docker-registry"), |command| {
            command.arg("serve").arg(&config).env(
                "REGISTRY_STORAGE_FILESYSTEM_ROOTDIRECTORY",
                self.path("registry"),
            );
            command.env("REGISTRY_HTTP_ADDR", address(repository));
            command.envs(
                settings
                    .iter()
                    .map(|(key, value)| (format!("REGISTRY_{key}"), value)),
            );
        })?;
        Ok(registry)
    }

    pub(crate) fn push_blob(&self, layout: &Layout, blob: &Value) -> Result<()> {
        self.push_blob_to("os", layout, blob)
    }

    pub(crate) fn push_blob_to(
        &self,
        repository: &str,
        layout: &Layout,
        blob: &Value,
    ) -> Result<()> {
        let _turn = PUSHING.lock().unwrap_or_else(PoisonError::into_inner);
        if self.serves(&format!("{API}/{repository}/blobs/{}", digest(blob)), blob)? {
            return Ok(());
        }
        let begin = [
            "--request",
            "POST",
            "--dump-header",
            "-",
            &format!("{API}/{repository}/blobs/uploads/"),
        ];
        let headers = self.curl()?.args(begin).run()?;
        let location = headers
            .lines()
            .find_map(|line| line.strip_prefix("Location: "));
        let location = location
            .with_context(|| format!("the registry named no place to upload to: {headers}"))?;
        let url = format!("{}&digest={}", location.trim(), digest(blob));
        self.curl()?
            .arg("--upload-file")
            .arg(layout.blob(blob))
            .arg(url)
            .run()
            .map(drop)
    }

    /// Pushes a manifest or an index under a tag or its own digest, and returns its reference by digest.
    pub(crate) fn push_manifest(
        &self,
        layout: &Layout,
        manifest: &Value,
        version: &str,
    ) -> Result<String> {
        self.push_manifest_to("os", layout, manifest, version)?;
        Ok(format!("{REPOSITORY}@{}", digest(manifest)))
    }

    pub(crate) fn push_manifest_to(
        &self,
        repository: &str,
        layout: &Layout,
        manifest: &Value,
        version: &str,
    ) -> Result<()> {
        let _turn = PUSHING.lock().unwrap_or_else(PoisonError::into_inner);
        let url = format!("{API}/{repository}/manifests/{version}");
        if !self.serves(&url, manifest)? {
            let content_type = format!(
                "Content-Type: {}",
                manifest["mediaType"].as_str().unwrap_or(MANIFEST)
            );
            self.curl()?
                .args(["--header", &content_type, "--upload-file"])
                .arg(layout.blob(manifest))
                .arg(url)
                .run()?;
        }
        Ok(())
    }

    /// Whether the registry has `content` at `url`. If it does not answer, the push that follows says why.
    fn serves(&self, url: &str, content: &Value) -> Result<bool> {
        let headers = self
            .curl()?
            .args([
                "--head",
                "--header",
                &format!("Accept: {MANIFEST}, {INDEX}"),
                url,
            ])
            .run();
        Ok(headers.is_ok_and(|headers| {
            headers.contains(&format!("Docker-Content-Digest: {}", digest(content)))
        }))
    }

    /// The manifest of `image`, a reference by digest. The lab writes JSON in one way only, so writing it again
    /// gives the same digest.
    pub(crate) fn pull_manifest(&self, image: &str) -> Result<Value> {
        let digest = image
            .strip_prefix(REPOSITORY)
            .and_then(|rest| rest.strip_prefix('@'));
        let digest = digest
            .with_context(|| format!("{image} does not have the form {REPOSITORY}@DIGEST"))?;
        let request = [
            "--header",
            &format!("Accept: {MANIFEST}"),
            &format!("{API}/os/manifests/{digest}"),
        ];
        serde_json::from_str(&self.curl()?.args(request).run()?)
            .with_context(|| format!("parsing {image}"))
    }
}

/// The registries that the coordinator has to ask without TLS.
pub(crate) fn plain_registries() -> [&'static str; 3] {
    [REPOSITORY, PASSWORD_REPOSITORY, SPARE_REGISTRY].map(address)
}

fn address(repository: &str) -> &str {
    repository
        .split_once('/')
        .map_or(repository, |(address, _)| address)
}

pub(crate) fn check_tag(tag: &str) -> Result<()> {
    let valid = (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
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
        for (tag, valid) in [
            ("v2", true),
            ("1.2_rc-1", true),
            ("", false),
            ("..", false),
            ("os:v2", false),
        ] {
            assert_eq!(check_tag(tag).is_ok(), valid, "{tag}");
        }
    }
}
