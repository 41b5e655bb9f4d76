//! The kubelet's identity, and the clients that act with it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::client::{ClientBuilder, DynBody};
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::core::{ApiResource, DynamicObject};
use kube::{Api, Client};
use rollout_api::{RolloutPool, names};
use tower::util::MapResponseLayer;
use x509_cert::Certificate;
use x509_cert::der::DecodePem;

use super::call::CallError;
use crate::config::Config;

/// Where kubeadm, k3s, RKE2, k0s (behind its node-local load balancer, and without) and MicroShift
/// keep the kubelet's kubeconfig.
const KUBECONFIGS: [&str; 6] = [
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
    "/run/k0s/nllb/kubeconfig.yaml",
    "/var/lib/k0s/kubelet.conf",
    "/var/lib/microshift/resources/kubelet/kubeconfig",
];
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

pub struct Session {
    pub node_name: String,
    pub kubeconfig: PathBuf,
    /// Acts as the node, which Kubernetes confines to its own Node and pods.
    pub as_node: Client,
    /// Acts as the agents' ServiceAccount, since a node may write no Lease of ours.
    pub as_agent: Client,
    /// The seconds of the last `Retry-After`. The library's errors drop the headers.
    retry_after: Arc<AtomicU64>,
    /// The files that the clients were made from, and what they held. The library reads a
    /// certificate only once.
    sources: Vec<(PathBuf, Option<Vec<u8>>)>,
}

impl Session {
    /// The session in `kept`, made anew if there is none or if its files have changed.
    pub(super) async fn current<'a>(
        kept: &'a mut Option<Self>,
        config: &Config,
    ) -> Result<&'a Self, CallError> {
        let unchanged = |session: &Self| {
            find(config).is_ok_and(|path| path == session.kubeconfig)
                && session
                    .sources
                    .iter()
                    .all(|(path, content)| fs::read(path).ok() == *content)
        };
        let session = match kept.take().filter(unchanged) {
            Some(session) => session,
            None => Self::open(config)
                .await
                .map_err(|error| CallError::Other(format!("{error:#}")))?,
        };
        Ok(kept.insert(session))
    }

    pub async fn open(config: &Config) -> Result<Self> {
        let path = find(config)?;
        Self::open_at(&path, config)
            .await
            .with_context(|| format!("the kubeconfig {} is unusable", path.display()))
    }

    async fn open_at(path: &Path, config: &Config) -> Result<Self> {
        choose_key_exchange();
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
        let auth = &node.auth_info;
        sources.extend(
            [&auth.client_certificate, &auth.client_key]
                .into_iter()
                .flatten()
                .map(|file| snapshot(file.as_ref())),
        );
        let node_name = match &config.node_name {
            Some(name) => name.clone(),
            None => certified_name(auth)?,
        };

        // The library's own retries would hide a budget's refusal.
        node.default_retry = false;
        node.connect_timeout = Some(CONNECT_DEADLINE);
        let mut agent = node.clone();
        agent.auth_info.impersonate.clone_from(&config.impersonate);
        let retry_after = Arc::<AtomicU64>::default();
        let (as_node, as_agent) = (
            client(node, retry_after.clone())?,
            client(agent, retry_after.clone())?,
        );
        Ok(Self {
            node_name,
            kubeconfig: path.into(),
            as_node,
            as_agent,
            retry_after,
            sources,
        })
    }

    /// For how long the API server has asked not to be called, since this was last asked.
    pub(super) fn take_retry_after(&self) -> Duration {
        Duration::from_secs(self.retry_after.swap(0, Ordering::Relaxed)).min(LONGEST_RETRY_AFTER)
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

fn client(config: kube::Config, retry_after: Arc<AtomicU64>) -> Result<Client> {
    let note = MapResponseLayer::new(move |response: http::Response<Box<DynBody>>| {
        let seconds = response
            .headers()
            .get(http::header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        retry_after.fetch_max(seconds.unwrap_or(0), Ordering::Relaxed);
        response
    });
    Ok(ClientBuilder::try_from(config)?.with_layer(&note).build())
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
        None => KUBECONFIGS
            .iter()
            .map(PathBuf::from)
            .find(|path| path.exists())
            .with_context(|| {
                format!(
                    "no kubeconfig of a kubelet, such as {}; if it is elsewhere, set `kubeconfig`",
                    KUBECONFIGS[0]
                )
            }),
    }
}

/// A YAML error goes on to quote the file, which can hold a private key.
fn without_quotation(error: impl ToString) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

/// The Node's name need not be the hostname, but it is always in the kubelet's certificate.
fn certified_name(auth: &AuthInfo) -> Result<String> {
    let pem = match (&auth.client_certificate_data, &auth.client_certificate) {
        (Some(data), _) => BASE64_STANDARD
            .decode(data.trim())
            .context("decoding its client certificate")?,
        (None, Some(path)) => fs::read(path).with_context(|| format!("reading {path}"))?,
        (None, None) => {
            return Err(anyhow!(
                "it has no client certificate to name the Node; set `node_name`"
            ));
        }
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
    let name = name.unwrap_or_default();
    let node = name.strip_prefix("system:node:").map(str::to_owned);
    node.with_context(|| {
        format!("its certificate is for {name:?}, which is not a node; set `node_name`")
    })
}
