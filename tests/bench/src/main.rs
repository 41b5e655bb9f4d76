//! The benchmarks. `docs/performance.md` has their methods and results.

mod drain;
mod fleet;
mod footprint;
mod halt;
mod handover;
mod hosts;
mod measure;
mod nodes;
mod scale;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;

/// Runs a benchmark in a lab of its own. The last line of the output is the result, as JSON.
#[derive(Parser)]
#[command(name = "bench")]
enum Bench {
    /// A rollout over many agents with hosts in memory: its time, and its requests
    Scale {
        #[arg(long, default_value_t = 100)]
        nodes: usize,
        /// How long each host is down
        #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=60))]
        reboot: u64,
        /// How long to count requests in each idle state. The agent's slowest timer there is of five minutes.
        #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=3600))]
        idle: u64,
    },
    /// From one host's release to the next one's cordon
    Handover {
        #[arg(long)]
        nodes: Option<usize>,
    },
    /// The agent's drain beside `kubectl drain`
    Drain,
    /// From the second degraded report until every slot is withdrawn
    Halt {
        #[arg(long, default_value_t = 1000)]
        nodes: usize,
    },
    /// The memory of the agent and of the coordinator
    Footprint {
        #[arg(long)]
        only: Option<footprint::Program>,
        /// How many Nodes the coordinator has
        #[arg(long, default_value_t = 5000)]
        nodes: usize,
    },
}

fn main() -> Result<()> {
    let figures = match Bench::parse() {
        Bench::Scale { nodes, reboot, idle } => {
            scale::run(nodes, Duration::from_secs(reboot), Duration::from_secs(idle))
        }
        Bench::Handover { nodes } => handover::run(nodes),
        Bench::Drain => drain::run(),
        Bench::Halt { nodes } => halt::run(nodes),
        Bench::Footprint { only, nodes } => footprint::run(only, nodes),
    }?;
    println!("{figures}");
    Ok(())
}
