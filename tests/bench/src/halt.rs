//! How long a halt takes to reach every slot.
//!
//! Agents take and commit all the slots, and their hosts then stay down, so that the same holders serve every sample.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use e2e::{LEASES, Pool, until};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use lab::Options;
use rollout_api::status::{DEGRADED, HALTED};
use rollout_api::{Digest, Fault, Phase, Reason, Report, Retry, Slot, names};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::fleet::{Fleet, client, image};
use crate::measure::{percentile, rounded};

const SAMPLES: usize = 30;
const FAILURE_THRESHOLD: usize = 2;
const STAY_DOWN: Duration = Duration::from_secs(24 * 3600);
const QUIET: Duration = Duration::from_millis(500);

pub fn run(nodes: usize) -> Result<Value> {
    ensure!(
        nodes > 20,
        "a halt needs {FAILURE_THRESHOLD} holders, and so more than 20 nodes"
    );
    let fleet = Fleet::start("bench-halt", Options::nodes(0), nodes, STAY_DOWN)?;
    let (reference, target) = image('2')?;
    let spec = json!({"rollout": {"failureThreshold": FAILURE_THRESHOLD}, "health": {"rebootTimeout": "24h"}});
    let pool = fleet.create_pool(&reference, &spec)?;
    fleet.wait_for_count("holders are down", fleet.slots(), || fleet.down().now)?;
    fleet.wait_for_count("nodes have staged the image", nodes, || {
        fleet.count(|host| host.images.staged.is_some())
    })?;
    fleet.wait_for_quiet(QUIET * 4)?;

    let samples = fleet.lab.with_network(|| {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let pair = Holder::pair(&fleet, &runtime)?;
        let sample = |number| {
            let milliseconds = sample(&fleet, &pool, &pair, &target, number)?;
            eprintln!("bench: halt {number} of {SAMPLES} took {milliseconds:.1} ms");
            Ok(milliseconds)
        };
        (1..=SAMPLES).map(sample).collect::<Result<Vec<_>>>()
    })?;
    fleet.tap.heard().print_warnings();
    let (p50, p99) = (percentile(&samples, 50)?, percentile(&samples, 99)?);
    println!(
        "{SAMPLES} halts of {} held slots among {nodes} nodes: p50 {p50:.1} ms, p99 {p99:.1} ms",
        fleet.slots()
    );
    Ok(json!({
        "nodes": nodes,
        "slots": fleet.slots(),
        "samples": samples.len(),
        "p50_ms": rounded(p50),
        "p99_ms": rounded(p99),
    }))
}

fn sample(
    fleet: &Fleet,
    pool: &Pool,
    [first, second]: &[Holder; 2],
    target: &Digest,
    number: usize,
) -> Result<f64> {
    // The write also opens the second node's connection, which an agent would have.
    second.write(&second.report, number)?;
    first.write(&first.failed_on(target), number)?;
    fleet.wait_for_quiet(QUIET)?;
    {
        let (ledger, slots) = (fleet.monitor.ledger(), fleet.slots());
        let (all, open, held) = (ledger.slots.len(), ledger.open(), ledger.held());
        ensure!(
            [all, open, held] == [slots; 3],
            "of {all} Leases {open} are open and {held} held, and not {slots}"
        );
    }

    let report = second.failed_on(target);
    let sent = Instant::now();
    second.write(&report, number)?;
    fleet.wait_for_count("halts have reached every Lease", 1, || {
        fleet.monitor.ledger().all_closed.iter().count()
    })?;
    let closed = fleet
        .monitor
        .ledger()
        .all_closed
        .and_then(|closed| closed.checked_duration_since(sent));
    let took = closed.context("the Leases closed before the second report, or opened again")?;

    pool.wait_health(HALTED)?;
    // The ledger forgets a failure only on a retry.
    [first, second]
        .iter()
        .try_for_each(|holder| holder.write(&holder.report, number + 1))?;
    reopen(fleet, pool)?;
    Ok(took.as_secs_f64() * 1000.0)
}

/// The coordinator never lifts the mark from a held slot, so the benchmark does.
fn reopen(fleet: &Fleet, pool: &Pool) -> Result<()> {
    until("the halt to end", || {
        let status = pool.status()?;
        ensure!(
            status
                .condition(DEGRADED)
                .is_some_and(|it| it.reason != HALTED),
            "the pool is still halted"
        );
        Ok(())
    })?;
    until("the slots to be open", || {
        pool.slots()?
            .into_iter()
            .filter(Slot::is_withdrawn)
            .try_for_each(|slot| {
                let open = Slot {
                    withdrawn: None,
                    ..slot
                };
                fleet
                    .api
                    .patch(LEASES, &open.name, &open.to_patch())
                    .map(drop)
            })
    })?;
    fleet.wait_for_count("Leases are open again", fleet.slots(), || {
        fleet.monitor.ledger().open()
    })
}

/// A node that is down with its slot, in whose name the benchmark reports.
struct Holder<'a> {
    name: String,
    /// Its agent's last.
    report: Report,
    nodes: Api<Node>,
    runtime: &'a Runtime,
}

impl<'a> Holder<'a> {
    fn pair(fleet: &Fleet, runtime: &'a Runtime) -> Result<[Self; 2]> {
        let ledger = fleet.monitor.ledger();
        let mut holders = fleet
            .members
            .iter()
            .filter(|it| ledger.slots.values().any(|slot| slot.is_held_by(&it.name)));
        let mut next = || {
            let member = holders.next().context("too few nodes hold a slot")?;
            let report = ledger
                .nodes
                .get(&member.name)
                .and_then(|node| node.report.get());
            let report = report
                .with_context(|| format!("{} has no report", member.name))?
                .clone();
            let nodes = Api::all(runtime.block_on(client(&member.kubeconfig))?);
            anyhow::Ok(Self {
                name: member.name.clone(),
                report,
                nodes,
                runtime,
            })
        };
        Ok([next()?, next()?])
    }

    fn failed_on(&self, target: &Digest) -> Report {
        let fault = Some(Fault::new(
            Reason::HealthCheckFailed,
            "the benchmark says so",
        ));
        Report {
            phase: Phase::RollingBack,
            fault,
            failed: vec![target.clone()],
            ..self.report.clone()
        }
    }

    /// With the value of the Node's retry annotation, which the report has taken up.
    fn write(&self, report: &Report, retry: usize) -> Result<()> {
        let report = Report {
            retry: Retry {
                node: Some(retry.to_string()),
                pool: None,
            },
            ..report.clone()
        };
        let annotations = json!({names::REPORT: serde_json::to_string(&report)?, names::RETRY: retry.to_string()});
        let patch = json!({"metadata": {"annotations": annotations, "labels": {names::PHASE: report.phase}}});
        let (params, patch) = (PatchParams::default(), Patch::Strategic(patch));
        let written = self
            .runtime
            .block_on(self.nodes.patch_status(&self.name, &params, &patch));
        written
            .map(drop)
            .with_context(|| format!("reporting as {}", self.name))
    }
}
