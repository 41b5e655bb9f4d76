//! Many copies of the shipped agent loop in this process, against a lab's API server and coordinator.

mod host;
mod identity;
mod ledger;
mod life;
mod monitor;
mod patience;
mod tap;
mod worker;

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use e2e::{Api, FakeNode, Pool, merged};
use lab::{Guard, Lab, Options};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rollout_api::{Digest, Phase};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::nodes;
use host::State;
pub use ledger::Turn;
use life::{Down, Member};
use monitor::Monitor;
use tap::Tap;
pub use worker::{Worker, client};

/// The share of the nodes that may be out at once.
const PERCENT: usize = 5;
/// How many agents start at once. Each has several TLS handshakes to make.
const BATCH: usize = 50;

pub struct Fleet {
    // First, so that the agents end before their lab does.
    _workers: Vec<Worker>,
    pub monitor: Monitor,
    pub members: Vec<Member>,
    pub tap: Tap,
    down: Arc<Mutex<Down>>,
    /// Whether the coordinator was stopped on purpose.
    is_alone: OnceLock<()>,
    pub api: Api,
    pub lab: Guard,
}

/// An image that is in no registry, and its digest. Hosts start on image `1`.
pub fn image(digit: char) -> Result<(String, Digest)> {
    let reference = FakeNode::image(digit);
    let digest =
        Digest::of_reference(&reference).with_context(|| format!("{reference} has no digest"))?;
    Ok((reference, digest))
}

/// A panic elsewhere has printed itself, and the figures that it leaves are checked like any others.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Fleet {
    /// Returns when every agent has read the cluster, which has no pool yet, and the cluster is quiet.
    pub fn start(lab: &str, options: Options, count: usize, reboot: Duration) -> Result<Self> {
        ensure!(count > 0, "a fleet needs at least one node");
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)
            .context("raising the limit of open files")?;
        eprintln!("bench: starting the lab {lab}");
        let lab = Lab::named(lab)?.start(&options.without_heartbeats())?;
        lab.coordinator().wait_ready()?;
        let (api, monitor, names) = (
            Api::connect(&lab)?,
            Monitor::start(&lab)?,
            nodes::names(count),
        );
        nodes::create(&api, &names, nodes::bare)?;

        let (reference, digest) = image('1')?;
        let state = || Arc::new(Mutex::new(State::on(&reference, digest.clone())));
        let kubeconfigs = identity::kubeconfigs(&lab, &names)?;
        let members = names.into_iter().zip(kubeconfigs);
        let members = members
            .map(|(name, kubeconfig)| Member {
                name,
                kubeconfig,
                state: state(),
            })
            .collect();
        let (tap, down) = (Tap::install()?, Arc::default());
        let threads =
            (0..thread::available_parallelism()?.get()).map(|_| carrier(&lab, reboot, &down));
        let (workers, inboxes): (Vec<_>, Vec<_>) = threads.collect::<Result<_>>()?;

        let fleet = Self {
            _workers: workers,
            monitor,
            members,
            tap,
            down,
            is_alone: OnceLock::new(),
            api,
            lab,
        };
        fleet.wait_for_count("Nodes are without the taint of a new one", count, || {
            let ledger = fleet.monitor.ledger();
            ledger.nodes.len() - ledger.tainted.len()
        })?;
        fleet.start_agents(&inboxes)?;
        fleet.wait_for_quiet(Duration::from_secs(2))?;
        Ok(fleet)
    }

    fn start_agents(&self, inboxes: &[UnboundedSender<Member>]) -> Result<()> {
        eprintln!("bench: starting {} agents", self.members.len());
        let is_up = |state: &State| state.has_rested && state.summary.cluster_error.is_none();
        let mut started = 0;
        for batch in self.members.chunks(BATCH) {
            for (member, inbox) in batch.iter().zip(inboxes.iter().cycle()) {
                inbox
                    .send(member.clone())
                    .ok()
                    .context("a thread of the fleet has ended")?;
            }
            started += batch.len();
            self.wait_for_count("agents have read the cluster", started, || {
                self.count(is_up)
            })?;
            self.check_files(&format!("{started} agents had started"))?;
        }
        Ok(())
    }

    /// A pool of the whole fleet with no soak or spread, and then with `spec` merged in.
    pub fn create_pool(&self, image: &str, spec: &Value) -> Result<Pool> {
        let base = json!({
            "image": {"ref": image, "stagingSpread": "0s"},
            "rollout": {"maxUnavailable": format!("{PERCENT}%")},
            "health": {"soak": "0s"},
        });
        Pool::create(&self.api, nodes::POOL, merged(base, spec))
    }

    pub fn slots(&self) -> usize {
        (self.members.len() * PERCENT).div_ceil(100)
    }

    pub fn count(&self, test: impl Fn(&State) -> bool) -> usize {
        self.members
            .iter()
            .filter(|member| test(&locked(&member.state)))
            .count()
    }

    /// How many Nodes report `phase` about `digest`.
    pub fn reporting(&self, phase: Phase, digest: &Digest) -> usize {
        let ledger = self.monitor.ledger();
        let reports = ledger
            .nodes
            .values()
            .filter_map(|node| node.report.get())
            .filter(|report| report.phase == phase);
        reports
            .filter(|report| {
                report
                    .revision
                    .as_ref()
                    .is_some_and(|it| it.digest.as_ref() == Some(digest))
            })
            .count()
    }

    pub fn stop_coordinator(&self) -> Result<()> {
        eprintln!("bench: stopping the coordinator");
        self.is_alone.get_or_init(|| ());
        self.lab.coordinator().stop()
    }

    pub fn down(&self) -> Down {
        *locked(&self.down)
    }
}

/// A thread that runs each member that it is sent.
fn carrier(
    lab: &Lab,
    reboot: Duration,
    down: &Arc<Mutex<Down>>,
) -> Result<(Worker, UnboundedSender<Member>)> {
    let (inbox, mut members) = unbounded_channel::<Member>();
    let (admin, down) = (lab.admin_kubeconfig(), down.clone());
    let worker = Worker::start(lab, async move || {
        let kubelet = match client(&admin).await {
            Ok(client) => kube::Api::all(client),
            Err(error) => return eprintln!("bench: making the kubelets' client: {error:#}"),
        };
        while let Some(member) = members.recv().await {
            tokio::task::spawn_local(member.live(kubelet.clone(), reboot, down.clone()));
        }
    })?;
    Ok((worker, inbox))
}
