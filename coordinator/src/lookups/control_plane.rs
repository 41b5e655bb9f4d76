//! Whether the pods of etcd and the API server are well. Either can be dead under a Ready kubelet.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};
use rollout_api::status::UnwellMember;
use rollout_plan::quorum::{self, API_SERVER, ETCD, Server, ServerPod};
use tokio::time::timeout;
use tracing::warn;

const DEADLINE: Duration = Duration::from_secs(15);
const REFUSED: &str =
    "the coordinator may not list the pods of kube-system; apply the manifests of this version";

/// `None` if the API server gave no answer. The error is its refusal.
pub async fn unwell(
    client: &Client,
    servers: &[Server],
) -> Option<Result<Vec<UnwellMember>, String>> {
    let api = Api::<Pod>::namespaced(client.clone(), quorum::NAMESPACE);
    let query = ListParams::default().labels(&format!("component in ({ETCD},{API_SERVER})"));
    match timeout(DEADLINE, api.list(&query)).await.ok()? {
        Ok(pods) => Some(Ok(quorum::with_unwell_pods(
            servers,
            &Vec::from_iter(pods.iter().filter_map(ServerPod::of)),
        ))),
        Err(kube::Error::Api(status)) if status.code == 403 => Some(Err(REFUSED.into())),
        Err(error) => {
            warn!("Cannot list the pods of the control plane: {error}");
            None
        }
    }
}
