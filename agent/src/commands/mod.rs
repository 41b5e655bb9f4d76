//! The command line.

mod agent;
mod bootstrap;
mod cleanup;
mod doctor;
mod mend_grub;
mod reboot;
mod status;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use crate::host::guard;

/// Moves this Kubernetes node to a new bootc image when it holds a reboot slot.
#[derive(Parser)]
#[command(name = "bootc-rollout", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs the agent; bootc-rollout.service does this
    Agent,
    /// Shows what the agent is doing or waiting for, even with the API server down
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Checks everything that the agent needs, and says how to mend what is wrong
    Doctor,
    /// Asks for one reboot of this node, under a slot and after a drain
    Reboot {
        /// Take the request back
        #[arg(long)]
        cancel: bool,
    },
    /// Stops the agent for good, and removes what it has left on this host and on its Node
    ///
    /// It disarms the boot guard, takes back a staged image, removes the guard's lines from /boot,
    /// undoes the agent's cordon and marks, releases its slot, and removes its state. The host
    /// stays on the image that it runs. If something is left, as with the API server away, it says
    /// what and exits with 1; it can be run again.
    Cleanup,
    /// Lends this program to a host whose image has no agent; the chart's bootstrap pod does this
    #[command(hide = true)]
    Bootstrap,
    /// Makes a GRUB that bootupd before 0.2.28 has set up fit for the boot guard
    ///
    /// It makes an empty /boot/grub2/grubenv, and has grub.cfg read custom.cfg, as later versions
    /// of bootupd do. It changes nothing on another host.
    MendGrub,
    /// Changes the boot guard for the agent, outside its sandbox
    #[command(hide = true)]
    Guard { op: String },
}

impl Cli {
    pub async fn run(self) -> Result<ExitCode> {
        ensure!(
            nix::unistd::geteuid().is_root(),
            "only root can read the agent's files; run this with sudo"
        );
        match self.command {
            Command::Agent => Ok(agent::run().await),
            Command::Status { json } => status::run(json).await,
            Command::Doctor => doctor::run().await,
            Command::Reboot { cancel } => reboot::run(cancel).await,
            Command::Cleanup => cleanup::run().await,
            Command::Bootstrap => match bootstrap::run().await? {},
            Command::MendGrub => mend_grub::run(),
            Command::Guard { op } => {
                guard::change(&serde_json::from_str(&op)?).map(|()| ExitCode::SUCCESS)
            }
        }
    }
}
