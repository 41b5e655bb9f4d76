//! The coordinator's picture of the cluster, kept by watches. Only what the decisions need is stored.

use std::collections::HashMap;
use std::fmt::Debug;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::core::{ApiResource, DynamicObject};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use rollout_api::{NodeView, Pool, RolloutPool, Slot, Version, names};
use rollout_plan::Cluster;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use tracing::{info, warn};

/// A Node can take 50 kB, and a page is held whole while it is read.
const PAGE: u32 = 100;
/// Each watch is renewed after this many seconds, which is how one that has gone silent is noticed.
const WATCH_SECONDS: u32 = 60;
/// Until a broken watch is back, no halt is noticed and no deadline kept. The library's own pauses grow to a minute.
const REWATCH: Duration = Duration::from_secs(2);
/// A watch that stays broken fails again within this time. One that is back need not bring any event.
const STILL_BROKEN: Duration = Duration::from_secs(10);
/// In a storm of events, a plan is still made this often.
const LONGEST_CATCH_UP: Duration = Duration::from_millis(100);
/// How often the connections get a turn and bring nothing, before a cache counts as caught up.
const QUIET_TURNS: usize = 3;

/// Hears of each change to an object that is in a cache, with the object before and after.
type Listener<T> = Box<dyn FnMut(&T, &T) + Send>;

#[derive(Clone)]
pub struct Apis {
    pub pools: Api<DynamicObject>,
    pub nodes: Api<Node>,
    pub leases: Api<Lease>,
}

impl Apis {
    pub fn new(client: Client) -> Self {
        Self {
            pools: Api::all_with(client.clone(), &ApiResource::erase::<RolloutPool>(&())),
            nodes: Api::all(client.clone()),
            leases: Api::namespaced(client, names::NAMESPACE),
        }
    }
}

pub struct Caches {
    pub pools: Cache<DynamicObject, Pool>,
    pub nodes: Cache<Node, NodeView>,
    pub slots: Cache<Lease, Slot>,
}

impl Caches {
    pub fn watch(apis: &Apis) -> Self {
        Self {
            pools: Cache::watch("RolloutPools", &apis.pools, Pool::from),
            nodes: Cache::watch("Nodes", &apis.nodes, NodeView::from),
            slots: Cache::watch("Leases", &apis.leases, Slot::from_lease),
        }
    }

    /// Takes in one event. Loses nothing if it is cancelled.
    pub async fn changed(&mut self) {
        tokio::select! {
            () = self.pools.changed() => {}
            () = self.nodes.changed() => {}
            () = self.slots.changed() => {}
        }
    }

    /// Takes in the events that have arrived. A connection hands over one each time that its task runs, so without
    /// yielding to it there would be a plan for every event, and a large cluster would leave the caches far behind.
    pub async fn catch_up(&mut self) {
        let (start, mut quiet) = (Instant::now(), 0);
        while quiet < QUIET_TURNS && start.elapsed() < LONGEST_CATCH_UP {
            if self.changed().now_or_never().is_some() {
                quiet = 0;
            } else {
                quiet += 1;
                tokio::task::yield_now().await;
            }
        }
    }

    /// Why the caches cannot be planned from yet.
    pub fn trouble(&self) -> Option<String> {
        self.pools.trouble().or_else(|| self.nodes.trouble()).or_else(|| self.slots.trouble())
    }

    /// Why the caches may be falling behind.
    pub fn outage(&self) -> Option<&Outage> {
        self.pools.outage().or_else(|| self.nodes.outage()).or_else(|| self.slots.outage())
    }

    pub fn cluster(&self) -> Option<Cluster<'_>> {
        Some(Cluster {
            pools: self.pools.items()?,
            nodes: self.nodes.items()?,
            slots: self.slots.items()?,
            ..Cluster::default()
        })
    }
}

#[derive(PartialEq, derive_more::Display)]
#[display("watching {kind}: {why}")]
pub struct Outage {
    pub kind: &'static str,
    /// The status of the API server's answer, if it gave one.
    pub code: Option<u16>,
    pub why: String,
}

pub struct Cache<K, T> {
    kind: &'static str,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    convert: fn(K) -> T,
    items: HashMap<String, (Version, T)>,
    /// Whether `items` is a whole list.
    is_complete: bool,
    /// The newest version that the list or the watch has brought.
    watched: Version,
    error: Option<Outage>,
    failed_at: Instant,
    listener: Listener<T>,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static, T: 'static> Cache<K, T> {
    fn watch(kind: &'static str, api: &Api<K>, convert: fn(K) -> T) -> Self {
        let config = watcher::Config::default().page_size(PAGE).timeout(WATCH_SECONDS);
        let steady = backon::ExponentialBuilder::new().with_min_delay(REWATCH).with_factor(1.0).without_max_times();
        let events = watcher(api.clone(), config).backoff(watcher::ExponentialBackoff::from(steady)).boxed();
        let (items, failed_at, listener) = (HashMap::new(), Instant::now(), Box::new(|_: &T, _: &T| {}));
        Self { kind, events, convert, items, is_complete: false, watched: 0, error: None, failed_at, listener }
    }

    pub fn listen(&mut self, listener: impl FnMut(&T, &T) + Send + 'static) {
        self.listener = Box::new(listener);
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.items.get(name).map(|(_, item)| item)
    }

    async fn changed(&mut self) {
        match self.events.next().await {
            Some(Ok(event)) => self.apply(event),
            Some(Err(error)) => {
                let error = describe(self.kind, error);
                if self.error.as_ref() != Some(&error) {
                    warn!("Cannot watch {}: {}", self.kind, error.why);
                }
                (self.error, self.failed_at) = (Some(error), Instant::now());
            }
            None => std::future::pending().await,
        }
    }

    fn apply(&mut self, event: Event<K>) {
        match event {
            Event::Init => return (self.items, self.is_complete, self.watched) = (HashMap::new(), false, 0),
            Event::InitDone => self.is_complete = true,
            Event::InitApply(object) | Event::Apply(object) => {
                self.watched = self.watched.max(version(&object));
                self.store(object);
            }
            Event::Delete(object) => {
                self.watched = self.watched.max(version(&object));
                self.forget(&object.name_any(), version(&object));
            }
        }
        if self.error.take().is_some() {
            info!("Watching {} again", self.kind);
        }
    }

    /// Takes the answer to a write, so that the next plan does not make that write again.
    pub fn written(&mut self, object: K) {
        // Once the watch has passed this version, the object may be deleted already.
        if version(&object) > self.watched {
            self.store(object);
        }
    }

    /// Drops an object that was deleted at or after `version`, unless a newer one has its name.
    pub fn forget(&mut self, name: &str, version: Version) {
        if self.items.get(name).is_some_and(|(known, _)| *known <= version) {
            self.items.remove(name);
        }
    }

    fn store(&mut self, object: K) {
        let (name, version) = (object.name_any(), version(&object));
        if self.items.get(&name).is_none_or(|(known, _)| *known <= version) {
            let new = (self.convert)(object);
            if let Some((_, old)) = self.items.get(&name) {
                (self.listener)(old, &new);
            }
            self.items.insert(name, (version, new));
        }
    }

    fn items(&self) -> Option<Vec<&T>> {
        self.is_complete.then(|| self.items.values().map(|(_, item)| item).collect())
    }

    fn outage(&self) -> Option<&Outage> {
        self.error.as_ref().filter(|_| self.failed_at.elapsed() < STILL_BROKEN)
    }

    fn trouble(&self) -> Option<String> {
        let why = self.error.as_ref().map_or("under way", |error| &error.why);
        (!self.is_complete).then(|| format!("listing {}: {why}", self.kind))
    }
}

/// The library would print the whole of the API server's answer, field by field.
fn describe(kind: &'static str, error: watcher::Error) -> Outage {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    let (code, why) = match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => {
            (Some(status.code), format!("the API server answered {}: {}", status.code, status.message.trim()))
        }
        other => (None, format!("the API server cannot be reached: {}", crate::cause(other))),
    };
    Outage { kind, code, why }
}

fn version(object: &impl Resource) -> Version {
    rollout_api::version(object.meta().resource_version.as_deref())
}
