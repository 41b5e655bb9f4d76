//! The picture of the cluster that the coordinator, its page and the kubectl plugin share.

pub mod cache;
pub mod overview;

use jiff::Timestamp;
pub use rollout_client as client;

/// The coordinators' election Lease.
pub const ELECTION: &str = "coordinator";

/// What `/api/pools` and `status -o json` give.
#[derive(serde::Serialize)]
pub struct View {
    pub time: Timestamp,
    /// Why the pools may be out of date.
    pub warning: Option<String>,
    pub pools: Vec<overview::Overview>,
}

impl View {
    /// `None` until the caches have read their first lists.
    pub fn of(caches: &cache::Caches, warning: Option<String>) -> Option<Self> {
        let time = Timestamp::now();
        Some(Self {
            time,
            warning,
            pools: overview::of(&caches.cluster()?, time),
        })
    }
}

/// The innermost cause of `error`. The outer errors of an HTTP client say little.
pub fn cause(error: impl std::error::Error + Send + Sync + 'static) -> String {
    anyhow::Error::new(error).root_cause().to_string()
}
