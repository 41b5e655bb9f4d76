//! A reader of the manual's section on upgrading Kubernetes, who types what it says.

use std::fs;

use anyhow::{Context, Result};
use e2e::{NODES, POOLS, items, same, text, until};
use lab::{Kubernetes, Lab, REPOSITORY, Run, checkout};
use serde_json::json;

use crate::cluster::Cluster;

const HEADING: &str = "## Upgrading Kubernetes with kubeadm\n";
const TAG: &str = "next-minor";
/// Where the section's first block puts the new kubeadm. That block needs podman, which the hosts lack.
const KUBEADM: &str = "/var/tmp/kubeadm";
/// kubeadm's checks for what the lab lacks: cgroup controllers, and CoreDNS.
const LACKING: &str = "SystemVerification,CoreDNSUnsupportedPlugins,CoreDNSMigration";

pub fn follow_the_manual(cluster: &Cluster) -> Result<()> {
    let (lab, before) = (&cluster.lab, cluster.boots()?);
    let [_, on_first_member, on_other_nodes, apply, wait] = blocks()?;
    lab.image_with_kubernetes(TAG, Kubernetes::NEWEST)?;
    lab.hand_out_kubeadm(Kubernetes::NEWEST, KUBEADM)?;

    cluster.nodes[0].host.sh(&for_the_lab(&on_first_member))?;
    for node in &cluster.nodes[1..] {
        node.host.sh(&for_the_lab(&on_other_nodes))?;
    }
    cluster.pool.delete()?;
    as_administrator(lab, &apply)?;
    // The sample's waits are for a real cluster.
    let quick = json!({"spec": {"health": {"soak": "1s"}, "rollout": {"probation": "5s"}}});
    for pool in items(&cluster.api.list(POOLS, "")?["items"]) {
        cluster
            .api
            .patch(POOLS, text(&pool["metadata"]["name"]), &quick)?;
    }
    cluster.wait_booted_in_order(&before, TAG)?;
    // kubectl gives up if the API server is away when it starts.
    until("the API server", || cluster.api.list(NODES, ""))?;
    as_administrator(lab, &wait)?;

    cluster.wait_whole()?;
    let release = Kubernetes::NEWEST.installed_release()?;
    for node in &cluster.nodes {
        let kubelet = node.object()?["status"]["nodeInfo"]["kubeletVersion"].take();
        same(text(&kubelet), &release)?;
    }
    for member in cluster.control_plane() {
        let url = format!("https://{}:6443/version", member.host.address());
        let version: serde_json::Value = serde_json::from_str(&lab.http_get(&url)?)?;
        same(text(&version["gitVersion"]), &release)?;
    }
    same(
        cluster.booted_since(&before)?,
        vec![[TAG]; cluster.nodes.len()],
    )
}

/// The lab has one version of etcd, so kubeadm would restart it for nothing.
fn for_the_lab(kubeadm: &str) -> String {
    format!(
        "{} --ignore-preflight-errors={LACKING} --etcd-upgrade=false",
        kubeadm.trim_end()
    )
}

/// The section's blocks of commands.
fn blocks() -> Result<[String; 5]> {
    let page = fs::read_to_string(checkout()?.join("docs/control-plane.md"))?;
    let (_, rest) = page.split_once(HEADING).context("the section is gone")?;
    let section = rest.split("\n## ").next().unwrap_or_default();
    let blocks = section.split("```sh\n").skip(1);
    let blocks = blocks.filter_map(|block| block.split("```").next());
    let blocks = Vec::from_iter(blocks.map(String::from));
    blocks
        .try_into()
        .ok()
        .context("the section has another number of blocks")
}

fn as_administrator(lab: &Lab, script: &str) -> Result<()> {
    let kubectl = lab.kubectl_command()?;
    let variables = kubectl
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));
    // The manual waits for as long as a real rollout may take.
    lab.command("timeout")?
        .args(["5m", "bash", "-euc", script])
        .envs(variables)
        .env("NEXT_IMAGE", format!("{REPOSITORY}:{TAG}"))
        .current_dir(checkout()?)
        .run()
        .map(drop)
}
