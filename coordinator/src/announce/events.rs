//! Kubernetes Events on a pool. An Event that cannot be written is dropped.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use rollout_api::RolloutPool;
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;
use tracing::warn;

use super::Announcement;

/// The API server keeps the Events of cluster-scoped objects in this namespace.
const NAMESPACE: &str = "default";
const DEADLINE: Duration = Duration::from_secs(10);

pub async fn publish(client: Client, mut queue: Receiver<Announcement>) {
    let api: Api<Event> = Api::namespaced(client, NAMESPACE);
    while let Some(announcement) = queue.recv().await {
        let error = match timeout(
            DEADLINE,
            api.create(&PostParams::default(), &event(&announcement)),
        )
        .await
        {
            Ok(Ok(_)) => continue,
            Ok(Err(kube::Error::Api(status))) => status.message,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the API server did not answer in time".into(),
        };
        warn!(
            "Cannot write the Event {} of pool {}: {error}",
            announcement.news.reason, announcement.pool
        );
    }
}

fn event(
    Announcement {
        pool,
        pool_uid,
        at,
        news,
        ..
    }: &Announcement,
) -> Event {
    let owner = RolloutPool::new(pool, Default::default());
    Event {
        // Timestamps have whole seconds, so the name is what keeps a list of Events in order.
        metadata: ObjectMeta {
            name: Some(format!("{pool}.{:x}", at.as_nanosecond())),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            uid: Some(pool_uid.clone()),
            ..owner.object_ref(&())
        },
        type_: Some(if news.is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(news.reason.clone()),
        message: Some(news.message.clone()),
        source: Some(EventSource {
            component: Some("bootc-rollout-coordinator".into()),
            host: None,
        }),
        first_timestamp: Some(Time(*at)),
        last_timestamp: Some(Time(*at)),
        count: Some(1),
        ..Event::default()
    }
}
