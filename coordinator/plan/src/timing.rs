//! When a slot may call a node, and for how long it waits for one. A plan has no memory, so its driver
//! keeps these clocks. Any steady clock will do.

use std::collections::HashMap;
use std::time::Duration;

use rollout_api::{Slot, Version};

use crate::deferral::Deferral;
use crate::{Change, Plan, Write};

/// For how long a free slot waits for the first node that it names.
const PATIENCE: Duration = Duration::from_secs(5);
/// Under a slow API server, each new name would make the last one's take a conflict. So patience
/// doubles, up to this.
const MOST_PATIENCE: Duration = Duration::from_secs(40);
/// A running agent answers a call within a second. One that has not after this long seems to have stopped.
const NO_SHOW_AFTER: Duration = Duration::from_secs(30);

/// A free slot that waits for the node which it names.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub slot: String,
    pub version: Version,
    pub node: String,
    /// The slot as it is to become if the node does not come. `None` if no other node waits.
    pub passed_on: Option<Slot>,
}

/// Both maps go by the name of the slot.
#[derive(Clone, Debug, Default)]
pub struct Timing {
    waiting: HashMap<String, Waiting>,
    appointments: HashMap<String, Appointment>,
    deferral: Deferral,
}

#[derive(Clone, Debug)]
struct Waiting {
    version: Version,
    node: String,
    since: Duration,
    patience: Duration,
}

/// When a slot of a large pool may call its node.
#[derive(Clone, Debug)]
struct Appointment {
    pool: String,
    due: Duration,
    /// The next one of the pool is due no sooner.
    ends: Duration,
}

impl Timing {
    /// Leaves in the plan the writes that are due, and returns when to plan again.
    pub fn follow(&mut self, plan: &mut Plan, now: Duration) -> Option<Duration> {
        let deferred = self.deferral.hold_back(&mut plan.writes, now);
        self.space_calls(plan, now);
        self.pass_on(plan, now);
        let of_waits = self.waiting.values().flat_map(|waiting| {
            [
                waiting.since + waiting.patience,
                waiting.since + NO_SHOW_AFTER,
            ]
        });
        let of_appointments = self
            .appointments
            .values()
            .map(|appointment| appointment.due);
        of_waits
            .chain(of_appointments)
            .chain(deferred)
            .filter(|due| now < *due)
            .min()
    }

    /// The nodes that a free slot has named in vain for a long time, for [`crate::Cluster::no_shows`].
    pub fn no_shows(&self, now: Duration) -> Vec<String> {
        let late = self
            .waiting
            .values()
            .filter(|waiting| now >= waiting.since + NO_SHOW_AFTER);
        let mut nodes = Vec::from_iter(late.map(|waiting| waiting.node.clone()));
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    fn space_calls(&mut self, Plan { writes, gaps, .. }: &mut Plan, now: Duration) {
        let is_wanted = |name: &str| {
            writes
                .iter()
                .filter_map(calling_slot)
                .any(|slot| slot.name == name)
        };
        self.appointments.retain(|name, appointment| {
            (appointment.due..appointment.ends).contains(&now) || is_wanted(name)
        });
        writes.retain(|write| {
            match calling_slot(write).and_then(|slot| Some((slot, *gaps.get(&slot.pool)?))) {
                Some((slot, gap)) => now >= self.appointment_for(slot, gap, now),
                None => true,
            }
        });
    }

    /// Makes one if the slot has none, and returns when it is due.
    fn appointment_for(&mut self, slot: &Slot, gap: Duration, now: Duration) -> Duration {
        if let Some(appointment) = self.appointments.get(&slot.name) {
            return appointment.due;
        }
        let of_pool = self
            .appointments
            .values()
            .filter(|appointment| appointment.pool == slot.pool);
        let due = of_pool
            .map(|appointment| appointment.ends)
            .fold(now, Duration::max);
        self.appointments.insert(
            slot.name.clone(),
            Appointment {
                pool: slot.pool.clone(),
                due,
                ends: due + gap,
            },
        );
        due
    }

    fn pass_on(&mut self, plan: &mut Plan, now: Duration) {
        let mut before = std::mem::take(&mut self.waiting);
        for Call {
            slot,
            version,
            node,
            passed_on,
        } in std::mem::take(&mut plan.calls)
        {
            let waiting = match before.remove(&slot) {
                Some(waiting) if waiting.version == version => waiting,
                Some(last) => Waiting {
                    version,
                    node,
                    since: now,
                    patience: (last.patience * 2).min(MOST_PATIENCE),
                },
                None => Waiting {
                    version,
                    node,
                    since: now,
                    patience: PATIENCE,
                },
            };
            if let Some(passed_on) = passed_on.filter(|_| now >= waiting.since + waiting.patience) {
                plan.update(passed_on, Change::PassedOn);
            }
            self.waiting.insert(slot, waiting);
        }
    }
}

fn calling_slot(write: &Write) -> Option<&Slot> {
    match write {
        Write::Offer { slot, .. } if slot.next.is_some() => Some(slot),
        Write::Update {
            slot,
            change: Change::Called,
            ..
        } => Some(slot),
        _ => None,
    }
}

#[test]
fn a_slot_waits_longer_for_each_node_that_it_names_in_vain() {
    let (mut timing, mut version, mut passed_at) = (Timing::default(), 1, Vec::new());
    for second in 0..130 {
        let slot = Slot {
            version,
            ..Slot::default()
        };
        let call = Call {
            slot: String::new(),
            version,
            node: "a".into(),
            passed_on: Some(slot),
        };
        let mut plan = Plan {
            calls: vec![call],
            ..Plan::default()
        };
        timing.follow(&mut plan, Duration::from_secs(second));
        if !plan.writes.is_empty() {
            passed_at.push(second);
            version += 1;
        }
    }
    assert_eq!(passed_at, [5, 16, 37, 78, 119]);
}

#[test]
fn the_calls_of_a_large_pool_are_spaced_and_neither_a_lost_one_nor_another_pool_delays_them() {
    let offer = |(name, pool, next): (&str, &str, bool)| {
        let slot = Slot {
            name: name.into(),
            pool: pool.into(),
            next: next.then(String::new),
            ..Slot::default()
        };
        Write::Offer {
            slot,
            premises: Vec::new(),
        }
    };
    let slots = [
        ("lost", "a", true),
        ("a1", "a", true),
        ("a2", "a", true),
        ("open", "a", false),
        ("b1", "b", true),
    ];
    let mut owed = Vec::from_iter(
        slots
            .into_iter()
            .chain([("s1", "small", true), ("s2", "small", true)])
            .map(offer),
    );
    let sizes = [("a", 1000), ("b", 5000), ("small", 100)];
    let gaps = HashMap::from_iter(sizes.into_iter().filter_map(|(pool, size)| {
        Some((pool.into(), rollout_api::pace::gap_between_calls(size)?))
    }));
    let (mut timing, mut next, mut made) = (Timing::default(), Some(Duration::ZERO), Vec::new());
    while let Some(now) = next {
        let mut plan = Plan {
            writes: owed.clone(),
            gaps: gaps.clone(),
            ..Plan::default()
        };
        next = timing.follow(&mut plan, now);
        for write in plan.writes.iter().skip(1) {
            let Write::Offer { slot, .. } = write else {
                panic!("{write:?}")
            };
            made.push(format!("{} {}", slot.name, now.as_millis()));
            owed.retain(|other| other != write);
        }
    }
    assert_eq!(made, ["open 0", "b1 0", "s1 0", "s2 0", "a1 100", "a2 200"]);
}
