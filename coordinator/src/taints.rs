//! The two changes that the coordinator may make to a Node, and only if it is given the right.

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::Api;
use kube::api::{Patch, PatchParams};
use rollout_api::names;
use serde_json::json;

/// Adds or removes the taint of a node whose reboot is pending.
pub async fn set_pending(
    nodes: &Api<Node>,
    name: &str,
    is_pending: bool,
    params: &PatchParams,
) -> kube::Result<Node> {
    let node = nodes.get(name).await?;
    let mut taints = taints_of(&node).to_vec();
    taints.retain(|taint| taint.key != names::PENDING);
    if is_pending {
        taints.push(Taint {
            key: names::PENDING.into(),
            effect: "PreferNoSchedule".into(),
            ..Taint::default()
        });
    }
    replace(nodes, name, &node, taints, params).await
}

/// Removes the taint of a new node. `None` if that is gone already, or another Node has the name.
pub async fn lift_new(
    nodes: &Api<Node>,
    name: &str,
    uid: &str,
    params: &PatchParams,
) -> kube::Result<Option<Node>> {
    let node = nodes.get(name).await?;
    let mut taints = taints_of(&node).to_vec();
    taints.retain(|taint| taint.key != names::NEW);
    if node.metadata.uid.as_deref() != Some(uid) || taints == taints_of(&node) {
        return Ok(None);
    }
    replace(nodes, name, &node, taints, params).await.map(Some)
}

fn taints_of(node: &Node) -> &[Taint] {
    let spec = node.spec.as_ref();
    spec.and_then(|spec| spec.taints.as_deref())
        .unwrap_or_default()
}

/// A patch replaces the whole list of taints, so it names the version of the Node from which the
/// other taints were taken.
async fn replace(
    nodes: &Api<Node>,
    name: &str,
    old: &Node,
    taints: Vec<Taint>,
    params: &PatchParams,
) -> kube::Result<Node> {
    let patch = json!({"metadata": {"resourceVersion": old.metadata.resource_version}, "spec": {"taints": taints}});
    nodes.patch(name, params, &Patch::Merge(patch)).await
}
