//! What the verdict costs a good image: the time of a rollout with the default probation, over that with none.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::{Pool, same, until};
use lab::Options;
use serde_json::{Value, json};

use crate::apps::{self, Apps};
use crate::fleet::{Fleet, image};
use crate::measure::rounded;

const PODS_PER_NODE: usize = 6;

#[derive(clap::Args)]
pub struct Run {
    #[arg(long, default_value_t = 100)]
    nodes: usize,
    /// The seconds that a reboot takes
    #[arg(long, default_value_t = 5)]
    reboot: u64,
    /// The seconds that a pod takes to become Ready
    #[arg(long, default_value_t = 3)]
    start: u64,
    /// The pool's maxUnavailable
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    slots: u32,
}

pub fn run(run: &Run) -> Result<Value> {
    ensure!(run.nodes >= 4, "the pods need at least 4 nodes");
    let reboot = Duration::from_secs(run.reboot);
    let fleet = Fleet::start("bench-probation", Options::nodes(0), run.nodes, reboot)?;
    let apps = Apps::create(&fleet, Duration::from_secs(run.start))?;
    let replicas = run.nodes * PODS_PER_NODE / apps::COUNT;
    let spec = json!({"rollout": {"maxUnavailable": run.slots}});
    let pool = fleet.create_pool(&image('1')?.0, &spec)?;
    pool.wait_updated(run.nodes)?;

    // In this order, no probation is left from the first rollout when the second begins.
    apps.spread(replicas)?;
    let without = seconds_to_roll(&fleet, &pool, run.slots, '2', json!("0s"))?;
    apps.spread(replicas)?;
    let with = seconds_to_roll(&fleet, &pool, run.slots, '3', Value::Null)?;

    until("every workload to have been seen working", || {
        let verdict = pool.status()?.verdict.context("there is no verdict")?;
        same(usize::try_from(verdict.workloads_seen)?, apps::COUNT)?;
        same(verdict.doubts, [])
    })?;
    let faults = fleet.monitor.ledger().faults.clone();
    ensure!(faults.is_empty(), "there were faults: {faults:?}");
    let good = fleet.count(|host| host.reboots == 2);
    ensure!(
        good == run.nodes,
        "only {good} of {} hosts rebooted just once for each image",
        run.nodes
    );
    fleet.tap.heard().print_warnings();
    println!("A rollout took {with:.1} s with the default probation, and {without:.1} s with none");
    Ok(json!({
        "nodes": run.nodes,
        "pods": replicas * apps::COUNT,
        "max_unavailable": run.slots,
        "reboot_s": run.reboot,
        "start_s": run.start,
        "rollout_s": rounded(with),
        "rollout_without_probation_s": rounded(without),
        "ratio_to_no_probation": rounded(with / without),
    }))
}

/// From the first take to the last release. A `probation` of null is the default.
fn seconds_to_roll(
    fleet: &Fleet,
    pool: &Pool,
    slots: u32,
    digit: char,
    probation: Value,
) -> Result<f64> {
    eprintln!("bench: rolling out with probation {probation}");
    let (reference, target) = image(digit)?;
    fleet.monitor.ledger().turns.clear();
    pool.roll_with(&reference, json!({"rollout": {"probation": probation}}))?;
    fleet.wait_for_rollout(&target)?;
    let ledger = fleet.monitor.ledger();
    let span = ledger.span().context("no slot was taken and released")?;
    let whole = span.end - span.start;
    let (mut draining, mut committed) = (Duration::ZERO, Duration::ZERO);
    for turn in ledger.turns.values().flatten() {
        let released = turn.released.context("a slot is still held")?;
        let commit = turn.committed.unwrap_or(released);
        draining += commit - turn.taken;
        committed += released - commit;
    }
    let (draining, committed) = (draining / slots, committed / slots);
    eprintln!(
        "bench: a slot spent {draining:.1?} in drains, {committed:.1?} in reboots and {:.1?} unused",
        whole.saturating_sub(draining + committed)
    );
    Ok(whole.as_secs_f64())
}
