//! One node that is everything. Each of its reboots is an outage of the API server and of the coordinator.

use anyhow::Result;
use e2e::same;
use lab::Kubernetes;

use crate::bad_images::{self, is_tried_once};
use crate::cluster::Shape;
use crate::upgrade;

const SINGLE: Shape = Shape {
    control_plane: 1,
    workers: 0,
    version: Kubernetes::NEWEST,
};

#[test]
fn a_good_image_takes_one_reboot() -> Result<()> {
    SINGLE.run(|cluster| {
        let before = cluster.boots()?;
        cluster.image = cluster.lab.image("good", &[])?;
        cluster.settle()?;
        same(cluster.booted_since(&before)?, [["good"]])
    })
}

#[test]
fn an_image_that_breaks_only_etcd_is_tried_once() -> Result<()> {
    SINGLE.run(|cluster| is_tried_once(cluster, "etcd", &bad_images::with_etcds_port_taken()))
}

#[test]
fn an_image_that_breaks_the_kubelet_is_tried_once() -> Result<()> {
    SINGLE.run(|cluster| is_tried_once(cluster, "kubelet", &bad_images::without_kubelet()))
}

#[test]
fn an_image_that_breaks_the_runtime_is_tried_once() -> Result<()> {
    SINGLE.run(|cluster| is_tried_once(cluster, "runtime", &bad_images::with_broken_runtime()))
}

#[test]
fn the_upgrade_of_kubernetes_works_as_the_manual_gives_it() -> Result<()> {
    let older = Shape {
        version: Kubernetes::PREVIOUS,
        ..SINGLE
    };
    older.use_up(|cluster| upgrade::follow_the_manual(cluster))
}
