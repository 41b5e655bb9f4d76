//! The benchmarks. `docs/contributing/performance.md` has their methods and results.

mod apps;
mod drain;
mod evictions;
mod fleet;
mod footprint;
mod halt;
mod handover;
mod hosts;
mod measure;
mod nodes;
mod pods;
mod probation;
mod scale;

use anyhow::Result;
use clap::Parser;

/// Runs a benchmark in a lab of its own. The last line of the output is the result, as JSON.
#[derive(Parser)]
#[command(name = "bench")]
enum Bench {
    /// A rollout over many agents with hosts in memory: its time, and its requests
    Scale(scale::Run),
    /// How often a rollout evicts each pod, with `steerPods` and without
    Evictions,
    /// A good image's rollout with the default probation, beside one with none
    Probation(probation::Run),
    /// The coordinator's memory while it watches the pods of a large cluster
    Pods(pods::Run),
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
        /// How many of those Nodes are updated
        #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..))]
        cycles: u16,
    },
}

fn main() -> Result<()> {
    // The agents share this process with other clients.
    bootc_rollout::cluster::identity::choose_key_exchange();
    let figures = match Bench::parse() {
        Bench::Scale(run) => scale::run(&run),
        Bench::Evictions => evictions::run(),
        Bench::Probation(run) => probation::run(&run),
        Bench::Pods(run) => pods::run(&run),
        Bench::Handover { nodes } => handover::run(nodes),
        Bench::Drain => drain::run(),
        Bench::Halt { nodes } => halt::run(nodes),
        Bench::Footprint {
            only,
            nodes,
            cycles,
        } => footprint::run(only, nodes, cycles.into()),
    }?;
    println!("{figures}");
    Ok(())
}
