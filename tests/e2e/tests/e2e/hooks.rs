//! The host's own units at the points of a cycle.

use anyhow::Result;
use e2e::workload::GATE;
use e2e::{Node, Rules, Scene, mentions, same, until};
use rollout_api::Reason;

/// Installs a service that runs `script` with the cycle's environment. `more` goes into its `[Service]`.
pub fn install(node: &Node, name: &str, more: &str, script: &str) -> Result<()> {
    node.host.write(&format!("/etc/lab/{name}.sh"), script)?;
    let service = "[Service]\nType=oneshot\nEnvironmentFile=/run/bootc-rollout/cycle.env";
    let unit = format!("{service}\nExecStart=sh -e /etc/lab/{name}.sh\n{more}\n");
    node.host
        .write(&format!("/etc/systemd/system/{name}.service"), &unit)
}

pub fn configure(node: &Node, toml: &str) -> Result<()> {
    node.host
        .write("/etc/bootc-rollout/agent.d/test.toml", toml)?;
    node.agent("restart").map(drop)
}

/// What the units have written to `/var/notes`.
pub fn notes(node: &Node) -> Result<Vec<String>> {
    Ok(std::fs::read_to_string(node.host.var().join("notes"))?
        .lines()
        .map(Into::into)
        .collect())
}

#[test]
fn hooks_run_in_order_and_once_through_a_restart_by_systemd_and_a_killed_agent() -> Result<()> {
    let scene = Scene::shared(1)?;
    let (node, pool, image) = (scene.node(), &scene.pool, scene.image("v2")?);
    let values = [
        "HOOK",
        "NODE",
        "POOL",
        "BOOTED_IMAGE",
        "TARGET_IMAGE",
        "PREVIOUS_IMAGE",
        "OPERATION",
    ];
    let values = values
        .map(|name| format!("${{BOOTC_ROLLOUT_{name}?}}"))
        .join(",");
    install(
        &node,
        "note",
        "RemainAfterExit=yes",
        &format!("echo {values} >>/var/notes"),
    )?;
    install(
        &node,
        "flaky",
        "Restart=on-failure\nRestartSec=1",
        "echo flaky >>/var/notes; ! mkdir /run/tried",
    )?;
    install(
        &node,
        "slow",
        "",
        "echo slow >>/var/notes; until test -e /run/go; do sleep 0.1; done",
    )?;
    install(
        &node,
        "elsewhere",
        "[Unit]\nConditionPathExists=/nowhere",
        "false",
    )?;

    configure(
        &node,
        "[hooks]\nbefore_drain = ['absent.service']\nafter_uncordon = ['note.service']",
    )?;
    scene.workloads.block_drain(&node.name)?;
    pool.roll_to(&image)?;
    mentions(
        &node.wait_fault(Reason::HookFailed)?,
        &["before_drain", "absent.service", "does not exist"],
    )?;
    until("the abort", || {
        same(
            (
                node.is_cordoned()?,
                pool.holders()?.len(),
                notes(&node)?.len(),
            ),
            (false, 0, 1),
        )
    })?;
    mentions(&notes(&node)?[0], &["after_uncordon"])?;

    configure(
        &node,
        "[hooks]
         before_drain = ['flaky.service', 'elsewhere.service', 'note.service']
         before_reboot = ['slow.service', 'note.service']
         health = ['note.service']
         after_uncordon = ['note.service']",
    )?;
    pool.retry()?;
    node.wait_blocked_on(&[GATE])?;
    assert_eq!(notes(&node)?.len(), 4);
    scene.workloads.allow_drain()?;
    node.wait_blocked_on(&["before_reboot", "slow.service"])?;
    same(
        node.host
            .sh("systemctl show --value -p TimeoutStartUSec bootc-rollout-hook.service")?
            .trim(),
        "infinity",
    )?;
    node.host.sh("systemctl kill --signal=KILL bootc-rollout")?;
    until("the agent to be back", || {
        same(node.agent_property("NRestarts")?, "1")
    })?;
    node.wait_status_line(&["slow.service"])?;
    node.host.sh("touch /run/go")?;
    pool.wait_updated(1)?;

    let (who, old) = (
        format!("{},{}", node.name, pool.name),
        format!("{}:v1", lab::REPOSITORY),
    );
    let before = |point: &str| format!("{point},{who},{old},{image},,");
    let after = |point: &str| format!("{point},{who},{image},{image},{old},");
    let [flaky, slow] = ["flaky", "slow"].map(String::from);
    let drain = [
        flaky.clone(),
        flaky,
        before("before_drain"),
        slow,
        before("before_reboot"),
    ];
    assert_eq!(
        notes(&node)?[1..],
        [&drain[..], &[after("health"), after("after_uncordon")]].concat()
    );
    scene.finish(Rules::reboots(1))
}
