//! Making a plan's writes.

use std::collections::HashMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::DynamicObject;
use rollout_api::report::MESSAGE_LIMIT;
use rollout_api::{NodeView, Pool, Version, text};
use rollout_plan::{Change, Premise, Write};
use serde_json::json;
use tokio::time::{Instant, timeout_at};
use tracing::{debug, info, warn};

use crate::announce::Announcer;
use rollout_view::cache::{Apis, Caches};

const FIELD_MANAGER: &str = "bootc-rollout-coordinator";
/// For all the writes of one kind in a plan. Those that miss it are planned again.
const DEADLINE: Duration = Duration::from_secs(15);
/// A halt withdraws every slot, and should take about as long as one write.
const AT_ONCE: usize = 64;
/// After a conflict, the event that explains it is on its way.
const AFTER_CONFLICT: Duration = Duration::from_millis(50);
const AFTER_FAILURE: Duration = Duration::from_secs(2);
/// As a rule the coordinator lacks the right, and that stays so.
const AFTER_FAILED_TAINT: Duration = Duration::from_secs(30);
const OLD_CRD: &str = "the API server drops some of its fields; apply the CRD of this version";

pub struct Applier {
    apis: Apis,
    pub announcer: Announcer,
    /// By pool: why its ledger, which has to be written, could not be.
    pub unwritten: HashMap<String, String>,
    /// The same for a taint.
    pub untainted: HashMap<String, String>,
    /// By object: when a write that failed may be made again.
    resting: HashMap<String, Instant>,
}

enum Done {
    Lease(Box<Lease>),
    Deleted(String, Version),
    Pool(Box<DynamicObject>),
    Ledger(Box<ConfigMap>),
    Node(Box<Node>),
}

impl Applier {
    pub fn new(apis: Apis, announcer: Announcer) -> Self {
        let (unwritten, untainted, resting) = Default::default();
        Self {
            apis,
            announcer,
            unwritten,
            untainted,
            resting,
        }
    }

    /// Returns when to plan again, if any write was made or is still owed.
    pub async fn apply(&mut self, mut writes: Vec<Write>, caches: &mut Caches) -> Option<Instant> {
        let now = Instant::now();
        self.resting.retain(|_, until| now < *until);
        let is_owed = |name: &String| {
            writes
                .iter()
                .any(|write| matches!(write, Write::Ledger { pool, .. } if pool == name))
        };
        let mut wakes = Vec::from_iter(
            self.unwritten
                .extract_if(|pool, _| !is_owed(pool))
                .map(|_| now),
        );
        if !writes
            .iter()
            .any(|write| matches!(write, Write::Taint { .. } | Write::Admit { .. }))
        {
            wakes.extend(self.untainted.drain().map(|_| now));
        }
        wakes.extend(
            writes
                .iter()
                .filter_map(|write| self.resting.get(&object(write))),
        );
        writes.retain(|write| !self.resting.contains_key(&object(write)));

        // A status wakes every agent, and the slots of a halt must not queue behind that.
        let (statuses, slots): (Vec<_>, _) = writes
            .into_iter()
            .partition(|write| matches!(write, Write::Status { .. }));
        let apis = &self.apis;
        let mut results = Vec::new();
        for batch in [slots, statuses] {
            let deadline = Instant::now() + DEADLINE;
            let made = stream::iter(batch).map(|write| async move {
                let result = timeout_at(deadline, make(apis, &write)).await;
                (write, result)
            });
            results.extend(made.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await);
        }
        for (write, result) in results {
            let rest = match result {
                Ok(Ok(None)) => AFTER_CONFLICT,
                Ok(Ok(Some(Done::Pool(pool)))) if is_at(&pool, &write) => {
                    self.failed(&write, OLD_CRD)
                }
                Ok(Ok(Some(done))) => {
                    self.tell(&write, caches);
                    match done {
                        Done::Lease(lease) => caches.slots.written(*lease),
                        Done::Deleted(name, version) => caches.slots.forget(&name, version),
                        Done::Node(node) => caches.nodes.written(*node),
                        Done::Pool(pool) => caches.pools.written(*pool),
                        Done::Ledger(map) => caches
                            .ledgers
                            .as_mut()
                            .map_or((), |ledgers| ledgers.written(*map)),
                    }
                    Duration::ZERO
                }
                Ok(Err(kube::Error::Api(status))) => self.failed(&write, &status.message),
                Ok(Err(error)) => self.failed(&write, &error.to_string()),
                Err(_) => self.failed(&write, "the API server did not answer in time"),
            };
            self.resting.insert(object(&write), Instant::now() + rest);
            wakes.push(Instant::now() + rest);
        }
        wakes.into_iter().min()
    }

    fn failed(&mut self, write: &Write, error: &str) -> Duration {
        warn!("Cannot write {}: {error}", object(write));
        match write {
            Write::Ledger { pool, .. } => drop(
                self.unwritten
                    .insert(pool.clone(), text::clip(error, MESSAGE_LIMIT)),
            ),
            Write::Taint { pool, .. } => {
                self.untainted.extend(
                    pool.clone()
                        .map(|pool| (pool, text::clip(error, MESSAGE_LIMIT))),
                );
                return AFTER_FAILED_TAINT;
            }
            Write::Admit {
                node, uid, pool, ..
            } => {
                let error = text::clip(error, MESSAGE_LIMIT);
                self.announcer.still_tainted(node, uid, &error);
                self.untainted
                    .extend(pool.clone().map(|pool| (pool, error)));
                return AFTER_FAILED_TAINT;
            }
            _ => {}
        }
        AFTER_FAILURE
    }

    /// Only one replica's write can land, so each change is told once.
    fn tell(&mut self, write: &Write, caches: &Caches) {
        match write {
            Write::Offer { slot, .. } => info!("Slot {} is on offer", slot.name),
            Write::Delete { name, .. } => info!("Slot {name} is no longer on offer"),
            Write::Update {
                slot,
                change: Change::Timed,
                ..
            } => debug!("Slot {} is timed", slot.name),
            Write::Update {
                slot,
                change: change @ Change::ToldOfOthers,
                ..
            } => {
                let failing = text::plain(&slot.fails_elsewhere.join(", "), MESSAGE_LIMIT);
                info!("Slot {} is {change}: {failing}", slot.name);
            }
            Write::Update { slot, change, .. } => {
                info!("Slot {} is {change}", slot.name);
                if let (Change::Lent, Some(pool)) = (change, caches.pools.get(&slot.pool)) {
                    self.announcer.slot_lent(pool, slot);
                }
            }
            Write::Taint { .. } => self.untainted.clear(),
            Write::Admit {
                node, uid, news, ..
            } => {
                info!("{}", news.message);
                self.untainted.clear();
                self.announcer.of_node(node, uid, news.clone());
            }
            Write::Ledger { pool, .. } => debug!("The ledger of pool {pool} is written"),
            Write::Status { pool, status, .. } => {
                let Some(before) = caches.pools.get(pool) else {
                    return;
                };
                // The others only repeat these.
                for new in status.conditions.iter().take(2) {
                    if before
                        .status
                        .condition(&new.type_)
                        .is_none_or(|old| old.reason != new.reason)
                    {
                        info!(
                            "Pool {pool}: {}={} {}: {}",
                            new.type_, new.status, new.reason, new.message
                        );
                    }
                }
                self.announcer.status_written(before, status);
            }
        }
    }
}

fn is_at(pool: &DynamicObject, write: &Write) -> bool {
    matches!(write, Write::Status { version, .. } if pool.metadata.resource_version == Some(version.to_string()))
}

fn object(write: &Write) -> String {
    match write {
        Write::Offer { slot, .. } => format!("slot {}", slot.name),
        Write::Update { slot, .. } => format!("slot {}", slot.name),
        Write::Delete { name, .. } => format!("slot {name}"),
        Write::Taint { node, .. } | Write::Admit { node, .. } => format!("the taints of {node}"),
        Write::Ledger { pool, .. } => format!("the ledger of pool {pool}"),
        Write::Status { pool, .. } => format!("the status of pool {pool}"),
    }
}

/// `None` if the cache was behind.
async fn make(apis: &Apis, write: &Write) -> kube::Result<Option<Done>> {
    for premise in write.premises() {
        if !confirm(apis, premise).await? {
            return Ok(None);
        }
    }
    let field_manager = Some(FIELD_MANAGER.to_owned());
    let patching = PatchParams {
        field_manager: field_manager.clone(),
        ..PatchParams::default()
    };
    let lease = |lease| Done::Lease(Box::new(lease));
    let result = match write {
        Write::Offer { slot, .. } => apis
            .leases
            .create(
                &PostParams {
                    field_manager,
                    dry_run: false,
                },
                &slot.to_lease(),
            )
            .await
            .map(lease),
        Write::Delete { name, version, .. } => {
            let preconditions = Some(Preconditions {
                resource_version: Some(version.to_string()),
                uid: None,
            });
            let deleted = apis
                .leases
                .delete(
                    name,
                    &DeleteParams {
                        preconditions,
                        ..DeleteParams::default()
                    },
                )
                .await;
            deleted.map(|either| {
                either
                    .left()
                    .map_or(Done::Deleted(name.clone(), *version), lease)
            })
        }
        Write::Update { slot, .. } => apis
            .leases
            .patch(&slot.name, &patching, &Patch::Merge(slot.to_patch()))
            .await
            .map(lease),
        Write::Taint { node, pool } => {
            crate::taints::set_pending(&apis.nodes, node, pool.is_some(), &patching)
                .await
                .map(|node| Done::Node(node.into()))
        }
        Write::Admit { node, uid, .. } => {
            let lifted = crate::taints::lift_new(&apis.nodes, node, uid, &patching).await;
            let Some(lifted) = lifted.transpose() else {
                return Ok(None);
            };
            lifted.map(|node| Done::Node(node.into()))
        }
        Write::Ledger {
            pool, ledger, over, ..
        } => crate::ledgers::write(&apis.ledgers, pool, ledger, over.as_ref())
            .await
            .map(|map| Done::Ledger(map.into())),
        Write::Status {
            pool,
            version,
            status,
            ..
        } => {
            let patch = Patch::Merge(
                json!({"metadata": {"resourceVersion": version.max(&1).to_string()}, "status": status}),
            );
            apis.pools
                .patch_status(pool, &patching, &patch)
                .await
                .map(|pool| Done::Pool(Box::new(pool)))
        }
    };
    let is_new = matches!(
        write,
        Write::Offer { .. } | Write::Ledger { over: None, .. }
    );
    match result {
        // What a new object does not find is the namespace.
        Err(kube::Error::Api(status)) if status.code == 409 || (status.code == 404 && !is_new) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

async fn confirm(apis: &Apis, premise: &Premise) -> kube::Result<bool> {
    // A damaged Lease can name a holder that no Node could be called.
    let can_exist =
        |name: &&String| !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '%']);
    let node = async {
        match premise.node.as_ref().filter(can_exist) {
            Some(name) => apis.nodes.get_opt(name).await,
            None => Ok(None),
        }
    };
    let ledger = async {
        match premise.ledger {
            Some(_) => crate::ledgers::version(&apis.ledgers, &premise.pool).await,
            None => Ok(None),
        }
    };
    let (pool, node, ledger) = tokio::try_join!(apis.pools.get_opt(&premise.pool), node, ledger)?;
    Ok(premise.holds(
        pool.map(Pool::from).as_ref(),
        node.map(NodeView::from).as_ref(),
        ledger,
    ))
}
