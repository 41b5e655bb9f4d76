//! The coordinator's command line, its start and its stop.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

pub use crate::announce::WEBHOOK_VARIABLE;
use crate::announce::{Announcer, Format};
use crate::coordinator::Coordinator;
use crate::election::Election;
use crate::lookups::{Lookups, Registries};
pub use crate::web::metric_descriptions;
use crate::web::{self, Audience, Heartbeat, Probes};

/// Longer than a watch lasts, so that only a frozen API server or a proxy meets it.
const READ_DEADLINE: Duration = Duration::from_secs(90);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

/// Offers and withdraws the reboot slots of bootc-rollout.
///
/// It reaches the cluster through KUBECONFIG, or else as the ServiceAccount of its pod. If
/// BOOTC_ROLLOUT_WEBHOOK_URL is set, it posts the start, halt and end of each rollout, and each
/// rollback, to that URL.
#[derive(clap::Parser)]
#[command(name = "bootc-rollout-coordinator", version)]
pub struct Options {
    /// Where to serve the metrics and the probes, and to connections over loopback the cluster view
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Serve the cluster view, which has no login, to whatever can reach that address
    #[arg(long)]
    open_page: bool,
    #[command(flatten)]
    registries: Registries,
    /// The body that the webhook gets
    #[arg(long, value_name = "FORMAT", default_value = "json")]
    webhook_format: Format,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(
    mut config: kube::Config,
    options: Options,
    webhook: Option<String>,
) -> Result<()> {
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_DEADLINE);
    config.read_timeout = Some(READ_DEADLINE);
    let client = rollout_view::client::builder(config)
        .context("making a client for the cluster")?
        .build();
    let probes = Probes::new(Heartbeat::now(Some("starting".into())));
    let (snapshots, requests) = web::snapshots();
    let audience = if options.open_page {
        Audience::Anyone
    } else {
        Audience::Loopback
    };
    let listener = web::bind(options.listen).await?;
    // The server is a task of its own, so that many requests cannot keep the loop from running.
    let server = tokio::spawn(web::serve(listener, audience, probes.clone(), snapshots));
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut election = Election::join(client.clone());
    let lookups = Lookups::new(client.clone(), options.registries);
    let announcer = Announcer::start(client.clone(), webhook, options.webhook_format);
    let coordinator = Coordinator::new(client, lookups, announcer);
    let result = tokio::select! {
        never = coordinator.run(&mut election, &probes, requests) => match never {},
        Err(error) = server => Err(error).context("serving HTTP"),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    election.leave().await;
    result
}
