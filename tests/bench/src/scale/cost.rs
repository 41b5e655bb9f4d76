//! Tables of where the requests, the watch events, the CPU time and the time of the slots went.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::audit::Request;
use crate::fleet::{Fleet, Turn};
use crate::measure::rounded;

/// The unit of the times in `/proc`, whatever the kernel's own tick is.
const TICKS_PER_SECOND: f64 = 100.0;

type Seconds = BTreeMap<&'static str, f64>;

/// User and system time so far.
pub fn cpu_seconds(fleet: &Fleet) -> Result<Seconds> {
    let of = |pid: u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let (_, fields) = stat.rsplit_once(')').context("a process has no name")?;
        let ticks: Result<f64, _> = fields
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(str::parse::<f64>)
            .sum();
        anyhow::Ok(ticks? / TICKS_PER_SECOND)
    };
    fleet
        .processes()?
        .into_iter()
        .map(|(name, pid)| Ok((name, of(pid)?)))
        .collect()
}

/// Returns the differences that it prints.
pub fn print_cpu(before: &Seconds, after: &Seconds) -> Seconds {
    let spent: Seconds = after
        .iter()
        .filter_map(|(name, to)| Some((*name, rounded(to - before.get(name)?))))
        .collect();
    println!("CPU seconds during the rollout");
    spent
        .iter()
        .for_each(|(name, seconds)| println!("  {seconds:>9.2}  {name}"));
    spent
}

/// `slots` is how many may be held at once. With steps there are more Leases, and `leases` has the turns of each.
pub fn print_slot_time(
    leases: &BTreeMap<String, Vec<Turn>>,
    slots: usize,
    span: &Range<Instant>,
    reboot: Duration,
    waited: Duration,
) {
    let [mut down, mut beyond, mut between] = [Duration::ZERO; 3];
    for turns in leases.values() {
        let mut free_since = None;
        for turn in turns {
            let released = turn.released.unwrap_or(span.end);
            let rebooted = reboot.min(released - turn.committed.unwrap_or(released));
            between += turn.taken - free_since.replace(released).unwrap_or(turn.taken);
            down += rebooted;
            beyond += released - turn.taken - rebooted;
        }
    }
    let rest = (span.end - span.start)
        .mul_f64(slots as f64)
        .saturating_sub(down + beyond + between);
    let rows = [
        ("reboots", down),
        ("held beyond them", beyond),
        (
            "  of which the API server has a request of the holder in hand",
            waited,
        ),
        ("free between two holders", between),
        (
            "free before its first take or after its last release, or not on offer",
            rest,
        ),
    ];
    println!("Seconds of the average slot");
    for (name, sum) in rows {
        println!("  {:>9.2}  {name}", sum.as_secs_f64() / slots as f64);
    }
}

pub fn print_requests<'a>(title: &str, requests: impl Iterator<Item = &'a Request>, nodes: usize) {
    let mut counts = BTreeMap::<String, usize>::new();
    for Request {
        verb,
        resource,
        code,
        is_renewal,
        ..
    } in requests
    {
        let note = match code {
            Some(code @ 300..) => format!(" ({code})"),
            _ if *is_renewal => " (renewal)".into(),
            _ => String::new(),
        };
        *counts
            .entry(format!("{verb} {resource}{note}"))
            .or_default() += 1;
    }
    print_per_node(&format!("Requests per node: {title}"), &counts, nodes);
}

pub fn print_watch_events(counts: &BTreeMap<String, usize>, nodes: usize) {
    print_per_node("Watch events per node: the rollout", counts, nodes);
}

fn print_per_node(title: &str, counts: &BTreeMap<String, usize>, nodes: usize) {
    println!("{title}");
    for (name, count) in counts.iter().map(|(name, count)| (name.as_str(), *count)) {
        println!("  {:>9.3}  {name}", count as f64 / nodes as f64);
    }
    println!(
        "  {:>9.3}  in all",
        counts.values().sum::<usize>() as f64 / nodes as f64
    );
}
