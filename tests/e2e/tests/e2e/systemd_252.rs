//! The oldest systemd that the agent supports, that of CentOS Stream 9 and Debian 12.

use anyhow::Result;
use e2e::{Rules, Scene, mentions, same, stories};
use lab::Systemd;
use serde_json::json;

use crate::hooks::{configure, install, notes};
use crate::reboot::INHIBIT;

fn scene() -> Result<Scene> {
    let scene = Scene::under(Systemd::V252)?;
    mentions(
        &scene.node().host.sh("systemctl --version")?,
        &["systemd 252"],
    )?;
    Ok(scene)
}

#[test]
fn a_broken_kubelet_is_rolled_back_and_its_fix_rolls_out() -> Result<()> {
    let scene = scene()?;
    stories::a_broken_kubelet_and_its_fix(&scene)?;
    scene.finish(Rules::reboots(3))
}

#[test]
fn hooks_run_an_inhibitor_of_root_is_obeyed_and_a_soft_reboot_is_a_full_one() -> Result<()> {
    let scene = scene()?;
    let node = scene.node();
    install(&node, "note", "", "echo $BOOTC_ROLLOUT_HOOK >>/var/notes")?;
    configure(
        &node,
        "[hooks]\nbefore_drain = ['note.service']\nhealth = ['note.service']",
    )?;
    node.host.sh(INHIBIT)?;
    scene.pool.roll_with(
        &scene.image("v2")?,
        json!({"disruption": {"rebootPolicy": "AllowSoftReboot"}}),
    )?;
    node.wait_blocked_on(&["inhibitor", "backup"])?;
    node.host.sh("systemctl stop backup")?;
    scene.pool.wait_updated(1)?;
    same(notes(&node)?, ["before_drain", "health"])?;
    node.booted(&["v1", "v2"])?;
    scene.finish(Rules::reboots(1))
}
