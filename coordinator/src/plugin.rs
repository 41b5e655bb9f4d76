use std::process::ExitCode;

use clap::Parser;
use rollout_plugin::Cli;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    Cli::parse()
        .run(bootc_rollout_coordinator::ask_registry)
        .await
}
