//! What one test has to itself: new hosts, a pool that selects them, a namespace, and an observer.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::{env, process};

use anyhow::{Context, Result};
use lab::{Guard, Kind, Lab, Machine, Model, Options, Systemd};
use rollout_api::Phase;
use serde_json::json;

use crate::api::{Api, NODES, POOLS, items, text};
use crate::node::Node;
use crate::observer::{Observer, Rules};
use crate::pool::Pool;
use crate::seats::Seats;
use crate::wait::{same, until};
use crate::workload::Workloads;

/// A control plane costs about as much as this many hosts.
const CONTROL_PLANE_SEATS: usize = 1;
const JOURNAL_LINES: usize = 60;

/// The lab that tests share, for as long as any of them holds it.
static SHARED: Mutex<Weak<Guard>> = Mutex::new(Weak::new());
/// One for each [`Machine`].
static SHARED_VIRTUAL: [Mutex<Weak<Guard>>; 4] = [const { Mutex::new(Weak::new()) }; 4];
static SERIAL: AtomicUsize = AtomicUsize::new(1);

/// A scene that is dropped without a successful [`Scene::finish`] prints what a person needs to see why.
pub struct Scene {
    pub nodes: Vec<Node>,
    pub pool: Pool,
    pub workloads: Workloads,
    pub observer: Observer,
    pub api: Api,
    pub lab: Arc<Guard>,
    aside: Vec<Node>,
    passed: bool,
    _seats: Seats,
}

impl Scene {
    /// New hosts in the shared lab. The test must leave the control plane, the coordinator and the registry running.
    pub fn shared(hosts: usize) -> Result<Self> {
        Self::shared_with(&vec![Model::from_env()?; hosts])
    }

    /// One such host, for a test of what depends on the version.
    pub fn under(systemd: Systemd) -> Result<Self> {
        Self::shared_with(&[Model::ostree(systemd)])
    }

    pub fn shared_with(models: &[Model]) -> Result<Self> {
        Self::set(
            shared_lab(&SHARED, Kind::Container)?,
            models,
            Seats::wait_for(models.len())?,
        )
    }

    /// One new virtual host, in a lab that is shared in the same way.
    pub fn on_a_virtual_host(machine: Machine, model: Model) -> Result<Self> {
        let kind = virtual_kind(machine);
        // The seats come first, so that no control plane runs for a machine whose tests are all waiting.
        let seats = Seats::wait_for(kind.weight())?;
        let lab = shared_lab(&SHARED_VIRTUAL[machine as usize], kind)?;
        Self::set(lab, &[model], seats)
    }

    /// A lab of the test's own, in which it may break anything.
    pub fn alone(hosts: usize) -> Result<Self> {
        Self::alone_with(hosts, &Options::nodes(0))
    }

    pub fn alone_with(hosts: usize, control_plane: &Options) -> Result<Self> {
        let seats = Seats::wait_for(hosts + CONTROL_PLANE_SEATS)?;
        Self::set(
            start(control_plane)?,
            &vec![Model::from_env()?; hosts],
            seats,
        )
    }

    /// The same with one virtual host.
    pub fn alone_on(machine: Machine) -> Result<Self> {
        let kind = virtual_kind(machine);
        let seats = Seats::wait_for(kind.weight())?;
        let lab = start(&Options::nodes(0).kind(kind))?;
        Self::set(lab, &[Model::from_env()?], seats)
    }

    /// Runs `work`, which starts a lab of `hosts` hosts by itself, once the machine has room for it.
    pub fn with_room_for<T>(hosts: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _seats = Seats::wait_for(hosts + CONTROL_PLANE_SEATS)?;
        work()
    }

    /// Returns when every node is Ready and has reported to the pool, which has no image yet.
    fn set(lab: Arc<Guard>, models: &[Model], seats: Seats) -> Result<Self> {
        let name = format!("scene-{}", SERIAL.fetch_add(1, Ordering::Relaxed));
        let api = Api::connect(&lab)?;
        let (pool, workloads) = (
            Pool::create(&api, &name, json!({}))?,
            Workloads::create(&api, &name)?,
        );
        let observer = Observer::start(&api, &[])?;
        let mut scene = Self {
            nodes: Vec::new(),
            pool,
            workloads,
            observer,
            api,
            lab,
            aside: Vec::new(),
            passed: false,
            _seats: seats,
        };
        for model in models {
            scene
                .nodes
                .push(Node::new(&scene.api, scene.lab.add_host(*model)?));
        }
        for node in &scene.nodes {
            let labels = json!({"metadata": {"labels": {"pool": name, "site": name}}});
            until(&format!("{} to register", node.name), || {
                node.patch(labels.clone())
            })?;
            node.wait_ready()?;
            node.wait_phase(Phase::UpToDate)?;
        }
        scene.observe_from_here()?;
        Ok(scene)
    }

    /// The first node.
    pub fn node(&self) -> Node {
        self.nodes[0].clone()
    }

    /// Pushes a good image.
    pub fn image(&self, tag: &str) -> Result<String> {
        self.lab.image(tag, &[])
    }

    /// Stops counting the last node among [`Scene::nodes`], and observes the others from here.
    pub fn set_aside(&mut self) -> Result<Node> {
        let node = self.nodes.pop().context("the scene has no node")?;
        self.aside.push(node.clone());
        self.observe_from_here()?;
        Ok(node)
    }

    /// Takes the Nodes as they are now for the state in which a rollout must leave them.
    pub fn observe_from_here(&mut self) -> Result<()> {
        self.observer = Observer::start(&self.api, &self.nodes)?;
        Ok(())
    }

    /// Waits until every node is on the pool's image, and asks the observer.
    pub fn finish_updated(self, rules: Rules) -> Result<()> {
        self.pool.wait_updated(self.nodes.len())?;
        self.finish(rules)
    }

    /// Asks the observer, once no host holds a slot.
    pub fn finish(mut self, rules: Rules) -> Result<()> {
        self.wait_released()?;
        self.observer.confirm(&rules)?;
        self.passed = true;
        Ok(())
    }

    /// Ends a test that the observer cannot follow to its end, as when it replaces Nodes or restores etcd.
    pub fn finish_unobserved(mut self) -> Result<()> {
        self.wait_released()?;
        self.passed = true;
        Ok(())
    }

    /// A node reports the end of its cycle before it restores its Node, and releases the slot last.
    fn wait_released(&self) -> Result<()> {
        until("the hosts to release their slots", || {
            let holders = self.pool.holders()?;
            same(
                self.nodes
                    .iter()
                    .map(|node| &node.name)
                    .find(|name| holders.contains(name)),
                None,
            )
        })
    }

    fn describe(&self) -> Result<()> {
        let show = |title: &str, log: Result<String>| {
            let log = log.unwrap_or_else(|error| format!("{error:#}"));
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "==> {title}\n{}",
                lines[lines.len().saturating_sub(JOURNAL_LINES)..].join("\n")
            );
        };
        for node in &self.nodes {
            show(
                &format!(
                    "the agent of {}, after {:?}",
                    node.name,
                    node.host.booted_tags()?
                ),
                node.agent_journal(),
            );
            show(
                "its report",
                node.report().map(|report| json!(report).to_string()),
            );
        }
        for pod in items(&self.api.list(&self.workloads.collection(), "")?["items"]) {
            let (name, node) = (&pod["metadata"]["name"], &pod["spec"]["nodeName"]);
            let (phase, containers) =
                (&pod["status"]["phase"], &pod["status"]["containerStatuses"]);
            eprintln!("==> the pod {name} on {node}\n{phase} {containers}");
        }
        let log = self.lab.coordinator().log();
        let ours = [' ', '-', ':'].map(|end| format!("{}{end}", self.pool.name));
        let lines = log
            .lines()
            .filter(|line| !line.contains("scene-") || ours.iter().any(|it| line.contains(it)));
        show("the coordinator", Ok(lines.collect::<Vec<_>>().join("\n")));
        eprintln!("==> the slots\n{:?}", self.pool.slots()?);
        eprintln!(
            "==> the pool\n{}",
            self.api.get(POOLS, &self.pool.name)?["status"]
        );
        Ok(())
    }

    /// Leaves nothing in a shared lab that costs time or could disturb another test.
    fn clear(&self) -> Result<()> {
        let nodes = || self.nodes.iter().chain(&self.aside);
        nodes().try_for_each(|node| self.lab.remove_host(&node.host))?;
        let names = |collection| -> Result<Vec<String>> {
            let list = self.api.list(collection, "")?;
            Ok(items(&list["items"])
                .map(|it| text(&it["metadata"]["name"]).into())
                .collect())
        };
        for collection in [POOLS, NODES] {
            let is_ours = |name: &String| {
                nodes().any(|node| node.name == *name)
                    || format!("{name}-").starts_with(&format!("{}-", self.workloads.namespace))
            };
            names(collection)?
                .into_iter()
                .filter(is_ours)
                .try_for_each(|name| self.api.delete(collection, &name))?;
        }
        self.workloads.clear()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let described = if self.passed { Ok(()) } else { self.describe() };
        if let Err(error) = self.clear().and(described) {
            eprintln!("ending {}: {error:#}", self.pool.name);
        }
    }
}

fn virtual_kind(machine: Machine) -> Kind {
    Kind::Virtual {
        machine,
        kvm: env::var("BOOTC_ROLLOUT_E2E_KVM").is_ok_and(|value| value == "1"),
    }
}

fn shared_lab(shared: &Mutex<Weak<Guard>>, kind: Kind) -> Result<Arc<Guard>> {
    let mut shared = shared.lock().unwrap_or_else(PoisonError::into_inner);
    let lab = shared
        .upgrade()
        .map_or_else(|| start(&Options::nodes(0).kind(kind)), Ok)?;
    *shared = Arc::downgrade(&lab);
    Ok(lab)
}

fn start(options: &Options) -> Result<Arc<Guard>> {
    let name = format!(
        "e2e-{}-{}",
        process::id(),
        SERIAL.fetch_add(1, Ordering::Relaxed)
    );
    let lab = Lab::named(&name)?.start(options)?;
    lab.coordinator().wait_ready()?;
    Ok(Arc::new(lab))
}
