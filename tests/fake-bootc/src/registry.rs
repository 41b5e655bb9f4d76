//! A client for a registry that speaks plain HTTP. Its errors read as those of bootc's own fetcher.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::blobs::digest_of;
use crate::reference::{Reference, is_digest};
use crate::state::{Image, Layer};

/// A host whose packets are dropped should see an error in the end, as it does with bootc.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Long enough for any layer in the lab; ends a download that lost its network halfway.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

#[derive(Deserialize)]
#[serde(untagged)]
enum Manifest {
    Index { manifests: Vec<IndexEntry> },
    Image { config: Layer, layers: Vec<Layer> },
}

#[derive(Deserialize)]
struct IndexEntry {
    digest: String,
    #[serde(default)]
    platform: Value,
}

#[derive(Deserialize)]
struct Config {
    architecture: String,
    created: Option<String>,
    config: Option<RuntimeConfig>,
    #[serde(default)]
    history: Vec<Value>,
}

#[derive(Deserialize)]
struct RuntimeConfig {
    #[serde(rename = "Labels")]
    labels: Option<BTreeMap<String, String>>,
}

/// The repository of one reference.
pub struct Registry {
    agent: ureq::Agent,
    reference: Reference,
    /// `user:password` in base64, as auth files hold it.
    credentials: Option<String>,
}

impl Registry {
    pub fn new(reference: &Reference, credentials: Option<String>) -> Self {
        // Without proxies and redirects, the only peer is the registry that the reference names.
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(ANSWER_TIMEOUT))
            .timeout_recv_response(Some(ANSWER_TIMEOUT))
            .timeout_recv_body(Some(BODY_TIMEOUT));
        Self {
            agent: config.build().into(),
            reference: reference.clone(),
            credentials,
        }
    }

    /// Finds this platform's image and checks that it could boot here. Fetches no layer.
    pub fn resolve(&self) -> Result<Image> {
        let (digest, config, layers) = self
            .open_image()
            .context("failed to invoke method OpenImage")?;
        let labels = config
            .config
            .and_then(|config| config.labels)
            .unwrap_or_default();
        ensure!(
            labels.contains_key("containers.bootc") || labels.contains_key("ostree.bootable"),
            "Target image does not have ostree.bootable label"
        );
        ensure!(config.history.len() >= layers.len(), "Truncated history");
        let Config {
            architecture,
            created,
            ..
        } = config;
        ensure!(
            architecture == native(),
            "Image has architecture {architecture}; expected {}",
            native()
        );
        let version = labels.get("org.opencontainers.image.version").cloned();
        Ok(Image {
            digest,
            architecture,
            version,
            created,
            layers,
        })
    }

    /// The caller verifies the content.
    pub fn blob(&self, digest: &str) -> Result<impl Read + use<>> {
        self.get("blob", digest)
    }

    fn open_image(&self) -> Result<(String, Config, Vec<Layer>)> {
        let (mut digest, mut manifest) = self.document("manifest", self.reference.version())?;
        if let Manifest::Index { manifests } = &manifest {
            let entry = manifests
                .iter()
                .find(|entry| {
                    entry.platform["architecture"] == native() && entry.platform["os"] == "linux"
                })
                .with_context(|| {
                    format!(
                        "no image found in image index for architecture {:?}",
                        native()
                    )
                })?;
            (digest, manifest) = self.document("manifest", &entry.digest)?;
        }
        let Manifest::Image { config, layers } = manifest else {
            bail!("the index {digest} is inside another index")
        };
        // Layer digests become file names.
        ensure!(
            layers.iter().all(|layer| is_digest(&layer.digest)),
            "manifest {digest} has a malformed layer digest"
        );
        Ok((digest, self.document("blob", &config.digest)?.1, layers))
    }

    fn document<T: DeserializeOwned>(&self, kind: &str, version: &str) -> Result<(String, T)> {
        let mut bytes = Vec::new();
        self.get(kind, version)?
            .read_to_end(&mut bytes)
            .with_context(|| format!("reading {kind} {version}"))?;
        let digest = digest_of(&bytes);
        ensure!(
            !is_digest(version) || digest == version,
            "{kind} {version} arrived with digest {digest}"
        );
        Ok((
            digest,
            serde_json::from_slice(&bytes).with_context(|| format!("parsing {kind} {version}"))?,
        ))
    }

    fn get(&self, kind: &str, version: &str) -> Result<impl Read + use<>> {
        let Reference {
            registry,
            repository,
            ..
        } = &self.reference;
        let url = format!("http://{registry}/v2/{repository}/{kind}s/{version}");
        let mut request = self.agent.get(url).header("Accept", MANIFEST_TYPES);
        if let Some(credentials) = &self.credentials {
            request = request.header("Authorization", format!("Basic {credentials}"));
        }
        let response = request
            .call()
            .map_err(|error| unreachable_registry(registry, error))?;
        let reason = match response.status().as_u16() {
            200 => return Ok(response.into_body().into_reader()),
            401 => "authentication required".into(),
            404 => format!("{kind} unknown"),
            _ => format!("received unexpected HTTP status: {}", response.status()),
        };
        bail!("reading {kind} {version} in {registry}/{repository}: {reason}")
    }
}

fn unreachable_registry(registry: &str, error: ureq::Error) -> anyhow::Error {
    let cause = match error {
        ureq::Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => {
            "connect: connection refused".into()
        }
        ureq::Error::Timeout(_) => "i/o timeout".into(),
        other => other.to_string(),
    };
    anyhow!(
        "pinging container registry {registry}: Get \"http://{registry}/v2/\": dial tcp {registry}: {cause}"
    )
}

/// This machine's architecture as images name it.
fn native() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
