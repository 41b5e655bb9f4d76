//! Where the pods of a suspect workload run, and whether they work.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};
use rollout_api::settings::is_object_name;
use rollout_api::workload::{Runs, STEADY, Workload};
use rollout_plan::lookups::{Placement, Placements};
use tokio::time::timeout;
use tracing::warn;

const DEADLINE: Duration = Duration::from_secs(15);
const AT_ONCE: usize = 4;
const PAGE: u32 = 250;
const REFUSED: &str = "the coordinator may not list pods";

/// `None` if the API server gave no answer, and an error if the coordinator may not list pods.
pub async fn placements(
    client: &Client,
    workloads: Vec<Workload>,
) -> Option<Result<Placements, String>> {
    let all = async {
        if !may_list_pods(client).await? {
            return Ok(Err(REFUSED.into()));
        }
        let found = stream::iter(workloads)
            .map(async |workload| Ok((workload.clone(), placement_of(client, &workload).await?)));
        found.buffer_unordered(AT_ONCE).try_collect().await.map(Ok)
    };
    let answer: kube::Result<_> = timeout(DEADLINE, all).await.ok()?;
    answer
        .inspect_err(|error| warn!("Cannot list the pods of suspect workloads: {error}"))
        .ok()
}

async fn may_list_pods(client: &Client) -> kube::Result<bool> {
    let mut review = SelfSubjectAccessReview::default();
    review.spec.resource_attributes = Some(ResourceAttributes {
        verb: Some("list".into()),
        resource: Some("pods".into()),
        ..Default::default()
    });
    let answer: SelfSubjectAccessReview = Api::all(client.clone())
        .create(&Default::default(), &review)
        .await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// `workload` comes from a node's report, so it may be nonsense. Such a workload has no pods.
async fn placement_of(client: &Client, workload: &Workload) -> kube::Result<Placement> {
    let mut placement = Placement::default();
    if !is_object_name(&workload.namespace) || workload.selector.is_empty() {
        return Ok(placement);
    }
    let api = Api::<Pod>::namespaced(client.clone(), &workload.namespace);
    let mut query = ListParams::default().labels(&workload.selector).limit(PAGE);
    loop {
        let page = match api.list(&query).await {
            // The selector is malformed or too long.
            Err(kube::Error::Api(status)) if [400, 414, 431].contains(&status.code) => {
                return Ok(placement);
            }
            page => page?,
        };
        for pod in &page.items {
            if Workload::of(&pod.metadata).as_ref() == Some(workload) {
                add_pod(&mut placement, pod);
            }
        }
        query.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if query.continue_token.is_none() {
            return Ok(placement);
        }
    }
}

fn add_pod(placement: &mut Placement, pod: &Pod) {
    let Some(node) = pod.spec.as_ref().and_then(|spec| spec.node_name.clone()) else {
        return;
    };
    match health(pod, Timestamp::now()) {
        Some(Health::Working) => placement.working.push(node),
        Some(Health::Failing) => {
            if let Some(created) = &pod.metadata.creation_timestamp {
                placement.failing.push((node, created.0));
            }
        }
        None => {}
    }
}

enum Health {
    Working,
    Failing,
}

/// `None` for a pod that says nothing about its node: it is starting, on its way out, or cannot
/// pull its image.
fn health(pod: &Pod, now: Timestamp) -> Option<Health> {
    let status = pod.status.as_ref()?;
    if pod.metadata.deletion_timestamp.is_some() || status.phase.as_deref() == Some("Failed") {
        return None;
    }
    let ready = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == "Ready")?;
    let runs = Runs::of(status);
    let has_crashed = runs.crashed.is_some();
    let has_lasted = |since: Timestamp| now >= since + STEADY;
    if ready.status == "True" {
        // A pod that keeps crashing is Ready now and then.
        let is_steady = !has_crashed || runs.since.is_some_and(has_lasted);
        return if is_steady {
            Some(Health::Working)
        } else {
            None
        };
    }
    let is_long_unready = ready
        .last_transition_time
        .as_ref()
        .is_some_and(|time| has_lasted(time.0));
    if (has_crashed || is_long_unready) && !runs.lacks_image {
        Some(Health::Failing)
    } else {
        None
    }
}
