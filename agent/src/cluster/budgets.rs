//! Hears when a disruption budget allows an eviction.

use std::time::Duration;

use futures::future::ready;
use futures::{StreamExt, stream};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use rollout_cycle::view::{Change, Event};
use serde::Deserialize;
use tokio::time::sleep;

use super::watch::{Events, changes};
use super::{call, list};

const REOPEN: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(from = "PodDisruptionBudget")]
struct Listed(Option<Event>);

impl From<PodDisruptionBudget> for Listed {
    fn from(budget: PodDisruptionBudget) -> Self {
        Self(opening(Change::to(budget)))
    }
}

fn opening(Change { object, deleted }: Change<PodDisruptionBudget>) -> Option<Event> {
    let is_open = deleted || object.status.as_ref().is_some_and(|it| it.disruptions_allowed > 0);
    is_open.then(|| Event::BudgetOpen(object.namespace().unwrap_or_default()))
}

/// Refused evictions are also retried by the clock, so a failure here is no reason to doubt the view.
pub fn openings(client: Client) -> Events {
    let tries = stream::iter([Duration::ZERO]).chain(stream::repeat(REOPEN)).then(move |pause| {
        let client = client.clone();
        async move {
            sleep(pause).await;
            list_and_watch(client).await
        }
    });
    let is_news = |event: &Event| match event {
        Event::Lost(error) => {
            tracing::warn!("Cannot watch disruption budgets, so refused evictions are retried later: {error}");
            ready(false)
        }
        _ => ready(true),
    };
    tries.flatten().filter(is_news).boxed()
}

/// A budget may have opened since the refusal. A watch could begin with the present state, but not on every etcd.
async fn list_and_watch(client: Client) -> Events {
    let everything = ListParams::default();
    match call::by(call::deadline(), list::lean::<PodDisruptionBudget, Listed>(&client, &everything)).await {
        Ok((listed, version)) => {
            let open = stream::iter(listed.into_iter().filter_map(|it| it.0));
            open.chain(changes(Api::all(client), None, version, opening)).boxed()
        }
        Err(failure) => stream::iter([Event::Lost(failure.to_string())]).boxed(),
    }
}
