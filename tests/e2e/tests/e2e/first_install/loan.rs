//! What a lent agent has to live with on its host.

use anyhow::Result;
use e2e::first_install::{
    BASE, PODS, a_lent_agent_rolls_out_the_first_image, remove_agents, running_program,
    start_bootstrap, wait_agent,
};
use e2e::{Rules, Scene, items, mentions, same, text, until};
use lab::{REPOSITORY, Systemd};
use rollout_api::bootstrap::Agent;
use rollout_api::{Phase, names};
use serde_json::json;

#[test]
fn a_loan_works_on_a_noexec_run_comes_back_after_an_undo_and_ends_with_a_soft_reboot_or_a_cleanup()
-> Result<()> {
    let mut scene = Scene::under(Systemd::V257)?;
    remove_agents(&mut scene)?;
    let (node, pool) = (scene.node(), scene.pool.clone());
    node.host.sh("mount -o remount,bind,noexec /run")?;
    start_bootstrap(
        &scene,
        &scene.lab.coordinator_archive(&scene.lab.path("lent"))?,
    )?;
    a_lent_agent_rolls_out_the_first_image(&scene)?;

    // The image before has no agent to end the cycle.
    scene
        .lab
        .kubectl(&["bootc-rollout", "undo", &pool.name, "--yes"])?;
    wait_agent(&scene, &node, Agent::Lent)?;
    until("the end of the undo", || {
        same(
            (
                node.report()?.phase,
                node.is_cordoned()?,
                pool.holders()?.len(),
            ),
            (Phase::UpToDate, false, 0),
        )
    })?;
    node.booted(&["v1", BASE, "first", BASE])?;

    // The unit in /run outlasts this reboot.
    scene.image("soft")?;
    let soft = json!({"disruption": {"rebootPolicy": "AllowSoftReboot"}});
    pool.roll_with(&format!("{REPOSITORY}:soft"), soft)?;
    pool.wait_updated(1)?;
    wait_agent(&scene, &node, Agent::Own)?;
    same(node.running()?, "soft 1")?;
    same(running_program(&node)?, "/usr/bin/bootc-rollout")?;
    same(
        node.agent_property("FragmentPath")?,
        "/usr/lib/systemd/system/bootc-rollout.service",
    )?;
    scene.observer.confirm(&Rules::reboots(2))?;

    // No agent can announce a rollback by hand, so `doctor` has the way out.
    pool.pause(true)?;
    node.agent("stop")?;
    node.host.exec(&["bootc", "rollback"])?;
    node.host.reboot()?;
    node.wait_ready()?;
    let doctor = scene
        .lab
        .kubectl_command()?
        .args(["bootc-rollout", "doctor", "--output=wide"])
        .output()?;
    mentions(
        &String::from_utf8(doctor.stdout)?,
        &["though the host had its own", "bootc-rollout.dev/agent-"],
    )?;
    node.label(names::AGENT, None)?;
    wait_agent(&scene, &node, Agent::Lent)?;
    node.wait_phase(Phase::Staged)?;

    // No later pod brings back an agent that a person has removed.
    scene.observe_from_here()?;
    mentions(
        &node
            .host
            .sh("/run/bootc-rollout-lent/bootc-rollout cleanup")?,
        &["masked", "Nothing is left"],
    )?;
    for pod in items(&scene.api.list(PODS, "")?["items"]) {
        scene.api.delete(PODS, text(&pod["metadata"]["name"]))?;
    }
    wait_agent(&scene, &node, Agent::Own)?;
    until("the loan's end", || {
        same(node.host.sh("find /run/systemd/system /run/bootc-rollout-lent ! -type d -path '*bootc*' 2>/dev/null || true")?, "")
    })?;
    same(node.agent_property("ActiveState")?, "inactive")?;
    scene.finish(Rules::untouched())
}
