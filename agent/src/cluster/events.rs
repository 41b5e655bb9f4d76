//! Kubernetes Events on this Node. They are a courtesy, so one that fails is dropped.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tokio::task::JoinHandle;

use super::call;
use super::identity::Session;
use crate::news::News;

pub fn event(session: &Session, news: &News) -> Event {
    let (node, now) = (
        Some(session.node_name.clone()),
        Some(Time(Timestamp::now())),
    );
    // The kubelet gives the name as the UID too, and that is what `kubectl describe node` looks
    // for.
    let object = ObjectReference {
        kind: Some("Node".into()),
        name: node.clone(),
        uid: node.clone(),
        ..<_>::default()
    };
    Event {
        metadata: ObjectMeta {
            generate_name: Some(format!("{}.", session.node_name)),
            ..ObjectMeta::default()
        },
        involved_object: object,
        type_: Some(if news.is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(news.reason.clone()),
        message: Some(news.message.clone()),
        source: Some(EventSource {
            component: Some("bootc-rollout".into()),
            host: node,
        }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        count: Some(1),
        ..Event::default()
    }
}

pub fn publish(session: &Session, events: Vec<Event>) -> JoinHandle<()> {
    // A node may write only the core kind of Event, and those of a Node live in this namespace.
    let api: Api<Event> = Api::namespaced(session.as_node.clone(), "default");
    tokio::spawn(async move {
        for event in events {
            let _ = call::by(call::deadline(), api.create(&PostParams::default(), &event)).await;
        }
    })
}
