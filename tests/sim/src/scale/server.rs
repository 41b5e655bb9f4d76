//! The objects of the cluster, and the count of what is asked of them.

use std::collections::BTreeMap;

use rollout_api::{NodeView, Pool, Slot, Version};
use rollout_cycle::Read;
use rollout_cycle::view::View;

use crate::{LABEL, POOL, Time};

pub struct Server {
    version: Version,
    pub nodes: Vec<NodeView>,
    pub pool: Option<Pool>,
    pub slots: BTreeMap<String, Slot>,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Tally {
    pub requests: usize,
    pub events: usize,
    pub conflicts: usize,
    pub takes: usize,
    pub first_take: Option<Time>,
    pub last_release: Time,
    cordoned: usize,
    pub peak_cordoned: usize,
}

impl Server {
    pub fn new(count: usize) -> Self {
        let node = |host| NodeView {
            name: format!("n{host}"),
            uid: format!("uid{host}"),
            labels: [(LABEL.into(), POOL.into())].into(),
            ready: true,
            boot_id: "0".into(),
            ..NodeView::default()
        };
        Self {
            version: 1,
            nodes: (0..count).map(node).collect(),
            pool: None,
            slots: BTreeMap::new(),
            tally: Tally::default(),
        }
    }

    pub fn next_version(&mut self) -> Version {
        self.version += 1;
        self.version
    }

    pub fn change_node(&mut self, host: usize, change: impl FnOnce(&mut NodeView)) -> NodeView {
        let version = self.next_version();
        let (node, tally) = (&mut self.nodes[host], &mut self.tally);
        tally.cordoned -= usize::from(node.unschedulable);
        change(node);
        node.version = version;
        tally.cordoned += usize::from(node.unschedulable);
        tally.peak_cordoned = tally.peak_cordoned.max(tally.cordoned);
        node.clone()
    }

    pub fn store_pool(&mut self, mut pool: Pool) -> &Pool {
        pool.version = self.next_version();
        self.pool.insert(pool)
    }

    pub fn store_slot(&mut self, slot: Slot, deleted: bool, now: Time) -> Slot {
        let slot = Slot {
            version: self.next_version(),
            ..slot
        };
        let old = if deleted {
            self.slots.remove(&slot.name)
        } else {
            self.slots.insert(slot.name.clone(), slot.clone())
        };
        match (old.is_some_and(|old| old.is_held()), slot.is_held()) {
            (false, true) => {
                (self.tally.takes, self.tally.first_take) =
                    (self.tally.takes + 1, self.tally.first_take.or(Some(now)))
            }
            (true, false) => self.tally.last_release = now,
            _ => {}
        }
        slot
    }

    /// Each kind is one request.
    pub fn read(&mut self, host: usize, read: Read) -> View {
        let (version, mut view) = (
            Some(self.version),
            View {
                node_name: format!("n{host}"),
                ..View::default()
            },
        );
        if read.has_node() {
            (view.node, view.versions.node) = (Some(self.nodes[host].clone()), version);
            view.versions.pods = version.filter(|_| read != Read::All { pods: false });
        }
        if read == Read::Pods {
            view.versions.pods = version;
        } else if read != Read::NodeAndPods {
            (view.slots, view.versions.slots) = (
                self.slots
                    .values()
                    .filter(|_| read != Read::SlotsVersion)
                    .cloned()
                    .collect(),
                version,
            );
        }
        if let Read::All { .. } = read {
            (view.pools, view.versions.pools) = (self.pool.iter().cloned().collect(), version);
        }
        view
    }
}
