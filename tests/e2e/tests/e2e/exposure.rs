//! What the coordinator's port gives to whom, and what it withstands.

use std::fs;
use std::io::{ErrorKind, Read};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use e2e::{FakeNode, NODES, POOLS, Rules, Scene, mentions, same, text, until};
use lab::Run;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rollout_api::{Phase, Reason, names};
use serde_json::{Value, json};

/// The lab's coordinator under the address that stands for its pod's, and the second replica.
const POD: &str = "10.77.0.1:8080";
const OPENED_POD: &str = "10.77.0.1:8081";
const PAGE: [&str; 4] = ["/", "/page.js", "/api/pools", "/api/timeline"];

#[test]
fn the_page_answers_only_on_loopback_unless_it_is_opened_and_metrics_and_probes_answer_anywhere()
-> Result<()> {
    let scene = Scene::alone(0)?;
    let under_name = |name: &str, url: &str| {
        let mut curl = scene.lab.command("curl")?;
        curl.args([
            "--silent",
            "--write-out",
            "%{http_code}",
            "--header",
            &format!("Host: {name}"),
            url,
        ])
        .run()
    };
    for path in PAGE {
        for loopback in ["localhost:8080", "127.0.0.1:8080", "[::1]:8080"] {
            scene.lab.http_get(&format!("http://{loopback}{path}"))?;
        }
        mentions(
            &under_name("localhost", &format!("http://{POD}{path}"))?,
            &["port-forward", "--open-page", "403"],
        )?;
        mentions(
            &under_name("site.example", &format!("http://127.0.0.1:8080{path}"))?,
            &["name localhost", "403"],
        )?;
    }
    for path in ["/metrics", "/healthz", "/readyz"] {
        scene.lab.http_get(&format!("http://{POD}{path}"))?;
    }

    let opened = scene.lab.second_coordinator();
    opened.start_with(&["--open-page"])?;
    opened.wait_ready()?;
    mentions(
        &under_name(
            "rollouts.example",
            &format!("http://{OPENED_POD}/api/pools"),
        )?,
        &[&scene.pool.name],
    )?;
    scene.finish(Rules::untouched())
}

#[test]
fn journal_lines_in_a_report_reach_neither_the_page_nor_the_status_nor_an_event() -> Result<()> {
    let scene = Scene::shared(0)?;
    let pool = &scene.pool;
    pool.roll_with(
        &FakeNode::image('a'),
        json!({"rollout": {"failureThreshold": 1}}),
    )?;
    let node = FakeNode::join(&scene.api, pool, "n0")?;
    node.report(Phase::Staged, None)?;
    let object = scene.api.get(NODES, &node.name)?;
    let mut report: Value =
        serde_json::from_str(text(&object["metadata"]["annotations"][names::REPORT]))?;
    // As the released agent writes them.
    let message =
        "it did not come up, and the boot loader went back; its journal has: token=hunter2";
    report["phase"] = json!(Phase::RolledBack);
    report["failed"] = json!([report["revision"]]);
    report["fault"] = json!({"reason": Reason::BootFailed, "message": message});
    report["lastFailure"] = json!({
        "revision": report["revision"], "at": "2026-01-01T00:00:00Z", "fault": report["fault"],
        "units": ["app.service"], "log": ["app.service: token=hunter2"],
    });
    scene.api.patch(
        NODES,
        &node.name,
        &json!({"metadata": {"annotations": {names::REPORT: report.to_string()}}}),
    )?;

    let of_pool = format!("--field-selector=involvedObject.name={}", pool.name);
    let places: [&dyn Fn() -> Result<String>; 4] = [
        &|| scene.lab.coordinator().get("/api/pools"),
        &|| {
            scene
                .lab
                .kubectl(&["bootc-rollout", "status", &pool.name, "--output=json"])
        },
        &|| Ok(scene.api.get(POOLS, &pool.name)?.to_string()),
        &|| {
            scene
                .lab
                .kubectl(&["get", "events", &of_pool, "--output=json"])
        },
    ];
    for place in places {
        let shown = until("the fault to be shown", || {
            let shown = place()?;
            mentions(&shown, &["it did not come up"])?;
            Ok(shown)
        })?;
        ensure!(!shown.contains("hunter2"), "the journal is in {shown}");
    }
    scene.finish(Rules::untouched())
}

#[test]
fn two_thousand_idle_connections_stop_neither_the_probes_nor_the_rollout_and_are_closed()
-> Result<()> {
    let scene = Scene::alone(0)?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let pid = scene
        .lab
        .coordinator()
        .pid()
        .context("the coordinator is not running")?;
    scene
        .lab
        .command("prlimit")?
        .args([&format!("--pid={pid}"), "--nofile=1024"])
        .run()?;

    let idle: Vec<TcpStream> = scene
        .lab
        .with_network(|| (0..2000).map(|_| Ok(TcpStream::connect(POD)?)).collect())?;
    // The shipped probe has five seconds.
    scene
        .lab
        .command("curl")?
        .args([
            "--fail",
            "--silent",
            "--max-time",
            "5",
            &format!("http://{POD}/healthz"),
        ])
        .run()?;
    let files = fs::read_dir(format!("/proc/{pid}/fd"))?.count();
    ensure!(files < 512, "the coordinator has {files} open files");
    scene.pool.roll_to(&FakeNode::image('a'))?;
    scene.pool.wait_free_slots(1)?;

    for mut connection in idle {
        connection.set_nonblocking(true)?;
        until("the coordinator to close it", || {
            match connection.read(&mut [0]) {
                Err(error) if error.kind() == ErrorKind::ConnectionReset => Ok(()),
                read => same(read?, 0),
            }
        })?;
    }
    scene.finish(Rules::untouched())
}
