//! Images that take a control-plane node's API server with them, and what must come of each.

use anyhow::{Context, Result, ensure};
use e2e::{mentions, same, stays, until};
use lab::Entry;
use rollout_api::{Phase, Reason};
use serde_json::json;

use crate::cluster::Cluster;

/// The node cannot hear of a shorter one later, as its kubelet and its agent use its own API server.
const HEALTH_TIMEOUT: &str = "30s";

pub fn without_kubelet() -> Vec<Entry> {
    vec![Entry::mask("kubelet.service")]
}

pub fn with_broken_runtime() -> Vec<Entry> {
    vec![Entry::file("etc/containerd/config.toml", "version = 99\n")]
}

/// The kubelet and the runtime are well, and a new daemon has the port of etcd's peers.
pub fn with_etcds_port_taken() -> Vec<Entry> {
    vec![
        Entry::file(
            "usr/lib/systemd/system/exporter.service",
            "[Service]\nType=forking\nExecStart=busybox httpd -p 2380 -h /usr/lib/lab\n",
        ),
        Entry::file(
            "usr/lib/systemd/system/kubelet.service.d/exporter.conf",
            "[Unit]\nWants=exporter.service\nAfter=exporter.service\n",
        ),
    ]
}

/// One control-plane node boots the image once, goes back by itself, and holds it to have failed. No other node reboots.
pub fn is_tried_once(cluster: &Cluster, tag: &str, entries: &[Entry]) -> Result<()> {
    let (pool, before) = (&cluster.pool, cluster.boots()?);
    let old = cluster.nodes[0].host.booted_tag()?;
    let image = cluster.lab.image(tag, entries)?;
    pool.roll_with(&image, json!({"health": {"timeout": HEALTH_TIMEOUT}}))?;

    let place = until("a node to boot the image, and the old one again", || {
        let booted = cluster.booted_since(&before)?;
        let place = booted.iter().position(|tags| tags.len() >= 2);
        place.with_context(|| format!("they have booted {booted:?}"))
    })?;
    let node = &cluster.nodes[place];
    ensure!(node.host.is_control_plane(), "the worker went first");
    until("a timeout that the old image can meet", || {
        pool.edit(json!({"health": {"timeout": "10m"}}))
    })?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    node.wait_phase(Phase::RolledBack)?;
    cluster.lab.wait_for_static_pods()?;
    until("the pool's word", || {
        mentions(
            &pool.message("Degraded", "NodeDegraded")?,
            &[&node.name, "HealthCheckFailed"],
        )
    })?;

    let mut expected = vec![Vec::new(); cluster.nodes.len()];
    expected[place] = vec![tag, &old];
    stays("the verdict stands, and no other turn begins", || {
        let report = node.report()?;
        let reason = report.fault.map(|fault| fault.reason);
        same(reason, Some(Reason::HealthCheckFailed))?;
        let mut failed = report.failed.iter().map(ToString::to_string);
        ensure!(
            failed.any(|digest| image.ends_with(&digest)),
            "the node does not hold the image to have failed"
        );
        same(pool.holders()?, [node.name.as_str()])
    })?;
    cluster.settle()?;
    same(cluster.booted_since(&before)?, expected)
}
