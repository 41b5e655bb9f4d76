//! Images that take a control-plane node's API server with them, and what must come of each.

use anyhow::{Context, Result, ensure};
use e2e::{mentions, same, stays, until};
use lab::Entry;
use rollout_api::{Phase, Reason};
use serde_json::json;

use crate::cluster::Cluster;

/// It is short from the start, as a node whose API server is dead may not hear of a change.
const HEALTH_TIMEOUT: &str = "30s";

pub struct BadImage {
    tag: &'static str,
    entries: Vec<Entry>,
    /// A script that succeeds on a host once the harm is done. A slow host would reach the timeout without it.
    harm: &'static str,
}

pub fn without_kubelet() -> BadImage {
    BadImage {
        tag: "kubelet",
        entries: vec![Entry::mask("kubelet.service")],
        harm: "systemctl is-enabled kubelet.service | grep -q masked",
    }
}

pub fn with_broken_runtime() -> BadImage {
    BadImage {
        tag: "runtime",
        entries: vec![Entry::file("etc/containerd/config.toml", "[plugins\n")],
        harm: "journalctl --boot --unit=containerd.service | grep -q 'failed to load TOML'",
    }
}

/// The kubelet and the runtime are well, and a new daemon has the port of etcd's peers.
pub fn with_etcds_port_taken() -> BadImage {
    BadImage {
        tag: "etcd",
        entries: vec![
            Entry::file(
                "usr/lib/systemd/system/exporter.service",
                "[Service]\nType=forking\nExecStart=busybox httpd -p 2380 -h /usr/lib/lab\n",
            ),
            Entry::file(
                "usr/lib/systemd/system/kubelet.service.d/exporter.conf",
                "[Unit]\nWants=exporter.service\nAfter=exporter.service\n",
            ),
        ],
        harm: "grep -qr '2380: bind: address already in use' /var/log/pods",
    }
}

/// One control-plane node boots the image once, goes back by itself, and holds it to have failed. No other node reboots.
pub fn is_tried_once(cluster: &Cluster, bad: &BadImage) -> Result<()> {
    let (pool, before) = (&cluster.pool, cluster.boots()?);
    let old = cluster.nodes[0].host.booted_tag()?;
    let image = cluster.lab.image(bad.tag, &bad.entries)?;
    pool.roll_with(&image, json!({"health": {"timeout": HEALTH_TIMEOUT}}))?;

    let place = until("a node to boot the image", || {
        let booted = cluster.booted_since(&before)?;
        let place = booted.iter().position(|tags| !tags.is_empty());
        place.context("none has")
    })?;
    let node = &cluster.nodes[place];
    ensure!(node.host.is_control_plane(), "the worker went first");
    until("the image to do its harm", || node.host.sh(bad.harm))?;
    let mut expected = vec![Vec::new(); cluster.nodes.len()];
    expected[place] = vec![bad.tag, &old];
    until("the way back", || {
        same(&cluster.booted_since(&before)?, &expected)
    })?;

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
