//! `cargo lab`: the command line over the library.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use lab::{Backend, Kind, Kubernetes, Lab, Machine, Options};
use nix::sys::stat::{Mode, umask};

/// What an interactive program needs of the caller's environment.
const TERMINAL_VARIABLES: [&str; 8] = [
    "TERM",
    "COLUMNS",
    "NO_COLOR",
    "LANG",
    "TZ",
    "EDITOR",
    "KUBE_EDITOR",
    "KUBECTL_EXTERNAL_DIFF",
];

/// A Kubernetes cluster of rebootable hosts on this machine. BOOTC_ROLLOUT_LAB names the lab to act on.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo lab")]
enum Cli {
    /// Install and fetch what the lab needs; `up` does this too
    Setup {
        /// Also what virtual hosts need, the agent's release build included
        #[arg(long)]
        vm: bool,
        /// Also what `up --kubeadm` needs
        #[arg(long)]
        kubeadm: bool,
    },
    /// Start a new cluster, in place of a running one, and wait until its nodes are Ready
    Up {
        /// The number of hosts; 0 gives only the control plane [default: 3, or 1 with --vm]
        #[arg(
            long,
            default_value_t = 3,
            default_value_if("vm", "true", "1"),
            hide_default_value = true
        )]
        nodes: usize,
        /// Start virtual machines, with the real bootc from the folder that BOOTC_ROLLOUT_LAB_BOOTC names
        #[arg(long, conflicts_with = "composefs")]
        vm: bool,
        /// What the virtual machines are
        #[arg(long, default_value = "uefi", requires = "vm")]
        machine: Machine,
        /// Run them with KVM, and not under emulation
        #[arg(long, requires = "vm")]
        kvm: bool,
        /// Have the real kubeadm make the cluster on the hosts, and install the chart
        #[arg(long, conflicts_with = "vm")]
        kubeadm: bool,
        /// How many of the hosts run etcd and the API server
        #[arg(long, default_value_t = 1, requires = "kubeadm", value_name = "N")]
        control_plane: usize,
        /// Give this host bootc's composefs backend; may be repeated
        #[arg(long, value_name = "NODE")]
        composefs: Vec<String>,
    },
    /// Remove every process, mount and namespace of the lab
    Down,
    /// Run kubectl as the administrator, with the plugin on its PATH
    #[command(disable_help_flag = true)]
    Kubectl {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run a command on a host
    Exec {
        node: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Push an OS image, v1 plus the files in DIR, and print its reference by digest
    Image { tag: String, dir: Option<PathBuf> },
    /// Cut a host's power without a shutdown, or restore it
    Power { node: String, state: Power },
    /// Drop a host's packets, or stop doing so
    Net { node: String, action: Net },
    /// Kill or start the coordinator
    Coordinator { action: Service },
    /// Print the end of every log
    Logs,
    /// Run a benchmark with release builds, in a lab of its own: scale, evictions, probation, pods, handover, drain, halt or footprint
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(
            required = true,
            trailing_var_arg = true,
            allow_hyphen_values = true,
            value_name = "NAME"
        )]
        arguments: Vec<OsString>,
    },
    #[command(hide = true)]
    Supervise { node: String },
    #[command(hide = true)]
    Boot { node: String },
}

#[derive(Clone, Debug, ValueEnum)]
enum Power {
    Off,
    On,
}

#[derive(Clone, Debug, ValueEnum)]
enum Net {
    Cut,
    Heal,
}

#[derive(Clone, Debug, ValueEnum)]
enum Service {
    Stop,
    Start,
}

fn main() -> ExitCode {
    // The hosts' unprivileged services must be able to read what the lab writes.
    umask(Mode::S_IWGRP | Mode::S_IWOTH);
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lab: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    let lab = Lab::from_env()?;
    match cli {
        Cli::Setup { vm, kubeadm } => {
            lab::setup()?;
            if kubeadm {
                lab::setup_kubeadm(Kubernetes::from_env()?)?;
            }
            if vm {
                lab::setup_virtual(Machine::Uefi)?;
            }
            Ok(())
        }
        Cli::Up {
            nodes,
            vm,
            machine,
            kvm,
            kubeadm,
            control_plane,
            composefs,
        } => {
            let mut options = Options::nodes(nodes);
            if vm {
                options = options.kind(Kind::Virtual { machine, kvm });
            }
            if kubeadm {
                options = options.kubeadm(control_plane);
            }
            up(&lab, options, &composefs)
        }
        Cli::Down => lab.down(),
        Cli::Kubectl { arguments } => become_program(lab.kubectl_command()?.args(arguments)),
        Cli::Exec { node, command } => become_program(lab.host(&node)?.command()?.args(command)),
        Cli::Image { tag, dir } => {
            let image = dir.map_or_else(
                || lab.image(&tag, &[]),
                |dir| lab.image_from_directory(&tag, &dir),
            )?;
            println!("{image}");
            Ok(())
        }
        Cli::Power {
            node,
            state: Power::Off,
        } => lab.host(&node)?.power_off(),
        Cli::Power {
            node,
            state: Power::On,
        } => lab.host(&node)?.power_on(),
        Cli::Net {
            node,
            action: Net::Cut,
        } => lab.host(&node)?.cut_network(),
        Cli::Net {
            node,
            action: Net::Heal,
        } => lab.host(&node)?.heal_network(),
        Cli::Coordinator {
            action: Service::Stop,
        } => lab.coordinator().stop(),
        Cli::Coordinator {
            action: Service::Start,
        } => {
            lab.coordinator().start()?;
            lab.coordinator().wait_ready()
        }
        Cli::Logs => {
            lab.hosts()?;
            print!("{}", lab.log_tails());
            Ok(())
        }
        Cli::Bench { arguments } => become_program(lab::bench_command()?.args(arguments)),
        Cli::Supervise { node } => lab.host(&node)?.supervise(),
        Cli::Boot { node } => match lab.host(&node)?.boot()? {},
    }
}

fn up(lab: &Lab, options: Options, composefs: &[String]) -> Result<()> {
    let started = Instant::now();
    let options = composefs.iter().fold(options, |options, name| {
        options.backend(name, Backend::Composefs)
    });
    lab.up(&options)
        .context("the lab did not come up (`cargo lab down` removes what is left of it)")?;
    if let Err(error) = lab.coordinator().wait_ready() {
        eprintln!("lab: warning: {error:#}");
    }
    eprintln!(
        "lab: up after {} s; try `cargo lab kubectl get nodes`",
        started.elapsed().as_secs()
    );
    Ok(())
}

/// Replaces this process, so that stdin, signals and the exit code are the program's own.
fn become_program(command: &mut Command) -> Result<()> {
    command.envs(
        TERMINAL_VARIABLES
            .into_iter()
            .filter_map(|name| Some((name, env::var_os(name)?))),
    );
    Err(command.exec()).context("starting the program")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectl_gets_its_arguments_unchanged() {
        for words in [
            &["-n", "a", "exec", "pod", "--", "ls", "-l"][..],
            &["--help"],
            &[],
        ] {
            let Cli::Kubectl { arguments } =
                Cli::parse_from(["lab", "kubectl"].iter().chain(words))
            else {
                panic!("not parsed as kubectl");
            };
            assert_eq!(arguments, words);
        }
    }
}
