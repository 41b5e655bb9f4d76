use std::process::ExitCode;

use bootc_rollout_coordinator::plugin::Cli;
use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    Cli::parse().run().await
}
