//! The cluster with which a run begins, and the source of its chance.

use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::crd::{ImageSpec, RolloutPoolSpec};

use crate::milestone::Reached;
use crate::model::api::Api;
use crate::model::bootc::Bootc;
use crate::model::machine::Machine;
use crate::model::workload::{App, Budget};
use crate::trace::Trace;
use crate::{Edit, Image, Mishap, Time, World, mins, secs};

/// The pool that every run begins with.
pub const POOL: &str = "workers";
/// The Node label that pools select by.
pub const LABEL: &str = "pool";

#[derive(Clone, Debug)]
pub struct Setup {
    pub hosts: Vec<Bootc>,
    /// What each node runs at first.
    pub pods: Vec<App>,
    pub budget: Budget,
    /// Every pool of the run is made from this.
    pub spec: RolloutPoolSpec,
    /// Without one, each thing takes its usual time, and calls take none.
    pub seed: Option<u64>,
    pub traced: bool,
}

impl Setup {
    /// Deadlines are a few minutes, so that a run meets many of them.
    pub fn new(hosts: usize, slots: i32, image: Image) -> Self {
        let mut spec = RolloutPoolSpec { node_selector: Self::selector(LABEL, POOL), ..Default::default() };
        spec.image = Some(Self::image(image));
        spec.rollout.max_unavailable = IntOrString::Int(slots);
        spec.drain.timeout = "4m".into();
        (spec.health.reboot_timeout, spec.health.timeout) = ("5m".into(), "2m".into());
        let (hosts, pods) = (vec![Bootc::ostree(); hosts], vec![App::Web, App::Daemon]);
        Self { hosts, pods, budget: Budget::Absent, spec, seed: None, traced: true }
    }

    pub fn image(image: Image) -> ImageSpec {
        ImageSpec {
            reference: image.reference(),
            tag_policy: Default::default(),
            poll_interval: "5m".into(),
            signature_policy: Default::default(),
            staging_spread: Some("0s".into()),
        }
    }

    pub fn selector(key: &str, value: &str) -> LabelSelector {
        LabelSelector { match_labels: Some([(key.into(), value.into())].into()), ..Default::default() }
    }

    /// A cluster that has been up for a minute, and whose pool has just been created.
    pub fn start(self) -> World {
        let machine = |(host, bootc): (usize, &Bootc)| Machine::new(format!("n{host}"), POOL.into(), bootc.clone());
        let mut world = World {
            now: Time::ZERO,
            api: Api::new(self.hosts.len()),
            machines: self.hosts.iter().enumerate().map(machine).collect(),
            reached: Reached::default(),
            coordinators: Default::default(),
            agenda: Vec::new(),
            dice: Dice { rng: self.seed.map(fastrand::Rng::with_seed), mishap_rate: 0.0 },
            trace: Trace::new(self.traced),
            violation: None,
            setup: Rc::new(self),
        };
        let setup = world.setup.clone();
        world.api.workload.budget = setup.budget;
        world.start_coordinator(0);
        for host in 0..setup.hosts.len() {
            world.boot(host);
        }
        while world.step(secs(45)) == Ok(true) {}
        for host in 0..setup.hosts.len() {
            setup.pods.iter().filter(|app| !app.is_resident()).for_each(|app| world.place(*app, host, host));
        }
        while world.step(mins(1)) == Ok(true) {}
        world.edit(Edit::CreatePool { name: POOL, selects: POOL, image: None });
        world
    }
}

#[derive(Clone)]
pub struct Dice {
    rng: Option<fastrand::Rng>,
    /// The share of all writes that go wrong.
    pub mishap_rate: f64,
}

impl Dice {
    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.as_mut().is_some_and(|rng| rng.f64() < probability)
    }

    pub fn seed(&mut self, otherwise: usize) -> u64 {
        self.rng.as_mut().map_or(otherwise as u64, |rng| rng.u64(..))
    }

    /// From a quarter of `usual` to twice that.
    pub fn around(&mut self, usual: Time) -> Time {
        self.rng.as_mut().map_or(usual, |rng| usual * rng.u32(25..=200) / 100)
    }

    /// Of a call or an event: mostly some milliseconds, and now and then enough for much else to happen.
    pub fn latency(&mut self) -> Time {
        let Some(rng) = &mut self.rng else { return Time::ZERO };
        let most = if rng.u8(..64) == 0 { 1500 } else { 20 };
        Time::from_millis(rng.u64(1..most))
    }

    pub fn mishap(&mut self) -> Option<Mishap> {
        let rate = self.mishap_rate;
        self.rng.as_mut().and_then(|rng| (rng.f64() < rate).then(|| any_mishap(rng)))
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        if let Some(rng) = &mut self.rng {
            rng.shuffle(items);
        }
    }
}

/// An API server gives up on a request after a minute.
pub fn any_mishap(rng: &mut fastrand::Rng) -> Mishap {
    match rng.u8(..5) {
        0 => Mishap::RequestLost,
        1 => Mishap::ReplyLost,
        2 => Mishap::LandsAfter(Time::from_millis(rng.u64(..60_000))),
        _ => Mishap::LandsAfter(Time::from_millis(rng.u64(..12_000))),
    }
}
