//! One watch of the Leases and one of the Nodes, as the administrator.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use lab::Lab;
use rollout_api::{Slot, names};
use serde::de::DeserializeOwned;

use super::ledger::Ledger;
use super::locked;
use super::worker::{Worker, client};

pub struct Monitor {
    ledger: Arc<Mutex<Ledger>>,
    _workers: [Worker; 2],
}

impl Monitor {
    /// Each watch has its own thread, so that a burst of Nodes does not delay the time of a Lease.
    pub fn start(lab: &Lab) -> Result<Self> {
        let ledger = Arc::default();
        let leases = |client| Api::<Lease>::namespaced(client, names::NAMESPACE);
        let slots = watch(lab, &ledger, leases, |ledger, lease, deleted, now| {
            ledger.see_slot(Slot::from_lease(lease), deleted, now);
        })?;
        let nodes = watch(lab, &ledger, Api::<Node>::all, |ledger, node, _, now| {
            let has_taints = node
                .spec
                .iter()
                .flat_map(|spec| spec.taints.iter().flatten())
                .next()
                .is_some();
            ledger.see_node(node.into(), has_taints, now);
        })?;
        Ok(Self {
            ledger,
            _workers: [slots, nodes],
        })
    }

    /// The watches stand still while this is held.
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        locked(&self.ledger)
    }
}

fn watch<K: Resource + Clone + DeserializeOwned + Debug + 'static>(
    lab: &Lab,
    ledger: &Arc<Mutex<Ledger>>,
    api: fn(Client) -> Api<K>,
    see: fn(&mut Ledger, K, bool, Instant),
) -> Result<Worker> {
    let (ledger, kubeconfig) = (ledger.clone(), lab.admin_kubeconfig());
    Worker::start(lab, async move || {
        let following = async {
            let see = |object, deleted, now| see(&mut locked(&ledger), object, deleted, now);
            follow(api(client(&kubeconfig).await?), see).await
        };
        if let Err(error) = following.await {
            locked(&ledger).broken = Some(format!("{error:#}"));
        }
    })
}

/// Never lists anew, which would hide events.
async fn follow<K>(api: Api<K>, see: impl Fn(K, bool, Instant)) -> Result<()>
where
    K: Resource + Clone + DeserializeOwned + Debug + 'static,
{
    let list = api.list(&ListParams::default()).await?;
    let mut version = list
        .metadata
        .resource_version
        .context("a list has no version")?;
    list.items
        .into_iter()
        .for_each(|object| see(object, false, Instant::now()));
    loop {
        let mut events = api
            .watch(&WatchParams::default(), &version)
            .await?
            .boxed_local();
        while let Some(event) = events.try_next().await? {
            let (object, deleted) = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
                WatchEvent::Deleted(object) => (object, true),
                WatchEvent::Bookmark(mark) => {
                    version = mark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => bail!("{}: {}", status.code, status.message),
            };
            version = object
                .resource_version()
                .context("an object has no version")?;
            see(object, deleted, Instant::now());
        }
    }
}
