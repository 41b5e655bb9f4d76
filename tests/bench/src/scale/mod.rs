//! A whole rollout over a fleet: its time beside the limit, and its cost for each node.

pub mod audit;
mod cost;
mod pace;

use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use e2e::{NODES, POOLS, Pool};
use jiff::{SignedDuration, Timestamp};
use kube::core::DynamicObject;
use lab::Options;
use rollout_api::Phase;
use rollout_api::status::WINDOW_CLOSED;
use serde_json::{Value, json};

use crate::fleet::{Fleet, image};
use crate::measure::rounded;
use crate::nodes::POOL;
use audit::Log;

/// For the requests that follow a node's last report. It is fixed, as a wait for silence would define idleness as 0.
const SETTLE: Duration = Duration::from_secs(5);

const ZONE: &str = "topology.kubernetes.io/zone";
/// The second step. The first is one node.
const STEP_PERCENT: usize = 10;

#[derive(clap::Args)]
pub struct Run {
    #[arg(long, default_value_t = 100)]
    nodes: usize,
    /// How long each host is down
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u64).range(1..=60))]
    reboot: u64,
    /// How long to count requests in each idle state; 0 leaves that out. The agent's slowest timer is of five minutes.
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = value_parser!(u64).range(0..=3600))]
    idle: u64,
    /// Give the pool steps at one node and at 10%, with no pause
    #[arg(long)]
    steps: bool,
    /// Put the nodes in this many zones, which go one after another
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=10))]
    zones: u8,
    /// Freeze the API server for this long when half of the nodes are done
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..=600))]
    stall: Option<u64>,
    /// Stop the coordinator when half of the nodes are done
    #[arg(long, conflicts_with_all = ["steps", "zones", "stall"])]
    stop_coordinator: bool,
}

impl Run {
    /// The pool's rules, and how many rounds they take at best.
    fn rules(&self, fleet: &Fleet) -> Result<(Value, usize)> {
        let (mut rules, mut stops, zones) = (json!({}), vec![self.nodes], usize::from(self.zones));
        if self.steps {
            let sizes = [json!(1), json!(format!("{STEP_PERCENT}%"))];
            rules["steps"] = sizes
                .map(|size| json!({"updatedNodes": size, "pause": "0s"}))
                .into();
            stops.extend([1, (self.nodes * STEP_PERCENT).div_ceil(100)]);
        }
        if zones > 1 {
            rules["topologyKey"] = ZONE.into();
            let size = self.nodes.div_ceil(zones);
            for (number, member) in fleet.members.iter().enumerate() {
                let labels = json!({ZONE: format!("zone-{}", number / size)});
                fleet.api.patch(
                    NODES,
                    &member.name,
                    &json!({"metadata": {"labels": labels}}),
                )?;
            }
            stops.extend((size..self.nodes).step_by(size));
            fleet.wait_for_quiet(Duration::from_secs(2))?;
        }
        Ok((
            json!({"rollout": rules}),
            pace::rounds(stops, fleet.slots()),
        ))
    }
}

pub fn run(run: &Run) -> Result<Value> {
    let (nodes, reboot) = (run.nodes, Duration::from_secs(run.reboot));
    let fleet = Fleet::start("bench-scale", Options::nodes(0).audit_log(), nodes, reboot)?;
    let ((reference, target), (spec, rounds)) = (image('2')?, run.rules(&fleet)?);
    eprintln!("bench: rolling out over {} slots", fleet.slots());
    fleet.tap.forget();
    let (cpu_before, created) = (cost::cpu_seconds(&fleet)?, Timestamp::now());
    let pool = fleet.create_pool(&reference, &spec)?;
    fleet.wait_for_count("nodes are up to date", nodes / 5, || {
        fleet.reporting(Phase::UpToDate, &target)
    })?;
    let estimate = estimate(&fleet)?;
    fleet.wait_for_count("nodes are up to date", nodes / 2, || {
        fleet.reporting(Phase::UpToDate, &target)
    })?;
    let frozen = run
        .stall
        .map(|seconds| freeze(&fleet, Duration::from_secs(seconds)))
        .transpose()?;
    if run.stop_coordinator {
        fleet.stop_coordinator()?;
    }
    fleet.wait_for_rollout(&target)?;
    let cpu_after = cost::cpu_seconds(&fleet)?;
    fleet.lab.coordinator().start()?;
    pool.wait_updated(nodes)?;
    sleep(SETTLE);
    let (rollout, heard) = (created..Timestamp::now(), fleet.tap.heard());
    let (takes, span, turns) = {
        let ledger = fleet.monitor.ledger();
        (
            ledger.takes(),
            ledger.span().context("no slot was taken and released")?,
            ledger.turns.clone(),
        )
    };
    let rollout_s = (span.end - span.start).as_secs_f64();

    let mut idle_spans = Vec::new();
    if run.idle > 0 {
        idle_spans.push(idle("up to date", run.idle));
        stage_behind_a_shut_window(&fleet, &pool)?;
        idle_spans.push(idle("waiting for a window", run.idle));
    }
    let good = fleet.count(|host| host.images.booted.digest == target && host.reboots == 1);
    ensure!(
        good == nodes && fleet.down().now == 0,
        "only {good} of {nodes} hosts run the target after one reboot"
    );

    let log = Log::read(&fleet.lab.audit_log())?;
    let per_node = |count: usize| rounded(count as f64 / nodes as f64);
    let (requests, events) = (
        log.during(&rollout).count(),
        heard.watch_events.values().sum(),
    );
    ensure!(
        requests >= takes,
        "the audit log has only {requests} requests for {takes} takes"
    );
    ensure!(
        events > 0,
        "the agents traced no watch event, though they must have seen the pool"
    );
    let conflicts = log
        .during(&rollout)
        .filter(|request| request.is_lease_conflict())
        .count();
    let idle_rates = Vec::from_iter(idle_spans.iter().map(|(_, span)| {
        let minutes = span.end.duration_since(span.start).as_secs_f64() / 60.0;
        // Not rounded, or a few requests in a large fleet would show as none.
        log.during(span)
            .filter(|request| !request.is_renewal)
            .count() as f64
            / nodes as f64
            / minutes
    }));
    let waited = log.holders_waited(&rollout).unsigned_abs();
    let limit_s = rounds as f64 * reboot.as_secs_f64();
    let (held, out, faults) = {
        let ledger = fleet.monitor.ledger();
        (ledger.peak_held, ledger.peak_out, ledger.faults.clone())
    };
    let down = fleet.down().peak;

    for (title, span) in [("the rollout", rollout)].iter().chain(&idle_spans) {
        cost::print_requests(title, log.during(span), nodes);
    }
    cost::print_watch_events(&heard.watch_events, nodes);
    let cpu = cost::print_cpu(&cpu_before, &cpu_after);
    cost::print_slot_time(&turns, fleet.slots(), &span, reboot, waited);
    heard.print_warnings();
    println!(
        "{nodes} nodes in {rollout_s:.1} s, with a limit of {limit_s} s; {takes} takes, {conflicts} conflicts"
    );
    println!(
        "At most {held} slots were held, {out} Nodes cordoned or down, and {down} hosts in their reboot"
    );
    ensure!(
        held.max(out).max(down) <= fleet.slots(),
        "more nodes were out than the {} allowed",
        fleet.slots()
    );
    ensure!(
        faults.is_empty(),
        "{} faults were reported, such as {:?}",
        faults.len(),
        faults.first()
    );
    let reboots = Vec::from_iter(turns.values().flatten().filter_map(|turn| turn.committed));
    let recovery = frozen
        .map(|frozen| pace::recovery(&reboots, reboot, &frozen))
        .transpose()?;
    Ok(json!({
        "nodes": nodes,
        "max_unavailable": fleet.slots(),
        "reboot_s": reboot.as_secs_f64(),
        "idle_s": run.idle,
        "limit_s": limit_s,
        "rollout_s": rounded(rollout_s),
        "ratio_to_limit": rounded(rollout_s / limit_s),
        "requests_per_node": per_node(requests),
        "watch_events_per_node": per_node(events),
        "takes": takes,
        "conflicts_per_take": rounded(conflicts as f64 / takes as f64),
        "peak_unavailable": held.max(out).max(down),
        "estimate_error": estimate.map(|(at, left)| rounded(left / (span.end - at).as_secs_f64() - 1.0)),
        "faults": faults.len(),
        "recovery_s": recovery.map(|it| it.as_secs()),
        "idle_requests_per_node_minute": idle_rates.iter().copied().reduce(f64::max),
        "idle_up_to_date_requests_per_node_minute": idle_rates.first(),
        "idle_window_requests_per_node_minute": idle_rates.last(),
        "cpu_s": cpu,
    }))
}

/// When the coordinator was asked, and how many seconds it gave the last node from then.
fn estimate(fleet: &Fleet) -> Result<Option<(Instant, f64)>> {
    let view: Value = serde_json::from_str(&fleet.lab.coordinator().get("/api/pools")?)?;
    let end: Option<Timestamp> = serde_json::from_value(view["pools"][0]["estimatedEnd"].clone())?;
    let pool: DynamicObject = serde_json::from_value(fleet.api.get(POOLS, POOL)?)?;
    let settings = rollout_api::Pool::from(pool).settings;
    let probation = settings.map_err(anyhow::Error::msg)?.rules.probation;
    Ok(end.map(|end| {
        (
            Instant::now(),
            (end - probation)
                .duration_since(Timestamp::now())
                .as_secs_f64(),
        )
    }))
}

fn freeze(fleet: &Fleet, span: Duration) -> Result<Range<Instant>> {
    eprintln!("bench: freezing the API server for {span:?}");
    let start = Instant::now();
    fleet.lab.freeze_api_server(span)?;
    Ok(start..Instant::now())
}

fn idle(state: &str, seconds: u64) -> (&str, Range<Timestamp>) {
    eprintln!("bench: counting requests for {seconds} s while {state}");
    let start = Timestamp::now();
    sleep(Duration::from_secs(seconds));
    (state, start..Timestamp::now())
}

fn stage_behind_a_shut_window(fleet: &Fleet, pool: &Pool) -> Result<()> {
    let (reference, digest) = image('3')?;
    let hours_on = |hours| {
        (Timestamp::now() + SignedDuration::from_hours(hours))
            .strftime("%H:%M")
            .to_string()
    };
    let window = json!({"start": hours_on(12), "end": hours_on(13)});
    pool.edit(json!({"image": {"ref": reference}, "rollout": {"windows": [window]}}))?;
    let staged = || fleet.reporting(Phase::Staged, &digest);
    fleet.wait_for_count(
        "nodes have staged the next image",
        fleet.members.len(),
        staged,
    )?;
    pool.wait_state(WINDOW_CLOSED)?;
    sleep(SETTLE);
    Ok(())
}
