//! The agent's connection to the API server: when it breaks, when its certificate changes, and when it is idle.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use e2e::workload::GATE;
use e2e::{Node, POOLS, Rules, Scene, mentions, same, stays, until};
use rollout_api::Phase;
use serde_json::json;

use crate::reboot::INHIBIT;

#[test]
fn a_connection_that_drops_packets_meets_a_deadline_and_cached_data_reboots_nothing() -> Result<()>
{
    let scene = Scene::shared(1)?;
    let node = scene.node();
    node.host.sh(INHIBIT)?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    scene.pool.wait_free_slots(1)?;
    node.wait_blocked_on(&["inhibitor"])?;

    // All that the agent knows says "go", and only the pause that it cannot see says "stop".
    node.host.cut_network()?;
    scene.pool.pause(true)?;
    node.host.sh("systemctl stop backup")?;
    until("the agent's deadline", || {
        mentions(&node.agent_journal()?, &["did not answer in time"])
    })?;

    node.host.heal_network()?;
    node.wait_blocked_on(&["resumed"])?;
    node.booted(&["v1"])?;
    scene.finish(Rules::untouched().outage(&node.name))
}

#[test]
fn a_watch_that_ends_in_410_is_followed_by_a_fresh_read() -> Result<()> {
    let scene = Scene::alone(1)?;
    let node = scene.node();
    let signal = |name| {
        node.host.exec(&[
            "systemctl",
            "kill",
            "--signal",
            name,
            "bootc-rollout.service",
        ])
    };
    // This shows that the agent's watch of the pools is open.
    scene.pool.roll_to(&scene.lab.first_image()?)?;
    scene.pool.wait_updated(1)?;
    let mut witness = scene
        .lab
        .kubectl_spawn(&["get", "--raw", &format!("{POOLS}?watch=true")])?;
    until("another watch to open", || {
        same(witness.lines().is_empty(), false)
    })?;

    // When a CRD changes, the API server ends its watches and starts its cache anew. An agent that sleeps through that
    // then renews its watch from a version that the cache no longer has.
    signal("STOP")?;
    let short_name = r#"{"spec": {"names": {"shortNames": ["renamed"]}}}"#;
    scene.lab.kubectl(&[
        "patch",
        "crd",
        "rolloutpools.bootc-rollout.dev",
        "--patch",
        short_name,
    ])?;
    until("the watches to end", || {
        same(witness.status()?.is_some(), true)
    })?;
    until("the new cache", || {
        scene.lab.kubectl(&[
            "get",
            "--raw",
            &format!("{POOLS}?watch=true&timeoutSeconds=1"),
        ])
    })?;
    signal("CONT")?;
    until("the agent to meet the 410", || {
        mentions(&node.agent_journal()?, &["too old resource version"])
    })?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    scene.finish_updated(Rules::reboots(1))
}

#[test]
fn a_holder_goes_on_when_its_certificate_is_replaced_and_the_old_one_expires() -> Result<()> {
    const LIFETIME: Duration = Duration::from_secs(12);
    let scene = Scene::shared(1)?;
    let node = scene.node();
    scene.workloads.block_drain(&node.name)?;
    scene.pool.roll_to(&scene.image("v2")?)?;
    node.wait_blocked_on(&[GATE])?;

    node.host.replace_certificate(LIFETIME)?;
    let expiry = Instant::now() + LIFETIME + Duration::from_secs(1);
    node.agent("restart")?;
    until("the agent to use the short-lived certificate", || {
        ensure!(
            node.agent_property("StatusText")?.contains(GATE) || Instant::now() > expiry,
            "it has not yet"
        );
        Ok(())
    })?;
    node.host.replace_certificate(Duration::from_secs(86400))?;
    thread::sleep(expiry.saturating_duration_since(Instant::now()));

    assert_eq!(scene.pool.holders()?, [node.name.as_str()]);
    scene.workloads.allow_drain()?;
    scene.pool.wait_updated(1)?;
    let history = scene.observer.history(&node.name)?;
    assert_eq!(
        history
            .windows(2)
            .filter(|pair| !pair[0].cordoned && pair[1].cordoned)
            .count(),
        1
    );
    scene.finish(Rules::reboots(1))
}

/// The agent's connections, each with the bytes that it has sent, and the clock ticks that the agent has run for.
fn activity(node: &Node) -> Result<(Vec<String>, u64)> {
    let pid = node.agent_property("MainPID")?;
    let sockets = node
        .host
        .sh("ss --tcp --info --processes --numeric --oneline")?;
    let own = sockets
        .lines()
        .filter(|line| line.contains(&format!("pid={pid},")));
    let sent = own.filter_map(|line| {
        line.split_whitespace()
            .find(|word| word.starts_with("bytes_sent:"))
    });
    let mut sent: Vec<String> = sent.map(Into::into).collect();
    sent.sort();
    let stat = node.host.exec(&["cat", &format!("/proc/{pid}/stat")])?;
    let ticks = stat
        .split_whitespace()
        .skip(13)
        .take(2)
        .map(str::parse::<u64>)
        .sum::<Result<u64, _>>();
    Ok((sent, ticks.context("reading the agent's CPU time")?))
}

fn is_idle(node: &Node) -> Result<()> {
    let mut before = activity(node)?;
    // The report that the test waited for is followed by its Events and a first watch, which a busy machine delays.
    until("the agent to settle", || {
        thread::sleep(Duration::from_secs(4));
        same(
            std::mem::replace(&mut before, activity(node)?),
            before.clone(),
        )
    })?;
    ensure!(!before.0.is_empty(), "the agent has no connection");
    stays("the agent sends nothing and uses no CPU", || {
        let (sent, ticks) = activity(node)?;
        ensure!(
            ticks <= before.1 + 2,
            "it has run for {} ticks",
            ticks - before.1
        );
        same(&sent, &before.0)
    })
}

#[test]
fn an_agent_that_is_up_to_date_or_waiting_makes_no_request_and_uses_no_cpu() -> Result<()> {
    let scene = Scene::alone(1)?;
    let node = scene.node();
    scene.pool.roll_to(&scene.lab.first_image()?)?;
    scene.pool.wait_updated(1)?;
    is_idle(&node)?;

    scene.pool.roll_with(
        &scene.image("v2")?,
        json!({"rollout": {"maxUnavailable": 0}}),
    )?;
    assert_eq!(node.wait_blocked_on(&["a free slot"])?.phase, Phase::Staged);
    is_idle(&node)?;
    scene.finish(Rules::untouched())
}
