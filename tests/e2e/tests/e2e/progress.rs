//! A download's progress is for people, and the download never depends on it.

use anyhow::Result;
use e2e::{Node, Rules, Scene, same};
use lab::{Model, Systemd};

const PIPE: &str = "/run/bootc-rollout/progress";

fn never_had_a_fault(node: &Node) -> Result<()> {
    same(
        node.agent_journal()?
            .lines()
            .find(|line| line.contains("StagingFailed")),
        None,
    )
}

#[test]
fn a_pipe_that_systemd_may_not_open_costs_no_fault_and_no_second_drain() -> Result<()> {
    let model = Model::ostree(Systemd::V257);
    let scene = Scene::shared_with(&[model, model.composefs()])?;
    // systemd ends the unit with the same status when SELinux denies it the pipe.
    scene.nodes.iter().try_for_each(|node| {
        node.host
            .sh(&format!("rm -f {PIPE}; mkdir {PIPE}"))
            .map(drop)
    })?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    scene.pool.wait_updated(2)?;
    for node in &scene.nodes {
        assert!(
            node.host
                .journal(Some("bootc-rollout-download.service"))?
                .contains("status=202/FDS")
        );
        never_had_a_fault(node)?;
    }
    scene.finish(Rules::reboots(1))
}

#[test]
fn the_pipe_is_emptied_while_the_agent_is_stopped_and_a_download_outlasts_its_reader() -> Result<()>
{
    let scene = Scene::under(Systemd::V257)?;
    let node = scene.node();
    node.break_bootc("slow-pull", "")?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    node.wait_status_line(&["50% of 1 MiB"])?;
    node.agent("stop")?;
    // Three times what a pipe holds.
    node.host.sh(&format!(
        r#"yes "$(printf '{{"task":"flooding"}}%1000s')" | timeout 120 head -n 200 >{PIPE}"#
    ))?;
    node.agent("start")?;
    node.wait_status_line(&["(flooding)"])?;

    node.host
        .sh("systemctl kill --signal=KILL bootc-rollout-progress.service")?;
    e2e::until("a download without progress", || {
        same(node.bootc_calls("bootc switch --quiet 10.")?, 1)
    })?;
    node.mend_bootc("slow-pull")?;
    scene.pool.wait_updated(1)?;
    never_had_a_fault(&node)?;
    scene.finish(Rules::reboots(1))
}
