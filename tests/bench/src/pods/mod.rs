//! The coordinator's memory while it watches a large cluster's pods, and its requests for them while it has no need to.

mod population;

use std::ops::Range;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use e2e::{Api, Pool, same, until};
use jiff::Timestamp;
use lab::{Lab, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rollout_api::status::READY;
use rollout_api::{Phase, Report};
use serde_json::{Value, json};

use self::population::Population;
use crate::fleet::image;
use crate::footprint::coordinator::{boot, cycle, staged};
use crate::footprint::worker_node;
use crate::measure::{memory_mib, rounded};
use crate::nodes::{self, POOL};
use crate::scale::audit::Log;

/// Each request of the coordinator for pods gives a line with no code at its start, and one with a code at its end.
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- level: Metadata
  users: ['system:serviceaccount:bootc-rollout-system:coordinator']
  resources: [{group: '', resources: [pods]}]
  omitStages: [ResponseStarted]
";
const MOST_CYCLES: usize = 100;
/// Longer than the coordinator's loop ever sleeps.
const IDLE: Duration = Duration::from_secs(21);

#[derive(clap::Args)]
pub struct Run {
    #[arg(long, default_value_t = 5000)]
    nodes: usize,
    #[arg(long, default_value_t = 10)]
    pods_per_node: usize,
}

pub fn run(run: &Run) -> Result<Value> {
    ensure!(
        run.nodes >= 2 && run.pods_per_node > 0,
        "it takes 2 nodes, with pods"
    );
    let names = nodes::names(run.nodes);
    eprintln!("bench: starting the lab bench-pods");
    let options = Options::nodes(0).without_coordinator().without_heartbeats();
    let lab = Lab::named("bench-pods")?.start(&options.audit_log())?;
    let api = Api::connect(&lab)?;
    let population = fill(&lab, &api, &names, run.pods_per_node)?;
    let spec = json!({"image": {"ref": image('1')?.0}, "rollout": {"maxUnavailable": "5%"}});
    let pool = Pool::create(&api, POOL, spec)?;

    let began = Timestamp::now();
    lab.coordinator().start()?;
    lab.coordinator().wait_ready()?;
    let pid = lab.coordinator().pid();
    let pid = pid.context("the coordinator has ended")?;
    wait_ready(&pool, run.nodes)?;
    let before = began..idle("before the rollout").end;
    let at_rest = memory_mib(pid, "VmRSS")?;

    eprintln!("bench: rolling out");
    let start = Instant::now();
    pool.roll_to(&image('2')?.0)?;
    pool.wait_free_slots(run.nodes.div_ceil(20))?;
    let first_slot_s = start.elapsed().as_secs_f64();
    let updated = &names[..MOST_CYCLES.min(run.nodes / 2)];
    let in_rollout = update(&lab, &api, &pool, &population, updated, pid)?;
    let peak = memory_mib(pid, "VmHWM")?;

    // To end the rollout, the pool lets the other nodes go.
    let hostnames = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": updated});
    pool.edit(
        json!({"nodeSelector": {"matchExpressions": [hostnames]}, "rollout": {"probation": "1s"}}),
    )?;
    wait_ready(&pool, updated.len())?;
    let after = idle("after the rollout");
    let afterwards = memory_mib(pid, "VmRSS")?;

    let log = Log::read(&lab.audit_log())?;
    let count = |span: &Range<Timestamp>, has_ended: bool| {
        let lines = log.during(span);
        lines
            .filter(|line| line.code.is_some() == has_ended)
            .count()
    };
    let rollout = before.end..after.start;
    let requests = count(&rollout, false);
    ensure!(requests > 0, "the audit log has no request for pods");
    let left_open = requests.saturating_sub(count(&rollout, true));
    let while_idle = count(&before, false) + count(&after, false) + left_open;
    println!(
        "Coordinator with {} Nodes and {} pods of {} bytes: {at_rest:.1} MiB at rest, {in_rollout:.1} MiB in a rollout, \
         {peak:.1} MiB at its peak",
        run.nodes, population.count, population.bytes
    );
    Ok(json!({
        "nodes": run.nodes,
        "pods": population.count,
        "workloads": population.workloads(),
        "pod_bytes": population.bytes,
        "rss_at_rest_mib": rounded(at_rest),
        "rss_mib": rounded(in_rollout),
        "peak_rss_mib": rounded(peak),
        "rss_afterwards_mib": rounded(afterwards),
        "first_slot_s": rounded(first_slot_s),
        "pod_requests_in_rollout": requests,
        "pod_requests_while_idle": while_idle,
    }))
}

/// Makes the Nodes, which are up to date on image `1`, and their pods.
fn fill(lab: &Lab, api: &Api, names: &[String], pods_per_node: usize) -> Result<Population> {
    let population = Population::design(api, names, pods_per_node)?;
    // The pods' owners do not exist, so the garbage collector would delete them.
    for service in ["controller-manager", "scheduler"] {
        let pid = lab.pid(service);
        let pid = pid.with_context(|| format!("the {service} has ended"))?;
        kill(Pid::from_raw(pid.try_into()?), Signal::SIGKILL)?;
    }
    let up_to_date = Report {
        revision: Some(image('1')?.1.into()),
        phase: Phase::UpToDate,
        waiting_for: None,
        wait_reason: None,
        staged: None,
        ..staged()?
    };
    nodes::create(api, names, |name| {
        let report = Report {
            boot: boot(name, 0),
            ..up_to_date.clone()
        };
        worker_node::node(name, &report)
    })?;
    lab.stop_api_server()?;
    population.store(lab)?;
    // The lab's own policy has only the requests of nodes.
    fs::write(lab.path("audit-policy.yaml"), AUDIT_POLICY)?;
    lab.start_api_server()?;
    Ok(population)
}

/// Plays the cycles of `nodes`, after each of which its pods start again. Returns the most that was resident, in MiB.
fn update(
    lab: &Lab,
    api: &Api,
    pool: &Pool,
    population: &Population,
    nodes: &[String],
    pid: u32,
) -> Result<f64> {
    let (slots, staged) = (pool.free_slots()?, staged()?);
    let mut resident = memory_mib(pid, "VmRSS")?;
    for ((index, node), slot) in nodes.iter().enumerate().zip(slots.iter().cycle()) {
        cycle(api, node, &slot.name, &staged)
            .with_context(|| format!("playing the agent of {node}"))?;
        population.restart_on(api, index)?;
        if index % 20 == 0 {
            eprintln!("bench: {index} of {} cycles", nodes.len());
            // As Prometheus does, and a person who has the page open.
            lab.coordinator().get("/metrics")?;
            lab.coordinator().get("/api/pools")?;
        }
        resident = resident.max(memory_mib(pid, "VmRSS")?);
    }
    Ok(resident)
}

/// Waits until the pool has so many members, and its image is judged.
fn wait_ready(pool: &Pool, members: usize) -> Result<()> {
    pool.wait_updated(members)?;
    until("the pool to be Ready", || {
        let status = pool.status()?;
        let ready = status
            .condition(READY)
            .context("it has no such condition")?;
        same(ready.status.as_str(), "True")
    })
}

fn idle(when: &str) -> Range<Timestamp> {
    eprintln!("bench: counting requests for {IDLE:?} {when}");
    let start = Timestamp::now();
    thread::sleep(IDLE);
    start..Timestamp::now()
}
