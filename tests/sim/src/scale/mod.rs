//! One rollout without faults over thousands of nodes, set up as `cargo lab bench scale` is.
//!
//! The checks of [`crate::World`] look at the whole cluster after each write, which would take hours here. So this
//! model is bare: no pods, and an API server that is as quick under any load.

mod node;
mod server;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fastrand::Rng;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::{Pool, PoolStatus, Slot};
use rollout_cycle::view::{Change, Event};
use rollout_plan::ledger::Stored;
use rollout_plan::{Cluster, Pods, Timing, Write, plan};
use serde_json::{Value, json};

use crate::{Image, POOL, Setup, Time, clock, mins, secs};
use node::Node;
use server::Server;

const REBOOT: Time = secs(10);
const PERCENT: usize = 5;
/// As a coordinator does in a storm of events.
const PLAN_EVERY: Time = Time::from_millis(100);

#[derive(Debug)]
pub struct Figures {
    pub nodes: usize,
    pub max_unavailable: usize,
    pub peak_unavailable: usize,
    pub ratio_to_limit: f64,
    pub requests_per_node: f64,
    pub watch_events_per_node: f64,
    pub conflicts_per_take: f64,
}

impl Figures {
    pub fn to_json(&self) -> Value {
        let rounded = |value: f64| (value * 1000.0).round() / 1000.0;
        json!({
            "nodes": self.nodes,
            "max_unavailable": self.max_unavailable,
            "peak_unavailable": self.peak_unavailable,
            "ratio_to_limit": rounded(self.ratio_to_limit),
            "requests_per_node": rounded(self.requests_per_node),
            "watch_events_per_node": rounded(self.watch_events_per_node),
            "conflicts_per_take": rounded(self.conflicts_per_take),
        })
    }
}

struct Fleet {
    now: Time,
    rng: Rng,
    server: Server,
    nodes: Vec<Node>,
    /// An entry counts only while it is its node's `due`.
    agenda: BinaryHeap<Reverse<(Time, usize)>>,
    timing: Timing,
    ledger: Option<Stored>,
}

pub fn run(count: usize, seed: u64) -> Result<Figures, String> {
    let mut rng = Rng::with_seed(seed);
    let nodes = (0..count).map(|_| Node::new(rng.u64(..))).collect();
    let (agenda, timing) = Default::default();
    let mut fleet = Fleet {
        now: Time::ZERO,
        rng,
        server: Server::new(count),
        nodes,
        agenda,
        timing,
        ledger: None,
    };
    (0..count).for_each(|host| fleet.wake(host, Time::ZERO));
    fleet.run_until(secs(10))?;

    let mut spec = Setup::new(0, 0, Image::Good).spec;
    (spec.rollout.max_unavailable, spec.health.soak) =
        (IntOrString::String(format!("{PERCENT}%")), "0s".into());
    let name = Some(POOL.to_owned());
    let meta = ObjectMeta {
        name: name.clone(),
        uid: name,
        generation: Some(1),
        ..ObjectMeta::default()
    };
    fleet.server.tally = Default::default();
    fleet.store_pool(Pool::new(&meta, Ok(&spec), PoolStatus::default()));
    while fleet
        .server
        .pool
        .as_ref()
        .is_none_or(|pool| pool.status.deployed_digest.is_none())
    {
        if fleet.now > mins(30) {
            let said = fleet
                .server
                .pool
                .as_ref()
                .map(|pool| &pool.status.conditions);
            return Err(format!("the rollout did not finish: {said:?}"));
        }
        fleet.coordinate();
        fleet.run_until(fleet.now + PLAN_EVERY)?;
    }
    fleet.run_until(fleet.now + secs(5))?;
    if let Some(host) = fleet
        .nodes
        .iter()
        .position(|node| (node.bootc.booted, node.boots) != (Image::Good, 1))
    {
        return Err(format!("n{host} is not on the target after one reboot"));
    }

    let (tally, slots) = (&fleet.server.tally, (count * PERCENT).div_ceil(100));
    let limit = REBOOT.as_secs_f64() * count.div_ceil(slots) as f64;
    Ok(Figures {
        nodes: count,
        max_unavailable: slots,
        peak_unavailable: tally.peak_cordoned,
        ratio_to_limit: (tally.last_release - tally.first_take.unwrap_or_default()).as_secs_f64()
            / limit,
        requests_per_node: tally.requests as f64 / count as f64,
        watch_events_per_node: tally.events as f64 / count as f64,
        conflicts_per_take: tally.conflicts as f64 / tally.takes as f64,
    })
}

impl Fleet {
    /// Of a request, and of an event.
    fn latency(&mut self) -> Time {
        Time::from_micros(self.rng.u64(2_000..10_000))
    }

    fn wake(&mut self, host: usize, at: Time) {
        if self.nodes[host].due.is_none_or(|due| at < due) {
            self.nodes[host].due = Some(at);
            self.agenda.push(Reverse((at, host)));
        }
    }

    fn run_until(&mut self, limit: Time) -> Result<(), String> {
        while let Some(Reverse((at, host))) =
            self.agenda.peek().copied().filter(|next| next.0.0 <= limit)
        {
            self.agenda.pop();
            self.now = at;
            if self.nodes[host].due.take_if(|due| *due == at).is_some() {
                self.step(host)?;
            }
        }
        self.now = limit;
        Ok(())
    }

    fn store_pool(&mut self, pool: Pool) {
        let pool = Pool::clone(self.server.store_pool(pool));
        (0..self.nodes.len())
            .for_each(|host| self.send(host, Event::Pool(Change::to(pool.clone()).into())));
    }

    fn store_slot(&mut self, slot: Slot, deleted: bool) -> Slot {
        let was_next = self
            .server
            .slots
            .get(&slot.name)
            .and_then(|old| old.next.clone());
        let slot = self.server.store_slot(slot, deleted, self.now);
        for host in 0..self.nodes.len() {
            if let Some(deleted) = self.nodes[host].hears_of(&slot, deleted, was_next.as_ref()) {
                self.send(
                    host,
                    Event::Slot(Change {
                        object: slot.clone(),
                        deleted,
                    }),
                );
            }
        }
        slot
    }

    fn coordinate(&mut self) {
        let Server {
            pool, nodes, slots, ..
        } = &self.server;
        let (pools, nodes, slots) = (
            pool.iter().collect(),
            nodes.iter().collect(),
            slots.values().collect(),
        );
        let cluster = Cluster {
            pools,
            nodes,
            slots,
            ledgers: Some(self.ledger.iter().collect()),
            pods: Pods::Listed(&[]),
            ..Cluster::default()
        };
        let mut plan = plan(&cluster, clock(self.now, Default::default()));
        self.timing.follow(&mut plan, self.now);
        for write in plan.writes {
            match write {
                Write::Offer { slot, .. } => drop(self.store_slot(slot, false)),
                Write::Update { slot, .. } => drop(self.store_slot(*slot, false)),
                Write::Delete { name, .. } => {
                    drop(self.store_slot(self.server.slots[&name].clone(), true))
                }
                Write::Ledger { pool, ledger, .. } => {
                    let version = self.server.next_version();
                    self.ledger = Some(Stored {
                        pool,
                        version,
                        ledger: Ok(ledger),
                    });
                }
                Write::Taint { .. } | Write::Admit { .. } => {}
                Write::Status { status, .. } => {
                    self.server
                        .pool
                        .take()
                        .into_iter()
                        .for_each(|pool| self.store_pool(pool.with_status((*status).clone())));
                }
            }
        }
    }
}
