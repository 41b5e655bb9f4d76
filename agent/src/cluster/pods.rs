//! This node's pods: what matters about them, their volumes, and their eviction.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{AsyncReadExt, StreamExt, stream};
use k8s_openapi::api::core::v1::{self as core, PersistentVolume, PersistentVolumeClaim};
use kube::api::{DeleteParams, EvictParams, ListParams, Preconditions};
use kube::core::{ApiResource, DynamicObject, ListMeta, Request};
use kube::{Api, Error};
use rollout_api::Version;
use rollout_cycle::Eviction;
pub use rollout_cycle::pod::summarise;
use rollout_cycle::pod::{Pod, PodId};
use serde::{Deserialize, Deserializer};
use tokio::time::Instant;

use super::call::{self, CallError};
use super::identity::Session;

/// Each request in flight is a connection.
const MOST_AT_ONCE: usize = 8;
/// A volume that is not looked up in time only makes the drain wait for it.
const LOOK_UP_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
struct List {
    metadata: ListMeta,
    /// This may be null. An answer without the field is no list, and must not pass for a drained
    /// node.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<Listed>>,
}

#[derive(Deserialize)]
struct Listed(#[serde(deserialize_with = "summary")] Pod);

fn summary<'de, D: Deserializer<'de>>(input: D) -> Result<Pod, D::Error> {
    core::Pod::deserialize(input).map(summarise)
}

/// Lists this node's pods. The client library's own call would hold the answer three times, and
/// every pod in full.
pub async fn list(session: &Session) -> kube::Result<(Vec<Pod>, Version)> {
    let own = Request::new("/api/v1/pods").list(&ListParams::default().fields(&session.own_pods()));
    let (answer, mut body) = (
        session
            .as_node
            .request_stream(own.map_err(Error::BuildRequest)?)
            .await?,
        String::new(),
    );
    std::pin::pin!(answer)
        .read_to_string(&mut body)
        .await
        .map_err(Error::ReadEvents)?;
    let List { metadata, items } = serde_json::from_str(&body).map_err(Error::SerdeError)?;
    let pods = items.into_iter().flatten().map(|listed| listed.0).collect();
    Ok((
        pods,
        rollout_api::version(metadata.resource_version.as_deref()),
    ))
}

/// The name in the Node's `volumesAttached` of each claim that has been looked up.
#[derive(Default)]
pub struct Volumes(BTreeMap<(String, String), String>);

impl Volumes {
    /// The volume behind each claim of `pods`. Each claim is looked up only once.
    pub async fn behind(
        &mut self,
        session: &Session,
        pods: &[Pod],
    ) -> BTreeMap<(String, String), String> {
        let running = pods
            .iter()
            .filter(|pod| !pod.finished && pod.terminating.is_none());
        let claims = running.flat_map(|pod| {
            pod.claims
                .iter()
                .map(|claim| (pod.id.namespace.clone(), claim.clone()))
        });
        let mut claims: Vec<_> = claims.collect();
        self.0.retain(|claim, _| claims.contains(claim));
        claims.retain(|claim| !self.0.contains_key(claim));
        let deadline = Instant::now() + LOOK_UP_DEADLINE;
        let look_ups = stream::iter(claims).map(|claim| async move {
            let volume = attached_name(session, &claim, deadline).await?;
            Some((claim, volume))
        });
        self.0.extend(
            look_ups
                .buffer_unordered(MOST_AT_ONCE)
                .collect::<Vec<_>>()
                .await
                .into_iter()
                .flatten(),
        );
        self.0.clone()
    }
}

async fn attached_name(
    session: &Session,
    (namespace, name): &(String, String),
    deadline: Instant,
) -> Option<String> {
    // Untyped, as the code to read every kind of volume would be a large part of the program.
    let client = || session.as_node.clone();
    let claims = Api::<DynamicObject>::namespaced_with(
        client(),
        namespace,
        &ApiResource::erase::<PersistentVolumeClaim>(&()),
    );
    let claim = call::by(deadline, claims.get(name)).await.ok()?;
    let volumes =
        Api::<DynamicObject>::all_with(client(), &ApiResource::erase::<PersistentVolume>(&()));
    let volume = call::by(
        deadline,
        volumes.get(claim.data["spec"]["volumeName"].as_str()?),
    )
    .await
    .ok()?;
    let csi = &volume.data["spec"]["csi"];
    Some(format!(
        "kubernetes.io/csi/{}^{}",
        csi["driver"].as_str()?,
        csi["volumeHandle"].as_str()?
    ))
}

pub async fn evict(session: &Session, pods: &[PodId]) -> Vec<(PodId, Eviction)> {
    let deadline = call::deadline();
    let evictions = stream::iter(pods.to_vec()).map(|pod| async move {
        // By UID, as a StatefulSet's next pod has the same name.
        let preconditions = Some(Preconditions {
            uid: Some(pod.uid.clone()),
            resource_version: None,
        });
        let delete_options = Some(DeleteParams {
            preconditions,
            ..DeleteParams::default()
        });
        let api: Api<core::Pod> = Api::namespaced(session.as_node.clone(), &pod.namespace);
        let result = call::by(
            deadline,
            api.evict(
                &pod.name,
                &EvictParams {
                    delete_options,
                    ..Default::default()
                },
            ),
        )
        .await;
        (pod, result.map_or_else(interpret, |_| Eviction::Accepted))
    });
    evictions.buffer_unordered(MOST_AT_ONCE).collect().await
}

fn interpret(error: CallError) -> Eviction {
    let CallError::Refused(status) = &error else {
        return Eviction::Refused(error.to_string());
    };
    let cause = status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .next();
    match (status.code, cause) {
        (404, _) => Eviction::Accepted,
        (409, _) if status.message.contains("UID") => Eviction::Accepted,
        (429, Some(budget)) => Eviction::Refused(budget.message.clone()),
        _ => Eviction::Refused(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::List;

    #[test]
    fn an_answer_without_items_is_not_an_empty_list() {
        assert!(serde_json::from_str::<List>(r#"{"kind": "Status", "metadata": {}}"#).is_err());
        assert!(serde_json::from_str::<List>(r#"{"metadata": {}, "items": null}"#).is_ok());
    }
}
