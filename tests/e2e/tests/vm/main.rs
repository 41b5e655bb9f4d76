//! The shipped package on the real bootc, ostree and GRUB. `make vm` runs these tests.
//!
//! A first boot takes minutes under emulation, so each host goes through several stories.

use anyhow::Result;
use e2e::{Rules, Scene, mentions, same, stories, until};
use rollout_api::Reason;
use serde_json::json;

#[test]
fn a_good_image_a_broken_kubelet_its_fix_and_a_soft_reboot() -> Result<()> {
    let scene = Scene::on_a_virtual_host()?;
    let (node, pool) = (scene.node(), &scene.pool);
    let doctor = node.host.sh("bootc-rollout doctor")?;
    mentions(&doctor, &["with the ostree backend", "Problems: 0. Warnings: 0."])?;
    scene.workloads.controller("DaemonSet", "resident", 1, json!({}))?;
    pool.roll_to(&scene.image("v2")?)?;
    node.wait_status_line(&["waiting for the download", "(staging)"])?;
    pool.wait_updated(1)?;
    node.booted(&["v1", "v2"])?;

    stories::a_broken_kubelet_and_its_fix(&scene)?;
    stories::a_soft_reboot(&scene)?;
    same(node.agent_journal()?.lines().find(|line| line.contains("StagingFailed")), None)?;
    scene.finish(Rules::reboots(4))
}

#[test]
fn a_stray_reboot_a_power_cut_and_a_full_boot_partition() -> Result<()> {
    let mut scene = Scene::on_a_virtual_host()?;
    let (node, pool) = (scene.node(), scene.pool.clone());
    stories::a_stray_reboot_while_staged(&scene)?;
    scene.observer.confirm(&Rules::reboots(2).outage(&node.name))?;
    scene.observe_from_here()?;
    stories::a_power_cut_after_the_commit(&scene)?;

    // What is left is enough for ostree to note its failure.
    node.host.sh("unshare --mount sh -ec 'mount -o remount,rw /boot
        fallocate --length $(($(stat -f -c \"%f * %S\" /boot) - (8 << 20))) /boot/filler; sync'")?;
    mentions(&node.host.sh("bootc-rollout doctor")?, &["warn  /boot", "a new kernel or initramfs needs about"])?;
    pool.roll_to(&scene.lab.image_with_new_initramfs("too-large")?)?;
    let fault = node.wait_fault(Reason::TargetNotBooted)?;
    mentions(&fault, &["ostree-finalize-staged.service failed on previous boot", "No space left on device"])?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    node.booted(&["v1", "v1", "waited-for", "waited-for", "cut-off", "cut-off", "cut-off"])?;

    pool.roll_to(&scene.image("cut-off")?)?;
    scene.finish_updated(Rules::reboots(4))
}
