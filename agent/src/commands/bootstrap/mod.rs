//! `bootc-rollout bootstrap`, the program of the chart's privileged pod. It lends itself to a host
//! that has no agent, and labels the Node so that the pod leaves one that needs no loan.

mod loan;

use std::convert::Infallible;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sched::{CloneFlags, setns};
use rollout_api::bootstrap::{Agent, is_settled};
use rollout_api::{NodeView, names};
use rollout_cycle::host::Guard;
use rollout_cycle::{NodeEdit, Outcome};
use tokio::time::sleep;

use crate::cluster::identity::Session;
use crate::cluster::{call, write};
use crate::config::{self, Config};
use crate::host::{BOOTC, guard};

const HOST_MOUNTS: &str = "/proc/1/ns/mnt";
const HOST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin";
const NEEDS: &str = "this command is for a privileged pod with hostPID";
/// The pod asks the API server this often only until the Node has its label.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

pub async fn run() -> Result<Infallible> {
    let has_moved = enter_host()?;
    if !Path::new(BOOTC).exists() {
        eprintln!("This host has no {BOOTC}, and so gets no agent.");
        return leave_as(Agent::None).await;
    }
    if has_moved {
        return Err(start_anew());
    }
    if !loan::is_needless()? {
        loan::lend().context("lending the agent")?;
        eprintln!("The agent is lent to this host until its next boot.");
        label_when_possible(Agent::Lent).await;
        // `cleanup` ends a loan by masking the unit. A systemd that is busy or going down ends nothing.
        while !loan::is_needless().unwrap_or(false) {
            sleep(LOOK_AGAIN).await;
        }
    }
    loan::make_way().context("removing the agent that was lent")?;
    eprintln!("This host has an agent of its own, or has masked it.");
    leave_as(Agent::Own).await
}

/// Joins the host's mounts, and returns whether it was outside them.
fn enter_host() -> Result<bool> {
    let host_mounts = fs::read_link(HOST_MOUNTS).context(NEEDS)?;
    let is_outside = fs::read_link("/proc/self/ns/mnt")? != host_mounts;
    if is_outside {
        setns(File::open(HOST_MOUNTS)?, CloneFlags::CLONE_NEWNS).context(NEEDS)?;
    }
    Ok(is_outside)
}

/// The program then has the host's own C library and resolver, as the agent will.
fn start_anew() -> anyhow::Error {
    let error = Command::new(loan::THIS_PROGRAM)
        .arg0("bootc-rollout")
        .arg("bootstrap")
        .env_clear()
        .env("PATH", HOST_PATH)
        .env("HOME", "/root")
        .exec();
    anyhow!(error).context("the agent does not run on this host, which needs glibc 2.34 or later")
}

/// The label has the pod deleted. It may be removed again before that has happened.
async fn leave_as(agent: Agent) -> Result<Infallible> {
    loop {
        label_when_possible(agent).await;
        sleep(LOOK_AGAIN).await;
    }
}

async fn label_when_possible(agent: Agent) {
    let mut last_said = String::new();
    while let Err(why) = label(agent).await {
        let line = format!(
            "The Node is not labelled {}={agent} yet: {why:#}",
            names::AGENT
        );
        if line != last_said {
            eprintln!("{line}");
            last_said = line;
        }
        sleep(LOOK_AGAIN).await;
    }
}

/// Acts as the kubelet, which may write only its own Node. So the pod needs no rights in the cluster.
async fn label(agent: Agent) -> Result<()> {
    let session = Session::open(&Config::load(&config::DIRECTORIES)?).await?;
    let node = call::by(call::deadline(), session.nodes().get(&session.node_name)).await?;
    let node = NodeView::from(node);
    if Agent::of(&node) == Some(agent) {
        return Ok(());
    }
    if agent == Agent::Own {
        ensure!(
            is_settled(&node.report) && guard::observe() == Guard::default(),
            "the node may still go back to an image without an agent"
        );
    }
    // The write is conditional, so it cannot land after the report that announces a way back.
    let edit = NodeEdit {
        version: node.version,
        labels: [(names::AGENT.into(), Some(agent.to_string()))].into(),
        annotations: Default::default(),
        unschedulable: None,
    };
    match write::node(&session, &edit).await? {
        Outcome::Node(_) => Ok(()),
        Outcome::Refused(why) => bail!("{why}"),
        _ => bail!("it has changed meanwhile"),
    }
}
