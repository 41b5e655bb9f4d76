//! Which API server the agent talks to.
//!
//! A kubelet's kubeconfig often names one on its own host, which a bad image takes away just when
//! the agent has to report, drain or hear of an undo. The host then knows of others.

use std::fs;
use std::path::Path;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::Uri;
use kube::Client;
use kube::config::Kubeconfig;
use serde::Deserialize;
use tokio::time::{sleep, timeout};

use super::call::CallError;
use super::clients::Clients;

/// Where the balancer of k3s or RKE2 saves the API servers, from the folder of the kubeconfig. The
/// first that exists counts. k3s has its second only if its supervisor shares the API server's
/// port, and RKE2's supervisor never does.
const BALANCER_FILES: [&str; 3] = [
    "etc/k3s-api-server-agent-load-balancer.json",
    "etc/k3s-agent-load-balancer.json",
    "etc/rke2-api-server-agent-load-balancer.json",
];
/// kubeadm writes this beside the kubelet's kubeconfig on each control-plane node, with the
/// cluster's `controlPlaneEndpoint` as its server. Only that address is used.
const KUBEADM_FILE: &str = "admin.conf";
const MOST_OTHERS: usize = 8;
const PROBE_DEADLINE: Duration = Duration::from_secs(3);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// A service that crashes and restarts answers now and then, and each move costs a new view.
const PROBES_TO_RETURN: usize = 3;

pub struct Choice {
    pub clients: Clients,
    /// The kubeconfig's own server, if `clients` are for another.
    pub passed_over: Option<Clients>,
}

/// The server of `own`, unless that is not ready and another is. Nothing is asked on a host that
/// knows of no other.
pub async fn choose(
    kubeconfig: &Path,
    own: kube::Config,
    agent: Option<&str>,
) -> Result<Choice, CallError> {
    let others = others(kubeconfig, &own);
    let own = Clients::new(own, agent).await?;
    if !others.is_empty()
        && !is_ready(&own.as_node).await
        && let Some(other) = first_ready(others, agent).await
    {
        return Ok(Choice {
            clients: other,
            passed_over: Some(own),
        });
    }
    // What a probe was told is no reason to choose again before the first call.
    own.signs.trust();
    Ok(Choice {
        clients: own,
        passed_over: None,
    })
}

async fn first_ready(servers: Vec<kube::Config>, agent: Option<&str>) -> Option<Clients> {
    let mut probes = FuturesUnordered::new();
    for server in servers {
        probes.push(if_ready(server, agent));
    }
    while let Some(probed) = probes.next().await {
        if probed.is_some() {
            return probed;
        }
    }
    None
}

async fn if_ready(server: kube::Config, agent: Option<&str>) -> Option<Clients> {
    let clients = Clients::new(server, agent).await.ok()?;
    if is_ready(&clients.as_node).await {
        Some(clients)
    } else {
        None
    }
}

/// An API server that has lost its etcd still accepts connections, but is not ready.
async fn is_ready(client: &Client) -> bool {
    let mut request = http::Request::new(Vec::new());
    *request.uri_mut() = Uri::from_static("/readyz");
    let answer = timeout(PROBE_DEADLINE, client.request_text(request)).await;
    matches!(answer, Ok(Ok(_)))
}

pub async fn until_steady(client: Client) {
    let mut in_a_row = 0;
    while in_a_row < PROBES_TO_RETURN {
        sleep(PROBE_INTERVAL).await;
        if is_ready(&client).await {
            in_a_row += 1;
        } else {
            in_a_row = 0;
        }
    }
}

/// `own` with each other address that the host knows. A saved address may be a stranger's by now,
/// so there are none unless the kubeconfig's authority can vouch for them.
fn others(kubeconfig: &Path, own: &kube::Config) -> Vec<kube::Config> {
    let Some(folder) = kubeconfig.parent() else {
        return Vec::new();
    };
    if own.root_cert.is_none() || own.accept_invalid_certs {
        return Vec::new();
    }
    let mut addresses = saved_by_balancer(folder);
    addresses.extend(control_plane_endpoint(folder));
    let mut urls: Vec<Uri> = Vec::new();
    for url in addresses.iter().flat_map(|address| address.parse::<Uri>()) {
        if url.scheme_str() == Some("https") && url != own.cluster_url && !urls.contains(&url) {
            urls.push(url);
        }
    }
    fastrand::shuffle(&mut urls);
    urls.truncate(MOST_OTHERS);
    let at = |url| {
        let mut other = own.clone();
        other.cluster_url = url;
        other
    };
    urls.into_iter().map(at).collect()
}

#[derive(Default, Deserialize)]
struct Balancer {
    /// The URL with which the node has joined.
    #[serde(rename = "ServerURL")]
    url: Option<String>,
    /// Each is `HOST:PORT`.
    #[serde(rename = "ServerAddresses")]
    addresses: Option<Vec<String>>,
}

fn saved_by_balancer(folder: &Path) -> Vec<String> {
    let saved = BALANCER_FILES
        .iter()
        .find_map(|file| fs::read(folder.join(file)).ok());
    let balancer: Balancer = serde_json::from_slice(&saved.unwrap_or_default()).unwrap_or_default();
    let addresses = balancer.addresses.into_iter().flatten();
    addresses
        .map(|address| format!("https://{address}"))
        .chain(balancer.url)
        .collect()
}

fn control_plane_endpoint(folder: &Path) -> Option<String> {
    let kubeconfig = Kubeconfig::read_from(folder.join(KUBEADM_FILE)).ok()?;
    // A person may have merged other clusters into the file.
    let mut contexts = kubeconfig.contexts.into_iter();
    let current =
        contexts.find(|context| Some(&context.name) == kubeconfig.current_context.as_ref());
    let name = current.and_then(|context| Some(context.context?.cluster));
    let mut clusters = kubeconfig.clusters.into_iter();
    let cluster = clusters.find(|cluster| name.as_ref().is_none_or(|name| *name == cluster.name));
    cluster?.cluster?.server
}

#[cfg(test)]
mod tests;
