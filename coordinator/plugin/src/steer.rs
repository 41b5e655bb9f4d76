//! The commands that write annotations, which GitOps tools leave alone.

use std::fmt::Debug;

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use kube::Api;
use kube::api::{Patch, PatchParams};
use rollout_api::expedite::Expedite;
use rollout_api::{Digest, NodeView, Phase, Pool, Report, membership, names, text};
use rollout_plan::versions;
use rollout_plan::words::NAMES_SHOWN;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::Cluster;

#[derive(Serialize)]
pub struct Change {
    /// What was written, as `KIND/NAME`.
    pub changed: Vec<String>,
    pub message: String,
    /// Of `undo` and `reboot`: how many nodes will reboot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reboots: Option<usize>,
}

impl Change {
    pub fn of(kind: &str, name: &str, message: String) -> Self {
        Self { changed: vec![format!("{kind}/{name}")], message, reboots: None }
    }

    pub fn rebooting(self, reboots: Option<usize>) -> Self {
        Self { reboots, ..self }
    }

    pub fn none(message: String) -> Self {
        Self { changed: Vec::new(), message, reboots: None }
    }
}

pub async fn pause(cluster: &Cluster, name: &str) -> Result<Change> {
    cluster.pool(name).await?;
    annotate(cluster, &cluster.apis.pools, name, names::PAUSED, Some("true")).await?;
    let message = format!("Pool {name} is paused. A node that has committed to its reboot finishes; no other starts.");
    Ok(Change::of("rolloutpool", name, message))
}

pub async fn resume(cluster: &Cluster, name: &str) -> Result<Change> {
    let was_paused = cluster.pool(name).await?.paused_by_annotation;
    let pool = Pool::from(annotate(cluster, &cluster.apis.pools, name, names::PAUSED, None).await?);
    ensure!(
        !pool.settings.is_ok_and(|settings| settings.paused),
        "pool {name} is still paused by spec.rollout.paused; set that to false wherever the pool's manifest is kept"
    );
    Ok(match was_paused {
        true => Change::of("rolloutpool", name, format!("Pool {name} is resumed.")),
        false => Change::none(format!("Pool {name} was not paused.")),
    })
}

/// `None` takes the leave back.
pub async fn expedite(cluster: &Cluster, name: &str, until: Option<Timestamp>) -> Result<Change> {
    let pool = cluster.pool(name).await?;
    let Some(until) = until else {
        annotate(cluster, &cluster.apis.pools, name, names::EXPEDITE, None).await?;
        return Ok(Change::of("rolloutpool", name, format!("Pool {name} keeps to its windows and step pauses.")));
    };
    ensure!(until > Timestamp::now(), "{until:.0} has passed; give a time in the future");
    let digest = pool.expedite_subject().map_or_else(|| target(&pool, "expedite").cloned(), Ok)?;
    // The value that has ended with the last rollout would ask for nothing.
    let has_ended = pool.status.ended_expedite == Some(Expedite { digest: digest.clone(), until }.to_string());
    let until = if has_ended { until - SignedDuration::from_secs(1) } else { until };
    let what = pool.digest().map_or("Each reboot".into(), |it| versions::revision(&pool.status, &it.clone().into()));
    let message =
        format!("{what} skips the windows and step pauses of pool {name} until {until:.0}, or until the pool is done.");
    annotate(cluster, &cluster.apis.pools, name, names::EXPEDITE, Some(&Expedite { digest, until }.to_string()))
        .await?;
    Ok(Change::of("rolloutpool", name, message))
}

pub async fn approve(cluster: &Cluster, name: &str) -> Result<Change> {
    let pool = cluster.pool(name).await?;
    let (Some(value), Some(step), Some(revision)) = (pool.approval(), pool.step(), pool.revision()) else {
        bail!("pool {name} is in no step that needs approval; see `kubectl bootc-rollout status {name}`");
    };
    ensure!(
        pool.steps().is_some_and(|steps| steps.healthy_since.is_some()),
        "the nodes of step {} of pool {name} are not all updated and healthy yet, so there is nothing to approve",
        step + 1
    );
    annotate(cluster, &cluster.apis.pools, name, names::APPROVE, Some(&value)).await?;
    let (step, revision) = (step + 1, versions::revision(&pool.status, revision));
    let message = format!("Step {step} of pool {name} is approved for {revision}. The next opens once it has passed.");
    Ok(Change::of("rolloutpool", name, message))
}

pub fn target<'a>(pool: &'a Pool, verb: &str) -> Result<&'a Digest> {
    pool.digest().with_context(|| match pool.doubt() {
        Some(why) => format!("cannot {verb} pool {} while it waits for {why}", pool.name),
        None => format!("pool {} names no image, so there is nothing to {verb}", pool.name),
    })
}

enum Subject {
    Pool(String),
    Node(String),
}

impl Subject {
    async fn find(cluster: &Cluster, given: &str) -> Result<Self> {
        let (may_be_pool, may_be_node, name) = match given.split_once('/') {
            Some(("node" | "nodes", name)) => (false, true, name),
            Some(("pool" | "rolloutpool" | "rolloutpools", name)) => (true, false, name),
            _ => (true, true, given),
        };
        let is_pool = may_be_pool && cluster.find_pool(name).await?.is_some();
        let is_node = may_be_node && cluster.find_node(name).await?.is_some();
        match (is_pool, is_node) {
            (true, true) => bail!("{name} is both a pool and a Node; write pool/{name} or node/{name}"),
            (false, false) => bail!("there is no pool or Node {given:?}; see `kubectl bootc-rollout status`"),
            (true, false) => Ok(Self::Pool(name.into())),
            (false, true) => Ok(Self::Node(name.into())),
        }
    }

    /// Gives the annotation a value that it has not had, or removes it.
    async fn ask(&self, cluster: &Cluster, key: &str, asks: bool, message: String) -> Result<Change> {
        let (unique, apis) = (asks.then(|| Timestamp::now().to_string()), &cluster.apis);
        match self {
            Self::Pool(name) => {
                annotate(cluster, &apis.pools, name, key, unique.as_deref()).await?;
                Ok(Change::of("rolloutpool", name, message))
            }
            Self::Node(name) => {
                annotate(cluster, &apis.nodes, name, key, unique.as_deref()).await?;
                Ok(Change::of("node", name, message))
            }
        }
    }
}

pub async fn retry(cluster: &Cluster, given: &str) -> Result<Change> {
    let subject = Subject::find(cluster, given).await?;
    let message = match &subject {
        Subject::Pool(name) => {
            // In one write, so that a coordinator which has yet to see the undo does not take it for the later wish.
            let annotations = json!({names::RETRY: Timestamp::now().to_string(), names::UNDO: null});
            cluster.call(patch(&cluster.apis.pools, name, json!({"metadata": {"annotations": annotations}}))).await?;
            return Ok(Change::of("rolloutpool", name, format!("The nodes of pool {name} try again what has failed.")));
        }
        Subject::Node(name) => format!("Node {name} tries again what has failed."),
    };
    subject.ask(cluster, names::RETRY, true, message).await
}

pub async fn reboot(cluster: &Cluster, given: &str, cancel: bool) -> Result<Change> {
    let subject = Subject::find(cluster, given).await?;
    if cancel {
        return take_back(cluster, &subject).await;
    }
    let pools = cluster.list(&cluster.apis.pools, |pool| Some(Pool::from(pool))).await?;
    let pool_of = |node: &NodeView| membership::pool_of(node, None, pools.iter()).filter(|_| !node.is_excluded());
    let (pool, nodes) = match &subject {
        Subject::Pool(name) => {
            let is_member = |node: &NodeView| pool_of(node).is_some_and(|pool| pool.name == *name);
            (name, cluster.list(&cluster.apis.nodes, |node| Some(NodeView::from(node)).filter(is_member)).await?)
        }
        Subject::Node(name) => {
            let node = cluster.node(name).await?;
            (
                &pool_of(&node).with_context(|| format!("{name} is a member of no pool, so it gets no slot"))?.name,
                vec![node],
            )
        }
    };
    let named = |test: fn(Option<&Report>) -> bool| {
        Vec::from_iter(nodes.iter().filter(|node| test(node.report.get())).map(|node| &node.name))
    };
    let deaf = named(|report| report.is_none());
    let failed = named(|report| report.is_some_and(|it| it.phase == Phase::RolledBack));
    let advice = [
        (&deaf, "No agent that knows this command reports from", "run `bootc-rollout reboot` there"),
        (
            &failed,
            "The pool's image was rolled back on",
            "such a node reboots only after a retry or with another image",
        ),
    ];
    let advice = advice.iter().filter(|(nodes, ..)| !nodes.is_empty());
    let advice: String =
        advice.map(|(nodes, what, way)| format!(" {what} {}; {way}.", text::some_of(nodes, NAMES_SHOWN))).collect();
    let count = nodes.len() - deaf.len() - failed.len();
    ensure!(!nodes.is_empty(), "pool {pool} has no members");
    ensure!(count > 0, "no node would reboot.{advice}");
    let what = if let [node] = nodes.as_slice() { format!("Node {}", node.name) } else { format!("{count} nodes") };
    let message = format!(
        "{what} will drain and reboot under the rules of pool {pool}. To skip its windows, use \
         `kubectl bootc-rollout expedite {pool}`.{advice}"
    );
    Ok(subject.ask(cluster, names::REBOOT, true, message).await?.rebooting(Some(count)))
}

async fn take_back(cluster: &Cluster, subject: &Subject) -> Result<Change> {
    let (was_asked, rest) = match subject {
        Subject::Pool(name) => (cluster.pool(name).await?.reboot.is_some(), "Requests for single nodes stand."),
        Subject::Node(name) => {
            let was_asked = cluster.node(name).await?.annotations.contains_key(names::REBOOT);
            (was_asked, "A request for its whole pool stands; `hold` keeps the node from that.")
        }
    };
    if !was_asked {
        return Ok(Change::none(format!("There was no such request. {rest}")));
    }
    subject.ask(cluster, names::REBOOT, false, format!("The request is taken back. {rest}")).await
}

/// `None` removes the annotation.
pub async fn annotate<K: Clone + Debug + DeserializeOwned>(
    cluster: &Cluster,
    api: &Api<K>,
    name: &str,
    key: &str,
    value: Option<&str>,
) -> Result<K> {
    cluster.call(patch(api, name, json!({"metadata": {"annotations": {key: value}}}))).await
}

pub async fn patch<K: Clone + Debug + DeserializeOwned>(api: &Api<K>, name: &str, patch: Value) -> kube::Result<K> {
    let parameters = PatchParams { field_manager: Some(names::PERSON.into()), ..PatchParams::default() };
    api.patch(name, &parameters, &Patch::Merge(patch)).await
}
