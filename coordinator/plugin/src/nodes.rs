//! The commands that set one node aside, and take it back.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rollout_api::report::{Layer, MESSAGE_LIMIT};
use rollout_api::text::plain;
use rollout_api::{NodeView, Phase, Pool, Report, Slot, membership, names};
use serde_json::json;

use crate::change::{Change, annotate, patch};
use crate::cluster::Cluster;

const LONGEST_REASON: usize = 200;

pub async fn hold(
    cluster: &Cluster,
    name: &str,
    reason: &str,
    span: Option<Duration>,
) -> Result<Change> {
    let mut node = cluster.node(name).await?;
    ensure!(
        reason.chars().count() <= LONGEST_REASON,
        "--reason has more than {LONGEST_REASON} characters"
    );
    let end = span
        .map(|span| Timestamp::now().checked_add(span))
        .transpose()?;
    let until = end
        .map(|end| format!(" until {end:.0}"))
        .unwrap_or_default();
    let value = plain(reason, LONGEST_REASON) + &until;
    ensure!(
        !value.is_empty() && !names::is_off(&value),
        "--reason {reason:?} would read as no hold; say why the node is to wait"
    );
    node.annotations
        .insert(names::MANUAL_HOLD.into(), value.clone());
    ensure!(
        end.is_some() || node.hold_ends().is_none_or(|end| end > Timestamp::now()),
        "--reason ends with a time that has passed, which would end the hold at once; use --for"
    );
    annotate(
        cluster,
        &cluster.apis.nodes,
        name,
        names::MANUAL_HOLD,
        Some(&value),
    )
    .await?;
    let remark = match node.report.get() {
        Some(report) if report.phase.is_disruptive() && report.phase != Phase::Draining => {
            " It is in a cycle, and finishes that if it has begun to reboot."
        }
        _ => "",
    };
    let lift = format!("Lift the hold with `kubectl bootc-rollout unhold {name}`.");
    Ok(Change::of(
        "node",
        name,
        format!("Node {name} is on hold{until}, and takes no slot.{remark} {lift}"),
    ))
}

pub async fn unhold(cluster: &Cluster, name: &str) -> Result<Change> {
    let mut node = cluster.node(name).await?;
    let was_held = node.annotations.remove(names::MANUAL_HOLD).is_some();
    if was_held {
        annotate(cluster, &cluster.apis.nodes, name, names::MANUAL_HOLD, None).await?;
    }
    let other_hold = match node.hold() {
        Some((key, why)) => format!(" {key} still holds it: {}", plain(why, MESSAGE_LIMIT)),
        None => String::new(),
    };
    if !was_held {
        return Ok(Change::none(format!(
            "Node {name} had no hold from `hold`.{other_hold}"
        )));
    }
    Ok(Change::of(
        "node",
        name,
        format!("The hold on {name} is lifted.{other_hold}"),
    ))
}

pub async fn exclude(cluster: &Cluster, name: &str) -> Result<Change> {
    let node = cluster.find_node(name).await?;
    // If a new Node has replaced the holder under its name, it is the holder that is given up.
    if let Some(change) = release_slots_of_gone_node(cluster, name, node.as_ref()).await? {
        return Ok(change);
    }
    let node = node.with_context(|| {
        format!("there is no Node {name:?}, and no slot is held under that name")
    })?;
    annotate(
        cluster,
        &cluster.apis.nodes,
        name,
        names::EXCLUDED,
        Some("true"),
    )
    .await?;

    let mut message = format!("Node {name} is excluded, and any slot of its is reclaimed.");
    if node.unschedulable {
        message += " It stays cordoned unless its agent lifts that.";
        if node.report.get().is_some_and(may_have_armed_boot_guard) {
            message += " If its agent is down, run `bootc-rollout cleanup` there before you uncordon \
                        it, or its boot guard may reboot it.";
        }
    }
    message += &format!(" Take it back with `kubectl bootc-rollout include {name}`.");
    Ok(Change::of("node", name, message))
}

fn may_have_armed_boot_guard(report: &Report) -> bool {
    report.layers.contains(&Layer::OneTry) && report.phase.is_disruptive()
}

/// Asks the coordinator to reclaim the slots that a deleted Node holds under `name`. `current` is
/// the Node that has this name now. `None` if there is no such slot.
async fn release_slots_of_gone_node(
    cluster: &Cluster,
    name: &str,
    current: Option<&NodeView>,
) -> Result<Option<Change>> {
    let is_orphan = |slot: &Slot| slot.is_held_by(name) && holder_is_gone(slot, current);
    let orphans = cluster
        .list(&cluster.apis.leases, |lease| {
            Some(Slot::from_lease(lease)).filter(is_orphan)
        })
        .await?;
    let Some(first) = orphans.first() else {
        return Ok(None);
    };
    for slot in &orphans {
        let metadata = json!({"resourceVersion": slot.version.max(1).to_string(), "annotations": {names::RELEASE: "true"}});
        cluster
            .call(patch(
                &cluster.apis.leases,
                &slot.name,
                json!({"metadata": metadata}),
            ))
            .await?;
    }
    Ok(Some(Change {
        changed: orphans
            .iter()
            .map(|slot| format!("lease/{}", slot.name))
            .collect(),
        message: format!(
            "The Node {name} that held {} is gone; the coordinator reclaims the slot.",
            first.name
        ),
        reboots: None,
    }))
}

/// `current` is the Node that has the holder's name now.
fn holder_is_gone(slot: &Slot, current: Option<&NodeView>) -> bool {
    let Some(current) = current else { return true };
    let holder_uid = slot.holder.as_ref().and_then(|holder| holder.uid.as_ref());
    holder_uid.is_some_and(|uid| *uid != current.uid)
}

pub async fn include(cluster: &Cluster, name: &str) -> Result<Change> {
    let node = cluster.node(name).await?;
    if !node.is_excluded() {
        return Ok(Change::none(format!("Node {name} was not excluded.")));
    }
    let pools = cluster
        .list(&cluster.apis.pools, |pool| Some(Pool::from(pool)))
        .await?;
    annotate(cluster, &cluster.apis.nodes, name, names::EXCLUDED, None).await?;
    let message = match membership::pool_of(&node, None, pools.iter()) {
        Some(pool) => format!("Node {name} is a member of pool {} again.", pool.name),
        None => format!("Node {name} is no longer excluded, but no pool selects it."),
    };
    Ok(Change::of("node", name, message))
}
