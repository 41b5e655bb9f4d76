//! Fedora's policy, enforcing, with the agent from the RPM.

use anyhow::Result;
use e2e::first_install::readme::{bare_cluster, three_commands_update_each_node};
use e2e::{COORDINATOR, Node, Rules, Scene, mentions, same, way_back};
use lab::Machine;

use crate::cases::{self, SOUND_OSTREE, TIMER};

/// Those of systemd, of bootc and ostree, and of the agent.
const OUR_DOMAINS: [&str; 3] = ["init_t", "install_t", "unconfined_service_t"];

#[test]
fn a_good_image_a_broken_kubelet_and_its_fix() -> Result<()> {
    let scene = cases::scene(Machine::Selinux)?;
    cases::a_good_image_a_broken_kubelet_and_its_fix(&scene, SOUND_OSTREE)?;
    enforces_and_has_denied_us_nothing(&scene.node())?;
    scene.finish(Rules::reboots(4))
}

#[test]
fn a_panic_and_an_agent_that_crashes_have_a_way_back() -> Result<()> {
    let scene = cases::scene(Machine::Selinux)?;
    cases::a_panic_and_an_agent_that_crashes(&scene, TIMER)?;
    enforces_and_has_denied_us_nothing(&scene.node())?;
    way_back::finish(scene, 4)
}

#[test]
fn a_first_install_with_the_three_commands_of_the_readme() -> Result<()> {
    let (scene, mut guide) = bare_cluster(Scene::alone_on(Machine::Selinux)?)?;
    three_commands_update_each_node(&scene, &mut guide)?;
    let node = scene.node();
    // Only the lent agent can have armed the guard for this boot.
    mentions(&node.host.sh("cat /proc/cmdline")?, &["panic=10"])?;
    way_back::is_disarmed(&node)?;
    enforces_and_has_denied_us_nothing(&node)?;
    scene.finish(Rules::reboots(1).staying(COORDINATOR))
}

/// In any boot that has left a journal.
fn enforces_and_has_denied_us_nothing(node: &Node) -> Result<()> {
    same(node.host.sh("getenforce")?.trim(), "Enforcing")?;
    let agent = node.agent_property("MainPID")?;
    mentions(
        &node.host.sh(&format!("cat /proc/{agent}/attr/current"))?,
        &[":unconfined_service_t:"],
    )?;
    let log = node
        .host
        .sh("journalctl --output=cat _TRANSPORT=audit _TRANSPORT=kernel")?;
    // Without this, a log that lacks audit records would pass.
    mentions(&log, &["SERVICE_START", "unit=bootc-rollout "])?;
    // Without container-selinux the kubelet shares the agent's domain, and asks for a label that the policy lacks.
    let denials = log
        .lines()
        .filter(|line| line.contains("avc:  denied") && !line.contains(r#"comm="kubelet""#));
    let ours = denials.filter(|denial| {
        let source = |domain| format!("scontext=system_u:system_r:{domain}:");
        OUR_DOMAINS
            .iter()
            .any(|domain| denial.contains(&source(domain)))
    });
    same(Vec::from_iter(ours), [""; 0])
}
