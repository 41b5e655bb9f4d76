//! What happens to a scene of one host in the same way on both kinds, so that the real bootc judges the stand-in.
//! Each begins and ends with the node updated and in service.

use anyhow::Result;
use lab::Entry;
use rollout_api::{Phase, Reason};
use serde_json::json;

use crate::{Node, Scene, mentions, same, until};

/// Runs `story`, and fails unless it booted exactly `tags` after those before it. `.` is the image that ran before.
fn booting(node: &Node, tags: &[&str], story: impl FnOnce() -> Result<()>) -> Result<()> {
    let (earlier, old) = (node.host.booted_tags()?, node.host.booted_tag()?);
    story()?;
    let later = tags
        .iter()
        .map(|tag| if *tag == "." { old.as_str() } else { tag });
    node.booted(&Vec::from_iter(
        earlier.iter().map(String::as_str).chain(later),
    ))
}

/// Three boots.
pub fn a_broken_kubelet_and_its_fix(scene: &Scene) -> Result<()> {
    let (node, pool) = (scene.node(), &scene.pool);
    booting(&node, &["no-kubelet", ".", "mended"], || {
        pool.roll_to(
            &scene
                .lab
                .image("no-kubelet", &[Entry::mask("kubelet.service")])?,
        )?;
        node.wait_phase(Phase::Verifying)?;
        pool.lose_patience()?;
        node.wait_phase(Phase::RolledBack)?;
        mentions(
            &node.wait_fault(Reason::HealthCheckFailed)?,
            &["kubelet.service, which is masked"],
        )?;
        pool.wait_state("SlotsDegraded")?;
        until("the uncordon", || same(node.is_cordoned()?, false))?;

        pool.roll_to(&scene.image("mended")?)?;
        pool.wait_updated(1)
    })
}

/// Two boots, and the first is an outage.
pub fn a_stray_reboot_while_staged(scene: &Scene) -> Result<()> {
    let (node, pool) = (scene.node(), &scene.pool);
    booting(&node, &[".", "waited-for"], || {
        pool.roll_with(
            &scene.image("waited-for")?,
            json!({"rollout": {"paused": true}}),
        )?;
        node.wait_phase(Phase::Staged)?;
        mentions(&pool.wait_state("Paused")?, &["spec.rollout.paused"])?;
        same(pool.slots()?, [])?;
        same(
            &node.bootc_status()?["staged"]["downloadOnly"],
            &json!(true),
        )?;

        node.host.reboot()?;
        node.wait_ready()?;
        pool.pause(false)?;
        pool.wait_updated(1)
    })
}

/// Two boots: the cut loses the unlocked image, and the node keeps its slot for a second try.
pub fn a_power_cut_after_the_commit(scene: &Scene) -> Result<()> {
    let (node, pool) = (scene.node(), &scene.pool);
    booting(&node, &[".", "cut-off"], || {
        // It holds the shutdown up before ostree can apply the image, and before a virtual host's shell ends.
        node.host.sh(
            "systemd-run --unit=lingering --remain-after-exit --property=TimeoutStopSec=infinity \
             --property=After=lab-shell.service \
             --property='ExecStop=sh -c \"echo lingering >/run/lingering; sleep infinity\"' true",
        )?;
        pool.roll_to(&scene.image("cut-off")?)?;
        node.wait_phase(Phase::Rebooting)?;
        until("the shutdown", || node.host.sh("cat /run/lingering"))?;
        node.host.power_off()?;
        same(
            Vec::from_iter(pool.slots()?.iter().map(|slot| slot.committed.is_some())),
            [true],
        )?;
        node.host.power_on()?;
        pool.wait_updated(1)
    })
}

/// No boot that the boot loader or the Node would see. The pool goes on allowing them.
pub fn a_soft_reboot(scene: &Scene) -> Result<()> {
    let (node, pool) = (scene.node(), &scene.pool);
    booting(&node, &[], || {
        let (boot_id, image) = (node.host.boot_id()?, scene.image("soft")?);
        pool.roll_with(
            &image,
            json!({"disruption": {"rebootPolicy": "AllowSoftReboot"}}),
        )?;
        pool.wait_updated(1)?;
        same(node.running()?, "soft 1")?;
        same(
            &node.bootc_status()?["booted"]["image"]["image"]["image"],
            &json!(image),
        )?;
        same(node.host.boot_id()?, boot_id)
    })
}
