use anyhow::{Context, Result};
use bootc_rollout_coordinator::run::{self, Options};
use clap::Parser;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    // kube chooses its own provider of cryptography. The clients for registries and gates use the
    // process's default.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it is the one provider that kube links"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let filter = Targets::new()
        .with_target("bootc_rollout", LevelFilter::INFO)
        .with_default(LevelFilter::ERROR);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_target(false))
        .with(filter)
        .init();
    let config = kube::Config::infer().await.context("finding the cluster")?;
    run::run(config, options, std::env::var(run::WEBHOOK_VARIABLE).ok()).await
}
