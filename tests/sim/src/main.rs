//! Runs seeded simulations, or replays one.

use std::io::Write;
use std::num::{NonZeroU64, NonZeroUsize};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use sim::chaos;

/// Drives the decisions of bootc-rollout through faults, and checks its promises at every step.
#[derive(Parser)]
struct Arguments {
    /// How many seeds to run
    #[arg(long, default_value_t = 2000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Run only each Nth of them; those that 3 divides have the boot guard
    #[arg(long, value_name = "N", default_value_t = NonZeroU64::MIN)]
    every: NonZeroU64,
    /// Threads [default: one for each core]
    #[arg(long)]
    jobs: Option<usize>,
    /// Run this seed alone, and print its trace
    #[arg(long, conflicts_with_all = ["seeds", "from", "jobs"])]
    seed: Option<u64>,
    /// Count the cost of one rollout over this many nodes, without faults
    #[arg(long, value_name = "NODES", conflicts_with_all = ["seeds", "jobs", "seed"])]
    scale: Option<NonZeroUsize>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let (text, passed) = match (arguments.scale, arguments.seed) {
        (Some(nodes), _) => match sim::scale::run(nodes.get(), arguments.from) {
            Ok(figures) => (format!("{}\n", figures.to_json()), true),
            Err(error) => (format!("{error}\n"), false),
        },
        (_, Some(seed)) => replay(seed),
        _ => run_all(&arguments),
    };
    // A reader such as `head` may have gone, which changes nothing about the result.
    let _ = std::io::stdout().write_all(text.as_bytes());
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn replay(seed: u64) -> (String, bool) {
    let (world, result) = chaos::run(seed, true);
    let verdict = result.as_ref().map_or_else(ToString::to_string, |()| "no violation".into());
    (format!("{}seed {seed}: {verdict}\n", world.trace()), result.is_ok())
}

fn run_all(&Arguments { seeds, from, every, jobs, .. }: &Arguments) -> (String, bool) {
    let jobs = jobs.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let started = Instant::now();
    let chaos::Summary { failures, reached } = chaos::run_all(from..from.saturating_add(seeds), every.get(), jobs);
    let seeds = seeds.div_ceil(every.get());
    let seconds = started.elapsed().as_secs_f64();
    let mut text = failures.first().map(|(seed, _)| replay(*seed).0).unwrap_or_default();
    text.extend(reached.iter().map(|(name, runs)| format!("{runs:>8} runs reached {name}\n")));
    text.extend(failures.iter().map(|(seed, violation)| format!("seed {seed}: {violation}\n")));
    text += &format!("{seeds} seeds from {from} in {seconds:.1}s on {jobs} threads: {} violations\n", failures.len());
    (text, failures.is_empty())
}
