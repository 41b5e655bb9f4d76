//! Runs seeded simulations, or replays one.

use std::io::Write;
use std::num::{NonZeroU64, NonZeroUsize};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use sim::chaos;
use sim::odds::Odds;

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
    /// Count how many of this many rollouts over 5,000 nodes stop, under failureRate
    #[arg(long, value_name = "ROLLOUTS", conflicts_with_all = ["seeds", "jobs", "seed", "scale"])]
    odds: Option<u64>,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let (text, passed) = match (arguments.scale, arguments.seed) {
        (Some(nodes), _) => match sim::scale::run(nodes.get(), arguments.from) {
            Ok(figures) => (format!("{}\n", figures.to_json()), true),
            Err(error) => (format!("{error}\n"), false),
        },
        (_, Some(seed)) => replay(seed),
        _ => arguments.odds.map_or_else(|| run_all(&arguments), odds),
    };
    // A reader such as `head` may have gone, which changes nothing about the result.
    let _ = std::io::stdout().write_all(text.as_bytes());
    if passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Fails if rare failures stop more than 2% of the first case, or the bad image of the last gets past its steps.
fn odds(rollouts: u64) -> (String, bool) {
    let good = |max_unavailable| Odds {
        nodes: 5000,
        max_unavailable,
        failure_rate: Some("2%"),
        steps: &[],
        one_in: 1000,
    };
    let cases = [
        good("5%"),
        good("1%"),
        Odds {
            failure_rate: None,
            ..good("5%")
        },
        Odds {
            steps: &["1%", "5%"],
            ..good("5%")
        },
        Odds {
            steps: &["1%", "5%"],
            one_in: 10,
            ..good("5%")
        },
    ];
    let line = |it: Odds| {
        let endings = Vec::from_iter((0..rollouts).map(|seed| it.roll_out(seed)));
        let stopped = endings.iter().filter(|it| it.stopped_by.is_some()).count() as u64;
        let most = endings.iter().map(|it| it.turns).max().unwrap_or(0);
        let Odds {
            max_unavailable,
            failure_rate,
            steps,
            one_in,
            ..
        } = it;
        let rate = failure_rate.unwrap_or("none");
        let case = format!(
            "1 in {one_in} fails, maxUnavailable {max_unavailable}, failureRate {rate}, steps {steps:?}"
        );
        (
            format!("{case}: {stopped} of {rollouts} stop; at most {most} turns\n"),
            stopped,
            most,
        )
    };
    let lines = cases.map(line);
    let [(_, stopped, _), .., (_, _, turns)] = lines;
    (
        lines.map(|it| it.0).concat(),
        stopped * 50 <= rollouts && turns <= 250,
    )
}

fn replay(seed: u64) -> (String, bool) {
    let (world, result) = chaos::run(seed, true);
    let verdict = result
        .as_ref()
        .map_or_else(ToString::to_string, |()| "no violation".into());
    (
        format!("{}seed {seed}: {verdict}\n", world.trace()),
        result.is_ok(),
    )
}

fn run_all(
    &Arguments {
        seeds,
        from,
        every,
        jobs,
        ..
    }: &Arguments,
) -> (String, bool) {
    let jobs = jobs.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let started = Instant::now();
    let chaos::Summary { failures, reached } =
        chaos::run_all(from..from.saturating_add(seeds), every.get(), jobs);
    let seeds = seeds.div_ceil(every.get());
    let seconds = started.elapsed().as_secs_f64();
    let mut text = failures
        .first()
        .map(|(seed, _)| replay(*seed).0)
        .unwrap_or_default();
    text.extend(
        reached
            .iter()
            .map(|(name, runs)| format!("{runs:>8} runs reached {name}\n")),
    );
    text.extend(
        failures
            .iter()
            .map(|(seed, violation)| format!("seed {seed}: {violation}\n")),
    );
    text += &format!(
        "{seeds} seeds from {from} in {seconds:.1}s on {jobs} threads: {} violations\n",
        failures.len()
    );
    (text, failures.is_empty())
}
