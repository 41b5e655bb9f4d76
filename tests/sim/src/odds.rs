//! How often a large rollout stops when some of its reboots fail by chance.
//!
//! The coordinator's `plan` is the shipped one. Nodes act at once and in waves, and those that fail say so first.

use fastrand::Rng;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::crd::StepSpec;
use rollout_api::status::STALLED;
use rollout_api::{
    Fault, NodeView, Phase, Pool, PoolStatus, Reason, Report, Reported, Retry, Slot,
};
use rollout_plan::ledger::Stored;
use rollout_plan::{Cluster, Pods, Write, plan};

use crate::{Image, LABEL, POOL, Setup, Time, clock};

#[derive(Clone, Copy)]
pub struct Odds {
    pub nodes: usize,
    pub max_unavailable: &'static str,
    pub failure_rate: Option<&'static str>,
    pub steps: &'static [&'static str],
    /// One reboot in this many fails.
    pub one_in: u32,
}

/// How many nodes had a turn, and the reason with which the pool stalled before the others had theirs.
pub struct Ending {
    pub turns: usize,
    pub stopped_by: Option<String>,
}

struct Fleet {
    pool: Pool,
    nodes: Vec<NodeView>,
    slots: Vec<Slot>,
    ledger: Option<Stored>,
}

impl Odds {
    pub fn roll_out(self, seed: u64) -> Ending {
        let (mut fleet, mut rng, mut turns) = (self.fleet(), Rng::with_seed(seed), 0);
        while turns < self.nodes {
            fleet.settle();
            let is_free = |at: &usize| {
                !fleet.slots[*at].is_held() && fleet.slots[*at].is_usable_for(&fleet.pool)
            };
            let wave = Vec::from_iter(
                (0..fleet.slots.len())
                    .filter(is_free)
                    .zip(turns..self.nodes),
            );
            if wave.is_empty() {
                let stalled = fleet
                    .pool
                    .status
                    .condition(STALLED)
                    .map(|it| it.reason.clone());
                return Ending {
                    turns,
                    stopped_by: stalled,
                };
            }
            turns += wave.len();
            let mut healthy = Vec::new();
            for (at, host) in wave {
                let (slot, node) = (&mut fleet.slots[at], &mut fleet.nodes[host]);
                *slot = slot.taken(&node.name, &node.uid).committed_in("boot");
                if rng.u32(..self.one_in) == 0 {
                    *slot = slot.degraded_by(Reason::HealthCheckFailed, Retry::default());
                    report(node, Phase::RolledBack);
                } else {
                    report(node, Phase::Rebooting);
                    healthy.push((slot.name.clone(), host));
                }
            }
            fleet.settle();
            for (name, host) in healthy {
                fleet
                    .slots
                    .iter_mut()
                    .filter(|slot| slot.name == name)
                    .for_each(|slot| *slot = slot.released());
                report(&mut fleet.nodes[host], Phase::UpToDate);
            }
        }
        Ending {
            turns,
            stopped_by: None,
        }
    }

    fn fleet(self) -> Fleet {
        let (mut spec, share) = (Setup::new(0, 0, Image::Good).spec, |text: &str| {
            IntOrString::String(text.into())
        });
        (spec.rollout.max_unavailable, spec.rollout.failure_rate) = (
            share(self.max_unavailable),
            self.failure_rate.map(Into::into),
        );
        spec.rollout.steps = self
            .steps
            .iter()
            .map(|it| StepSpec {
                updated_nodes: share(it),
                ..Setup::step(0, "0s")
            })
            .collect();
        let meta = ObjectMeta {
            name: Some(POOL.into()),
            uid: Some(POOL.into()),
            ..ObjectMeta::default()
        };
        let node = |host: usize| {
            let (name, labels) = (format!("n{host:05}"), [(LABEL.into(), POOL.into())].into());
            let mut node = NodeView {
                uid: name.clone(),
                name,
                labels,
                ready: true,
                ..NodeView::default()
            };
            report(&mut node, Phase::Staged);
            node
        };
        let pool = Pool::new(&meta, Ok(&spec), PoolStatus::default());
        Fleet {
            pool,
            nodes: (0..self.nodes).map(node).collect(),
            slots: Vec::new(),
            ledger: None,
        }
    }
}

fn report(node: &mut NodeView, phase: Phase) {
    let digest = Image::Good.digest();
    let mut report = Report::new(POOL, Some(digest.clone().into()), phase, "boot");
    report.verified = report.revision.clone().filter(|_| phase == Phase::UpToDate);
    if phase == Phase::RolledBack {
        (report.failed, report.fault) = (
            vec![digest.clone()],
            Some(Fault::new(Reason::HealthCheckFailed, "by chance")),
        );
    }
    node.report = Reported::Report(report.into());
}

impl Fleet {
    fn settle(&mut self) {
        loop {
            let (nodes, slots) = (self.nodes.iter().collect(), self.slots.iter().collect());
            let ledgers = Some(self.ledger.iter().collect());
            let cluster = Cluster {
                pools: vec![&self.pool],
                nodes,
                slots,
                ledgers,
                pods: Pods::Listed(&[]),
                ..Cluster::default()
            };
            let writes = plan(&cluster, clock(Time::ZERO, Default::default())).writes;
            if writes.is_empty() {
                return;
            }
            for write in writes {
                match write {
                    Write::Offer { slot, .. } => self.slots.push(slot),
                    Write::Delete { name, .. } => self.slots.retain(|slot| slot.name != name),
                    Write::Update { slot, .. } => {
                        self.slots
                            .iter_mut()
                            .filter(|old| old.name == slot.name)
                            .for_each(|old| *old = (*slot).clone());
                    }
                    Write::Taint { .. } | Write::Admit { .. } => {}
                    Write::Ledger { pool, ledger, .. } => {
                        self.ledger = Some(Stored {
                            pool,
                            version: 0,
                            ledger: Ok(ledger),
                        })
                    }
                    Write::Status { status, .. } => {
                        self.pool = self.pool.clone().with_status(*status)
                    }
                }
            }
        }
    }
}
