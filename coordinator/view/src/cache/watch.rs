//! The events about one kind of object, for ever: a list, then a watch, and a new list after each
//! break.

use std::fmt::Debug;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, stream};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::time::sleep;

/// Objects in one page of a list. A Node can take 50 kB, and a page is held whole while it is read.
const PAGE: u32 = 100;
/// Each watch is renewed after this many seconds, which is how a frozen API server is noticed.
const WATCH_SECONDS: u32 = 60;
/// Until a broken watch is back, no halt is noticed and no deadline kept. So this is short, where
/// the pauses of kube's own backoff grow to a minute.
const PAUSE_AFTER_BREAK: Duration = Duration::from_secs(2);

pub type Events<K> = BoxStream<'static, watcher::Result<Event<K>>>;

pub fn watch_config() -> watcher::Config {
    watcher::Config::default()
        .page_size(PAGE)
        .timeout(WATCH_SECONDS)
}

/// After a break, kube's watcher would go on from its last version, and after a restore of etcd it
/// would wait for that version for ever. An API server does not come back from a restore without
/// breaking its watches. So each break starts a new watcher, which reads a new list.
pub fn events<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static>(
    api: Api<K>,
) -> Events<K> {
    let config = watch_config();
    let pauses = stream::iter([Duration::ZERO]).chain(stream::repeat(PAUSE_AFTER_BREAK));
    let watchers = pauses.then(move |pause| {
        let events = until_first_error(watcher(api.clone(), config.clone()).boxed());
        sleep(pause).map(|()| events)
    });
    watchers.flatten().boxed()
}

/// The error itself is the last item.
fn until_first_error<K: Send + 'static>(events: Events<K>) -> Events<K> {
    let events = stream::unfold(Some(events), |events| async move {
        let mut events = events?;
        let event = events.next().await?;
        let rest = if event.is_ok() { Some(events) } else { None };
        Some((event, rest))
    });
    events.boxed()
}

#[derive(PartialEq, derive_more::Display)]
#[display("watching {kind}: {why}")]
pub struct WatchError {
    pub kind: &'static str,
    /// The status of the API server's answer, if it gave one.
    pub code: Option<u16>,
    pub why: String,
}

impl WatchError {
    /// kube's own message would print the whole of the API server's answer, field by field.
    pub fn new(kind: &'static str, error: watcher::Error) -> Self {
        match error {
            watcher::Error::InitialListFailed(kube::Error::Api(status))
            | watcher::Error::WatchStartFailed(kube::Error::Api(status))
            | watcher::Error::WatchFailed(kube::Error::Api(status))
            | watcher::Error::WatchError(status) => {
                let why = format!(
                    "the API server answered {}: {}",
                    status.code,
                    status.message.trim()
                );
                Self {
                    kind,
                    code: Some(status.code),
                    why,
                }
            }
            other => {
                let why = format!("the API server cannot be reached: {}", crate::cause(other));
                Self {
                    kind,
                    code: None,
                    why,
                }
            }
        }
    }
}
