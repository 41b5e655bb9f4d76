//! A whole rollout over a fleet: its time beside the limit, and its cost for each node.

mod audit;
mod cost;

use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::Pool;
use jiff::{SignedDuration, Timestamp};
use lab::Options;
use rollout_api::status::WINDOW_CLOSED;
use rollout_api::{Digest, Phase};
use serde_json::{Value, json};

use crate::fleet::{Fleet, image};
use crate::measure::rounded;
use audit::Log;

/// For the requests that follow a node's last report. It is fixed, as a wait for silence would define idleness as 0.
const SETTLE: Duration = Duration::from_secs(5);

pub fn run(nodes: usize, reboot: Duration, idle_for: Duration) -> Result<Value> {
    let fleet = Fleet::start("bench-scale", Options::nodes(0).audit_log(), nodes, reboot)?;
    let (reference, target) = image('2')?;
    eprintln!("bench: rolling out over {} slots", fleet.slots());
    fleet.tap.forget();
    let (cpu_before, created) = (cost::cpu_seconds(&fleet)?, Timestamp::now());
    let pool = fleet.create_pool(&reference, &json!({}))?;
    fleet.wait_for_count("nodes are up to date", nodes, || reporting(&fleet, Phase::UpToDate, &target))?;
    fleet.wait_for_count("slots that were taken are released", 1, || (fleet.monitor.ledger().held() == 0).into())?;
    let cpu_after = cost::cpu_seconds(&fleet)?;
    pool.wait_updated(nodes)?;
    sleep(SETTLE);
    let (rollout, heard) = (created..Timestamp::now(), fleet.tap.heard());
    let (takes, span, turns) = {
        let ledger = fleet.monitor.ledger();
        (ledger.takes(), ledger.span().context("no slot was taken and released")?, ledger.turns.clone())
    };
    let rollout_s = (span.end - span.start).as_secs_f64();

    let up_to_date = idle("up to date", idle_for);
    stage_behind_a_shut_window(&fleet, &pool)?;
    let waiting = idle("waiting for a window", idle_for);
    let good = fleet.count(|host| host.images.booted.digest == target && host.reboots == 1);
    ensure!(good == nodes && fleet.down().now == 0, "only {good} of {nodes} hosts run the target after one reboot");

    let log = Log::read(&fleet.lab.audit_log())?;
    let per_node = |count: usize| rounded(count as f64 / nodes as f64);
    let (requests, events) = (log.during(&rollout).count(), heard.watch_events.values().sum());
    ensure!(requests >= takes, "the audit log has only {requests} requests for {takes} takes");
    ensure!(events > 0, "the agents traced no watch event, though they must have seen the pool");
    let conflicts = log.during(&rollout).filter(|request| request.is_lease_conflict()).count();
    let [idle_up_to_date, idle_waiting] = [&up_to_date, &waiting].map(|span| {
        let minutes = span.end.duration_since(span.start).as_secs_f64() / 60.0;
        // Not rounded, or a few requests in a large fleet would show as none.
        log.during(span).filter(|request| !request.is_renewal).count() as f64 / nodes as f64 / minutes
    });
    let limit_s = nodes.div_ceil(fleet.slots()) as f64 * reboot.as_secs_f64();
    let (held, out) = {
        let ledger = fleet.monitor.ledger();
        (ledger.peak_held, ledger.peak_out)
    };
    let down = fleet.down().peak;

    for (title, span) in [("the rollout", &rollout), ("up to date", &up_to_date), ("a shut window", &waiting)] {
        cost::print_requests(title, log.during(span), nodes);
    }
    cost::print_watch_events(&heard.watch_events, nodes);
    let cpu = cost::print_cpu(&cpu_before, &cpu_after);
    cost::print_slot_time(&turns, &span, reboot);
    heard.print_warnings();
    println!("{nodes} nodes in {rollout_s:.1} s, with a limit of {limit_s} s; {takes} takes, {conflicts} conflicts");
    println!("At most {held} slots were held, {out} Nodes cordoned or down, and {down} hosts in their reboot");
    ensure!(held.max(out).max(down) <= fleet.slots(), "more nodes were out than the {} allowed", fleet.slots());
    Ok(json!({
        "nodes": nodes,
        "max_unavailable": fleet.slots(),
        "reboot_s": reboot.as_secs_f64(),
        "idle_s": idle_for.as_secs_f64(),
        "limit_s": limit_s,
        "rollout_s": rounded(rollout_s),
        "ratio_to_limit": rounded(rollout_s / limit_s),
        "requests_per_node": per_node(requests),
        "watch_events_per_node": per_node(events),
        "takes": takes,
        "conflicts_per_take": rounded(conflicts as f64 / takes as f64),
        "peak_unavailable": held.max(out).max(down),
        "idle_requests_per_node_minute": idle_up_to_date.max(idle_waiting),
        "idle_up_to_date_requests_per_node_minute": idle_up_to_date,
        "idle_window_requests_per_node_minute": idle_waiting,
        "cpu_s": cpu,
    }))
}

/// How many Nodes report `phase` about `digest`.
fn reporting(fleet: &Fleet, phase: Phase, digest: &Digest) -> usize {
    let ledger = fleet.monitor.ledger();
    let reports = ledger.nodes.values().filter_map(|node| node.report.get()).filter(|report| report.phase == phase);
    reports.filter(|report| report.revision.as_ref().is_some_and(|it| it.digest.as_ref() == Some(digest))).count()
}

fn idle(state: &str, span: Duration) -> Range<Timestamp> {
    eprintln!("bench: counting requests for {span:?} while {state}");
    let start = Timestamp::now();
    sleep(span);
    start..Timestamp::now()
}

fn stage_behind_a_shut_window(fleet: &Fleet, pool: &Pool) -> Result<()> {
    let (reference, digest) = image('3')?;
    let hours_on = |hours| (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%H:%M").to_string();
    let window = json!({"start": hours_on(12), "end": hours_on(13)});
    pool.edit(json!({"image": {"ref": reference}, "rollout": {"windows": [window]}}))?;
    let staged = || reporting(fleet, Phase::Staged, &digest);
    fleet.wait_for_count("nodes have staged the next image", fleet.members.len(), staged)?;
    pool.wait_state(WINDOW_CLOSED)?;
    sleep(SETTLE);
    Ok(())
}
