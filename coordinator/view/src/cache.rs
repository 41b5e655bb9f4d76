//! The coordinator's picture of the cluster, kept by watches. Only what the decisions need is stored.

use std::collections::HashMap;
use std::fmt::Debug;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::core::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use rollout_api::{NodeView, Pool, Reported, RolloutPool, Slot, Version, names};
use rollout_plan::Cluster;
use rollout_plan::ledger::Stored;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

/// A Node can take 50 kB, and a page is held whole while it is read.
const PAGE: u32 = 100;
/// Each watch is renewed after this many seconds, which is how one that has gone silent is noticed.
const WATCH_SECONDS: u32 = 60;
/// Until a broken watch is back, no halt is noticed and no deadline kept. The library's own pauses grow to a minute.
const REWATCH: Duration = Duration::from_secs(2);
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
    pub ledgers: Api<ConfigMap>,
}

impl Apis {
    pub fn new(client: Client) -> Self {
        Self {
            pools: Api::all_with(client.clone(), &ApiResource::erase::<RolloutPool>(&())),
            nodes: Api::all(client.clone()),
            ledgers: Api::namespaced(client.clone(), names::SYSTEM_NAMESPACE),
            leases: Api::namespaced(client, names::NAMESPACE),
        }
    }
}

pub struct Caches {
    pub pools: Cache<DynamicObject, Pool>,
    pub nodes: Cache<Node, NodeView>,
    pub slots: Cache<Lease, Slot>,
    /// Only the coordinator may read them.
    pub ledgers: Option<Cache<ConfigMap, Stored>>,
}

impl Caches {
    pub fn watch(apis: &Apis) -> Self {
        Self {
            pools: Cache::watch("RolloutPools", &apis.pools, Pool::from),
            nodes: Cache::watch("Nodes", &apis.nodes, without_journal),
            slots: Cache::watch("Leases", &apis.leases, Slot::from_lease),
            ledgers: None,
        }
    }

    /// Takes in one event. Loses nothing if it is cancelled.
    pub async fn changed(&mut self) {
        tokio::select! {
            () = self.pools.changed() => {}
            () = self.nodes.changed() => {}
            () = self.slots.changed() => {}
            Some(()) = OptionFuture::from(self.ledgers.as_mut().map(Cache::changed)) => {}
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
        self.pools
            .trouble()
            .or_else(|| self.nodes.trouble())
            .or_else(|| self.slots.trouble())
            .or_else(|| self.ledgers.as_ref()?.trouble())
    }

    /// Why the caches may be behind, or from before a restore.
    pub fn outage(&self) -> Option<&Outage> {
        self.pools
            .outage()
            .or_else(|| self.nodes.outage())
            .or_else(|| self.slots.outage())
            .or_else(|| self.ledgers.as_ref()?.outage())
    }

    pub fn cluster(&self) -> Option<Cluster<'_>> {
        Some(Cluster {
            pools: self.pools.items()?,
            nodes: self.nodes.items()?,
            slots: self.slots.items()?,
            ledgers: self.ledgers.as_ref().map_or(Some(None), |ledgers| ledgers.items().map(Some))?,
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
    /// The list that is being read. Until it is whole, `items` is the last one.
    listing: HashMap<String, (Version, T)>,
    /// Whether `items` is a whole list.
    is_complete: bool,
    /// The newest version that the list or the watch has brought.
    watched: Version,
    error: Option<Outage>,
    listener: Listener<T>,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static, T: 'static> Cache<K, T> {
    pub fn watch(kind: &'static str, api: &Api<K>, convert: fn(K) -> T) -> Self {
        let (api, config) = (api.clone(), watcher::Config::default().page_size(PAGE).timeout(WATCH_SECONDS));
        // The library would go on from its last version. After a restore of etcd it would wait for that for ever, and an
        // API server does not come back from a restore without breaking its watches. So each break leads to a new list.
        let watches = stream::iter([Duration::ZERO]).chain(stream::repeat(REWATCH)).then(move |pause| {
            let events = watcher(api.clone(), config.clone());
            let until_broken = stream::unfold(Some(events.boxed()), async |events| {
                let mut events = events?;
                let event = events.next().await?;
                let is_sound = event.is_ok();
                Some((event, is_sound.then_some(events)))
            });
            sleep(pause).map(|()| until_broken)
        });
        let (items, listing, watched, error) = Default::default();
        let (events, listener) = (watches.flatten().boxed(), Box::new(|_: &T, _: &T| {}));
        Self { kind, events, convert, items, listing, is_complete: false, watched, error, listener }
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
                self.error = Some(error);
            }
            None => std::future::pending().await,
        }
    }

    fn apply(&mut self, event: Event<K>) {
        match event {
            Event::Init => return self.listing.clear(),
            Event::InitApply(object) => {
                self.listing.insert(object.name_any(), (version(&object), (self.convert)(object)));
                return;
            }
            Event::InitDone => {
                let old = std::mem::replace(&mut self.items, std::mem::take(&mut self.listing));
                let changed = old.iter().filter_map(|(name, (_, old))| Some((old, &self.items.get(name)?.1)));
                changed.for_each(|(old, new)| (self.listener)(old, new));
                (self.watched, self.is_complete) = (self.items.values().map(|it| it.0).max().unwrap_or(0), true);
            }
            Event::Apply(object) => {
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

    pub fn items(&self) -> Option<Vec<&T>> {
        self.is_complete.then(|| self.items.values().map(|(_, item)| item).collect())
    }

    fn outage(&self) -> Option<&Outage> {
        self.error.as_ref()
    }

    fn trouble(&self) -> Option<String> {
        let why = self.error.as_ref().map_or("under way", |error| &error.why);
        (!self.is_complete).then(|| format!("listing {}: {why}", self.kind))
    }
}

/// The last release's agent ends the message of `BootFailed` with lines of the journal, which can hold secrets. From
/// here they would reach the status, Events, the webhook and the page.
fn without_journal(node: Node) -> NodeView {
    let mut node = NodeView::from(node);
    if let Reported::Report(report) = &mut node.report {
        let last_fault = report.last_failure.as_mut().map(|failure| &mut failure.fault);
        for fault in report.fault.iter_mut().chain(last_fault) {
            if let Some((cause, _lines)) = fault.message.split_once("its journal has: ") {
                fault.message = format!("{cause}see `journalctl --boot=-1` there");
            }
        }
    }
    node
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
