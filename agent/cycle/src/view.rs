//! The agent's picture of the cluster. It only ever moves forward, whatever order replies and
//! events come in.

use std::collections::BTreeMap;

use rollout_api::{NodeView, Pool, Slot, Version};

use crate::host::Minor;
use crate::pod::Pod;

#[derive(Clone, Debug, Default)]
pub struct View {
    pub node_name: String,
    /// `None` if no Node has that name.
    pub node: Option<NodeView>,
    pub pools: Vec<Pool>,
    pub slots: Vec<Slot>,
    pub pods: Vec<Pod>,
    /// The attached volume behind each claim, by namespace and name of the claim.
    pub volumes: BTreeMap<(String, String), String>,
    /// How many devices each driver offers on this node for dynamic resource allocation. They are read
    /// with the Node and its pods, and no watch follows them.
    pub devices: BTreeMap<String, u64>,
    /// Only in the answer to [`Read::ServerVersion`].
    pub server_version: Option<Minor>,
    pub versions: Versions,
    /// Why the API server gave the Node and its pods, but refused the pools or the slots.
    pub refused: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// The Node, the pools, the slots and maybe the pods.
    All {
        pods: bool,
    },
    NodeAndPods,
    /// The pods without their volumes.
    Pods,
    Slots,
    /// No slot, and only a version from which to watch them.
    SlotsVersion,
    /// Only which Kubernetes the API server is.
    ServerVersion,
}

impl Read {
    pub fn has_node(self) -> bool {
        matches!(self, Self::All { .. } | Self::NodeAndPods)
    }
}

/// The version at which each kind was listed, if it was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Versions {
    pub node: Option<Version>,
    pub pools: Option<Version>,
    pub slots: Option<Version>,
    pub pods: Option<Version>,
}

#[derive(Clone, Debug)]
pub enum Event {
    Node(Change<NodeView>),
    Pool(Box<Change<Pool>>),
    Slot(Change<Slot>),
    Pod(Change<Pod>),
    /// A disruption budget in this namespace allows a disruption.
    BudgetOpen(String),
    /// A watch broke, so events may be missing.
    Lost(String),
}

#[derive(Clone, Debug)]
pub struct Change<T> {
    pub object: T,
    pub deleted: bool,
}

impl<T> Change<T> {
    pub fn to(object: T) -> Self {
        Self {
            object,
            deleted: false,
        }
    }
}

impl View {
    /// Takes the part that `read` asked for.
    pub(crate) fn replace(&mut self, read: Read, new: Self) {
        match read {
            Read::All { .. } => *self = new,
            Read::NodeAndPods => {
                self.node = new.node;
                self.versions.node = new.versions.node;
                self.pods = new.pods;
                self.volumes = new.volumes;
                self.devices = new.devices;
                self.versions.pods = new.versions.pods;
            }
            Read::Pods => {
                self.pods = new.pods;
                self.versions.pods = new.versions.pods;
            }
            Read::Slots | Read::SlotsVersion => {
                self.slots = new.slots;
                self.versions.slots = new.versions.slots;
            }
            Read::ServerVersion => {}
        }
    }

    pub(crate) fn apply(&mut self, event: Event) {
        match event {
            Event::Node(change) => {
                let mut nodes = Vec::from_iter(self.node.take());
                merge(&mut nodes, self.versions.node, change, |node| {
                    (&node.name, node.version)
                });
                self.node = nodes.pop();
            }
            Event::Pool(change) => merge(&mut self.pools, self.versions.pools, *change, |pool| {
                (&pool.name, pool.version)
            }),
            Event::Slot(change) => merge(&mut self.slots, self.versions.slots, change, |slot| {
                (&slot.name, slot.version)
            }),
            Event::Pod(change) => merge(&mut self.pods, self.versions.pods, change, |pod| {
                (&pod.id.uid, pod.version)
            }),
            Event::BudgetOpen(_) | Event::Lost(_) => {}
        }
    }

    /// How many members all pools have together.
    pub(crate) fn members(&self) -> usize {
        self.pools.iter().map(|pool| pool.status.members()).sum()
    }

    pub(crate) fn slot(&self, name: &str) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.name == name)
    }
}

/// Applies `change` unless it is older than the object that is known, or than the list, whose
/// version is `listed`.
fn merge<T>(
    items: &mut Vec<T>,
    listed: Option<Version>,
    change: Change<T>,
    key: impl Fn(&T) -> (&String, Version),
) {
    let Some(listed) = listed else { return };
    let (name, version) = key(&change.object);
    match items.iter().position(|item| key(item).0 == name) {
        Some(index) if key(&items[index]).1 > version => {}
        Some(index) if change.deleted => {
            items.remove(index);
        }
        // A watch that is older than a change of the CRD brings the same version without the new
        // fields.
        Some(index) if key(&items[index]).1 == version => {}
        Some(index) => items[index] = change.object,
        None if !change.deleted && version > listed => items.push(change.object),
        None => {}
    }
}
