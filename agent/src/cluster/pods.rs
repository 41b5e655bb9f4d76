//! This node's pods: what matters about them, their volumes, and their eviction.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{self as core, PersistentVolume, PersistentVolumeClaim, Toleration};
use kube::Api;
use kube::api::{DeleteParams, EvictParams, Preconditions};
use rollout_cycle::Eviction;
use rollout_cycle::pod::{Owner, Pod, PodId};
use tokio::time::Instant;

use super::call::{self, Failure};
use super::identity::Session;

/// Each request in flight is a connection.
const AT_ONCE: usize = 8;
/// A volume that is not looked up in time only makes the drain wait for it.
const LOOK_UP_DEADLINE: Duration = Duration::from_secs(3);

pub fn summarise(pod: core::Pod) -> Pod {
    let (meta, spec, status) = (pod.metadata, pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
    let name = meta.name.unwrap_or_default();
    let is_mirror = meta.annotations.is_some_and(|it| it.contains_key("kubernetes.io/config.mirror"));
    let owner = match meta.owner_references.into_iter().flatten().find(|owner| owner.controller == Some(true)) {
        _ if is_mirror => Owner::Static,
        Some(owner) if owner.kind == "DaemonSet" => Owner::DaemonSet { name: owner.name },
        Some(owner) => Owner::Controller { uid: owner.uid },
        None => Owner::Nobody,
    };
    let grace = meta.deletion_grace_period_seconds.and_then(|seconds| u32::try_from(seconds).ok()).unwrap_or(0);
    let volumes = spec.volumes.unwrap_or_default();
    let claims = volumes.iter().filter_map(|volume| match &volume.persistent_volume_claim {
        Some(claim) => Some(claim.claim_name.clone()),
        None => volume.ephemeral.as_ref().map(|_| format!("{name}-{}", volume.name)),
    });
    let starts = status.container_statuses.into_iter().flatten().filter_map(|it| it.state?.running?.started_at);
    Pod {
        version: rollout_api::version(meta.resource_version.as_deref()),
        labels: meta.labels.unwrap_or_default(),
        owner,
        finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
        terminating: meta.deletion_timestamp.map(|_| Duration::from_secs(grace.into())),
        has_empty_dir: volumes.iter().any(|volume| volume.empty_dir.is_some()),
        tolerates_cordon: spec.tolerations.iter().flatten().any(tolerates_cordon),
        ready: status.conditions.iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True"),
        started: starts.map(|time| time.0).min(),
        claims: claims.collect(),
        id: PodId { namespace: meta.namespace.unwrap_or_default(), name, uid: meta.uid.unwrap_or_default() },
    }
}

fn tolerates_cordon(Toleration { key, operator, value, effect, .. }: &Toleration) -> bool {
    let is_empty_or =
        |field: &Option<String>, text: &str| field.as_deref().is_none_or(|it| it.is_empty() || it == text);
    is_empty_or(key, "node.kubernetes.io/unschedulable")
        && is_empty_or(effect, "NoSchedule")
        && (operator.as_deref() == Some("Exists") || is_empty_or(value, ""))
}

/// The name in the Node's `volumesAttached` of each claim that has been looked up.
#[derive(Default)]
pub struct Volumes(BTreeMap<(String, String), String>);

impl Volumes {
    pub async fn behind(&mut self, session: &Session, pods: &[Pod]) -> BTreeMap<(String, String), String> {
        let running = pods.iter().filter(|pod| !pod.finished && pod.terminating.is_none());
        let claims = running.flat_map(|pod| pod.claims.iter().map(|claim| (pod.id.namespace.clone(), claim.clone())));
        let mut claims: Vec<_> = claims.collect();
        self.0.retain(|claim, _| claims.contains(claim));
        claims.retain(|claim| !self.0.contains_key(claim));
        let deadline = Instant::now() + LOOK_UP_DEADLINE;
        let look_ups = stream::iter(claims).map(|claim| async move {
            let volume = attached_name(session, &claim, deadline).await?;
            Some((claim, volume))
        });
        self.0.extend(look_ups.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await.into_iter().flatten());
        self.0.clone()
    }
}

async fn attached_name(session: &Session, (namespace, name): &(String, String), deadline: Instant) -> Option<String> {
    let claims: Api<PersistentVolumeClaim> = Api::namespaced(session.as_node.clone(), namespace);
    let volume = call::by(deadline, claims.get(name)).await.ok()?.spec?.volume_name?;
    let volumes: Api<PersistentVolume> = Api::all(session.as_node.clone());
    let csi = call::by(deadline, volumes.get(&volume)).await.ok()?.spec?.csi?;
    Some(format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle))
}

pub async fn evict(session: &Session, pods: &[PodId]) -> Vec<(PodId, Eviction)> {
    let deadline = call::deadline();
    let evictions = stream::iter(pods.to_vec()).map(|pod| async move {
        // By UID, as a StatefulSet's next pod has the same name.
        let preconditions = Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
        let delete_options = Some(DeleteParams { preconditions, ..DeleteParams::default() });
        let api: Api<core::Pod> = Api::namespaced(session.as_node.clone(), &pod.namespace);
        let result =
            call::by(deadline, api.evict(&pod.name, &EvictParams { delete_options, ..Default::default() })).await;
        (pod, result.map_or_else(interpret, |_| Eviction::Accepted))
    });
    evictions.buffer_unordered(AT_ONCE).collect().await
}

fn interpret(failure: Failure) -> Eviction {
    let Failure::Refused(status) = &failure else { return Eviction::Refused(failure.to_string()) };
    let cause = status.details.iter().flat_map(|details| &details.causes).next();
    match (status.code, cause) {
        (404, _) => Eviction::Accepted,
        (409, _) if status.message.contains("UID") => Eviction::Accepted,
        (429, Some(budget)) => Eviction::Refused(budget.message.clone()),
        (403, _) => Eviction::Refused(format!("the node needs the right to create pods/eviction: {failure}")),
        _ => Eviction::Refused(failure.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(metadata: Value, spec: Value) -> Pod {
        summarise(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
    }

    #[test]
    fn only_a_controller_counts_as_an_owner() {
        let owned = |kind, controller| json!({"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": "n", "uid": "u", "controller": controller}]});
        let mut mirror = owned("Node", true);
        mirror["annotations"] = json!({"kubernetes.io/config.mirror": "hash"});
        for (metadata, owner) in [
            (owned("ReplicaSet", true), Owner::Controller { uid: "u".into() }),
            (owned("DaemonSet", true), Owner::DaemonSet { name: "n".into() }),
            (owned("ConfigMap", false), Owner::Nobody),
            (mirror, Owner::Static),
        ] {
            assert_eq!(pod(metadata, json!({"containers": []})).owner, owner);
        }
    }

    #[test]
    fn tolerations_are_matched_as_the_scheduler_does() {
        for (toleration, tolerates) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}), true),
            (json!({"key": "node.kubernetes.io/unschedulable", "value": "x"}), false),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
            (json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists"}), false),
        ] {
            let spec = json!({"containers": [], "tolerations": [toleration]});
            assert_eq!(pod(json!({}), spec).tolerates_cordon, tolerates, "{toleration}");
        }
    }

    #[test]
    fn an_ephemeral_volume_is_a_claim_named_after_its_pod() {
        let volumes =
            json!([{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "b", "ephemeral": {}}]);
        assert_eq!(pod(json!({"name": "db"}), json!({"containers": [], "volumes": volumes})).claims, ["data", "db-b"]);
    }
}
