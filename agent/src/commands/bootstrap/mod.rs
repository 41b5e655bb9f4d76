//! `bootc-rollout bootstrap`, the program of the chart's privileged pod. It lends itself to a host
//! that has no agent, and labels the Node so that the pod leaves one that needs no loan.

mod loan;

use std::convert::Infallible;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sched::{CloneFlags, setns};
use rollout_api::bootstrap::{Agent, is_settled};
use rollout_api::{NodeView, names};
use rollout_cycle::host::Guard;
use rollout_cycle::{NodeEdit, Outcome};

use crate::cluster::identity::Session;
use crate::cluster::{call, write};
use crate::config::{self, Config};
use crate::host::{BOOTC, guard};

const HOST_MOUNTS: &str = "/proc/1/ns/mnt";
const HOST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin";
/// The pod asks this often only while its node is in a cycle, or its label is still to be set.
const LOOK_AGAIN: Duration = Duration::from_secs(5);

pub async fn run() -> Result<Infallible> {
    enter_host()?;
    let agent = provide()?;
    let mut last_said = String::new();
    loop {
        let outcome = label(agent).await;
        let line = match &outcome {
            Ok(()) => format!("The Node has the label {}={agent}.", names::AGENT),
            Err(why) => format!("The Node is not labelled yet: {why:#}"),
        };
        if line != last_said {
            eprintln!("{line}");
            last_said = line;
        }
        // The kubelet starts this pod again in the next boot, and nothing changes until then.
        if agent == Agent::Lent && outcome.is_ok() {
            return std::future::pending().await;
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
}

/// Returns only among the host's mounts. The program starts anew there, so that it has the host's
/// own C library, resolver and certificate authorities, as the agent will.
fn enter_host() -> Result<()> {
    let needs = "this command is for a privileged pod with hostPID, on a host that runs systemd";
    let host_mounts = fs::read_link(HOST_MOUNTS).context(needs)?;
    if fs::read_link("/proc/self/ns/mnt")? == host_mounts {
        ensure!(Path::new("/run/systemd/system").is_dir(), needs);
        return Ok(());
    }
    setns(File::open(HOST_MOUNTS)?, CloneFlags::CLONE_NEWNS).context(needs)?;
    let error = Command::new(loan::THIS_PROGRAM)
        .arg0("bootc-rollout")
        .arg("bootstrap")
        .env_clear()
        .env("PATH", HOST_PATH)
        .env("HOME", "/root")
        .exec();
    Err(error).context("the agent does not run on this host, which needs glibc 2.34 or later")
}

/// Lends the agent if the host needs it, and says which it has now.
fn provide() -> Result<Agent> {
    if loan::is_needless()? {
        // A soft reboot keeps /run, where the lent unit would hide the image's own.
        loan::take_back().context("removing the agent that was lent")?;
        eprintln!("This host has an agent of its own, or has masked it.");
        Ok(Agent::Own)
    } else if !Path::new(BOOTC).exists() {
        eprintln!("This host has no {BOOTC}, and so gets no agent.");
        Ok(Agent::None)
    } else {
        loan::lend().context("lending the agent")?;
        eprintln!("The agent is lent to this host until its next boot.");
        Ok(Agent::Lent)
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
