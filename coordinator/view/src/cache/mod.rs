//! The coordinator's picture of the cluster, kept by watches. Only what the decisions need is
//! stored.

mod store;
mod watch;

use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::core::{ApiResource, DynamicObject};
use kube::{Api, Client};
use rollout_api::{NodeView, Pool, Reported, RolloutPool, Slot, names};
use rollout_plan::Cluster;
use rollout_plan::ledger::Stored;
pub use store::Cache;
use tokio::time::Instant;
pub use watch::{WatchError, watch_config};

/// In a storm of events, a plan is still made this often.
const LONGEST_CATCH_UP: Duration = Duration::from_millis(100);
/// The caches have caught up once the connections have run this often in a row and brought nothing.
const QUIET_POLLS: usize = 3;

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
    /// `None` in the plugin, as only the coordinator may read the ledgers.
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

    /// Waits for one event, and stores it. Loses nothing if it is cancelled.
    pub async fn changed(&mut self) {
        tokio::select! {
            () = self.pools.changed() => {}
            () = self.nodes.changed() => {}
            () = self.slots.changed() => {}
            Some(()) = OptionFuture::from(self.ledgers.as_mut().map(Cache::changed)) => {}
        }
    }

    /// Stores the events that have arrived.
    ///
    /// A connection hands over one event each time that its task runs. Without yielding to that
    /// task there would be a plan for every event, and a large cluster would leave the caches far
    /// behind.
    pub async fn catch_up(&mut self) {
        let start = Instant::now();
        let mut quiet_polls = 0;
        while quiet_polls < QUIET_POLLS && start.elapsed() < LONGEST_CATCH_UP {
            if self.changed().now_or_never().is_some() {
                quiet_polls = 0;
            } else {
                quiet_polls += 1;
                tokio::task::yield_now().await;
            }
        }
    }

    /// Which cache has not read its first list yet, and why. `None` once all have.
    pub fn why_incomplete(&self) -> Option<String> {
        self.pools
            .why_incomplete()
            .or_else(|| self.nodes.why_incomplete())
            .or_else(|| self.slots.why_incomplete())
            .or_else(|| self.ledgers.as_ref()?.why_incomplete())
    }

    /// While a watch is broken, the caches may be behind, or from before a restore of etcd.
    pub fn watch_error(&self) -> Option<&WatchError> {
        self.pools
            .watch_error()
            .or_else(|| self.nodes.watch_error())
            .or_else(|| self.slots.watch_error())
            .or_else(|| self.ledgers.as_ref()?.watch_error())
    }

    /// `None` until every cache has read its first list.
    pub fn cluster(&self) -> Option<Cluster<'_>> {
        let ledgers = match &self.ledgers {
            Some(ledgers) => Some(ledgers.items()?),
            None => None,
        };
        Some(Cluster {
            pools: self.pools.items()?,
            nodes: self.nodes.items()?,
            slots: self.slots.items()?,
            ledgers,
            ..Cluster::default()
        })
    }
}

/// The last release's agent ends the message of `BootFailed` with lines of the journal, which can
/// hold secrets. Unless they are cut here, they would reach the status, Events, the webhook and the
/// page.
fn without_journal(node: Node) -> NodeView {
    let mut node = NodeView::from(node);
    if let Reported::Report(report) = &mut node.report {
        let last_fault = report
            .last_failure
            .as_mut()
            .map(|failure| &mut failure.fault);
        for fault in report.fault.iter_mut().chain(last_fault) {
            if let Some((cause, _lines)) = fault.message.split_once("its journal has: ") {
                fault.message = format!("{cause}see `journalctl --boot=-1` there");
            }
        }
    }
    node
}
