//! The coordinator's loop: plan whenever something changes, and apply the plan while it leads.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::Client;
use rollout_plan::{Cluster, Timing};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

pub use crate::announce::WEBHOOK_VARIABLE;
use crate::announce::{Announcer, Format};
use crate::apply::Applier;
use crate::election::Election;
use crate::history::History;
use crate::lookups::{Lookups, Registries};
use crate::web::{self, Audience, Probes, Requests, Snapshot};
use rollout_view::cache::{Apis, Cache, Caches};

/// Shows the liveness probe that the loop turns, and catches up with a clock that was set.
const TICK: Duration = Duration::from_secs(20);
/// A plan looks at every Node. In a busy cluster, this keeps them from following each other without a break.
const REST_PER_WORK: u32 = 15;
const LONGEST_REST: Duration = Duration::from_millis(250);
/// Longer than a watch lasts, so that only a connection that has gone silent meets it.
const READ_DEADLINE: Duration = Duration::from_secs(90);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

/// Offers and withdraws the reboot slots of bootc-rollout.
///
/// It reaches the cluster through KUBECONFIG, or else as the ServiceAccount of its pod. If BOOTC_ROLLOUT_WEBHOOK_URL is
/// set, it posts the start, halt and end of each rollout, and each rollback, to that URL.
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
pub async fn run(mut config: kube::Config, options: Options, webhook: Option<String>) -> Result<()> {
    config.default_retry = false;
    (config.connect_timeout, config.read_timeout) = (Some(CONNECT_DEADLINE), Some(READ_DEADLINE));
    let client = Client::try_from(config).context("making a client for the cluster")?;
    let probes = Probes::new((Instant::now(), Some("starting".into())));
    let (snapshots, requests) = web::snapshots();
    let audience = if options.open_page { Audience::Anyone } else { Audience::Loopback };
    // As a task of its own, the server cannot use up the loop's turn.
    let server = tokio::spawn(web::serve(web::bind(options.listen).await?, audience, probes.clone(), snapshots));
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut election = Election::join(client.clone());
    let lookups = Lookups::new(client.clone(), options.registries);
    let announcer = Announcer::start(client.clone(), webhook, options.webhook_format);
    let result = tokio::select! {
        never = coordinate(client, lookups, announcer, &mut election, &probes, requests) => match never {},
        Err(error) = server => Err(error).context("serving HTTP"),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    election.leave().await;
    result
}

async fn coordinate(
    client: Client,
    mut lookups: Lookups,
    announcer: Announcer,
    election: &mut Election,
    probes: &Probes,
    mut requests: Requests,
) -> std::convert::Infallible {
    let (apis, mut outage) = (Apis::new(client.clone()), crate::outage::watch(client));
    let mut caches = Caches::watch(&apis);
    caches.ledgers = Some(Cache::watch("ledgers", &apis.ledgers, crate::ledgers::read));
    let mut applier = Applier::new(apis, announcer);
    let history = History::of(&mut caches);
    let (start, mut timing) = (Instant::now(), Timing::default());
    let mut rested = start;
    loop {
        if Instant::now() < rested {
            sleep_until(rested).await;
        }
        caches.catch_up().await;
        probes.send_replace((Instant::now(), caches.trouble()));
        if !election.is_leader() {
            lookups.forget();
        }
        let mut wake = Instant::now() + TICK;
        if let Some(cluster) = caches.cluster().filter(|_| election.is_leader() && caches.outage().is_none()) {
            let (now, began) = (Timestamp::now(), Instant::now());
            let no_shows = timing.no_shows(start.elapsed());
            let known = Cluster { answers: lookups.answers(), no_shows, outage: *outage.borrow(), ..cluster.clone() };
            let mut plan = rollout_plan::plan(&known, now);
            let next_call = timing.follow(&mut plan, start.elapsed()).map(|due| start + due);
            rested = began + (began.elapsed() * REST_PER_WORK).min(LONGEST_REST);
            lookups.retain(|uid| cluster.pools.iter().any(|pool| pool.uid == uid));
            plan.asks.into_iter().for_each(|ask| lookups.ask(ask));
            let due = plan.wake.map(|at| Instant::now() + at.duration_since(now).try_into().unwrap_or_default());
            let again = applier.apply(plan.writes, &mut caches).await;
            for pool in caches.pools.items().unwrap_or_default() {
                lookups.note_failed_writes(
                    &pool.uid,
                    applier.unwritten.get(&pool.name),
                    applier.untainted.get(&pool.name),
                );
            }
            wake = [due, again, next_call].into_iter().flatten().fold(wake, Instant::min);
        }
        for rollback in history.take_rollbacks().into_iter().filter(|_| election.is_leader()) {
            if let Some(pool) = caches.pools.get(&rollback.pool) {
                applier.announcer.send(pool, &pool.status, Some(rollback.node), rollback.news);
            }
        }
        tokio::select! {
            Some(reply) = requests.recv() => {
                // The browser may have gone.
                let _ = reply.send(Snapshot::take(&caches, &history, election.is_leader()));
            }
            () = caches.changed() => {}
            () = lookups.changed() => {}
            () = election.changed() => {}
            Ok(()) = outage.changed() => {}
            () = sleep_until(wake) => {}
        }
    }
}
