//! Nodes that have no kubelet.

use std::thread;

use anyhow::{Result, anyhow};
use e2e::{Api, NODES};
use jiff::Timestamp;
use serde_json::{Value, json};

/// The pool that selects them all.
pub const POOL: &str = "fleet";
const WRITERS: usize = 8;

pub fn names(count: usize) -> Vec<String> {
    (1..=count)
        .map(|number| format!("worker-{number:05}"))
        .collect()
}

pub fn boot_id(node: &str, boot: usize) -> String {
    format!("{node}-boot-{boot}")
}

/// What a kubelet posts when it starts.
pub fn ready_in(node: &str, boot: usize) -> Value {
    let ready = condition(
        "Ready",
        "True",
        "KubeletReady",
        "kubelet is posting ready status",
    );
    json!({"status": {"nodeInfo": {"bootID": boot_id(node, boot)}, "conditions": [ready]}})
}

pub fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    json!({
        "type": kind, "status": status, "reason": reason, "message": message,
        "lastHeartbeatTime": now, "lastTransitionTime": now,
    })
}

/// A Ready member of [`POOL`] in its first boot, and no more.
pub fn bare(name: &str) -> Value {
    let metadata = json!({"name": name, "labels": {"pool": POOL, "kubernetes.io/hostname": name}});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": ready_in(name, 0)["status"]})
}

pub fn create(api: &Api, names: &[String], node: impl Fn(&str) -> Value + Sync) -> Result<()> {
    eprintln!("bench: creating {} Nodes", names.len());
    let write = |share: &[String]| {
        share
            .iter()
            .try_for_each(|name| api.create(NODES, &node(name)).map(drop))
    };
    thread::scope(|scope| {
        let shares = names.chunks(names.len().div_ceil(WRITERS).max(1));
        let writers: Vec<_> = shares.map(|share| scope.spawn(|| write(share))).collect();
        writers
            .into_iter()
            .try_for_each(|writer| writer.join().map_err(|_| anyhow!("a writer panicked"))?)
    })
}
