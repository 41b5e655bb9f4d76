//! How the HTTP server gets the overviews from the loop, which owns the caches. They are made only when asked for.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use rollout_view::View;
use tokio::sync::{Mutex, OnceCell, mpsc, oneshot};
use tokio::time::Instant;

use crate::history::{History, Timings};
use rollout_view::cache::Caches;

/// However many browsers are open, the loop is asked no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub type Requests = mpsc::Receiver<Reply>;
type Reply = oneshot::Sender<Result<Snapshot, String>>;
pub type Unavailable = (StatusCode, String);

pub struct Snapshot {
    pub view: View,
    pub leads: bool,
    pub timings: Timings,
    json: OnceCell<Bytes>,
}

impl Snapshot {
    pub fn take(caches: &Caches, history: &History, leads: bool) -> Result<Self, String> {
        let warning = caches.outage().map(|it| format!("The coordinator has trouble {it}"));
        let view = View::of(caches, warning).ok_or_else(|| caches.trouble().unwrap_or_default())?;
        Ok(Self { view, leads, timings: history.timings(caches), json: OnceCell::new() })
    }

    /// All answers share one copy.
    pub async fn json(&self) -> Bytes {
        self.json.get_or_init(async || serde_json::to_vec(&self.view).unwrap_or_default().into()).await.clone()
    }
}

#[derive(Clone)]
pub struct Snapshots {
    ask: mpsc::Sender<Reply>,
    last: Arc<Mutex<Option<Taken>>>,
}

type Taken = (Instant, Arc<Snapshot>);

pub fn snapshots() -> (Snapshots, Requests) {
    let (ask, requests) = mpsc::channel(1);
    (Snapshots { ask, last: Arc::default() }, requests)
}

impl Snapshots {
    pub async fn get(&self) -> Result<Arc<Snapshot>, Unavailable> {
        let unavailable = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, format!("The coordinator is {why}\n"));
        let mut last = self.last.lock().await;
        if let Some((_, snapshot)) = last.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return Ok(snapshot.clone());
        }
        // The old one goes first, so that there are not two in memory.
        *last = None;
        let (reply, answer) = oneshot::channel();
        self.ask.send(reply).await.map_err(|_| unavailable("stopping"))?;
        let snapshot = Arc::new(answer.await.map_err(|_| unavailable("stopping"))?.map_err(|why| unavailable(&why))?);
        *last = Some((Instant::now(), snapshot.clone()));
        Ok(snapshot)
    }
}
