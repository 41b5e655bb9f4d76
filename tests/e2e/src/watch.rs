//! Following a collection without missing an event.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::TryStreamExt;
use kube::Client;
use kube::api::{WatchEvent, WatchParams};
use kube::core::Request;
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::api::{Api, text};
use crate::wait::patience;

const RECONNECT: Duration = Duration::from_millis(200);

/// One version of an object.
pub struct Change {
    /// When it reached this process, however much later it is read.
    pub at: Instant,
    pub object: Value,
    pub deleted: bool,
}

/// The changes of some collections, in the order of their arrival.
pub struct Watch {
    changes: Receiver<Result<Change>>,
    tasks: Vec<JoinHandle<()>>,
}

impl Watch {
    /// Begins with the next change: the objects as they are now are left out.
    pub fn start(api: &Api, collections: &[&str]) -> Result<Self> {
        let (sender, changes) = mpsc::channel();
        let mut watch = Self {
            changes,
            tasks: Vec::new(),
        };
        for collection in collections {
            let (from, collection, sender) = (
                version(&api.list(collection, "")?),
                collection.to_string(),
                sender.clone(),
            );
            // A send fails only once the watch is dropped.
            watch.tasks.push(api.spawn(async move |client| {
                let gap = follow(client, &collection, from, |change| {
                    drop(sender.send(Ok(change)))
                })
                .await;
                drop(sender.send(Err(anyhow!(
                    "the watch of {collection} has missed events: {gap}"
                ))));
            }));
        }
        Ok(watch)
    }

    /// The changes that have arrived and are still unread.
    pub fn unread(&self) -> Result<Vec<Change>> {
        self.changes.try_iter().collect()
    }

    /// Hands each change that is still unread to `find`, until that returns something.
    pub fn until<T>(&self, what: &str, mut find: impl FnMut(Change) -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + patience();
        loop {
            let change = self
                .changes
                .recv_timeout(deadline.saturating_duration_since(Instant::now()));
            if let Some(found) =
                find(change.with_context(|| format!("waited {:?} for {what}", patience()))??)
            {
                return Ok(found);
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

pub(crate) fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"])
        .parse()
        .unwrap_or(0)
}

/// Never lists again, as that would hide what happened in between. Returns only if the API server no longer has the
/// events since `from`, with its words.
pub(crate) async fn follow(
    client: Client,
    collection: &str,
    mut from: u64,
    mut note: impl FnMut(Change),
) -> String {
    loop {
        if let Ok(Some(gap)) = watch(&client, collection, &mut from, &mut note).await {
            return gap;
        }
        tokio::time::sleep(RECONNECT).await;
    }
}

async fn watch(
    client: &Client,
    collection: &str,
    from: &mut u64,
    note: &mut impl FnMut(Change),
) -> Result<Option<String>> {
    let request = Request::new(collection).watch(&WatchParams::default(), &from.to_string())?;
    let mut events = std::pin::pin!(client.request_events::<Value>(request).await?);
    while let Some(event) = events.try_next().await? {
        let (object, deleted) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
            WatchEvent::Deleted(object) => (object, true),
            WatchEvent::Bookmark(mark) => {
                *from = mark.metadata.resource_version.parse()?;
                continue;
            }
            WatchEvent::Error(status) => return Ok((status.code == 410).then_some(status.message)),
        };
        *from = version(&object);
        note(Change {
            at: Instant::now(),
            object,
            deleted,
        });
    }
    Ok(None)
}
