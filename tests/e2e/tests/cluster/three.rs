//! Three control-plane nodes and a worker.

use anyhow::{Context, Result, ensure};
use e2e::{Node, holds, items, mentions, same, stays, text, until};
use lab::{Kubernetes, SHARED_ADDRESS};
use rollout_api::Phase;
use serde_json::{Value, json};

use crate::bad_images::{self, is_tried_once};
use crate::cluster::{Cluster, SYSTEM_PODS, Shape};
use crate::upgrade;

/// The last case upgrades it.
const THREE: Shape = Shape {
    control_plane: 3,
    workers: 1,
    version: Kubernetes::PREVIOUS,
};
const ETCD_KEYS: &str = "/etc/kubernetes/pki/etcd";

#[test]
fn a_dead_member_keeps_the_others_from_rebooting() -> Result<()> {
    THREE.run(|cluster| {
        let (pool, before) = (&cluster.pool, cluster.boots()?);
        let (dead, _) = members_without_coordinator(cluster)?;
        dead.host.power_off()?;
        until("its Node to be NotReady", || {
            same(holds(&dead.object()?, "Ready"), false)
        })?;

        // The dead member uses up one slot. With a second, only the majority stands in the way.
        let image = cluster.lab.image("never", &[])?;
        pool.roll_with(&image, json!({"rollout": {"maxUnavailable": 2}}))?;
        for node in cluster.nodes.iter().filter(|node| node.name != dead.name) {
            node.wait_phase(Phase::Staged)?;
        }
        waits_for_majority(cluster, &format!("{} (NotReady)", dead.name))?;
        same(cluster.boots()?, before)?;

        pool.roll_with(&cluster.image, json!({"rollout": {"maxUnavailable": 1}}))?;
        dead.host.power_on()
    })
}

#[test]
fn a_good_image_reaches_the_members_one_by_one_and_then_the_worker() -> Result<()> {
    THREE.run(|cluster| {
        let (before, coordinator) = (cluster.boots()?, cluster.coordinator()?);
        cluster.image = cluster.lab.image("good", &[])?;
        // By tag, which the coordinator looks up from its pod.
        cluster.pool.roll_to(&format!("{}:good", lab::REPOSITORY))?;
        cluster.wait_booted_in_order(&before, "good")?;
        cluster.settle()?;
        was_evicted(cluster, &coordinator)?;
        same(cluster.booted_since(&before)?, [["good"]; 4])
    })
}

#[test]
fn a_member_whose_etcd_is_dead_under_a_ready_kubelet_keeps_the_others_waiting() -> Result<()> {
    THREE.run(|cluster| {
        let before = cluster.boots()?;
        let (ailing, other) = members_without_coordinator(cluster)?;
        // As kubeadm had it before 1.33. A kubelet that uses its own API server goes silent with its etcd.
        point_kubelet_at(ailing, SHARED_ADDRESS)?;
        let etcd = || {
            cluster
                .api
                .get(SYSTEM_PODS, &format!("etcd-{}", ailing.name))
        };
        let container = text(&etcd()?["status"]["containerStatuses"][0]["containerID"])
            .replace("containerd://", "");
        ailing.host.sh(&format!(
            "mv {ETCD_KEYS}/peer.key {ETCD_KEYS}/peer.key.lost
             ctr --namespace k8s.io tasks kill --signal SIGKILL {container}"
        ))?;
        until("its etcd to keep failing", || {
            let status = etcd()?["status"]["containerStatuses"][0].clone();
            same(
                text(&status["state"]["waiting"]["reason"]),
                "CrashLoopBackOff",
            )
        })?;

        ask_for_reboot(cluster, other)?;
        let why = format!("{} (its etcd pod is not Ready)", ailing.name);
        waits_for_majority(cluster, &why)?;
        ensure!(holds(&ailing.object()?, "Ready"), "its Node is NotReady");
        same(&cluster.boots()?, &before)?;

        ailing.host.sh(&format!(
            "mv {ETCD_KEYS}/peer.key.lost {ETCD_KEYS}/peer.key"
        ))?;
        reboots_alone(cluster, other, &before)?;
        point_kubelet_at(ailing, &ailing.host.address())
    })
}

#[test]
fn an_image_that_breaks_only_etcd_is_tried_once() -> Result<()> {
    THREE.run(|cluster| is_tried_once(cluster, &bad_images::with_etcds_port_taken()))
}

#[test]
fn an_image_that_breaks_the_kubelet_is_tried_once() -> Result<()> {
    THREE.run(|cluster| is_tried_once(cluster, &bad_images::without_kubelet()))
}

#[test]
fn an_image_that_breaks_the_runtime_is_tried_once() -> Result<()> {
    THREE.run(|cluster| is_tried_once(cluster, &bad_images::with_broken_runtime()))
}

#[test]
fn the_node_with_the_address_the_leader_of_etcd_and_the_coordinator_reboots() -> Result<()> {
    THREE.run(|cluster| {
        let (before, coordinator) = (cluster.boots()?, cluster.coordinator()?);
        let node = cluster.node_of_coordinator()?;
        ensure!(
            node.host.is_control_plane(),
            "the worker has the coordinator"
        );
        bring_address_to(cluster, node)?;
        bring_leader_to(cluster, node)?;

        ask_for_reboot(cluster, node)?;
        reboots_alone(cluster, node, &before)?;
        was_evicted(cluster, &coordinator)?;
        ensure!(!has_address(node)?, "the address has not moved");
        Ok(())
    })
}

#[test]
fn the_upgrade_of_kubernetes_works_as_the_manual_gives_it() -> Result<()> {
    THREE.use_up(|cluster| upgrade::follow_the_manual(cluster))
}

/// Kubernetes takes minutes to replace a pod whose node is dead.
fn members_without_coordinator(cluster: &Cluster) -> Result<(&Node, &Node)> {
    let home = &cluster.node_of_coordinator()?.name;
    let members = cluster.control_plane().iter();
    let mut others = members.filter(|node| node.name != *home);
    others
        .next()
        .zip(others.next())
        .context("there are too few members")
}

/// The pool says `why` too few members are healthy, and no node takes a slot or is cordoned.
fn waits_for_majority(cluster: &Cluster, why: &str) -> Result<()> {
    until("the pool to name the member", || {
        let conditions = json!(cluster.pool.status()?.conditions).to_string();
        mentions(&conditions, &["No control-plane node reboots", why])
    })?;
    stays("no node begins its turn", || {
        same(cluster.pool.holders()?, [""; 0])?;
        let mut nodes = cluster.nodes.iter();
        nodes.try_for_each(|node| same(node.is_cordoned()?, false))
    })
}

fn ask_for_reboot(cluster: &Cluster, node: &Node) -> Result<()> {
    let request = ["bootc-rollout", "reboot", &node.name];
    cluster.lab.kubectl(&request).map(drop)
}

fn reboots_alone(cluster: &Cluster, node: &Node, before: &[usize]) -> Result<()> {
    let nodes = cluster.nodes.iter().zip(before);
    let expected =
        Vec::from_iter(nodes.map(|(other, count)| count + usize::from(other.name == node.name)));
    until("its reboot", || same(&cluster.boots()?, &expected))?;
    cluster.settle()?;
    same(cluster.boots()?, expected)
}

fn was_evicted(cluster: &Cluster, coordinator: &Value) -> Result<()> {
    ensure!(
        cluster.coordinator()?["metadata"]["uid"] != coordinator["metadata"]["uid"],
        "the coordinator still has its first pod"
    );
    Ok(())
}

fn point_kubelet_at(node: &Node, address: &str) -> Result<()> {
    let script = format!(
        "sed -i 's|server: .*|server: https://{address}:6443|' /etc/kubernetes/kubelet.conf
         systemctl restart kubelet.service"
    );
    node.host.sh(&script).map(drop)
}

fn has_address(node: &Node) -> Result<bool> {
    let addresses = node.host.exec(&["ip", "address", "show", "dev", "eth0"])?;
    Ok(addresses.contains(&format!(" {SHARED_ADDRESS}/")))
}

fn bring_address_to(cluster: &Cluster, node: &Node) -> Result<()> {
    let on_others = |verb| {
        let members = cluster.control_plane().iter();
        let mut others = members.filter(|other| other.name != node.name);
        others.try_for_each(|other| {
            other
                .host
                .exec(&["systemctl", verb, "keepalived"])
                .map(drop)
        })
    };
    on_others("stop")?;
    until("the address to move", || same(has_address(node)?, true))?;
    on_others("start")
}

fn bring_leader_to(cluster: &Cluster, node: &Node) -> Result<()> {
    let members = cluster.control_plane().iter();
    let all = Vec::from_iter(members.map(|member| member.host.address() + ":2379")).join(",");
    let etcdctl = |arguments: &str| {
        node.host.sh(&format!(
            "cd {ETCD_KEYS}
             etcdctl --cacert=ca.crt --cert=healthcheck-client.crt --key=healthcheck-client.key {arguments}"
        ))
    };
    until("etcd to follow that member", || {
        let own: Value = serde_json::from_str(&etcdctl("endpoint status --write-out=json")?)?;
        let status = &items(&own).next().context("it has no status")?["Status"];
        let id = status["header"]["member_id"]
            .as_u64()
            .context("it has no ID")?;
        if status["leader"] != id {
            etcdctl(&format!("--endpoints={all} move-leader {id:x}"))?;
        }
        same(status["leader"].as_u64(), Some(id))
    })
}
