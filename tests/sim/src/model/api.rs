//! The API server: versions, conditional writes, finalizers and the garbage collector.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use rollout_api::crd::RolloutPoolSpec;
use rollout_api::{NodeView, Pool, Report, Reported, Slot, Version, names};
use rollout_cycle::NodeEdit;
use rollout_cycle::host::Minor;
use rollout_plan::ledger::Stored;

use super::watch::{Kind, Notice, Object};
use super::workload::Workload;
use crate::world::{Actor, World};

/// Larger than any other number in a state, so that the search can tell versions from the rest.
pub const FIRST_VERSION: Version = 7_777_000_000_000;

#[derive(Clone, Debug)]
pub struct Api {
    pub version: Version,
    pub is_down: bool,
    pub minor: Minor,
    /// One place for each machine.
    pub nodes: Vec<Option<Rc<NodeView>>>,
    pub pools: BTreeMap<String, Rc<Pool>>,
    pub specs: BTreeMap<String, Rc<RolloutPoolSpec>>,
    pub metadata: BTreeMap<String, Rc<ObjectMeta>>,
    /// The pools that set a field of a newer version.
    pub too_new: BTreeSet<String>,
    pub slots: BTreeMap<String, Rc<Slot>>,
    pub ledgers: BTreeMap<String, Rc<Stored>>,
    pub workload: Workload,
    uids: u32,
}

impl Api {
    pub fn new(machines: usize) -> Self {
        Self {
            version: FIRST_VERSION,
            is_down: false,
            minor: Minor(1, 33),
            nodes: vec![None; machines],
            pools: BTreeMap::new(),
            specs: BTreeMap::new(),
            metadata: BTreeMap::new(),
            too_new: BTreeSet::new(),
            slots: BTreeMap::new(),
            ledgers: BTreeMap::new(),
            workload: Workload::default(),
            uids: 0,
        }
    }

    pub fn next_version(&mut self) -> Version {
        self.version += 1;
        self.version
    }

    /// Versions and UIDs go on rising, and the pods stay as they are.
    pub fn restore(&mut self, backup: &Self) {
        let workload = std::mem::take(&mut self.workload);
        *self = Self {
            version: self.version,
            is_down: self.is_down,
            uids: self.uids,
            workload,
            ..backup.clone()
        };
    }

    pub fn next_uid(&mut self) -> String {
        self.uids += 1;
        format!("uid{}", self.uids)
    }

    pub fn node(&self, host: usize) -> Option<&NodeView> {
        self.nodes[host].as_deref()
    }

    pub fn node_named(&self, name: &str) -> Option<&NodeView> {
        self.nodes
            .iter()
            .flatten()
            .find(|node| node.name == name)
            .map(Rc::as_ref)
    }
}

impl World {
    /// `host` is the machine that the object belongs to, if only its agent may see it.
    pub(crate) fn publish(&mut self, object: Object, deleted: bool, host: Option<usize>) {
        let notice = Notice { object, deleted };
        let is_about_pods = notice.object.kind() == Kind::Pods;
        if !is_about_pods {
            self.witness_cluster();
        }
        for index in (0..self.machines.len()).filter(|index| host.is_none_or(|host| host == *index))
        {
            self.notify_agent(index, &notice);
        }
        if !is_about_pods {
            self.notify_coordinators(&notice);
        }
    }

    /// As on a real server, a write that changes nothing makes no new version.
    pub(crate) fn change_node(
        &mut self,
        host: usize,
        change: impl FnOnce(&mut NodeView),
    ) -> Option<Rc<NodeView>> {
        let old = self.api.nodes[host].clone()?;
        let mut new = NodeView::clone(&old);
        change(&mut new);
        Some(if new == *old {
            old
        } else {
            self.store_node(host, new)
        })
    }

    pub(crate) fn store_node(&mut self, host: usize, node: NodeView) -> Rc<NodeView> {
        let node = Rc::new(NodeView {
            version: self.api.next_version(),
            ..node
        });
        self.api.nodes[host] = Some(node.clone());
        self.publish(Object::Node(node.clone()), false, Some(host));
        self.rouse_scheduler();
        node
    }

    pub(crate) fn delete_node(&mut self, host: usize) {
        let Some(node) = self.api.nodes[host].take() else {
            return;
        };
        let node = NodeView {
            version: self.api.next_version(),
            ..Rc::unwrap_or_clone(node)
        };
        self.publish(Object::Node(node.into()), true, Some(host));
        self.remove_pods(|placed| placed.host == host);
    }

    pub(crate) fn edit_node(&mut self, host: usize, edit: &NodeEdit) -> Option<Rc<NodeView>> {
        let mut old = self.api.nodes[host].clone()?;
        if self.machines[host].is_outrun && !self.dice.chance(0.2) {
            old = self.store_node(host, NodeView::clone(&old));
        }
        if old.version != edit.version {
            return None;
        }
        let new = self.change_node(host, |node| {
            node.unschedulable = edit.unschedulable.unwrap_or(node.unschedulable);
            edit.labels
                .iter()
                .for_each(|(key, value)| set(&mut node.labels, key, value.as_deref()));
            edit.annotations
                .iter()
                .for_each(|(key, value)| set(&mut node.annotations, key, value.as_deref()));
        })?;
        self.check_node_edit(host, &old, &new);
        Some(new)
    }

    pub(crate) fn write_report(
        &mut self,
        host: usize,
        uid: &str,
        report: Option<&Report>,
    ) -> Option<Rc<NodeView>> {
        self.api.node(host).filter(|node| node.uid == uid)?;
        self.change_node(host, |node| {
            node.report = report.map_or(Reported::Nothing, |report| {
                Reported::Report(report.clone().into())
            });
            node.degraded = report.map(Report::condition);
            set(
                &mut node.labels,
                names::PHASE,
                report.map(|report| report.phase.to_string()).as_deref(),
            );
        })
    }

    pub(crate) fn store_pool(&mut self, mut pool: Pool) -> Rc<Pool> {
        pool.version = self.api.next_version();
        let pool = Rc::new(pool);
        self.api.pools.insert(pool.name.clone(), pool.clone());
        self.witness_pool(&pool);
        self.publish(Object::Pool(pool.clone()), false, None);
        pool
    }

    pub(crate) fn create_slot(&mut self, slot: &Slot, by: Actor) -> Option<Rc<Slot>> {
        if self.api.slots.contains_key(&slot.name) {
            return None;
        }
        self.rouse_collector();
        Some(self.store_slot(slot.clone(), by))
    }

    /// The merge patch of `Slot::to_patch`, which cannot change the owner or the deletion, nor ask for a release.
    pub(crate) fn patch_slot(&mut self, slot: &Slot, by: Actor) -> Option<Rc<Slot>> {
        let old = self
            .api
            .slots
            .get(&slot.name)
            .filter(|old| old.version == slot.version)?
            .clone();
        let new = Slot {
            pool: old.pool.clone(),
            pool_uid: old.pool_uid.clone(),
            terminating: old.terminating,
            release_asked: old.release_asked && slot.release_asked,
            ..slot.clone()
        };
        Some(if new == *old {
            old
        } else {
            self.store_slot(new, by)
        })
    }

    pub(crate) fn change_slot(&mut self, name: &str, by: Actor, change: impl FnOnce(&mut Slot)) {
        let Some(old) = self.api.slots.get(name) else {
            return;
        };
        let mut new = Slot::clone(old);
        change(&mut new);
        if new != **old {
            self.store_slot(new, by);
        }
    }

    /// Deleting is setting `terminating`: the Lease goes once it has no finalizer.
    fn store_slot(&mut self, slot: Slot, by: Actor) -> Rc<Slot> {
        let deleted = slot.terminating && !slot.protected;
        let new = Rc::new(Slot {
            version: self.api.next_version(),
            ..slot
        });
        let old = match deleted {
            true => self.api.slots.remove(&new.name),
            false => self.api.slots.insert(new.name.clone(), new.clone()),
        };
        self.check_slot_write(by, old.as_deref(), (!deleted).then_some(&new));
        self.publish(Object::Slot(new.clone()), deleted, None);
        new
    }

    pub(crate) fn collect_garbage(&mut self) {
        let is_orphan = |slot: &&Rc<Slot>| !self.api.pools.values().any(|pool| pool.owns(slot));
        let orphans: Vec<String> = self
            .api
            .slots
            .values()
            .filter(is_orphan)
            .map(|slot| slot.name.clone())
            .collect();
        for name in orphans {
            self.change_slot(&name, Actor::Kubernetes, |slot| slot.terminating = true);
        }
    }
}

pub fn set(map: &mut BTreeMap<String, String>, key: &str, value: Option<&str>) {
    match value {
        Some(value) => map.insert(key.into(), value.into()),
        None => map.remove(key),
    };
}
