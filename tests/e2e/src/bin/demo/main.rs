//! `make demo`: an image that breaks the application, its doubt and its trial, and then its fix, on four real hosts.
//! It exits 0 only if all went as it says.

mod forward;

use std::process::{self, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use e2e::observer::Observer;
use e2e::workload::{Workloads, pod_spec_seeing};
use e2e::{Api, Node, Pool, Rules, same, until};
use lab::{Entry, Lab, Options};
use rollout_api::status::{Doubt, Stage};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

const HOSTS: usize = 4;
const REPLICAS: usize = 6;
const MIN_AVAILABLE: usize = 4;
/// The application needs a file of the host, and listens only if that is in order.
const APPLICATION: &str =
    "grep -qs broken /host/driver && exit 1; touch /up; trap exit TERM; sleep 2147483647 & wait";
/// How `status --watch` ends when a person is needed.
const STUCK: i32 = 3;
/// As a shell reports a program that SIGINT ended.
const INTERRUPTED: u8 = 130;

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

struct Demo<'a> {
    lab: &'a Lab,
    api: Api,
    pool: Pool,
    nodes: Vec<Node>,
    workloads: Workloads,
}

fn main() -> ExitCode {
    let start = Instant::now();
    match run() {
        Ok(()) => {
            println!(
                "\nAll went as it should, in {} s. The lab is gone.",
                start.elapsed().as_secs()
            );
            ExitCode::SUCCESS
        }
        Err(_) if IS_INTERRUPTED.load(Ordering::SeqCst) => INTERRUPTED.into(),
        Err(error) => {
            eprintln!("\nThe demo failed: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let lab = Lab::named(&env::var("BOOTC_ROLLOUT_LAB").unwrap_or("demo".into()))?;
    take_down_on_interrupt(lab.clone())?;
    println!("Starting a Kubernetes cluster of {HOSTS} hosts on image v1");
    let lab = lab.start(&Options::nodes(HOSTS))?;
    Demo::prepare(&lab)
        .and_then(|demo| demo.play())
        .inspect_err(|_| {
            if !IS_INTERRUPTED.load(Ordering::SeqCst) {
                eprintln!("{}", lab.log_tails());
            }
        })
}

impl<'a> Demo<'a> {
    fn prepare(lab: &'a Lab) -> Result<Self> {
        let api = Api::connect(lab)?;
        let nodes: Vec<_> = lab
            .hosts()?
            .into_iter()
            .map(|host| Node::new(&api, host))
            .collect();
        for node in &nodes {
            node.patch(json!({"metadata": {"labels": {"pool": "workers", "site": "demo"}}}))?;
        }
        println!(
            "Starting a Deployment of {REPLICAS} pods, with a budget that keeps {MIN_AVAILABLE} available"
        );
        let workloads = Workloads::create(&api, "demo")?;
        workloads.budget("web", MIN_AVAILABLE)?;
        let is_up = json!({"exec": {"command": ["test", "-e", "/up"]}, "periodSeconds": 1, "failureThreshold": 60});
        let container = json!({"command": ["sh", "-c", APPLICATION], "startupProbe": is_up});
        workloads.controller(
            "Deployment",
            "web",
            REPLICAS,
            pod_spec_seeing("/usr/lib/lab", container),
        )?;
        println!("Making a pool with the default settings, apart from shorter times");
        let times =
            json!({"health": {"timeout": "30s", "soak": "3s"}, "rollout": {"probation": "10s"}});
        let pool = Pool::create(&api, "workers", times)?;
        pool.wait_updated(HOSTS)?;
        println!(
            "\nThe cluster view is at http://{}/ while the demo runs.",
            forward::to_coordinator(lab)?
        );
        Ok(Self {
            lab,
            api,
            pool,
            nodes,
            workloads,
        })
    }

    fn play(&self) -> Result<()> {
        let observer = Observer::start(&self.api, &self.nodes)?;
        println!("\n1. On image v2 every node is healthy, and only the application crashes.\n");
        self.stop_bad_image()?;

        println!("\n2. Setting the fixed image, v3, is the only step needed.\n");
        self.set_image("v3", &[])?;
        self.status(&["--watch", "--timeout=10m"], 0)?;
        let mut rules = Rules::reboots(0).budget("web", MIN_AVAILABLE);
        for node in &self.nodes {
            same(node.host.booted_tag()?, "v3")?;
            rules = rules.reboots_of(&node.name, node.host.boots()? - 1);
        }
        observer.confirm(&rules)?;
        println!("   seen: one node out at a time; the budget kept throughout; no cordon left");
        Ok(())
    }

    fn stop_bad_image(&self) -> Result<()> {
        self.set_image("v2", &[Entry::file("/usr/lib/lab/driver", "broken\n")])?;
        self.status(&["--watch", "--timeout=10m"], STUCK)?;
        println!("   The watch has ended with {STUCK}, which would fail a pipeline.");
        let doubt = until("the harmed nodes to be back", || self.conviction())?;
        self.workloads.wait_ready("web", REPLICAS)?;

        let went_back = self.nodes_that_booted(&["v1", "v2", "v1"]);
        let spared = self.nodes_that_booted(&["v1"]);
        ensure!(
            !went_back.is_empty() && !spared.is_empty(),
            "{went_back:?} went back, and {spared:?} were spared"
        );
        println!(
            "   seen: a doubt about {}: {}",
            doubt.subject.name, doubt.what
        );
        println!("   seen: a trial on {}", doubt.finding.unwrap_or_default());
        println!(
            "   seen: all {REPLICAS} pods are Ready again; {} went back unaided; {} never left v1",
            went_back.join(" and "),
            spared.join(" and ")
        );
        Ok(())
    }

    /// The doubt that is held against the image, once it shows on no node.
    fn conviction(&self) -> Result<Doubt> {
        self.pool.stall()?;
        let verdict = self.pool.status()?.verdict.unwrap_or_default();
        let mut doubts = verdict.doubts.into_iter();
        doubts
            .find(|doubt| doubt.stage == Stage::Proven)
            .context("no doubt is proven")
    }

    fn nodes_that_booted(&self, tags: &[&str]) -> Vec<&str> {
        let nodes = self.nodes.iter().filter(|node| node.booted(tags).is_ok());
        nodes.map(|node| node.name.as_str()).collect()
    }

    fn set_image(&self, tag: &str, entries: &[Entry]) -> Result<()> {
        let image = self.lab.image(tag, entries)?;
        self.pool
            .edit(json!({"image": {"ref": image, "stagingSpread": "0s"}}))
    }

    /// Runs the plugin on the demo's own terminal.
    fn status(&self, flags: &[&str], expected: i32) -> Result<()> {
        let arguments = [&["bootc-rollout", "status", &self.pool.name], flags].concat();
        println!("$ kubectl {}", arguments.join(" "));
        let mut kubectl = self.lab.kubectl_command()?;
        kubectl.envs(
            ["TERM", "NO_COLOR"]
                .into_iter()
                .filter_map(|name| Some((name, env::var_os(name)?))),
        );
        let status = kubectl
            .args(arguments)
            .status()
            .context("starting kubectl")?;
        ensure!(
            status.code() == Some(expected),
            "the plugin ended with {status}, and not with {expected}"
        );
        println!();
        Ok(())
    }
}

/// The lab's guard would clean up too, but only after the shell's prompt is back.
fn take_down_on_interrupt(lab: Lab) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let mut interrupt = runtime
        .block_on(async { signal(SignalKind::interrupt()) })
        .context("catching Ctrl-C")?;
    thread::spawn(move || {
        runtime.block_on(interrupt.recv());
        IS_INTERRUPTED.store(true, Ordering::SeqCst);
        eprintln!("\nInterrupted; taking the lab down");
        if let Err(error) = lab.down() {
            eprintln!("{error:#}");
        }
        process::exit(INTERRUPTED.into());
    });
    Ok(())
}
