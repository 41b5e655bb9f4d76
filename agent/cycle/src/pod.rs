//! The part of a pod that the decisions need.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, Toleration};
use rollout_api::Version;
use rollout_api::pod::Runs;
use rollout_api::workload::{Workload, WorkloadId};

const CRITICAL: i32 = 2_000_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{namespace}/{name}")]
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub id: PodId,
    pub version: Version,
    pub labels: BTreeMap<String, String>,
    pub owner: Owner,
    pub finished: bool,
    /// The grace period of a pod that is being deleted.
    pub terminating: Option<Duration>,
    /// When that period is over, by the API server's clock.
    pub grace_ends: Option<Timestamp>,
    pub has_finalizers: bool,
    pub has_empty_dir: bool,
    /// It has the directory in which a driver registers with the kubelet.
    pub is_kubelet_plugin: bool,
    /// The pod has the priority `system-cluster-critical` or `system-node-critical`.
    pub is_critical: bool,
    /// The pod can land on a cordoned node: by a toleration, or because it names its node and so
    /// needs no scheduler.
    pub tolerates_cordon: bool,
    pub ready: bool,
    /// When the oldest of its running containers started, by the node's clock.
    pub started: Option<Timestamp>,
    /// The names of its PersistentVolumeClaims.
    pub claims: Vec<String>,
    pub workload: Option<WorkloadId>,
    /// `None` for a pod that is not meant to run any longer.
    pub runs: Option<Runs>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Owner {
    #[default]
    Nobody,
    /// The kubelet runs it from a file.
    Static,
    DaemonSet {
        name: String,
    },
    Controller {
        uid: String,
    },
}

impl Pod {
    /// The command that removes a pod which hangs in its termination.
    pub fn force_removal(&self) -> String {
        let PodId {
            namespace, name, ..
        } = &self.id;
        let delete = format!("kubectl delete pod -n {namespace} {name} --force");
        if self.has_finalizers {
            format!(
                r#"kubectl patch pod -n {namespace} {name} -p '{{"metadata":{{"finalizers":null}}}}' && {delete}"#
            )
        } else {
            delete
        }
    }

    /// For a pod that belongs to its node: a name that it keeps when it is replaced.
    pub fn node_pod_name(&self) -> Option<String> {
        match &self.owner {
            // The pod that lends the agent leaves a node once that is updated.
            _ if self.id.namespace == rollout_api::names::BOOTSTRAP_NAMESPACE => None,
            Owner::Static => Some(format!("static pod {}", self.id)),
            Owner::DaemonSet { name } => Some(format!("DaemonSet {}/{name}", self.id.namespace)),
            Owner::Nobody | Owner::Controller { .. } => None,
        }
    }
}

pub fn summarise(pod: core::Pod) -> Pod {
    let runs = Runs::of(&pod);
    let (meta, spec, status) = (
        pod.metadata,
        pod.spec.unwrap_or_default(),
        pod.status.unwrap_or_default(),
    );
    let workload = Workload::of(&meta).map(|workload| workload.id);
    let name = meta.name.unwrap_or_default();
    let is_mirror = meta
        .annotations
        .is_some_and(|annotations| annotations.contains_key("kubernetes.io/config.mirror"));
    let owner = match meta
        .owner_references
        .into_iter()
        .flatten()
        .find(|owner| owner.controller == Some(true))
    {
        _ if is_mirror => Owner::Static,
        Some(owner) if owner.kind == "DaemonSet" => Owner::DaemonSet { name: owner.name },
        Some(owner) => Owner::Controller { uid: owner.uid },
        None => Owner::Nobody,
    };
    // The scheduler binds a pod without becoming the manager of this field.
    let mut managed = meta
        .managed_fields
        .iter()
        .flatten()
        .filter_map(|entry| entry.fields_v1.as_ref());
    let names_its_node = managed.any(|fields| fields.0["f:spec"].get("f:nodeName").is_some());
    let grace = meta
        .deletion_grace_period_seconds
        .and_then(|seconds| u32::try_from(seconds).ok())
        .unwrap_or(0);
    let volumes = spec.volumes.unwrap_or_default();
    let claims = volumes
        .iter()
        .filter_map(|volume| match &volume.persistent_volume_claim {
            Some(claim) => Some(claim.claim_name.clone()),
            None => volume
                .ephemeral
                .as_ref()
                .map(|_| format!("{name}-{}", volume.name)),
        });
    let starts = status
        .container_statuses
        .into_iter()
        .flatten()
        .filter_map(|container| container.state?.running?.started_at);
    Pod {
        version: rollout_api::version(meta.resource_version.as_deref()),
        labels: meta.labels.unwrap_or_default(),
        owner,
        finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
        terminating: meta
            .deletion_timestamp
            .as_ref()
            .map(|_| Duration::from_secs(grace.into())),
        grace_ends: meta.deletion_timestamp.map(|time| time.0),
        has_finalizers: meta
            .finalizers
            .is_some_and(|finalizers| !finalizers.is_empty()),
        has_empty_dir: volumes.iter().any(|volume| volume.empty_dir.is_some()),
        is_kubelet_plugin: volumes.iter().any(holds_plugin_registry),
        is_critical: spec.priority >= Some(CRITICAL),
        tolerates_cordon: names_its_node || spec.tolerations.iter().flatten().any(tolerates_cordon),
        ready: status
            .conditions
            .iter()
            .flatten()
            .any(|condition| condition.type_ == "Ready" && condition.status == "True"),
        started: starts.map(|time| time.0).min(),
        claims: claims.collect(),
        workload,
        runs,
        id: PodId {
            namespace: meta.namespace.unwrap_or_default(),
            name,
            uid: meta.uid.unwrap_or_default(),
        },
    }
}

fn holds_plugin_registry(volume: &core::Volume) -> bool {
    volume.host_path.as_ref().is_some_and(|host| {
        let path = Path::new(&host.path);
        path.ends_with("plugins_registry") || path.ends_with("kubelet")
    })
}

fn tolerates_cordon(
    Toleration {
        key,
        operator,
        value,
        effect,
        ..
    }: &Toleration,
) -> bool {
    let is_empty_or = |field: &Option<String>, text: &str| {
        field
            .as_deref()
            .is_none_or(|value| value.is_empty() || value == text)
    };
    is_empty_or(key, "node.kubernetes.io/unschedulable")
        && is_empty_or(effect, "NoSchedule")
        && (operator.as_deref() == Some("Exists") || is_empty_or(value, ""))
}

#[cfg(test)]
mod tests;
