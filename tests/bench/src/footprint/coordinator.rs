//! The coordinator's memory with a large pool, at rest and over many cycles.

use anyhow::{Context, Result, ensure};
use e2e::{Api, LEASES, NODES, Pool, merged, same, text, until};
use jiff::Timestamp;
use lab::{Lab, Options};
use rollout_api::report::FORMAT;
use rollout_api::{Phase, Report, Slot, names};
use serde_json::{Value, json};

use super::worker_node;
use crate::fleet::image;
use crate::measure::{memory_mib, rounded};
use crate::nodes::{self, POOL};

const CYCLES_PER_READING: usize = 20;

pub fn run(count: usize, cycles: usize) -> Result<Value> {
    ensure!(
        count >= cycles,
        "each of the {cycles} cycles needs a node of its own"
    );
    eprintln!("bench: starting the lab bench-coordinator");
    let lab = Lab::named("bench-coordinator")?
        .start(&Options::nodes(0).without_coordinator().without_heartbeats())?;
    let (api, names, (reference, _)) = (Api::connect(&lab)?, nodes::names(count), image('2')?);
    let staged = staged()?;
    nodes::create(&api, &names, |name| {
        worker_node::node(
            name,
            &Report {
                boot: boot(name, 0),
                ..staged.clone()
            },
        )
    })?;
    let node_bytes = api.get(NODES, &names[0])?.to_string().len();
    let pool = Pool::create(
        &api,
        POOL,
        json!({"image": {"ref": reference}, "rollout": {"maxUnavailable": "5%"}}),
    )?;

    lab.coordinator().start()?;
    lab.coordinator().wait_ready()?;
    let pid = lab
        .coordinator()
        .pid()
        .context("the coordinator has ended")?;
    until("the pool's status", || {
        same(pool.status()?.members(), count)
    })?;
    pool.wait_free_slots(count.div_ceil(20))?;
    let first = memory_mib(pid, "VmRSS")?;

    let (slots, mut readings) = (pool.free_slots()?, vec![rounded(first)]);
    for ((done, node), slot) in (1..=cycles).zip(&names).zip(slots.iter().cycle()) {
        cycle(&api, node, &slot.name, &staged)
            .with_context(|| format!("playing the agent of {node}"))?;
        if done % CYCLES_PER_READING == 0 {
            until("the pool to count the cycles", || {
                same(usize::try_from(pool.status()?.updated_count)?, done)
            })?;
            readings.push(rounded(memory_mib(pid, "VmRSS")?));
            eprintln!("bench: {done} of {cycles} cycles");
        }
    }
    let (last, peak) = (memory_mib(pid, "VmRSS")?, memory_mib(pid, "VmHWM")?);
    println!(
        "Coordinator with {count} Nodes of {node_bytes} bytes: {first:.1} MiB resident, {peak:.1} MiB at its peak"
    );
    println!("  MiB after every {CYCLES_PER_READING} cycles: {readings:?}");
    Ok(json!({
        "coordinator_nodes": count,
        "coordinator_node_bytes": node_bytes,
        "coordinator_rss_mib": rounded(first.max(last)),
        "coordinator_peak_rss_mib": rounded(peak),
        "coordinator_growth_mib": rounded(last - first),
    }))
}

pub fn boot(node: &str, number: usize) -> String {
    format!("{}/0", nodes::boot_id(node, number))
}

/// The report of a node that waits for a slot, apart from its boot.
pub fn staged() -> Result<Report> {
    let ((booted, _), (staged, target), (rollback, _)) = (image('1')?, image('2')?, image('0')?);
    Ok(serde_json::from_value(json!({
        "version": FORMAT, "pool": POOL, "revision": rollout_api::Revision::from(target), "phase": Phase::Staged,
        "since": Timestamp::now(), "waitingFor": "a free slot", "waitReason": "FreeSlot", "level": 1, "booted": booted, "staged": staged, "rollback": rollback,
        "boot": "", "agentVersion": env!("CARGO_PKG_VERSION"),
    }))?)
}

/// The writes of one good update, by the agent and the kubelet.
pub fn cycle(api: &Api, node: &str, slot: &str, staged: &Report) -> Result<()> {
    let uid = text(&api.get(NODES, node)?["metadata"]["uid"]).to_owned();
    // The coordinator writes held slots too, so a conflict is tried again.
    let write_slot = |change: &dyn Fn(&Slot) -> Slot| {
        until(&format!("a write of {slot}"), || {
            let current = Slot::from_lease(serde_json::from_value(api.get(LEASES, slot)?)?);
            ensure!(!current.is_withdrawn(), "it is withdrawn");
            api.patch(LEASES, slot, &change(&current).to_patch())
                .map(drop)
        })
    };
    let cordon = |is_on: bool| {
        // Without a controller manager, a Node keeps the taint of a new one.
        let spec = json!({"unschedulable": is_on, "taints": null});
        let marks = is_on.then_some(r#"{"cordon":"Ours"}"#);
        let metadata = json!({"annotations": {names::CORDON: marks}});
        api.patch(NODES, node, &json!({"metadata": metadata, "spec": spec}))
            .map(drop)
    };
    let reporting = |report: &Report, phase: Phase| {
        let annotations =
            json!({names::REPORT: json!(Report { phase, ..report.clone() }).to_string()});
        json!({"metadata": {"annotations": annotations, "labels": {names::PHASE: phase}}})
    };
    let post = |patch: Value| api.patch_status(NODES, node, &patch).map(drop);
    let old = Report {
        slot: Some(slot.into()),
        waiting_for: None,
        boot: boot(node, 0),
        ..staged.clone()
    };
    let (booted, rollback) = (old.staged.clone(), old.booted.clone());
    let new = Report {
        booted,
        rollback,
        staged: None,
        boot: boot(node, 1),
        ..old.clone()
    };

    write_slot(&|slot| slot.taken(node, &uid))?;
    post(reporting(&old, Phase::Draining))?;
    cordon(true)?;
    write_slot(&|slot| slot.committed_in(&old.boot))?;
    post(reporting(&old, Phase::Rebooting))?;
    post(merged(
        nodes::ready_in(node, 1),
        &reporting(&new, Phase::Verifying),
    ))?;
    cordon(false)?;
    post(reporting(
        &Report {
            slot: None,
            verified: new.revision.clone(),
            verified_at: Some(Timestamp::now()),
            ..new
        },
        Phase::UpToDate,
    ))?;
    write_slot(&Slot::released)
}
