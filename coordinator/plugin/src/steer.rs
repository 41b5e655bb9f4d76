//! The commands that write annotations, which GitOps tools leave alone.

use std::fmt::Debug;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams};
use rollout_api::expedite::Expedite;
use rollout_api::report::Layer;
use rollout_api::{Digest, Pool, Report, Slot, membership, names};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::cluster::Cluster;

#[derive(Serialize)]
pub struct Change {
    /// What was written, as `KIND/NAME`.
    changed: Vec<String>,
    pub message: String,
    /// Of `undo`: how many nodes will reboot.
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
    let digest = target(&pool, "expedite")?.clone();
    let message = format!("{} skips the windows and step pauses of pool {name} until {until:.0}.", digest.short());
    annotate(cluster, &cluster.apis.pools, name, names::EXPEDITE, Some(&Expedite { digest, until }.to_string()))
        .await?;
    Ok(Change::of("rolloutpool", name, message))
}

pub async fn approve(cluster: &Cluster, name: &str) -> Result<Change> {
    let pool = cluster.pool(name).await?;
    let (Some(value), Some(step), Some(revision)) = (pool.approval(), pool.step(), pool.revision()) else {
        bail!("pool {name} is in no step that needs approval; see `kubectl bootc-rollout status {name}`");
    };
    annotate(cluster, &cluster.apis.pools, name, names::APPROVE, Some(&value)).await?;
    let (step, revision) = (step + 1, revision.short());
    let message = format!("Step {step} of pool {name} is approved for {revision}. The next opens once it has passed.");
    Ok(Change::of("rolloutpool", name, message))
}

pub fn target<'a>(pool: &'a Pool, verb: &str) -> Result<&'a Digest> {
    pool.digest().with_context(|| match pool.doubt() {
        Some(why) => format!("cannot {verb} pool {} while it waits for {why}", pool.name),
        None => format!("pool {} names no image, so there is nothing to {verb}", pool.name),
    })
}

pub async fn retry(cluster: &Cluster, given: &str) -> Result<Change> {
    let (may_be_pool, may_be_node, name) = match given.split_once('/') {
        Some(("node" | "nodes", name)) => (false, true, name),
        Some(("pool" | "rolloutpool" | "rolloutpools", name)) => (true, false, name),
        _ => (true, true, given),
    };
    let is_pool = may_be_pool && cluster.find_pool(name).await?.is_some();
    let is_node = may_be_node && cluster.find_node(name).await?.is_some();
    let unique = Timestamp::now().to_string();
    match (is_pool, is_node) {
        (true, true) => bail!("{name} is both a pool and a Node; write pool/{name} or node/{name}"),
        (false, false) => bail!("there is no pool or Node {given:?}; see `kubectl bootc-rollout status`"),
        (true, false) => {
            annotate(cluster, &cluster.apis.pools, name, names::RETRY, Some(&unique)).await?;
            Ok(Change::of("rolloutpool", name, format!("The nodes of pool {name} try again what has failed.")))
        }
        (false, true) => {
            annotate(cluster, &cluster.apis.nodes, name, names::RETRY, Some(&unique)).await?;
            Ok(Change::of("node", name, format!("Node {name} tries again what has failed.")))
        }
    }
}

pub async fn release(cluster: &Cluster, name: &str) -> Result<Change> {
    let node = cluster.find_node(name).await?;
    // A Node that has replaced the holder under its name is not the one to give up.
    let is_orphan = |slot: &Slot| {
        let uid = slot.holder.as_ref().and_then(|holder| holder.uid.as_ref());
        slot.is_held_by(name) && node.as_ref().is_none_or(|node| uid.is_some_and(|uid| *uid != node.uid))
    };
    let orphans = cluster.list(&cluster.apis.leases, |lease| Some(Slot::from_lease(lease)).filter(is_orphan)).await?;
    for slot in &orphans {
        let metadata =
            json!({"resourceVersion": slot.version.max(1).to_string(), "annotations": {names::RELEASE: "true"}});
        cluster.call(patch(&cluster.apis.leases, &slot.name, json!({"metadata": metadata}))).await?;
    }
    if let Some(slot) = orphans.first() {
        let message = format!("The Node {name} that held {} is gone; the coordinator reclaims the slot.", slot.name);
        let changed = orphans.iter().map(|slot| format!("lease/{}", slot.name)).collect();
        return Ok(Change { changed, ..Change::none(message) });
    }
    let node = node.with_context(|| format!("there is no Node {name:?}, and no slot is held under that name"))?;
    annotate(cluster, &cluster.apis.nodes, name, names::EXCLUDED, Some("true")).await?;
    let cordon = if node.unschedulable { " It stays cordoned unless its agent lifts that." } else { "" };
    let is_guarded = |it: &Report| it.layers.contains(&Layer::OneTry) && it.phase.is_disruptive();
    let guard = match node.report.get().is_some_and(is_guarded) && node.unschedulable {
        true => " Do not uncordon it while its agent is down: its boot guard may yet reboot it.",
        false => "",
    };
    let cordon = format!("{cordon}{guard}");
    let back = format!("Take it back with `kubectl bootc-rollout include {name}`.");
    Ok(Change::of("node", name, format!("Node {name} is excluded, and any slot of its is reclaimed.{cordon} {back}")))
}

pub async fn include(cluster: &Cluster, name: &str) -> Result<Change> {
    let node = cluster.find_node(name).await?.with_context(|| format!("there is no Node {name:?}"))?;
    if !node.is_excluded() {
        return Ok(Change::none(format!("Node {name} was not excluded.")));
    }
    let pools = cluster.list(&cluster.apis.pools, |pool| Some(Pool::from(pool))).await?;
    annotate(cluster, &cluster.apis.nodes, name, names::EXCLUDED, None).await?;
    let message = match membership::pool_of(&node, None, pools.iter()) {
        Some(pool) => format!("Node {name} is a member of pool {} again.", pool.name),
        None => format!("Node {name} is no longer excluded, but no pool selects it."),
    };
    Ok(Change::of("node", name, message))
}

/// `None` removes the annotation.
async fn annotate<K: Clone + Debug + DeserializeOwned>(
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
