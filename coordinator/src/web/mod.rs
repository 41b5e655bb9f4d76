//! The coordinator's HTTP server.

mod access;
mod connections;
mod metrics;
mod page;
mod snapshot;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

pub use access::Audience;
use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Router, middleware};
use connections::Routers;
use snapshot::Snapshots;
pub use snapshot::{Requests, Snapshot, snapshots};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::Instant;

/// The loop turns several times a minute, and each of its calls has a deadline.
const STUCK_AFTER: Duration = Duration::from_secs(120);

/// When the loop last turned, and what it lacked.
pub type Probes = watch::Sender<(Instant, Option<String>)>;

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    match TcpListener::bind(address).await {
        // A kernel without IPv6 has no `[::]`.
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        result => result,
    }
    .with_context(|| format!("listening on {address}"))
}

pub async fn serve(listener: TcpListener, audience: Audience, probes: Probes, snapshots: Snapshots) -> Infallible {
    let probes = Router::new().route("/healthz", get(alive)).route("/readyz", get(ready)).with_state(probes);
    let with_page = |page: Router<Snapshots>| {
        let views = page.route("/metrics", get(metrics::serve)).with_state(snapshots.clone());
        probes.clone().merge(views).layer(middleware::map_response(page::confine))
    };
    let routers = match audience {
        Audience::Anyone => Routers { loopback: with_page(page::routes()), network: with_page(page::routes()) },
        Audience::Loopback => Routers {
            loopback: with_page(page::routes().route_layer(middleware::from_fn(access::refuse_foreign_sites))),
            network: with_page(page::routes().route_layer(middleware::from_fn(access::refuse_all))),
        },
    };
    connections::serve(listener, routers, connections::LIMITS).await
}

async fn alive(State(probes): State<Probes>) -> (StatusCode, String) {
    verdict((probes.borrow().0.elapsed() > STUCK_AFTER).then(|| "the loop is stuck".into()))
}

/// A replica that does not lead is ready too, or a rolling update would never end.
async fn ready(State(probes): State<Probes>) -> (StatusCode, String) {
    verdict(probes.borrow().1.clone())
}

fn verdict(trouble: Option<String>) -> (StatusCode, String) {
    trouble.map_or((StatusCode::OK, "ok\n".into()), |trouble| (StatusCode::SERVICE_UNAVAILABLE, trouble + "\n"))
}
