//! Where the pods of a suspect workload run, and how.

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

/// `None` if the API server gave no answer.
pub async fn placements(client: &Client, workloads: Vec<Workload>) -> Option<Result<Placements, String>> {
    let all = async {
        if !may_list(client).await? {
            return Ok(Err(REFUSED.into()));
        }
        let found =
            stream::iter(workloads).map(async |workload| Ok((workload.clone(), find(client, &workload).await?)));
        found.buffer_unordered(AT_ONCE).try_collect().await.map(Ok)
    };
    let answer: kube::Result<_> = timeout(DEADLINE, all).await.ok()?;
    answer.inspect_err(|error| warn!("Cannot list the pods of suspect workloads: {error}")).ok()
}

async fn may_list(client: &Client) -> kube::Result<bool> {
    let mut review = SelfSubjectAccessReview::default();
    review.spec.resource_attributes =
        Some(ResourceAttributes { verb: Some("list".into()), resource: Some("pods".into()), ..Default::default() });
    let answer: SelfSubjectAccessReview = Api::all(client.clone()).create(&Default::default(), &review).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// A node wrote `workload`, so it may be nonsense. That has no pods.
async fn find(client: &Client, workload: &Workload) -> kube::Result<Placement> {
    let mut placement = Placement::default();
    if !is_object_name(&workload.namespace) || workload.selector.is_empty() {
        return Ok(placement);
    }
    let api = Api::<Pod>::namespaced(client.clone(), &workload.namespace);
    let mut query = ListParams::default().labels(&workload.selector).limit(PAGE);
    loop {
        let page = match api.list(&query).await {
            Err(kube::Error::Api(status)) if [400, 414, 431].contains(&status.code) => return Ok(placement),
            page => page?,
        };
        for pod in page.items.into_iter().filter(|pod| Workload::of(&pod.metadata).as_ref() == Some(workload)) {
            let (node, made) =
                (pod.spec.as_ref().and_then(|it| it.node_name.clone()), &pod.metadata.creation_timestamp);
            match works(&pod, Timestamp::now()) {
                Some(true) => placement.working.extend(node),
                Some(false) => placement.failing.extend(node.zip(made.as_ref().map(|time| time.0))),
                None => {}
            }
        }
        query.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if query.continue_token.is_none() {
            return Ok(placement);
        }
    }
}

/// A pod that keeps crashing is Ready now and then. `None` for one that is only starting, or on its way out.
fn works(pod: &Pod, now: Timestamp) -> Option<bool> {
    let status = pod
        .status
        .as_ref()
        .filter(|it| pod.metadata.deletion_timestamp.is_none() && it.phase.as_deref() != Some("Failed"))?;
    let (runs, is_old) = (Runs::of(status), |since: Timestamp| now >= since + STEADY);
    let ready = status.conditions.iter().flatten().find(|it| it.type_ == "Ready")?;
    if ready.status == "True" {
        return (runs.crashed.is_none() || runs.since.is_some_and(is_old)).then_some(true);
    }
    let has_failed = runs.crashed.is_some() || ready.last_transition_time.as_ref().is_some_and(|time| is_old(time.0));
    (has_failed && !runs.lacks_image).then_some(false)
}
