//! Reboots of userspace alone.

use anyhow::Result;
use e2e::{Rules, Scene, same, stories};
use lab::{Entry, Systemd};
use rollout_api::Reason;
use serde_json::json;

#[test]
fn a_soft_reboot_keeps_the_boot_id_can_be_aborted_and_falls_back_to_a_full_one() -> Result<()> {
    let scene = Scene::under(Systemd::V257)?;
    let (node, pool) = (scene.node(), &scene.pool);
    let boot_id = node.host.boot_id()?;
    scene
        .workloads
        .controller("DaemonSet", "resident", 1, json!({}))?;
    stories::a_soft_reboot(&scene)?;

    node.host
        .sh("systemctl mask --runtime reboot.target soft-reboot.target")?;
    pool.roll_to(&scene.image("v3")?)?;
    node.wait_fault(Reason::RebootRefused)?;
    pool.wait_free_slots(1)?;
    assert_eq!(
        node.bootc_calls("bootc upgrade --from-downloaded --soft-reboot=auto")?,
        2
    );
    assert_eq!(node.host.sh("findmnt /run/nextroot || true")?, "");
    assert_eq!(node.bootc_status()?["staged"]["downloadOnly"], true);

    node.host
        .sh("systemctl unmask --runtime reboot.target soft-reboot.target")?;
    pool.retry()?;
    pool.wait_updated(1)?;
    same(node.running()?, "v3 2")?;
    assert_eq!(node.host.boot_id()?, boot_id);
    scene.observer.confirm(&Rules::reboots(0))?;

    // First logind refuses it, and then bootc does, as the kernel's arguments change.
    node.host
        .sh("systemctl mask --runtime soft-reboot.target")?;
    pool.roll_to(&scene.image("v4")?)?;
    pool.wait_updated(1)?;
    let arguments = Entry::file(
        "/usr/lib/bootc/kargs.d/10-quiet.toml",
        "kargs = [\"quiet\"]\n",
    );
    pool.roll_to(&scene.lab.image("kargs", &[arguments])?)?;
    pool.wait_updated(1)?;
    same(node.running()?, "kargs 0")?;
    node.booted(&["v1", "v4", "kargs"])?;
    scene.finish(Rules::reboots(2))
}
