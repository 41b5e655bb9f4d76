//! The cluster with which a run begins, and the source of its chance.

use std::rc::Rc;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use rollout_api::crd::{
    Gate, ImageSpec, NodeCondition, PrometheusGate, RolloutPoolSpec, StepSpec, WindowSpec,
};
use rollout_cycle::policy::Policy;

use crate::check::History;
use crate::milestone::Reached;
use crate::model::api::Api;
use crate::model::bootc::Bootc;
use crate::model::machine::Machine;
use crate::model::outside::Outside;
use crate::model::units::OPERATION_UNIT;
use crate::model::workload::{App, Budget};
use crate::trace::Trace;
use crate::{Edit, Image, Mishap, Time, World, mins, secs};

/// The pool that every run begins with.
pub const POOL: &str = "workers";
pub const OTHER_POOL: &str = "others";
/// The Node label that pools select by.
pub const LABEL: &str = "pool";
pub const GROUP: &str = "group";
pub const ZONE: &str = "zone";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Debug)]
pub struct Setup {
    pub hosts: Vec<Bootc>,
    /// A host, and a label of its Node. Unless one says otherwise, each is in the first pool.
    pub labels: Vec<(usize, &'static str, &'static str)>,
    /// Every host's `agent.toml`.
    pub policy: Policy,
    /// How many waiters the agents take for a crowd. A low number makes a few hosts act as a large cluster does.
    pub crowd: usize,
    /// Where the registry's tag points at first.
    pub tag: Image,
    /// What each node runs at first.
    pub pods: Vec<App>,
    /// What single hosts run beside that.
    pub more_pods: Vec<(usize, App)>,
    /// A graceful shutdown ends the pods of Deployments.
    pub ends_pods_at_shutdown: bool,
    pub budget: Budget,
    pub has_gpus: bool,
    /// Of the coordinator.
    pub may_list_pods: bool,
    /// Every pool of the run is made from this, but none depends on itself.
    pub spec: RolloutPoolSpec,
    /// Without one, each thing takes its usual time, and calls take none.
    pub seed: Option<u64>,
    /// The agents' timers fire on whole seconds, so that their random delays do not keep them from racing.
    pub coarse_timers: bool,
    pub traced: bool,
}

impl Setup {
    /// Deadlines are a few minutes, so that a run meets many of them.
    pub fn new(hosts: usize, slots: i32, image: Image) -> Self {
        let mut spec = RolloutPoolSpec {
            node_selector: Self::selector(LABEL, POOL),
            ..Default::default()
        };
        spec.image = Some(Self::image(image));
        spec.rollout.max_unavailable = IntOrString::Int(slots);
        spec.drain.timeout = "4m".into();
        (spec.health.reboot_timeout, spec.health.timeout) = ("5m".into(), "2m".into());
        let (hosts, pods) = (vec![Bootc::ostree(); hosts], vec![App::Web, App::Daemon]);
        let policy = Policy {
            allowed_operations: vec![OPERATION_UNIT.into()],
            ..Policy::default()
        };
        Self {
            hosts,
            labels: Vec::new(),
            policy,
            crowd: rollout_api::pace::LARGE_POOL,
            tag: image,
            pods,
            more_pods: Vec::new(),
            ends_pods_at_shutdown: false,
            budget: Budget::Absent,
            has_gpus: false,
            may_list_pods: true,
            spec,
            seed: None,
            coarse_timers: false,
            traced: true,
        }
    }

    pub fn image(image: Image) -> ImageSpec {
        ImageSpec {
            reference: image.reference(),
            tag_policy: Default::default(),
            min_age: None,
            poll_interval: "5m".into(),
            signature_policy: Default::default(),
            staging_spread: Some("0s".into()),
            inspect: None,
        }
    }

    pub fn gate() -> Gate {
        let prometheus = PrometheusGate {
            url: "http://prometheus".into(),
            query: "unwell".into(),
            secret_ref: None,
        };
        Gate {
            name: "ceph".into(),
            prometheus,
            fail_after: None,
        }
    }

    /// It is false on `Image::NoGpu`.
    pub fn condition() -> NodeCondition {
        NodeCondition {
            kind: "GpuHealthy".into(),
            status: "True".into(),
        }
    }

    /// Daily, in UTC.
    pub fn window(start: &str, end: &str) -> WindowSpec {
        WindowSpec {
            days: None,
            start: start.into(),
            end: end.into(),
            time_zone: "UTC".into(),
        }
    }

    pub fn step(nodes: i32, pause: &str) -> StepSpec {
        StepSpec {
            updated_nodes: IntOrString::Int(nodes),
            pause: pause.into(),
            approval: None,
        }
    }

    pub fn selector(key: &str, value: &str) -> LabelSelector {
        LabelSelector {
            match_labels: Some([(key.into(), value.into())].into()),
            ..Default::default()
        }
    }

    /// A cluster that has been up for a minute, and whose pool has just been created.
    pub fn start(self) -> World {
        let policy = Arc::new(self.policy.clone());
        let machine = |(host, bootc): (usize, &Bootc)| {
            let own = self
                .labels
                .iter()
                .filter(|it| it.0 == host)
                .map(|&(_, key, value)| (key, value));
            let labels = [(LABEL, POOL)]
                .into_iter()
                .chain(own)
                .map(|(key, value)| (key.into(), value.into()));
            Machine::new(
                format!("n{host}"),
                labels.collect(),
                bootc.clone(),
                policy.clone(),
            )
        };
        let mut world = World {
            now: Time::ZERO,
            api: Api::new(self.hosts.len()),
            machines: self.hosts.iter().enumerate().map(machine).collect(),
            outside: Outside {
                tag: self.tag,
                has_secret: true,
                is_gate_firing: false,
                silent_until: Time::ZERO,
                dead_etcd: None,
                may_list_pods: self.may_list_pods,
            },
            reached: Reached::default(),
            history: History::new(self.hosts.len()),
            backup: None,
            coordinators: Default::default(),
            agenda: Vec::new(),
            dice: Dice {
                rng: self.seed.map(fastrand::Rng::with_seed),
                mishap_rate: 0.0,
            },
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
            setup
                .pods
                .iter()
                .filter(|app| !app.is_resident())
                .for_each(|app| world.place(*app, host));
        }
        for (host, app) in &setup.more_pods {
            world.place(*app, *host);
        }
        let is_slow = world
            .api
            .workload
            .pods
            .iter()
            .any(|placed| placed.app == App::Slow);
        while world.step(mins(if is_slow { 2 } else { 1 })) == Ok(true) {}
        if setup
            .labels
            .iter()
            .any(|it| (it.1, it.2) == (LABEL, OTHER_POOL))
        {
            world.edit(Edit::CreatePool {
                name: OTHER_POOL,
                selects: OTHER_POOL,
                image: None,
            });
        }
        world.edit(Edit::CreatePool {
            name: POOL,
            selects: POOL,
            image: None,
        });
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
        self.rng
            .as_mut()
            .map_or(otherwise as u64, |rng| rng.u64(..))
    }

    /// From a quarter of `usual` to twice that.
    pub fn around(&mut self, usual: Time) -> Time {
        self.rng
            .as_mut()
            .map_or(usual, |rng| usual * rng.u32(25..=200) / 100)
    }

    /// Of a call or an event: mostly some milliseconds, and now and then enough for much else to happen.
    pub fn latency(&mut self) -> Time {
        let Some(rng) = &mut self.rng else {
            return Time::ZERO;
        };
        let most = if rng.u8(..64) == 0 { 1500 } else { 20 };
        Time::from_millis(rng.u64(1..most))
    }

    pub fn mishap(&mut self) -> Option<Mishap> {
        let rate = self.mishap_rate;
        self.rng
            .as_mut()
            .and_then(|rng| (rng.f64() < rate).then(|| any_mishap(rng)))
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
