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
pub use metrics::metric_descriptions;
use snapshot::Snapshots;
pub use snapshot::{Requests, Snapshot, snapshots};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::Instant;

/// The coordinator's loop runs several times a minute, and each of its calls has a deadline.
const STUCK_AFTER: Duration = Duration::from_secs(120);

/// What the coordinator's loop tells the probes each time that it runs.
pub struct Heartbeat {
    at: Instant,
    why_not_ready: Option<String>,
}

impl Heartbeat {
    pub fn now(why_not_ready: Option<String>) -> Self {
        Self {
            at: Instant::now(),
            why_not_ready,
        }
    }
}

pub type Probes = watch::Sender<Heartbeat>;

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    let mut listener = TcpListener::bind(address).await;
    // A kernel without IPv6 has no `[::]`.
    if listener.is_err() && address.is_ipv6() && address.ip().is_unspecified() {
        listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await;
    }
    listener.with_context(|| format!("listening on {address}"))
}

pub async fn serve(
    listener: TcpListener,
    audience: Audience,
    probes: Probes,
    snapshots: Snapshots,
) -> Infallible {
    let probes = Router::new()
        .route("/healthz", get(alive))
        .route("/readyz", get(ready))
        .with_state(probes);
    let with_page = |page: Router<Snapshots>| {
        let views = page
            .route("/metrics", get(metrics::serve))
            .with_state(snapshots.clone());
        probes
            .clone()
            .merge(views)
            .layer(middleware::map_response(page::add_security_headers))
    };
    let routers = match audience {
        Audience::Anyone => Routers {
            loopback: with_page(page::routes()),
            network: with_page(page::routes()),
        },
        Audience::Loopback => Routers {
            loopback: with_page(
                page::routes().route_layer(middleware::from_fn(access::refuse_foreign_sites)),
            ),
            network: with_page(page::routes().route_layer(middleware::from_fn(access::refuse_all))),
        },
    };
    connections::serve(listener, routers, connections::LIMITS).await
}

async fn alive(State(probes): State<Probes>) -> (StatusCode, String) {
    if probes.borrow().at.elapsed() > STUCK_AFTER {
        return (
            StatusCode::SERVICE_UNAVAILABLE,
            "the loop is stuck\n".into(),
        );
    }
    (StatusCode::OK, "ok\n".into())
}

/// A replica that does not lead is ready too, or a rolling update would never end.
async fn ready(State(probes): State<Probes>) -> (StatusCode, String) {
    match &probes.borrow().why_not_ready {
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}
