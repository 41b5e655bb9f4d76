//! `make demo`: a good image, one that breaks the application, and its fix, on four real hosts. It exits 0 only if all went as it says.

mod forward;

use std::process::{self, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use e2e::observer::Observer;
use e2e::workload::{Workloads, pod_spec_seeing};
use e2e::{Api, Node, Pool, Rules, mentions, same, stays};
use lab::{Entry, Lab, Options};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

const HOSTS: usize = 4;
const AT_ONCE: usize = 2;
const REPLICAS: usize = 6;
const MIN_AVAILABLE: usize = 4;
/// The application needs a file of the host, and listens only if that is in order.
const APPLICATION: &str =
    "grep -qs broken /host/driver && exit 1; touch /up; trap exit TERM; sleep 2147483647 & wait";
/// How `status --watch` ends on a halt.
const STUCK: i32 = 3;
/// As a shell reports a program that SIGINT ended.
const INTERRUPTED: u8 = 130;

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

struct Demo<'a> {
    lab: &'a Lab,
    api: Api,
    pool: Pool,
    nodes: Vec<Node>,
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
        let rollout = json!({"maxUnavailable": AT_ONCE, "failureThreshold": 1, "onHalt": "Undo"});
        let pool = Pool::create(
            &api,
            "workers",
            json!({"rollout": rollout, "health": {"soak": "2s"}}),
        )?;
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
        })
    }

    fn play(&self) -> Result<()> {
        println!("\n1. A good image, v2, goes to {AT_ONCE} nodes at a time.\n");
        self.roll_out("v2")?;

        println!("\n2. On image v3 every node is healthy, and only the application crashes.\n");
        self.undo()?;

        println!("\n3. Setting the fixed image, v4, is the only step needed.\n");
        self.roll_out("v4")
    }

    fn roll_out(&self, tag: &str) -> Result<()> {
        let observer = Observer::start(&self.api, &self.nodes)?;
        self.pool.roll_to(&self.lab.image(tag, &[])?)?;
        self.status(&["--watch", "--timeout=5m"], 0)?;
        self.nodes
            .iter()
            .try_for_each(|node| same(node.host.booted_tag()?, tag))?;
        self.confirm(&observer, Rules::reboots(1))
    }

    fn undo(&self) -> Result<()> {
        let observer = Observer::start(&self.api, &self.nodes)?;
        self.pool.roll_to(
            &self
                .lab
                .image("v3", &[Entry::file("/usr/lib/lab/driver", "broken\n")])?,
        )?;
        self.status(&["--watch", "--timeout=10m"], STUCK)?;
        println!("   The watch has ended with {STUCK}, which would fail a pipeline.");
        let mut tried = Vec::new();
        for node in &self.nodes {
            tried.extend(
                node.host
                    .booted_tags()?
                    .contains(&"v3".into())
                    .then_some(node.name.as_str()),
            );
        }
        ensure!(
            (1..HOSTS).contains(&tried.len()),
            "v3 has reached {tried:?}"
        );
        stays("the pool stays on v2, and says why", || {
            mentions(
                &self.pool.message("Degraded", "RolloutUndone")?,
                &["Deployment demo/web"],
            )?;
            self.nodes
                .iter()
                .try_for_each(|node| same(node.host.booted_tag()?, "v2"))
        })?;
        println!(
            "   seen: {} went back by themselves; the rest never left v2",
            tried.join(" and ")
        );
        self.confirm(
            &observer,
            tried
                .iter()
                .fold(Rules::reboots(0), |rules, node| rules.reboots_of(node, 2)),
        )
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

    fn confirm(&self, observer: &Observer, rules: Rules) -> Result<()> {
        observer.confirm(&rules.max_unavailable(AT_ONCE).budget("web", MIN_AVAILABLE))?;
        println!(
            "   seen: at most {AT_ONCE} nodes out, each drained first; the budget kept; no cordon left"
        );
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
