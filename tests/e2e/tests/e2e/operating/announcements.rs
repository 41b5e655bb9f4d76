//! Events on the pool, and the webhook.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use anyhow::{Context, Result};
use e2e::{FakeNode, Rules, Scene, items, mentions, same, text, until};
use lab::Run;
use rollout_api::Phase;
use serde_json::{Value, json};

use super::{MARKUP, Member, plugin};

const SECRET: &str = "s3cr3t-path";

/// Waits for the next post, and leaves it unanswered.
fn next_post(listener: &TcpListener) -> Result<(TcpStream, Value)> {
    let (stream, _) = until("a call of the webhook", || Ok(listener.accept()?))?;
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> = (&mut reader)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    mentions(
        &head.join("\n"),
        &[&format!("POST /{SECRET} "), "application/json"],
    )?;
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: "))
        .context("it has no length")?;
    let body = serde_json::from_reader(reader.take(length.parse()?))?;
    Ok((stream, body))
}

fn answer(listener: &TcpListener, code: u16) -> Result<Value> {
    let (mut stream, body) = next_post(listener)?;
    write!(
        stream,
        "HTTP/1.1 {code} Test\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    )?;
    Ok(body)
}

#[test]
fn a_rollout_is_told_in_events_and_to_a_webhook_that_delays_nothing() -> Result<()> {
    let scene = Scene::alone(0)?;
    let listener = scene
        .lab
        .with_network(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
    listener.set_nonblocking(true)?;
    scene.pool.wait_updated(0)?;
    scene.lab.coordinator().stop()?;
    // In place of waiting for the Lease to run out.
    scene.api.delete(
        "/apis/coordination.k8s.io/v1/namespaces/bootc-rollout-system/leases",
        "coordinator",
    )?;
    let mut command = scene
        .lab
        .command(scene.lab.binary("bootc-rollout-coordinator"))?;
    command.env(
        "BOOTC_ROLLOUT_WEBHOOK_URL",
        format!("http://{}/{SECRET}", listener.local_addr()?),
    );
    let coordinator = command
        .env("KUBECONFIG", scene.lab.path("kubeconfig/coordinator"))
        .background()?;
    let node = Member::join(&scene, "n0", Some(Phase::UpToDate))?;
    node.amend(&scene, json!({"revision": "none"}))?;
    scene.pool.wait_updated(1)?;

    scene.pool.roll_with(
        &FakeNode::image('a'),
        json!({"rollout": {"failureThreshold": 1}}),
    )?;
    let (unanswered, started) = next_post(&listener)?;
    assert_eq!(
        (text(&started["event"]), text(&started["pool"])),
        ("RolloutStarted", scene.pool.name.as_str())
    );
    plugin(&scene, &["pause", &scene.pool.name])?;
    scene.pool.wait_state("Paused")?;
    plugin(&scene, &["resume", &scene.pool.name])?;
    scene.pool.wait_state("RolloutInProgress")?;
    node.try_and_fail()?;
    scene.pool.wait_state("RolloutHalted")?;
    drop(unanswered);
    assert_eq!(answer(&listener, 200)?, started);
    // On a busy machine, more than one try may have timed out by now.
    let next = std::iter::repeat_with(|| answer(&listener, 200))
        .find(|post| !post.as_ref().is_ok_and(|body| *body == started));
    let halted = next.context("no post follows")??;
    assert_eq!(halted["event"], "RolloutHalted");
    mentions(text(&halted["message"]), &["Stopped: ", &node.name])?;
    mentions(
        text(&halted["text"]),
        &["has stopped", "bootc-rollout status"],
    )?;

    node.amend(
        &scene,
        json!({"phase": "RolledBack", "fault": {"message": MARKUP}}),
    )?;
    let rollback = answer(&listener, 503)?;
    assert_eq!(answer(&listener, 200)?, rollback);
    assert_eq!(
        rollback["text"],
        format!(
            "Pool {}: NodeRolledBack on {} (sha256:aaaaaaaaaaaa)",
            scene.pool.name, node.name
        )
    );
    mentions(text(&rollback["message"]), &["<b>bold</b>"])?;
    node.succeed()?;
    assert_eq!(answer(&listener, 200)?["event"], "RolloutCompleted");

    let expected = [
        "RolloutStarted",
        "Paused",
        "Resumed",
        "RolloutHalted",
        "NodeRolledBack",
        "HaltEnded",
        "RolloutCompleted",
    ];
    until("the pool's Events", || {
        let events = scene.api.list("/api/v1/namespaces/default/events", "")?;
        let ours = items(&events["items"])
            .filter(|event| event["involvedObject"]["kind"] == "RolloutPool");
        same(
            Vec::from_iter(
                ours.map(|event| text(&event["reason"]))
                    .filter(|reason| expected.contains(reason)),
            ),
            expected,
        )
    })?;
    mentions(
        &scene
            .lab
            .kubectl(&["describe", "rolloutpool", &scene.pool.name])?,
        &["RolloutCompleted"],
    )?;
    let log = coordinator.lines().join("\n");
    assert!(
        log.contains("to the webhook") && !log.contains(SECRET),
        "{log}"
    );
    scene.finish(Rules::untouched())
}
