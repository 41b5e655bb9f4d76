use std::process::ExitCode;

use bootc_rollout::cluster::Cluster;
use bootc_rollout::config::{self, Config};
use bootc_rollout::host::System;
use bootc_rollout::run;
use clap::{Parser, Subcommand};
use sd_notify::NotifyState;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// `EX_CONFIG`. The unit does not restart on it, as only a person can mend the file.
const BAD_CONFIG: u8 = 78;

/// Moves this Kubernetes node to a new bootc image when it holds a reboot slot.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs the agent; bootc-rollout.service does this
    Agent,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Agent => agent().await,
    }
}

async fn agent() -> ExitCode {
    start_logging();
    let config = match Config::load(&config::DIRECTORIES) {
        Ok(config) => config,
        Err(error) => {
            tracing::error!("{error}");
            let _ = sd_notify::notify(&[NotifyState::Status(&error.to_string())]);
            return BAD_CONFIG.into();
        }
    };
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    match run::run(System::default(), Cluster::new(config), fastrand::u64(..)).await {}
}

fn start_logging() {
    let filter = Targets::new().with_target("bootc_rollout", LevelFilter::INFO).with_default(LevelFilter::OFF);
    let journal = std::env::var_os("JOURNAL_STREAM").and_then(|_| tracing_journald::layer().ok());
    let terminal = journal.is_none().then(|| tracing_subscriber::fmt::layer().with_writer(std::io::stderr));
    let journal = journal.map(|layer| layer.with_field_prefix(None));
    tracing_subscriber::registry().with(journal).with(terminal).with(filter).init();
}
