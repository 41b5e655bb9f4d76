//! A failed unit's journal, which stays on its host.

use anyhow::Result;
use e2e::{Rules, Scene, mentions, same, text, until};
use lab::Entry;
use rollout_api::Phase;
use rollout_api::report::{LOG_DIRECTORY, LOG_FILE};
use serde_json::{Value, json};

const TOKEN: &str = "token=k10f3a9c7e1d";
const RECORD: &str = "/var/lib/bootc-rollout/state.json";

fn fail_on(scene: &Scene, tag: &str, more: &[Entry]) -> Result<()> {
    let unit = format!("[Service]\nExecStart=\nExecStart=sh -c 'echo {TOKEN}; sleep 1; exit 7'\n");
    let broken = [Entry::file(
        "usr/lib/systemd/system/kubelet.service.d/broken.conf",
        unit,
    )];
    let node = scene.node();
    scene
        .pool
        .roll_to(&scene.lab.image(tag, &[&broken, more].concat())?)?;
    node.wait_phase(Phase::Verifying)?;
    until("the kubelet to fail", || {
        mentions(
            &node.host.sh("journalctl -b -u kubelet")?,
            &[TOKEN, "status=7"],
        )
    })?;
    scene.pool.lose_patience()?;
    node.wait_phase(Phase::RolledBack)?;
    node.wait_ready()
}

/// Returns the name of a user who may read all that the plugin lists, and not `nodes/proxy`.
fn viewer(scene: &Scene) -> Result<String> {
    let name = format!("{}-viewer", scene.pool.name);
    let resources = "--resource=nodes,leases.coordination.k8s.io,rolloutpools.bootc-rollout.dev";
    scene.lab.kubectl(&[
        "create",
        "clusterrole",
        &name,
        "--verb=get,list,watch",
        resources,
    ])?;
    scene.lab.kubectl(&[
        "create",
        "clusterrolebinding",
        &name,
        "--clusterrole",
        &name,
        "--user",
        &name,
    ])?;
    Ok(name)
}

#[test]
fn a_token_that_a_failed_unit_prints_is_in_no_object_and_explain_reads_it_with_its_user_s_rights()
-> Result<()> {
    let scene = Scene::shared(1)?;
    let node = scene.node();
    let explain = |flags: &[&str]| {
        scene
            .lab
            .kubectl(&[&["bootc-rollout", "explain", &node.name], flags].concat())
    };
    let explain_json = |flags: &[&str]| -> Result<Value> {
        Ok(serde_json::from_str(&explain(
            &[flags, &["--output=json"]].concat(),
        )?)?)
    };
    let line = format!("kubelet.service: {TOKEN}");
    fail_on(&scene, "leaky", &[])?;

    until("the log", || {
        mentions(
            &explain(&[])?,
            &["It failed on leaky", "HealthCheckFailed", &line, "Way out"],
        )
    })?;
    mentions(
        &explain_json(&[])?["node"]["lastFailure"]["log"].to_string(),
        &[&line],
    )?;
    mentions(
        &node.report()?.fault.unwrap().message,
        &["failed units: kubelet.service (exit code 7)"],
    )?;
    let status = until("the status", || {
        let status = scene
            .lab
            .kubectl(&["bootc-rollout", "status", &scene.pool.name])?;
        mentions(
            &status,
            &["kubelet.service", &format!("explain {}`", node.name)],
        )
        .map(|()| status)
    })?;
    let elsewhere = [
        status,
        scene.lab.coordinator().get("/api/pools")?,
        node.host.exec(&["cat", RECORD])?,
    ];
    same(elsewhere.concat().find(TOKEN), None)?;
    scene.kept_from_the_cluster(&[TOKEN])?;
    same(
        node.host
            .exec(&["stat", "--format=%a %U", LOG_DIRECTORY, LOG_FILE])?,
        "700 root\n600 root\n",
    )?;

    let as_viewer = format!("--as={}", viewer(&scene)?);
    let told = until("the viewer's rights", || explain(&[&as_viewer]))?;
    mentions(&told, &["kubelet.service", LOG_FILE, "nodes/proxy"])?;
    same(told.find(TOKEN), None)?;
    same(
        &explain_json(&[&as_viewer])?["node"]["lastFailure"]["log"],
        &json!([]),
    )?;

    // The last release kept the lines in its record and its report.
    node.agent("stop")?;
    let mut record: Value = serde_json::from_str(&node.host.exec(&["cat", RECORD])?)?;
    record["lastFailure"]["log"] = json!([line]);
    node.host.write(RECORD, &record.to_string())?;
    node.host.exec(&["rm", LOG_FILE])?;
    let mut report = json!(node.report()?);
    report["lastFailure"]["log"] = json!([line]);
    node.annotate(rollout_api::names::REPORT, Some(&report.to_string()))?;
    mentions(&explain(&[])?, &[&line])?;
    node.agent("start")?;
    until("the report to lose them", || {
        scene.kept_from_the_cluster(&[TOKEN])
    })?;
    mentions(&explain(&[])?, &[&line])?;

    node.host.sh("echo 'enableSystemLogHandler: false' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet")?;
    until("the kubelet's refusal", || {
        mentions(
            text(&explain_json(&[])?["logNote"]),
            &[LOG_FILE, "does not serve"],
        )
    })?;

    fail_on(
        &scene,
        "quiet",
        &[Entry::file(
            "usr/lib/bootc-rollout/agent.d/quiet.toml",
            "report_logs = false",
        )],
    )?;
    same(
        node.report()?
            .last_failure
            .and_then(|failure| failure.image_version),
        Some("quiet".into()),
    )?;
    same(node.host.exec(&["ls", LOG_DIRECTORY])?, "")?;
    scene.kept_from_the_cluster(&[TOKEN])?;
    scene.pool.roll_to(&scene.lab.first_image()?)?;
    scene.finish_updated(Rules::reboots(4))
}
