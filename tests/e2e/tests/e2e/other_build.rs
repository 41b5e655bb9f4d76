//! An image that carries another build of the agent, which has to finish what the first began, and the reverse.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use e2e::{Node, Rules, Scene, same, until};
use lab::{Entry, Lab, Run};
use rollout_api::{Phase, Reason};
use serde_json::json;

/// The directory of the other `bootc-rollout`. Compiling one takes minutes, so unless a person names one, such as the
/// last release, it is this build with one more section.
fn other_build(lab: &Lab) -> Result<PathBuf> {
    if let Some(directory) = env::var_os("BOOTC_ROLLOUT_E2E_OTHER_BUILD") {
        return Ok(directory.into());
    }
    let directory = lab.path("other-build");
    fs::create_dir_all(&directory)?;
    let mark = directory.join("mark");
    fs::write(&mark, "another build")?;
    let mut objcopy = Command::new("objcopy");
    objcopy.arg(format!("--add-section=.other={}", mark.display())).arg(lab.binary("bootc-rollout"));
    objcopy.arg(directory.join("bootc-rollout")).run()?;
    Ok(directory)
}

/// The checksum of the program that is running as the agent.
fn running_agent(node: &Node) -> Result<String> {
    node.host.sh(&format!("cksum </proc/{}/exe", node.agent_property("MainPID")?))
}

#[test]
fn another_build_rolls_back_from_a_bad_image_finishes_a_good_one_and_hands_back() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, programs) = (scene.node(), other_build(&scene.lab)?);
    let first = running_agent(&node)?;

    // Here the other build decides to roll back, and the first finishes.
    let bad = scene.lab.image_with_agent("other-bad", &programs, &[Entry::mask("kubelet.service")])?;
    scene.pool.roll_to(&bad)?;
    node.wait_phase(Phase::Verifying)?;
    let other = running_agent(&node)?;
    assert_ne!(other, first);
    scene.pool.lose_patience()?;
    node.wait_phase(Phase::RolledBack)?;
    node.wait_fault(Reason::HealthCheckFailed)?;
    until("the uncordon", || same(node.is_cordoned()?, false))?;
    assert_eq!(running_agent(&node)?, first);

    scene.pool.roll_to(&scene.lab.image_with_agent("other", &programs, &[])?)?;
    scene.pool.wait_updated(1)?;
    assert_eq!(running_agent(&node)?, other);

    scene.pool.edit(json!({"image": {"ref": scene.lab.first_image()?}}))?;
    scene.pool.wait_updated(1)?;
    assert_eq!(running_agent(&node)?, first);
    node.booted(&["v1", "other-bad", "v1", "other", "v1"])?;
    scene.finish(Rules::reboots(4))
}
