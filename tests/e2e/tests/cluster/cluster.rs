//! A cluster that kubeadm has made, with one pool of all its nodes. A case that passes hands it on to the next.

use std::process;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use e2e::{Api, Node, POOLS, Pool, holds, items, same, text, until};
use lab::{Guard, Kubernetes, Lab, Options};
use rollout_api::Phase;
use serde_json::{Value, json};

use crate::watcher::Watcher;

const COORDINATOR_PODS: &str = "/api/v1/namespaces/bootc-rollout-system/pods";
pub const SYSTEM_PODS: &str = "/api/v1/namespaces/kube-system/pods";

/// A connection is left hanging when the address moves.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// The lab goes down with this process.
static SPARE: Mutex<Option<Cluster>> = Mutex::new(None);

#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    pub control_plane: usize,
    pub workers: usize,
    pub version: Kubernetes,
}

pub struct Cluster {
    shape: Shape,
    pub api: Api,
    /// The control plane comes first.
    pub nodes: Vec<Node>,
    pub pool: Pool,
    /// What every node runs between two cases.
    pub image: String,
    pub lab: Guard,
}

impl Shape {
    /// Runs `case` under a watcher. It must leave every node on [`Cluster::image`].
    pub fn run(self, case: impl FnOnce(&mut Cluster) -> Result<()>) -> Result<()> {
        let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = self.run_on(spare.take(), |cluster| {
            case(cluster)?;
            cluster.settle()
        })?;
        *spare = Some(cluster);
        Ok(())
    }

    /// The same for a case after which the cluster is of no use to another.
    pub fn use_up(self, case: impl FnOnce(&mut Cluster) -> Result<()>) -> Result<()> {
        let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
        self.run_on(spare.take(), case).map(drop)
    }

    fn run_on(
        self,
        spare: Option<Cluster>,
        case: impl FnOnce(&mut Cluster) -> Result<()>,
    ) -> Result<Cluster> {
        let mut cluster = match spare.filter(|cluster| cluster.shape == self) {
            Some(cluster) => cluster,
            None => Cluster::start(self)?,
        };
        let (started, watcher) = (Instant::now(), Watcher::start(&cluster.lab)?);
        let gap = case(&mut cluster)
            .and_then(|()| watcher.finish())
            .inspect_err(|_| cluster.describe())?;
        let took = started.elapsed();
        eprint!("[{took:.0?}, longest gap {gap:.1?}] ");
        Ok(cluster)
    }
}

impl Cluster {
    fn start(shape: Shape) -> Result<Self> {
        let started = Instant::now();
        let options = Options::nodes(shape.control_plane + shape.workers)
            .kubeadm(shape.control_plane)
            .kubernetes(shape.version);
        let lab = Lab::named(&format!("cluster-{}", process::id()))?.start(&options)?;
        let api = Api::connect(&lab)?.with_deadline(REQUEST_TIMEOUT);
        let hosts = lab.hosts()?.into_iter();
        let cluster = Self {
            shape,
            nodes: hosts.map(|host| Node::new(&api, host)).collect(),
            pool: Pool::create(&api, "all", json!({"rollout": {"probation": "5s"}}))?,
            image: lab.first_image()?,
            api,
            lab,
        };
        for node in &cluster.nodes {
            node.label("pool", Some(&cluster.pool.name))?;
        }
        cluster.settle().inspect_err(|_| cluster.describe())?;
        eprint!("[up in {:.0?}] ", started.elapsed());
        Ok(cluster)
    }

    pub fn control_plane(&self) -> &[Node] {
        &self.nodes[..self.shape.control_plane]
    }

    pub fn node(&self, name: &str) -> Result<&Node> {
        let node = self.nodes.iter().find(|node| node.name == name);
        node.with_context(|| format!("there is no node {name:?}"))
    }

    /// The coordinator's one pod, once it is Ready.
    pub fn coordinator(&self) -> Result<Value> {
        until("the coordinator's pod", || {
            let pods = self.api.list(COORDINATOR_PODS, "")?;
            same(items(&pods["items"]).count(), 1)?;
            let pod = pods["items"][0].clone();
            ensure!(holds(&pod, "Ready"), "it is {}", pod["status"]);
            Ok(pod)
        })
    }

    pub fn node_of_coordinator(&self) -> Result<&Node> {
        self.node(text(&self.coordinator()?["spec"]["nodeName"]))
    }

    /// How often each host has started so far.
    pub fn boots(&self) -> Result<Vec<usize>> {
        self.nodes.iter().map(|node| node.host.boots()).collect()
    }

    /// For each host, the tags of the images that it has booted since [`Cluster::boots`] gave `before`.
    pub fn booted_since(&self, before: &[usize]) -> Result<Vec<Vec<String>>> {
        let hosts = self.nodes.iter().zip(before);
        hosts
            .map(|(node, count)| Ok(node.host.booted_tags()?.split_off(*count)))
            .collect()
    }

    /// Waits until every host has booted `tag` once, and fails if a worker came before a member of the control plane.
    pub fn wait_booted_in_order(&self, before: &[usize], tag: &str) -> Result<()> {
        for count in 1..=self.nodes.len() {
            let booted = until(&format!("{count} hosts to boot {tag}"), || {
                let booted = self.booted_since(before)?;
                let so_far = booted.iter().filter(|tags| !tags.is_empty()).count();
                ensure!(so_far >= count, "they have booted {booted:?}");
                Ok(booted)
            })?;
            let (members, workers) = booted.split_at(self.shape.control_plane);
            ensure!(
                workers.iter().all(Vec::is_empty) || !members.iter().any(Vec::is_empty),
                "a worker went first: {booted:?}"
            );
        }
        same(
            self.booted_since(before)?,
            vec![vec![tag]; self.nodes.len()],
        )
    }

    /// Waits until every node is in service, and the control plane is whole.
    pub fn wait_whole(&self) -> Result<()> {
        for node in &self.nodes {
            node.wait_phase(Phase::UpToDate)?;
            node.wait_ready()?;
            until("the uncordon", || same(node.is_cordoned()?, false))?;
        }
        self.lab.wait_for_static_pods()?;
        self.coordinator().map(drop)
    }

    /// Sets the pool to [`Cluster::image`], and waits until all is well on that.
    pub fn settle(&self) -> Result<()> {
        until("the pool to take its image", || {
            self.pool.roll_to(&self.image)
        })?;
        self.pool.wait_updated(self.nodes.len())?;
        self.wait_whole()?;
        until("the pool to be Ready", || self.pool.is_ready())
    }

    fn describe(&self) {
        eprintln!("{}", self.lab.log_tails());
        for node in &self.nodes {
            let report = node.report().map(|report| json!(report).to_string());
            let boots = node.host.booted_tags();
            eprintln!("==> {}, after {boots:?}\n{report:?}", node.name);
        }
        let pools = self.api.list(POOLS, "").unwrap_or_default();
        for pool in items(&pools["items"]) {
            eprintln!("==> pool {}\n{}", pool["metadata"]["name"], pool["status"]);
        }
        let pods = ["get", "pods", "--all-namespaces", "--output=wide"];
        eprintln!("{}", self.lab.kubectl(&pods).unwrap_or_default());
    }
}
