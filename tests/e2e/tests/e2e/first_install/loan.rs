//! What a lent agent has to live with on its host.

use anyhow::Result;
use e2e::first_install::{
    BASE, PODS, a_lent_agent_rolls_out_the_first_image, remove_agents, running_program,
    start_bootstrap, wait_agent,
};
use e2e::{Rules, Scene, items, mentions, same, text, until};
use lab::{REPOSITORY, Systemd};
use rollout_api::bootstrap::Agent;
use rollout_api::{Phase, Reason, names};
use serde_json::json;

/// Other tests share the lab, so the exit code says nothing about this one.
fn wait_for_doctor(scene: &Scene, parts: &[&str]) -> Result<()> {
    until("the doctor", || {
        let mut doctor = scene.lab.kubectl_command()?;
        let output = doctor.args(["bootc-rollout", "doctor"]).output()?;
        mentions(&String::from_utf8(output.stdout)?, parts)
    })
}

fn replace_pod(scene: &Scene) -> Result<()> {
    for pod in items(&scene.api.list(PODS, "")?["items"]) {
        scene.api.delete(PODS, text(&pod["metadata"]["name"]))?;
    }
    Ok(())
}

fn an_agent_that_does_not_start_is_explained_without_a_login(scene: &Scene) -> Result<()> {
    let (node, file) = (scene.node(), "/etc/bootc-rollout/agent.toml");
    node.host.write(file, "boot_gaurd = false\n")?;
    node.label(names::AGENT, None)?;
    wait_for_doctor(scene, &["the bootstrap pod fails", file, "boot_gaurd"])?;
    node.host.exec(&["rm", file])?;
    replace_pod(scene)
}

#[test]
fn a_loan_works_on_a_noexec_run_comes_back_after_an_undo_and_ends_with_a_soft_reboot_or_a_cleanup()
-> Result<()> {
    let mut scene = Scene::under(Systemd::V257)?;
    remove_agents(&mut scene)?;
    let (node, pool) = (scene.node(), scene.pool.clone());
    node.host.sh("mount -o remount,bind,noexec /run")?;
    node.host.sh("mv /usr/bin/bootc /usr/bin/bootc.aside")?;
    start_bootstrap(
        &scene,
        &scene.lab.coordinator_archive(&scene.lab.path("lent"))?,
    )?;
    wait_agent(&scene, &node, Agent::None)?;
    wait_for_doctor(&scene, &["the host has no bootc, and its pool would wait"])?;
    node.host.sh("mv /usr/bin/bootc.aside /usr/bin/bootc")?;
    an_agent_that_does_not_start_is_explained_without_a_login(&scene)?;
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
    wait_for_doctor(
        &scene,
        &["though the host had its own", "bootc-rollout.dev/agent-"],
    )?;
    node.label(names::AGENT, None)?;
    wait_agent(&scene, &node, Agent::Lent)?;
    node.wait_fault(Reason::RolledBackByHand)?;

    // The pod leaves, and no later one brings back an agent that a person has removed.
    scene.observe_from_here()?;
    mentions(
        &node
            .host
            .sh("/run/bootc-rollout-lent/bootc-rollout cleanup")?,
        &["masked", "Nothing is left"],
    )?;
    wait_agent(&scene, &node, Agent::Own)?;
    node.label(names::AGENT, None)?;
    wait_agent(&scene, &node, Agent::Own)?;
    same(node.agent_property("ActiveState")?, "inactive")?;
    scene.finish(Rules::untouched())
}
