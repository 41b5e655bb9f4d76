//! The one change that the coordinator may make to a Node, and only if it is given the right.

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::Api;
use kube::api::{Patch, PatchParams};
use rollout_api::names;
use serde_json::json;

/// Adds or removes the taint of a node whose reboot is pending. A patch replaces the whole list of
/// taints, so it names the version of the Node from which the other taints were taken.
pub async fn set(
    nodes: &Api<Node>,
    name: &str,
    is_pending: bool,
    params: &PatchParams,
) -> kube::Result<Node> {
    let node = nodes.get(name).await?;
    let mut taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
    taints.retain(|taint| taint.key != names::PENDING);
    if is_pending {
        taints.push(Taint {
            key: names::PENDING.into(),
            effect: "PreferNoSchedule".into(),
            ..Taint::default()
        });
    }
    let patch = json!({"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": {"taints": taints}});
    nodes.patch(name, params, &Patch::Merge(patch)).await
}
