//! `bootc-rollout cleanup`, by hand and from the packages' scripts.

use anyhow::{Context, Result, ensure};
use e2e::way_back::is_disarmed;
use e2e::workload::GATE;
use e2e::{Node, Rules, Scene, mentions, same, until};
use lab::{Entry, Options};
use rollout_api::{Phase, names};
use serde_json::{Value, json};

use crate::hooks;

const PRERM: &str = include_str!("../../../../packaging/deb/prerm");
const SPEC: &str = include_str!("../../../../packaging/rpm/bootc-rollout.spec");
/// The least that the agent gives a boot.
const TIMER: u32 = 30;

/// The exit code and the output.
fn cleanup(node: &Node) -> Result<(Option<i32>, String)> {
    let output = node
        .host
        .command()?
        .args(["bootc-rollout", "cleanup"])
        .output()?;
    Ok((
        output.status.code(),
        String::from_utf8([output.stdout, output.stderr].concat())?,
    ))
}

fn host_is_clean(node: &Node) -> Result<()> {
    is_disarmed(node)?;
    let left = "grep -rl bootc_rollout /boot/; ls -d /var/lib/bootc-rollout /var/log/bootc-rollout 2>/dev/null
        systemctl list-units --plain --no-legend 'bootc-rollout*'";
    same(node.host.exec(&["sh", "-c", left])?, "")?;
    let status = node.bootc_status()?;
    same(
        (&status["staged"], &status["rollbackQueued"]),
        (&Value::Null, &json!(false)),
    )
}

fn node_has_no_mark(node: &Node) -> Result<()> {
    let mut object = node.object()?;
    object["metadata"]["managedFields"] = Value::Null;
    let object = object.to_string().to_lowercase();
    for mark in [
        "bootc",
        "autoscaler",
        "karpenter",
        "medik8s",
        "load-balancers",
    ] {
        ensure!(!object.contains(mark), "{mark} is left on {object}");
    }
    Ok(())
}

/// Returns with the node in Verify, and the guard's timer running.
fn stick_in_verify(scene: &Scene) -> Result<()> {
    let never = Entry::file(
        "etc/systemd/system/never.service",
        "[Service]\nExecStart=sleep infinity\n",
    );
    let health =
        json!({"health": {"rebootTimeout": format!("{TIMER}s"), "units": ["never.service"]}});
    scene
        .pool
        .roll_with(&scene.lab.image("unsure", &[never])?, health)?;
    scene.node().wait_blocked_on(&["never.service"])?;
    scene
        .node()
        .host
        .sh("systemctl is-active bootc-rollout-guard.timer")
        .map(drop)
}

#[test]
fn removing_the_deb_in_verify_leaves_nothing_and_the_timer_never_reboots_the_node() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    hooks::install(&node, "after", "", "echo $BOOTC_ROLLOUT_HOOK >>/var/notes")?;
    hooks::configure(&node, "[hooks]\nafter_uncordon = ['after.service']")?;
    stick_in_verify(&scene)?;
    ensure!(
        node.object()?["metadata"]["labels"][names::NO_REMEDIATION] == "true",
        "the Node is not marked"
    );
    node.host.exec(&["sh", "-c", PRERM, "prerm", "upgrade"])?;
    node.host
        .sh("systemctl is-active bootc-rollout-guard.timer")?;

    mentions(
        &node.host.exec(&["sh", "-c", PRERM, "prerm", "remove"])?,
        &["Nothing is left"],
    )?;
    let uptime = || {
        anyhow::Ok(
            node.host
                .sh("cut -d. -f1 /proc/uptime")?
                .trim()
                .parse::<u32>()?,
        )
    };
    let timer_s_end = uptime()? + TIMER;
    host_is_clean(&node)?;
    node_has_no_mark(&node)?;
    same(
        (node.is_cordoned()?, scene.pool.holders()?),
        (false, Vec::new()),
    )?;
    same(hooks::notes(&node)?, ["after_uncordon"])?;
    same(cleanup(&node)?.0, Some(0))?;

    until("the time at which the timer would end", || {
        same(uptime()? > timer_s_end + 2, true)
    })?;
    node.booted(&["v1", "unsure"])?;
    scene.observer.confirm(&Rules::reboots(1))?;
    node.host.reboot()?;
    node.booted(&["v1", "unsure", "unsure"])?;
    node.wait_ready()?;
    host_is_clean(&node)?;
    scene.finish(Rules::reboots(1).outage(&node.name))
}

#[test]
fn removing_the_rpm_after_a_fallback_keeps_the_host_from_the_image_that_failed() -> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    // The agent of the old image does not come back to remove the new one.
    node.host.write(
        "/etc/systemd/system/bootc-rollout.service.d/gone.conf",
        "[Unit]\nConditionPathExists=!/var/agent-is-gone\n",
    )?;
    stick_in_verify(&scene)?;
    node.host.write("/var/agent-is-gone", "")?;
    node.host.reboot()?;
    same(&node.bootc_status()?["rollbackQueued"], &json!(true))?;

    let preun = SPEC
        .split_once("%preun\n")
        .and_then(|(_, rest)| rest.split("\n%").next())
        .context("no %preun")?;
    node.host.exec(&["sh", "-c", preun, "preun", "1"])?;
    node.host
        .sh("grep -q bootc_rollout_try /boot/grub2/grubenv")?;
    mentions(
        &node.host.exec(&["sh", "-c", preun, "preun", "0"])?,
        &["Nothing is left"],
    )?;
    host_is_clean(&node)?;
    node_has_no_mark(&node)?;
    node.host.reboot()?;
    node.booted(&["v1", "unsure", "v1", "v1"])?;
    node.wait_ready()?;
    // One outage for each reboot by hand.
    scene.finish(Rules::reboots(1).outage(&node.name).outage(&node.name))
}

#[test]
fn without_the_api_server_the_host_is_cleaned_and_without_the_manifests_the_node_but_for_a_person_s_cordon()
-> Result<()> {
    let mut scene = Scene::alone_with(1, &Options::nodes(0).resumable_watches())?;
    let node = scene.node();
    // The image enables the agent where `systemctl disable` does not reach.
    node.host
        .sh("ln -s ../bootc-rollout.service /usr/lib/systemd/system/multi-user.target.wants/")?;
    scene.workloads.block_drain(&node.name)?;
    node.patch(json!({"spec": {"unschedulable": true}}))?;
    scene.observe_from_here()?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    node.wait_blocked_on(&[GATE])?;
    same(node.report()?.phase, Phase::Draining)?;

    scene.lab.stop_api_server()?;
    node.break_bootc("status-fails", "")?;
    let (code, output) = cleanup(&node)?;
    mentions(
        &output,
        &[
            "stopped and masked",
            "done  timer",
            "LEFT  next boot",
            "Input/output error",
        ],
    )?;
    same(code, Some(1))?;
    node.mend_bootc("status-fails")?;
    let (code, output) = cleanup(&node)?;
    mentions(
        &output,
        &[
            "LEFT  Node and slot",
            "cannot reach the API server",
            "LEFT  state",
        ],
    )?;
    same(code, Some(1))?;

    scene.lab.start_api_server()?;
    scene.lab.kubectl(&[
        "delete",
        "rolebindings",
        "--all",
        "--namespace",
        names::NAMESPACE,
    ])?;
    let (code, output) = cleanup(&node)?;
    same(code, Some(1))?;
    node_has_no_mark(&node)?;
    assert!(node.is_cordoned()?);
    let command = output
        .split('`')
        .find(|part| part.starts_with("kubectl "))
        .context(output.clone())?;
    mentions(command, &[&scene.pool.slots()?[0].name, "finalizers"])?;

    scene.lab.kubectl(&[
        "apply",
        "--filename",
        &lab::checkout()?
            .join("config/cluster/agent-rbac.yaml")
            .to_string_lossy(),
    ])?;
    until("the slot's release", || {
        same(
            (cleanup(&node)?.0, scene.pool.holders()?),
            (Some(0), Vec::new()),
        )
    })?;
    host_is_clean(&node)?;
    node.wait_ready()?;
    node.booted(&["v1"])?;
    scene.finish(Rules::untouched().outage(&node.name))
}
