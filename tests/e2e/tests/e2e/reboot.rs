//! Reboots that are not allowed, and reboots that do not bring the image.

use anyhow::Result;
use e2e::{Rules, Scene, mentions, same, stays, stories, until};
use lab::Entry;
use rollout_api::Reason;

pub const INHIBIT: &str =
    "systemd-run --unit=backup systemd-inhibit --what=shutdown --who=backup --why=copying sleep infinity
     until systemd-inhibit --list | grep -q copying; do sleep 0.1; done";

#[test]
fn a_shutdown_inhibitor_keeps_its_node_from_taking_a_slot() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    node.host.sh(INHIBIT)?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    node.wait_blocked_on(&["inhibitor", "backup", "copying"])?;
    scene.pool.wait_free_slots(1)?;
    stays("the slot stays free", || {
        same(scene.pool.free_slots()?.len(), 1)
    })?;
    scene.observer.confirm(&Rules::untouched())?;

    node.host.sh("systemctl stop backup")?;
    scene.finish_updated(Rules::reboots(1))
}

#[test]
fn a_refused_reboot_locks_again_uncordons_and_does_not_drain_again() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    node.host.sh("systemctl mask --runtime reboot.target")?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    mentions(
        &node.wait_fault(Reason::RebootRefused)?,
        &["AccessDenied", "journalctl -u systemd-logind"],
    )?;
    scene.pool.wait_free_slots(1)?;
    assert_eq!(node.bootc_status()?["staged"]["downloadOnly"], true);
    stays("the node stays in service", || {
        same(
            (node.is_cordoned()?, scene.pool.holders()?.len()),
            (false, 0),
        )
    })?;

    node.host.sh("systemctl unmask --runtime reboot.target")?;
    scene.pool.retry()?;
    scene.finish_updated(Rules::reboots(1))
}

#[test]
fn a_power_cut_after_the_commit_costs_one_more_try_in_the_same_slot() -> Result<()> {
    let scene = Scene::shared(1)?;
    stories::a_power_cut_after_the_commit(&scene)?;
    scene.finish(Rules::reboots(2))
}

#[test]
fn a_failing_finalization_gets_two_attempts_and_no_rollback() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    node.break_bootc("finalize-fails", "")?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    mentions(
        &node.wait_fault(Reason::TargetNotBooted)?,
        &["ostree-boot-complete.service exited with status 1"],
    )?;
    until("ostree's words", || {
        let explained = scene
            .lab
            .kubectl(&["bootc-rollout", "explain", &node.name])?;
        mentions(
            &explained,
            &["failed on previous boot", "Input/output error"],
        )
    })?;
    mentions(&scene.pool.wait_state("SlotsDegraded")?, &[&node.name])?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    stays("there is no third attempt", || {
        node.booted(&["v1", "v1", "v1"])
    })?;
    assert_eq!(node.bootc_calls("bootc rollback")?, 0);

    scene.pool.roll_to(&scene.lab.first_image()?)?;
    scene.finish_updated(Rules::reboots(2))
}

#[test]
fn a_failing_bootc_status_after_the_reboot_degrades_the_node_and_reboots_no_more() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, fault) = (scene.node(), "/usr/lib/fake-bootc/faults/status-fails");
    scene
        .pool
        .roll_to(&scene.lab.image("mute", &[Entry::file(fault, "")])?)?;
    mentions(
        &node.wait_fault(Reason::BootcUnavailable)?,
        &["bootc status", "exited with status 1: "],
    )?;
    node.wait_ready()?;
    scene.pool.lose_patience()?;
    until("the slot to be marked", || {
        same(
            scene
                .pool
                .slots()?
                .iter()
                .any(|slot| slot.degraded.is_some()),
            true,
        )
    })?;
    stays("the node stays cordoned", || {
        same(node.is_cordoned()?, true).and(node.booted(&["v1", "mute"]))
    })?;

    node.host.exec(&["rm", fault])?;
    // This spares the test the agent's backoff.
    node.agent("restart")?;
    scene.finish_updated(Rules::reboots(1))
}
