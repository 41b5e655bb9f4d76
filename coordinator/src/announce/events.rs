//! Kubernetes Events on a pool or a Node. An Event that cannot be written is dropped.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, Node, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, Resource};
use rollout_api::RolloutPool;
use rollout_plan::news::News;
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;
use tracing::warn;

/// The API server keeps the Events of cluster-scoped objects in this namespace.
const NAMESPACE: &str = "default";
const DEADLINE: Duration = Duration::from_secs(10);

/// What an Event is about, and says.
pub struct Notice {
    pub about: ObjectReference,
    pub at: Timestamp,
    pub news: News,
}

pub fn pool(name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        uid: Some(uid.into()),
        ..RolloutPool::new(name, Default::default()).object_ref(&())
    }
}

pub fn node(name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        name: Some(name.into()),
        uid: Some(uid.into()),
        ..Node::default().object_ref(&())
    }
}

pub async fn publish(client: Client, mut queue: Receiver<Notice>) {
    let api: Api<Event> = Api::namespaced(client, NAMESPACE);
    while let Some(notice) = queue.recv().await {
        let written = timeout(
            DEADLINE,
            api.create(&PostParams::default(), &event(&notice)),
        )
        .await;
        let error = match written {
            Ok(Ok(_)) => continue,
            Ok(Err(kube::Error::Api(status))) => status.message,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the API server did not answer in time".into(),
        };
        let name = notice.about.name.unwrap_or_default();
        warn!(
            "Cannot write the Event {} of {name}: {error}",
            notice.news.reason
        );
    }
}

fn event(Notice { about, at, news }: &Notice) -> Event {
    let name = about.name.as_deref().unwrap_or_default();
    Event {
        // Timestamps have whole seconds, so the name is what keeps a list of Events in order.
        metadata: ObjectMeta {
            name: Some(format!("{name}.{:x}", at.as_nanosecond())),
            ..ObjectMeta::default()
        },
        involved_object: about.clone(),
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
