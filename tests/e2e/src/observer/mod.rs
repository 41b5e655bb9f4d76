//! An observer that sees only what any user of the cluster can: Nodes and pods. It judges by none of the product's code.

mod judge;
mod sighting;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use kube::Client;
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::api::{Api, NODES, items};
use crate::node::Node;
use crate::wait::until;
use crate::watch::{follow, version};
pub use judge::Rules;
pub use sighting::NodeState;
use sighting::{Sighting, State};
pub(crate) use sighting::{digest, report};

const PODS: &str = "/api/v1/pods";

pub struct Observer {
    api: Api,
    log: SharedLog,
    watches: Vec<JoinHandle<()>>,
}

#[derive(Clone, Default)]
struct SharedLog(Arc<Mutex<Log>>);

#[derive(Default)]
struct Log {
    nodes: Vec<String>,
    sightings: Vec<Sighting>,
    /// Why events are missing, if any are.
    gap: Option<String>,
}

impl Observer {
    /// Records every change of `nodes` and of their pods from now on.
    pub fn start(api: &Api, nodes: &[Node]) -> Result<Self> {
        let log = SharedLog::default();
        log.lock().nodes = nodes.iter().map(|node| node.name.clone()).collect();
        let mut watches = Vec::new();
        for collection in [NODES, PODS].into_iter().filter(|_| !nodes.is_empty()) {
            let list = api.list(collection, "")?;
            items(&list["items"]).for_each(|object| log.lock().add(collection, object, false));
            watches
                .push(api.spawn(|client| record(client, collection, version(&list), log.clone())));
        }
        Ok(Self {
            api: api.clone(),
            log,
            watches,
        })
    }

    /// Fails, with every breach, unless all that has happened until now kept to `rules`.
    pub fn confirm(&self, rules: &Rules) -> Result<()> {
        let breaches = judge::judge(rules, &self.sightings()?);
        ensure!(
            breaches.is_empty(),
            "the observer objects:\n  {}",
            breaches.join("\n  ")
        );
        Ok(())
    }

    /// Every state that the Node has been in.
    pub fn history(&self, node: &str) -> Result<Vec<NodeState>> {
        let states = self
            .sightings()?
            .into_iter()
            .filter_map(|sighting| match sighting.state {
                State::Node(state) if state.name == node => Some(state),
                _ => None,
            });
        Ok(states.collect())
    }

    /// All sightings until now, in the order of their writes. Nodes and pods share etcd's one sequence of versions.
    fn sightings(&self) -> Result<Vec<Sighting>> {
        until("the observer to catch up", || {
            let mut now = Log {
                nodes: self.log.lock().nodes.clone(),
                ..Log::default()
            };
            for collection in [NODES, PODS] {
                items(&self.api.list(collection, "")?["items"])
                    .for_each(|object| now.add(collection, object, false));
            }
            let log = self.log.lock();
            let (seen, now) = (log.latest(), now.latest());
            let is_level = seen.keys().eq(now.keys())
                && seen
                    .values()
                    .zip(now.values())
                    .all(|(seen, now)| seen >= now);
            ensure!(
                is_level || log.gap.is_some(),
                "it has seen {seen:?} of {now:?}"
            );
            Ok(())
        })?;
        let log = self.log.lock();
        ensure!(
            log.gap.is_none(),
            "the observer has missed events: {:?}",
            log.gap
        );
        let mut sightings = log.sightings.clone();
        sightings.sort_by_key(|sighting| sighting.version);
        Ok(sightings)
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.watches.iter().for_each(JoinHandle::abort);
    }
}

impl SharedLog {
    fn lock(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Log {
    fn add(&mut self, collection: &str, object: &Value, deleted: bool) {
        let sighting = if collection == NODES {
            Sighting::node(object, deleted)
        } else {
            Sighting::pod(object, deleted)
        };
        if self.nodes.iter().any(|node| node == sighting.node_name()) {
            self.sightings.push(sighting);
        }
    }

    /// The newest version of each object that exists, by UID.
    fn latest(&self) -> BTreeMap<&str, u64> {
        let mut latest = BTreeMap::new();
        for Sighting {
            uid,
            version,
            deleted,
            ..
        } in &self.sightings
        {
            if *deleted {
                latest.remove(uid.as_str())
            } else {
                latest.insert(uid.as_str(), *version)
            };
        }
        latest
    }
}

async fn record(client: Client, collection: &str, from: u64, log: SharedLog) {
    let gap = follow(client, collection, from, |it| {
        log.lock().add(collection, &it.object, it.deleted)
    })
    .await;
    log.lock().gap = Some(gap);
}
