//! The kubelet's identity, and the clients that act with it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::PostParams;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::core::{ApiResource, DynamicObject};
use kube::{Api, Client};
use rollout_api::{RolloutPool, names};
use x509_cert::Certificate;
use x509_cert::der::DecodePem;

use super::call::{self, CallError};
use super::clients::{Clients, Signs};
use super::servers::{self, Choice};
use crate::config::Config;

/// Where kubeadm, k3s, RKE2, k0s (behind its node-local load balancer, and without) and MicroShift
/// keep the kubelet's kubeconfig. The last is that of OKD, EKS, GKE, AKS and kops.
const KUBECONFIGS: [&str; 7] = [
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
    "/run/k0s/nllb/kubeconfig.yaml",
    "/var/lib/k0s/kubelet.conf",
    "/var/lib/microshift/resources/kubelet/kubeconfig",
    "/var/lib/kubelet/kubeconfig",
];
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

/// Files, and what they held.
type Sources = Vec<(PathBuf, Option<Vec<u8>>)>;

pub struct Session {
    pub node_name: String,
    pub kubeconfig: PathBuf,
    /// Acts as the node, which Kubernetes confines to its own Node and pods.
    pub as_node: Client,
    /// Acts as the agents' ServiceAccount, since a node may write no Lease of ours.
    pub as_agent: Client,
    pub server: Uri,
    /// The kubeconfig's own server, while it is not ready and `server` stands in for it.
    pub(crate) passed_over: Option<Clients>,
    pub(super) signs: Arc<Signs>,
    /// What the clients were made from. The library reads a certificate only once.
    sources: Sources,
}

impl Session {
    /// The session in `kept`, made anew if there is none, if it is doubted, or if its files have
    /// changed.
    pub(super) async fn current<'a>(
        kept: &'a mut Option<Self>,
        config: &Config,
    ) -> Result<&'a Self, CallError> {
        let is_good = |session: &Self| {
            !session.signs.is_doubted()
                && find(config).is_ok_and(|path| path == session.kubeconfig)
                && session
                    .sources
                    .iter()
                    .all(|(path, content)| fs::read(path).ok() == *content)
        };
        let session = match kept.take().filter(is_good) {
            Some(session) => session,
            None => Self::open(config)
                .await
                .map_err(|error| CallError::Other(format!("{error:#}")))?,
        };
        Ok(kept.insert(session))
    }

    pub async fn open(config: &Config) -> Result<Self> {
        choose_key_exchange();
        let path = find(config)?;
        let unusable = || format!("the kubeconfig {} is unusable", path.display());
        let (own, sources) = load(&path).await.with_context(unusable)?;
        let known_name = match &config.node_name {
            Some(name) => Some(name.clone()),
            None => certified_name(&own.auth_info).with_context(unusable)?,
        };
        let Choice {
            clients,
            passed_over,
        } = servers::choose(&path, own, config.impersonate.as_deref())
            .await
            .with_context(unusable)?;
        if let Some(own) = &passed_over {
            tracing::warn!(
                "The API server {} is not ready, so {} is used in its place",
                own.server,
                clients.server
            );
        }
        let node_name = match known_name {
            Some(name) => name,
            None => reviewed_name(&clients.as_node)
                .await
                .context("asking for the Node's name")?,
        };
        Ok(Self {
            node_name,
            kubeconfig: path,
            as_node: clients.as_node,
            as_agent: clients.as_agent,
            server: clients.server,
            passed_over,
            signs: clients.signs,
            sources,
        })
    }

    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.as_node.clone())
    }

    pub fn pods(&self) -> Api<Pod> {
        Api::all(self.as_node.clone())
    }

    pub fn pools(&self) -> Api<DynamicObject> {
        Api::all_with(
            self.as_agent.clone(),
            &ApiResource::erase::<RolloutPool>(&()),
        )
    }

    pub fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.as_agent.clone(), names::NAMESPACE)
    }

    /// The field selector for this Node. A node may list no other.
    pub fn own_node(&self) -> String {
        format!("metadata.name={}", self.node_name)
    }

    pub fn own_pods(&self) -> String {
        format!("spec.nodeName={}", self.node_name)
    }
}

async fn load(path: &Path) -> Result<(kube::Config, Sources)> {
    let snapshot = |path: &Path| (path.to_owned(), fs::read(path).ok());
    let mut sources = vec![snapshot(path)];
    let kubeconfig = Kubeconfig::read_from(path).map_err(without_quotation)?;
    let names_a_proxy = kubeconfig
        .clusters
        .iter()
        .flat_map(|named| &named.cluster)
        .any(|cluster| cluster.proxy_url.is_some());
    let mut node =
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // A host sets HTTPS_PROXY for its downloads, and the library would not heed NO_PROXY.
    if !names_a_proxy {
        node.proxy_url = None;
    }
    // The library's own retries would hide a budget's refusal.
    node.default_retry = false;
    node.connect_timeout = Some(CONNECT_DEADLINE);
    let auth = &node.auth_info;
    sources.extend(
        [&auth.client_certificate, &auth.client_key]
            .into_iter()
            .flatten()
            .map(|file| snapshot(file.as_ref())),
    );
    Ok((node, sources))
}

/// Each watch is a connection, and so a handshake. The library would begin it with P-384, which is
/// slow at both ends. The choice is the process's, and its first client fixes it.
pub fn choose_key_exchange() {
    use rustls::crypto::ring::{self, kx_group};
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it is the one provider that kube links"
    )]
    let mut provider = ring::default_provider();
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    // The provider is installed already for every session but the first.
    let _ = provider.install_default();
}

fn find(config: &Config) -> Result<PathBuf> {
    match &config.kubeconfig {
        Some(path) if path.exists() => Ok(path.clone()),
        Some(path) => Err(anyhow!(
            "the kubeconfig {}, which agent.toml names, does not exist",
            path.display()
        )),
        None => first_kubeconfig(&KUBECONFIGS).with_context(|| {
            format!(
                "no kubeconfig of a kubelet, such as {}; if it is elsewhere, set `kubeconfig`",
                KUBECONFIGS[0]
            )
        }),
    }
}

/// OKD has the kubelet's settings where kubeadm has its kubeconfig.
fn first_kubeconfig(places: &[impl AsRef<Path>]) -> Option<PathBuf> {
    let holds_settings = |path: &Path| {
        fs::read_to_string(path).is_ok_and(|text| text.contains("KubeletConfiguration"))
    };
    let mut places = places.iter().map(AsRef::as_ref);
    places
        .find(|path| path.exists() && !holds_settings(path))
        .map(Path::to_owned)
}

/// A YAML error goes on to quote the file, which can hold a private key.
fn without_quotation(error: impl ToString) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

/// The Node's name need not be the hostname, but it is always in the kubelet's certificate. `None`
/// if the kubeconfig has none.
fn certified_name(auth: &AuthInfo) -> Result<Option<String>> {
    let pem = match (&auth.client_certificate_data, &auth.client_certificate) {
        (Some(data), _) => BASE64_STANDARD
            .decode(data.trim())
            .context("decoding its client certificate")?,
        (None, Some(path)) => fs::read(path).with_context(|| format!("reading {path}"))?,
        (None, None) => return Ok(None),
    };
    // The kubelet keeps its key in the same file.
    let pem = String::from_utf8_lossy(&pem);
    let (begin, end) = ("-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----");
    let block = pem
        .find(begin)
        .zip(pem.find(end))
        .and_then(|(from, to)| pem.get(from..to + end.len()));
    let certificate =
        Certificate::from_pem(block.context("its client certificate is not in PEM form")?)?;
    let name = certificate
        .tbs_certificate()
        .subject()
        .common_name()?
        .map(|name| name.value().into_owned());
    node_of(&name.unwrap_or_default()).map(Some)
}

/// Whom the API server takes `client` for.
async fn reviewed_name(client: &Client) -> Result<String> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    let (params, question) = (PostParams::default(), SelfSubjectReview::default());
    let review = call::by(call::deadline(), reviews.create(&params, &question)).await?;
    let user = review.status.and_then(|status| status.user_info?.username);
    node_of(&user.unwrap_or_default())
}

fn node_of(user: &str) -> Result<String> {
    let node = user.strip_prefix("system:node:").map(str::to_owned);
    node.with_context(|| {
        format!("its credentials are for {user:?}, which is not a node; set `node_name`")
    })
}

#[cfg(test)]
mod tests;
