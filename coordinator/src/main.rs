use std::net::SocketAddr;

use anyhow::{Context, Result};
use bootc_rollout_coordinator::run;
use clap::Parser;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Offers and withdraws the reboot slots of bootc-rollout.
///
/// It reaches the cluster through KUBECONFIG, or else as the ServiceAccount of its pod.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let cli = Cli::parse();
    let filter = Targets::new().with_target("bootc_rollout", LevelFilter::INFO).with_default(LevelFilter::ERROR);
    tracing_subscriber::registry().with(tracing_subscriber::fmt::layer().with_target(false)).with(filter).init();
    let config = kube::Config::infer().await.context("finding the cluster")?;
    run::run(config, cli.listen).await
}
