//! The shipped package on the real bootc, ostree and GRUB. `make vm` runs these tests.
//!
//! A first boot takes minutes under emulation, so each host goes through several stories.

use anyhow::Result;
use e2e::way_back::{self, comes_back, is_disarmed, is_refused};
use e2e::{Rules, Scene, mentions, same, stories, until};
use lab::Entry;
use rollout_api::Reason;
use serde_json::json;

/// In seconds: enough under emulation to arm the guard, and for a broken boot to show its cause.
const TIMER: u32 = 75;

#[test]
fn a_good_image_a_broken_kubelet_its_fix_and_a_soft_reboot() -> Result<()> {
    let scene = Scene::on_a_virtual_host()?;
    let (node, pool) = (scene.node(), &scene.pool);
    let doctor = node.host.sh("bootc-rollout doctor")?;
    mentions(
        &doctor,
        &["with the ostree backend", "Problems: 0. Warnings: 0."],
    )?;
    scene
        .workloads
        .controller("DaemonSet", "resident", 1, json!({}))?;
    pool.roll_to(&scene.image("v2")?)?;
    node.wait_status_line(&["waiting for the download", "(staging)"])?;
    pool.wait_updated(1)?;
    node.booted(&["v1", "v2"])?;

    stories::a_broken_kubelet_and_its_fix(&scene)?;
    stories::a_soft_reboot(&scene)?;
    is_disarmed(&node)?;
    same(
        node.agent_journal()?
            .lines()
            .find(|line| line.contains("StagingFailed")),
        None,
    )?;
    scene.finish(Rules::reboots(4))
}

#[test]
fn a_stray_reboot_a_power_cut_and_a_full_boot_partition() -> Result<()> {
    let mut scene = Scene::on_a_virtual_host()?;
    let (node, pool) = (scene.node(), scene.pool.clone());
    stories::a_stray_reboot_while_staged(&scene)?;
    scene
        .observer
        .confirm(&Rules::reboots(2).outage(&node.name))?;
    scene.observe_from_here()?;
    stories::a_power_cut_after_the_commit(&scene)?;

    // What is left is enough for ostree to note its failure.
    node.host
        .sh("unshare --mount sh -ec 'mount -o remount,rw /boot
        fallocate --length $(($(stat -f -c \"%f * %S\" /boot) - (8 << 20))) /boot/filler; sync'")?;
    mentions(
        &node.host.sh("bootc-rollout doctor")?,
        &["warn  /boot", "a new kernel or initramfs needs about"],
    )?;
    // The kernel skips zeros after an archive.
    let too_large = scene
        .lab
        .image_with_initramfs("too-large", |bytes| bytes.extend([0; 512]))?;
    is_refused(&scene, &too_large, "MiB in /boot")?;
    pool.edit(json!({"image": {"inspect": false}}))?;
    let fault = node.wait_fault(Reason::TargetNotBooted)?;
    mentions(
        &fault,
        &["ostree-boot-complete.service exited with status 1"],
    )?;
    e2e::until("ostree's words", || {
        let explained = scene
            .lab
            .kubectl(&["bootc-rollout", "explain", &node.name])?;
        mentions(
            &explained,
            &[
                "ostree-finalize-staged.service failed on previous boot",
                "No space left on device",
            ],
        )
    })?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    node.booted(&[
        "v1",
        "v1",
        "waited-for",
        "waited-for",
        "cut-off",
        "cut-off",
        "cut-off",
    ])?;
    is_disarmed(&node)?;

    pool.roll_to(&scene.image("cut-off")?)?;
    scene.finish_updated(Rules::reboots(4))
}

#[test]
fn a_panic_and_an_agent_that_crashes_have_a_way_back() -> Result<()> {
    let scene = Scene::on_a_virtual_host()?;
    let (node, lab) = (scene.node(), &scene.lab);
    is_refused(
        &scene,
        &lab.image("no-agent", &[way_back::without_agent()])?,
        "lacks /usr/bin/bootc-rollout",
    )?;
    scene.observer.confirm(&Rules::untouched())?;
    comes_back(
        &scene,
        &lab.image_with_initramfs("panics", |bytes| bytes.truncate(512))?,
        TIMER,
        "no journal",
    )?;
    same(
        node.host
            .console()
            .matches("Kernel panic - not syncing")
            .count(),
        2,
    )?;
    comes_back(
        &scene,
        &lab.image("crashes", &[way_back::agent_that_crashes()])?,
        TIMER,
        "cannot open shared object",
    )?;
    node.booted(&["v1", "v1", "v1", "crashes", "v1", "crashes", "v1"])?;
    way_back::finish(scene, 4)
}

#[test]
fn a_missing_root_and_emergency_mode_have_a_way_back() -> Result<()> {
    let scene = Scene::on_a_virtual_host()?;
    let (node, lab) = (scene.node(), &scene.lab);
    is_refused(
        &scene,
        &lab.image("not-enabled", &[way_back::agent_not_enabled()])?,
        "does not enable",
    )?;
    scene.observer.confirm(&Rules::untouched())?;
    let no_root = Entry::file(
        "usr/lib/bootc/kargs.d/root.toml",
        "kargs = [\"root=LABEL=nowhere\"]\n",
    );
    comes_back(
        &scene,
        &lab.image("no-root", &[no_root])?,
        TIMER,
        "no journal",
    )?;
    mentions(&node.host.console(), &["nowhere"])?;
    comes_back(
        &scene,
        &lab.image("emergency", &way_back::emergency_mode())?,
        TIMER,
        "data-disk.service",
    )?;
    node.booted(&["v1", "v1", "v1", "emergency", "v1", "emergency", "v1"])?;
    way_back::finish(scene, 4)
}
