//! How the HTTP server gets the overviews from the loop, which owns the caches. The overviews are
//! made only when asked for.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use rollout_view::View;
use rollout_view::cache::Caches;
use tokio::sync::{Mutex, OnceCell, mpsc, oneshot};
use tokio::time::Instant;

use crate::history::{History, Timings};

/// However many browsers are open, the loop is asked no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub type Requests = mpsc::Receiver<Reply>;
type Reply = oneshot::Sender<Result<Snapshot, String>>;
pub type Unavailable = (StatusCode, String);

pub struct Snapshot {
    pub view: View,
    pub is_leader: bool,
    pub timings: Timings,
    json: OnceCell<Bytes>,
}

impl Snapshot {
    /// The error says which list the caches still lack.
    pub fn take(caches: &Caches, history: &History, is_leader: bool) -> Result<Self, String> {
        let warning = caches
            .watch_error()
            .map(|error| format!("The coordinator has trouble {error}"));
        let view =
            View::of(caches, warning).ok_or_else(|| caches.why_incomplete().unwrap_or_default())?;
        Ok(Self {
            view,
            is_leader,
            timings: history.timings(caches),
            json: OnceCell::new(),
        })
    }

    /// The view as JSON. It is made once, and all answers share that copy.
    pub async fn json(&self) -> Bytes {
        self.json
            .get_or_init(async || serde_json::to_vec(&self.view).unwrap_or_default().into())
            .await
            .clone()
    }
}

#[derive(Clone)]
pub struct Snapshots {
    ask: mpsc::Sender<Reply>,
    last: Arc<Mutex<Option<Taken>>>,
}

struct Taken {
    at: Instant,
    snapshot: Arc<Snapshot>,
}

/// The end that the server asks, and the end at which the loop answers.
pub fn snapshots() -> (Snapshots, Requests) {
    let (ask, requests) = mpsc::channel(1);
    (
        Snapshots {
            ask,
            last: Arc::default(),
        },
        requests,
    )
}

impl Snapshots {
    pub async fn get(&self) -> Result<Arc<Snapshot>, Unavailable> {
        let unavailable = |why: &str| {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("The coordinator is {why}\n"),
            )
        };
        let mut last = self.last.lock().await;
        if let Some(taken) = last.as_ref()
            && taken.at.elapsed() < FRESH_FOR
        {
            return Ok(taken.snapshot.clone());
        }
        // The old snapshot goes first, so that there are not two in memory.
        *last = None;
        let (reply, answer) = oneshot::channel();
        self.ask
            .send(reply)
            .await
            .map_err(|_| unavailable("stopping"))?;
        let answer = answer.await.map_err(|_| unavailable("stopping"))?;
        let snapshot = Arc::new(answer.map_err(|why| unavailable(&why))?);
        *last = Some(Taken {
            at: Instant::now(),
            snapshot: snapshot.clone(),
        });
        Ok(snapshot)
    }
}
