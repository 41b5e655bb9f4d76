//! bootc's composefs backend, with systemd-boot.

use anyhow::Result;
use e2e::{Node, Rules, mentions, same, way_back};
use lab::Machine;
use serde_json::json;

use crate::cases::{self, TIMER};

#[test]
fn a_good_image_a_broken_kubelet_and_its_fix() -> Result<()> {
    let scene = cases::scene(Machine::Composefs)?;
    let status = scene.node().bootc_status()?;
    same(
        &status["booted"]["composefs"]["bootloader"],
        &json!("systemd"),
    )?;
    // The warning is that this backend cannot lock a staged image.
    let diagnosis = ["with the composefs backend", "Problems: 0. Warnings: 1."];
    cases::a_good_image_a_broken_kubelet_and_its_fix(&scene, &diagnosis)?;
    has_no_counted_entry(&scene.node())?;
    scene.finish(Rules::reboots(4))
}

#[test]
fn a_panic_and_an_agent_that_crashes_have_a_way_back() -> Result<()> {
    let scene = cases::scene(Machine::Composefs)?;
    // The download comes after the commit here, and counts toward the same timeout.
    cases::a_panic_and_an_agent_that_crashes(&scene, TIMER * 2)?;
    has_no_counted_entry(&scene.node())?;
    way_back::finish(scene, 4)
}

fn has_no_counted_entry(node: &Node) -> Result<()> {
    let entries = node.host.sh(
        "unshare --mount sh -ec 'mount /dev/disk/by-partlabel/EFI-SYSTEM /var/tmp; grep -r ^options /var/tmp/loader/entries'",
    )?;
    mentions(&entries, &["composefs="])?;
    let is_ours = |entry: &&str| entry.contains('+') || entry.contains("bootc_rollout");
    same(entries.lines().find(is_ours), None)
}
