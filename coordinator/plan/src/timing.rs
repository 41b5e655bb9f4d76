//! When a slot may call a node. A plan has no memory, so its driver keeps these clocks. Any steady clock will do.

use std::collections::HashMap;
use std::time::Duration;

use rollout_api::status::CROWD;
use rollout_api::{Slot, Version};

use crate::{Plan, Write};

/// The `change` of a write that names a node for a free slot, and takes the slot from nobody who could have had it.
pub(crate) const CALLED: &str = "meant for the next node";
/// Under a slow API server, each new hint would make the last one's take a conflict. So patience doubles, up to this.
const MOST_PATIENCE: Duration = Duration::from_secs(40);
/// A turn costs the API server more in a larger pool, as it tries each write of a slot on every waiter's watch.
const GAP_PER_MEMBER: Duration = Duration::from_micros(100);
const LONGEST_GAP: Duration = Duration::from_millis(200);

/// Between two calls of one pool. Nodes that begin together slow each other, and meet again after every reboot.
pub(crate) fn gap(members: usize) -> Option<Duration> {
    (members > CROWD).then(|| GAP_PER_MEMBER.mul_f64(members as f64).min(LONGEST_GAP))
}

/// Both maps go by the name of the slot.
#[derive(Clone, Debug, Default)]
pub struct Timing {
    waiting: HashMap<String, Waiting>,
    calls: HashMap<String, Call>,
}

#[derive(Clone, Copy, Debug)]
struct Waiting {
    version: Version,
    span: Duration,
    due: Duration,
}

#[derive(Clone, Debug)]
struct Call {
    pool: String,
    due: Duration,
    /// The next call of the pool is due no sooner.
    ends: Duration,
}

impl Timing {
    /// Leaves in the plan the writes that are due, and returns when the next is.
    pub fn follow(&mut self, plan: &mut Plan, now: Duration) -> Option<Duration> {
        self.space_calls(plan, now);
        self.pass_over(plan, now);
        let dues = self.waiting.values().map(|it| it.due).chain(self.calls.values().map(|it| it.due));
        dues.filter(|due| now < *due).min()
    }

    fn space_calls(&mut self, Plan { writes, gaps, .. }: &mut Plan, now: Duration) {
        let is_wanted = |name: &str| writes.iter().filter_map(call).any(|slot| slot.name == name);
        self.calls.retain(|name, it| (it.due..it.ends).contains(&now) || is_wanted(name));
        writes.retain(|write| {
            let Some((slot, gap)) = call(write).and_then(|slot| Some((slot, *gaps.get(&slot.pool)?))) else {
                return true;
            };
            if !self.calls.contains_key(&slot.name) {
                let due = self.calls.values().filter(|it| it.pool == slot.pool).fold(now, |due, it| due.max(it.ends));
                self.calls.insert(slot.name.clone(), Call { pool: slot.pool.clone(), due, ends: due + gap });
            }
            now >= self.calls[&slot.name].due
        });
    }

    fn pass_over(&mut self, plan: &mut Plan, now: Duration) {
        let old = std::mem::take(&mut self.waiting);
        for (slot, patience) in std::mem::take(&mut plan.passing_over) {
            let last = old.get(&slot.name).copied();
            let span = last.map_or(patience, |it| (it.span * 2).min(MOST_PATIENCE).max(patience));
            let new = Waiting { version: slot.version, span, due: now + span };
            let waiting = last.filter(|it| it.version == slot.version).unwrap_or(new);
            self.waiting.insert(slot.name.clone(), waiting);
            if now >= waiting.due {
                plan.update(slot, "meant for another node, as the first has not come", None);
            }
        }
    }
}

fn call(write: &Write) -> Option<&Slot> {
    match write {
        Write::Offer(slot) if slot.next.is_some() => Some(slot),
        Write::Update { slot, change: CALLED, .. } => Some(slot),
        _ => None,
    }
}

#[test]
fn a_slot_waits_longer_for_each_node_that_it_names_in_vain() {
    let (mut timing, mut version, mut passed_at) = (Timing::default(), 1, Vec::new());
    for second in 0..130 {
        let slot = Slot { version, ..Slot::default() };
        let mut plan = Plan { passing_over: vec![(slot, crate::hints::PATIENCE)], ..Plan::default() };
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
        Write::Offer(Slot { name: name.into(), pool: pool.into(), next: next.then(String::new), ..Slot::default() })
    };
    let slots = [("lost", "a", true), ("a1", "a", true), ("a2", "a", true), ("open", "a", false), ("b1", "b", true)];
    let mut owed = Vec::from_iter(slots.into_iter().chain([("s1", "small", true), ("s2", "small", true)]).map(offer));
    let sizes = [("a", 1000), ("b", 5000), ("small", 100)];
    let gaps = HashMap::from_iter(sizes.into_iter().filter_map(|(pool, size)| Some((pool.into(), gap(size)?))));
    let (mut timing, mut next, mut made) = (Timing::default(), Some(Duration::ZERO), Vec::new());
    while let Some(now) = next {
        let mut plan = Plan { writes: owed.clone(), gaps: gaps.clone(), ..Plan::default() };
        next = timing.follow(&mut plan, now);
        for write in plan.writes.iter().skip(1) {
            let Write::Offer(slot) = write else { panic!("{write:?}") };
            made.push(format!("{} {}", slot.name, now.as_millis()));
            owed.retain(|it| it != write);
        }
    }
    assert_eq!(made, ["open 0", "b1 0", "s1 0", "s2 0", "a1 100", "a2 200"]);
}
