//! What the administrator's watches of the Leases and the Nodes have shown.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Instant;

use rollout_api::{NodeView, Phase, Slot};

/// One node's time in a slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    pub taken: Instant,
    pub committed: Option<Instant>,
    pub released: Option<Instant>,
}

#[derive(Default)]
pub struct Ledger {
    pub slots: BTreeMap<String, Slot>,
    /// By slot, in their order.
    pub turns: BTreeMap<String, Vec<Turn>>,
    /// When the last open Lease went or was withdrawn, if none has opened since.
    pub all_closed: Option<Instant>,
    pub peak_held: usize,
    pub nodes: BTreeMap<String, NodeView>,
    pub tainted: BTreeSet<String>,
    /// Of Nodes that were cordoned or down.
    pub peak_out: usize,
    /// Each node or slot that has had one, and its reason.
    pub faults: BTreeSet<String>,
    pub last_event: Option<Instant>,
    /// Why events may be missing.
    pub broken: Option<String>,
    out: BTreeSet<String>,
}

impl Ledger {
    pub fn held(&self) -> usize {
        self.slots.values().filter(|slot| slot.is_held()).count()
    }

    pub fn open(&self) -> usize {
        self.slots
            .values()
            .filter(|slot| slot.withdrawn.is_none())
            .count()
    }

    pub fn takes(&self) -> usize {
        self.turns.values().map(Vec::len).sum()
    }

    /// From the first take to the last release.
    pub fn span(&self) -> Option<Range<Instant>> {
        let turns = || self.turns.values().flatten();
        Some(
            turns().map(|turn| turn.taken).min()?
                ..turns().filter_map(|turn| turn.released).max()?,
        )
    }

    pub fn see_slot(&mut self, slot: Slot, deleted: bool, now: Instant) {
        let before = self.slots.remove(&slot.name).and_then(|slot| slot.holder);
        let after = slot.holder.as_ref().filter(|_| !deleted);
        let turns = self.turns.entry(slot.name.clone()).or_default();
        if before.as_ref() != after {
            if let Some(turn) = turns.last_mut() {
                turn.released.get_or_insert(now);
            }
            turns.extend(after.map(|_| Turn {
                taken: now,
                committed: None,
                released: None,
            }));
        }
        if let Some(turn) = turns
            .last_mut()
            .filter(|_| after.is_some() && slot.committed.is_some())
        {
            turn.committed.get_or_insert(now);
        }
        self.faults.extend(
            slot.degraded
                .as_ref()
                .map(|reason| format!("{}: {reason:?}", slot.name)),
        );
        if !deleted {
            self.slots.insert(slot.name.clone(), slot);
        }
        self.peak_held = self.peak_held.max(self.held());
        self.all_closed = (self.open() == 0).then(|| self.all_closed.unwrap_or(now));
        self.last_event = Some(now);
    }

    pub fn see_node(&mut self, node: NodeView, has_taints: bool, now: Instant) {
        // No heartbeat is missed, so a Node is down from its announcement until its kubelet posts another boot.
        let is_down = node.report.get().is_some_and(|report| {
            report.phase == Phase::Rebooting && report.boot.split('/').next() == Some(&node.boot_id)
        });
        let is_out = node.unschedulable || !node.ready || is_down;
        for (set, is_in) in [(&mut self.out, is_out), (&mut self.tainted, has_taints)] {
            if is_in {
                set.insert(node.name.clone());
            } else {
                set.remove(&node.name);
            }
        }
        self.peak_out = self.peak_out.max(self.out.len());
        let fault = node.report.get().and_then(|report| report.fault.as_ref());
        self.faults
            .extend(fault.map(|fault| format!("{}: {:?}", node.name, fault.reason)));
        self.nodes.insert(node.name.clone(), node);
        self.last_event = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn slot(name: &str) -> Slot {
        Slot {
            name: name.into(),
            ..Slot::default()
        }
    }

    #[test]
    fn a_write_that_keeps_the_holder_is_neither_a_take_nor_a_release() {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        let held = slot("0").taken("a", "1");
        let writes = [
            slot("0"),
            held.clone(),
            held.committed_in("boot"),
            held.released(),
            slot("0").taken("b", "2"),
        ];
        for (second, slot) in (0..).zip(writes) {
            ledger.see_slot(slot, false, at(second));
        }
        let first = Turn {
            taken: at(1),
            committed: Some(at(2)),
            released: Some(at(3)),
        };
        assert_eq!(
            ledger.turns["0"],
            [
                first,
                Turn {
                    taken: at(4),
                    committed: None,
                    released: None
                }
            ]
        );
        assert_eq!(ledger.peak_held, 1);
    }

    #[test]
    fn the_slots_are_closed_when_the_last_one_is_deleted_or_withdrawn() {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        ledger.see_slot(slot("0"), false, at(0));
        ledger.see_slot(slot("1"), false, at(0));
        ledger.see_slot(slot("0"), true, at(1));
        assert_eq!(ledger.all_closed, None);
        for second in [2, 3] {
            ledger.see_slot(slot("1").withdrawn_for("Halted"), false, at(second));
            assert_eq!(ledger.all_closed, Some(at(2)));
        }
    }

    #[test]
    fn the_peak_counts_cordoned_and_unready_nodes_once_each() {
        let mut ledger = Ledger::default();
        for (name, unschedulable, ready) in
            [("a", true, true), ("a", true, false), ("b", false, false)]
        {
            let node = NodeView {
                name: name.into(),
                unschedulable,
                ready,
                ..NodeView::default()
            };
            ledger.see_node(node, false, Instant::now());
        }
        ledger.see_node(
            NodeView {
                name: "a".into(),
                ready: true,
                ..NodeView::default()
            },
            false,
            Instant::now(),
        );
        assert_eq!((ledger.peak_out, ledger.out.len()), (2, 1));
    }
}
