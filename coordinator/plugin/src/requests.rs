//! `retry` and `reboot`: requests to the agents of one node, or of a whole pool.
//!
//! A request is an annotation. An agent acts when its value changes, so the value is the time.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use rollout_api::{NodeView, Phase, Pool, membership, names, text};
use rollout_plan::words::{NAMES_SHOWN, expedite_command};
use serde_json::{Value, json};

use crate::change::{Change, annotate, patch, signed};
use crate::cluster::Cluster;
use crate::name::{Name, no_pool_or_node};

enum Subject {
    Pool(String),
    Node(String),
}

impl Subject {
    async fn find(cluster: &Cluster, given: &str) -> Result<Self> {
        let found = match Name::parse(given) {
            Name::Node(name) => Self::find_node(cluster, name).await?,
            Name::Pool(name) => Self::find_pool(cluster, name).await?,
            Name::Bare(name) => {
                let pool = Self::find_pool(cluster, name).await?;
                let node = Self::find_node(cluster, name).await?;
                if pool.is_some() && node.is_some() {
                    bail!("{name} is both a pool and a Node; write pool/{name} or node/{name}");
                }
                pool.or(node)
            }
        };
        found.with_context(|| no_pool_or_node(given))
    }

    async fn find_pool(cluster: &Cluster, name: &str) -> Result<Option<Self>> {
        Ok(cluster
            .find_pool(name)
            .await?
            .map(|_| Self::Pool(name.into())))
    }

    async fn find_node(cluster: &Cluster, name: &str) -> Result<Option<Self>> {
        Ok(cluster
            .find_node(name)
            .await?
            .map(|_| Self::Node(name.into())))
    }

    /// Sets the annotation `key`, or removes it if `value` is `None`.
    async fn annotate(
        &self,
        cluster: &Cluster,
        key: &str,
        value: Option<&str>,
        message: String,
    ) -> Result<Change> {
        match self {
            Self::Pool(name) => {
                annotate(cluster, &cluster.apis.pools, name, key, value).await?;
                Ok(Change::of("rolloutpool", name, message))
            }
            Self::Node(name) => {
                annotate(cluster, &cluster.apis.nodes, name, key, value).await?;
                Ok(Change::of("node", name, message))
            }
        }
    }
}

fn new_request() -> String {
    Timestamp::now().to_string()
}

pub async fn retry(cluster: &Cluster, given: &str) -> Result<Change> {
    let subject = Subject::find(cluster, given).await?;
    match &subject {
        Subject::Pool(name) => {
            // A retry of a pool ends an undo. Both change in one write, so that a coordinator which
            // has yet to see the undo does not take it for the later request.
            let mut annotations = signed(cluster, names::RETRY, Some(&new_request())).await;
            annotations[names::UNDO] = Value::Null;
            cluster
                .call(patch(
                    &cluster.apis.pools,
                    name,
                    json!({"metadata": {"annotations": annotations}}),
                ))
                .await?;
            Ok(Change::of(
                "rolloutpool",
                name,
                format!("The nodes of pool {name} try again what has failed."),
            ))
        }
        Subject::Node(name) => {
            let message = format!("Node {name} tries again what has failed.");
            subject
                .annotate(cluster, names::RETRY, Some(&new_request()), message)
                .await
        }
    }
}

pub async fn reboot(cluster: &Cluster, given: &str) -> Result<Change> {
    let subject = Subject::find(cluster, given).await?;
    let (pool, nodes) = pool_and_members(cluster, &subject).await?;
    let stored = cluster.pool(&pool).await?;
    ensure!(!nodes.is_empty(), "pool {pool} has no members");

    let mut without_agent = Vec::new();
    let mut rolled_back = Vec::new();
    let mut reboots = 0;
    for node in &nodes {
        match node.report.get() {
            None => without_agent.push(&node.name),
            Some(report) if report.phase == Phase::RolledBack => rolled_back.push(&node.name),
            Some(_) => reboots += 1,
        }
    }
    let mut advice = String::new();
    if !without_agent.is_empty() {
        let names = text::some_of(&without_agent, NAMES_SHOWN);
        advice += &format!(
            " No agent that knows this command reports from {names}; run `bootc-rollout reboot` there."
        );
    }
    if !rolled_back.is_empty() {
        let names = text::some_of(&rolled_back, NAMES_SHOWN);
        advice += &format!(
            " The pool's image was rolled back on {names}; such a node reboots only after a retry or \
             with another image."
        );
    }
    ensure!(reboots > 0, "no node would reboot.{advice}");

    let what = match nodes.as_slice() {
        [node] => format!("Node {}", node.name),
        _ => format!("{reboots} nodes"),
    };
    let pace = match stored.why_no_revision() {
        Some(why) => format!("The pool first waits for {why}"),
        None => format!("To skip its windows, use {}", expedite_command(&stored)),
    };
    let message =
        format!("{what} will drain and reboot under the rules of pool {pool}. {pace}.{advice}");
    let change = subject
        .annotate(cluster, names::REBOOT, Some(&new_request()), message)
        .await?;
    Ok(change.with_reboots(reboots))
}

/// The name of the subject's pool, and those of its members that the subject stands for.
async fn pool_and_members(cluster: &Cluster, subject: &Subject) -> Result<(String, Vec<NodeView>)> {
    let pools = cluster
        .list(&cluster.apis.pools, |pool| Some(Pool::from(pool)))
        .await?;
    let pool_of = |node: &NodeView| {
        if node.is_excluded() {
            None
        } else {
            membership::pool_of(node, None, pools.iter())
        }
    };
    match subject {
        Subject::Pool(name) => {
            let is_member = |node: &NodeView| pool_of(node).is_some_and(|pool| pool.name == *name);
            let members = cluster
                .list(&cluster.apis.nodes, |node| {
                    Some(NodeView::from(node)).filter(is_member)
                })
                .await?;
            Ok((name.clone(), members))
        }
        Subject::Node(name) => {
            let node = cluster.node(name).await?;
            let pool = pool_of(&node)
                .with_context(|| format!("{name} is a member of no pool, so it gets no slot"))?;
            Ok((pool.name.clone(), vec![node]))
        }
    }
}

pub async fn cancel_reboot(cluster: &Cluster, given: &str) -> Result<Change> {
    let subject = Subject::find(cluster, given).await?;
    let was_asked = match &subject {
        Subject::Pool(name) => cluster.pool(name).await?.reboot.is_some(),
        Subject::Node(name) => cluster
            .node(name)
            .await?
            .annotations
            .contains_key(names::REBOOT),
    };
    let other_requests = match &subject {
        Subject::Pool(_) => "This does not cancel any request for a single node.",
        Subject::Node(_) => "If its whole pool is to reboot, only `hold` keeps the node from that.",
    };
    if !was_asked {
        return Ok(Change::none(format!(
            "There was no such request. {other_requests}"
        )));
    }
    let message = format!("The request is taken back. {other_requests}");
    subject
        .annotate(cluster, names::REBOOT, None, message)
        .await
}
