//! What a person sees on a host: `status`, `doctor`, the status line and the journal, and the Node's Events.

use anyhow::Result;
use e2e::{Node, Rules, Scene, items, mentions, same, text, until};
use lab::Systemd;
use serde_json::{Value, json};

use crate::hooks::configure;

/// The exit code and the output of `bootc-rollout ARGUMENTS`.
fn run(node: &Node, arguments: &[&str]) -> Result<(i32, String)> {
    let output = node
        .host
        .command()?
        .arg("bootc-rollout")
        .args(arguments)
        .output()?;
    Ok((
        output.status.code().unwrap_or(-1),
        String::from_utf8([output.stdout, output.stderr].concat())?,
    ))
}

fn status(node: &Node) -> Result<Value> {
    Ok(serde_json::from_str(&run(node, &["status", "--json"])?.1)?)
}

/// Each finding comes with its fix.
pub fn doctor_finds(node: &Node, findings: &[(&str, &str)]) -> Result<()> {
    until("the doctor's findings", || {
        let (code, output) = run(node, &["doctor"])?;
        let lines: Vec<&str> = output.lines().collect();
        for (start, part) in findings {
            let is_it = |it: &[&str]| {
                it[0].starts_with(start) && it[0].contains(part) && it[1].contains("Fix: ")
            };
            anyhow::ensure!(
                lines.windows(2).any(is_it),
                "{start} … {part} is missing from:\n{output}"
            );
        }
        same(code, 1)
    })
}

#[test]
fn a_cycle_shows_in_the_status_line_the_journal_and_the_events() -> Result<()> {
    let scene = Scene::under(Systemd::V257)?;
    let (node, image) = (scene.node(), scene.image("v2")?);
    node.break_bootc("slow-pull", "")?;
    scene
        .pool
        .roll_with(&image, json!({"rollout": {"paused": true}}))?;
    node.wait_status_line(&["Staging", "50% of 1 MiB"])?;
    assert_eq!(status(&node)?["download"], "50% of 1 MiB");
    node.mend_bootc("slow-pull")?;
    node.wait_blocked_on(&["resumed"])?;
    until("the staged image to show", || {
        let (code, table) = run(&node, &["status"])?;
        mentions(
            &table,
            &[
                "Phase: Staged",
                &format!("Staged: {image} (locked)"),
                &scene.pool.name,
                &node.name,
            ],
        )?;
        same((code, table.find("Download")), (0, None))
    })?;
    // As a kubelet's graceful shutdown does. No reboot waits for an Event, and a lab host is down in a moment.
    node.host.sh(
        "systemd-run systemd-inhibit --what=shutdown --mode=delay --why=lingering sleep infinity",
    )?;
    until("the inhibitor", || {
        mentions(&node.host.sh("systemd-inhibit --list")?, &["lingering"])
    })?;
    scene.pool.pause(false)?;
    scene.pool.wait_updated(1)?;

    for (id, reason) in [
        ("7c1e0b5a9d3f4e2b8a6c41d0f5e39b71", "Staging"),
        ("e2a94f6c0b8d47a1b3c5d7e9f1024a63", "Staged"),
        ("3b8d2f71c6a04e59a7d1e0c4b9f2685d", "Draining"),
        ("91f4c7a2e5b34d08b6e3a1c8d7052f4e", "Rebooting"),
        ("5d0a6e3b8f2c4971a4b7c9e1d3f6082a", "Verifying"),
        ("c84b1d9e7a054f36b2d8e6a0c1f7493b", "Updated"),
    ] {
        until(&format!("one journal entry for {reason}"), || {
            let entry: Value = serde_json::from_str(
                &node
                    .host
                    .sh(&format!("journalctl -o json MESSAGE_ID={id}"))?,
            )?;
            same(
                [text(&entry["REASON"]), text(&entry["POOL"])],
                [reason, &scene.pool.name],
            )
        })?;
    }
    until("the Events", || {
        let described = scene.lab.kubectl(&["describe", "node", &node.name])?;
        let ours = described
            .lines()
            .filter(|line| line.contains("Normal") && line.contains(" bootc-rollout "));
        let ours = ours.collect::<Vec<_>>().join("\n");
        mentions(
            &ours,
            &[
                "Staging",
                "Staged",
                "Draining",
                "Rebooting",
                "Verifying",
                "Updated",
            ],
        )
    })?;
    scene.finish(Rules::reboots(1))
}

#[test]
fn doctor_names_each_kind_of_trouble_and_status_needs_neither_cluster_nor_agent() -> Result<()> {
    let scene = Scene::alone_with(1, &lab::Options::nodes(0).resumable_watches())?;
    let node = scene.node();
    let (code, output) = run(&node, &["doctor"])?;
    mentions(
        &output,
        &[
            "Problems: 0. Warnings: 0.",
            "bootc 1.16.9",
            &node.name,
            &scene.pool.name,
        ],
    )?;
    assert_eq!(code, 0);

    scene
        .workloads
        .controller("DaemonSet", "kured", 1, json!({}))?;
    let roles = "/apis/rbac.authorization.k8s.io/v1/namespaces/bootc-rollout/roles";
    let rules = scene.api.get(roles, "agent")?["rules"].take();
    let fewer: Vec<_> = items(&rules)
        .filter(|rule| rule["resources"] != json!(["secrets"]))
        .collect();
    scene.api.patch(roles, "agent", &json!({"rules": fewer}))?;
    configure(&node, "[hooks]\nhealth = ['absent.service']")?;
    node.host.sh("systemd-run --unit=zincati sleep infinity; systemctl start bootc-fetch-apply-updates.timer")?;
    node.break_bootc("status-fails", "")?;
    node.host.sh(
        "mount -t tmpfs -o size=2M boot /boot; mkdir -p /usr/lib/modules/1; truncate -s 9M /usr/lib/modules/1/vmlinuz",
    )?;
    doctor_finds(
        &node,
        &[
            ("FAIL  config", "absent.service"),
            ("FAIL  rights", "may not get secrets"),
            ("FAIL  bootc", "Input/output error"),
            ("FAIL  rivals", "kured"),
            ("FAIL  rivals", "zincati.service"),
            (
                "warn  /boot",
                "2 MiB are free, and an image with a new kernel or initramfs needs about 9 MiB",
            ),
            ("warn  rivals", "bootc-fetch-apply-updates.timer"),
        ],
    )?;
    node.mend_bootc("status-fails")?;
    node.host
        .write("/run/bootc-rollout/agent.toml", "\nkubeconfig = '/absent'")?;
    doctor_finds(&node, &[("FAIL  identity", "/absent")])?;
    node.host
        .write("/run/bootc-rollout/agent.toml", "\nkubconfig = '/absent'")?;
    doctor_finds(&node, &[("FAIL  config", "agent.toml:2: kubconfig")])?;
    node.host.sh("rm /run/bootc-rollout/agent.toml")?;

    scene.lab.stop_api_server()?;
    until("the status to name the API server", || {
        let status = status(&node)?;
        same(text(&status["pool"]), &scene.pool.name)?;
        mentions(
            text(&status["clusterError"]),
            &["cannot reach the API server"],
        )?;
        mentions(text(&status["booted"]), &[lab::REPOSITORY])?;
        same(&status["running"], &json!(true))
    })?;
    node.agent("stop")?;
    let (code, table) = run(&node, &["status"])?;
    mentions(&table, &["The agent is not running", "Booted"])?;
    assert_eq!((code, &status(&node)?["running"]), (3, &json!(false)));
    doctor_finds(
        &node,
        &[
            ("FAIL  agent", "not running"),
            ("FAIL  API server", "cannot reach"),
        ],
    )?;
    scene.lab.start_api_server()?;
    node.booted(&["v1"])?;
    scene.finish(Rules::untouched().outage(&node.name))
}
