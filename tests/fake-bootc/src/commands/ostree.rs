//! The few `ostree admin` commands that concern a staged deployment.

use std::ffi::OsString;
use std::fs;

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, Subcommand};

use super::Transaction;
use crate::host::{Fault, Host};
use crate::state::{Backend, State};

/// The real one is in `/boot/ostree`.
const FAILURE_STAMP: &str = "finalize-failure.stamp";

/// Manage deployments (a stand-in for tests)
#[derive(Parser)]
#[command(name = "ostree", bin_name = "ostree")]
enum Ostree {
    /// Commands for a booted host
    #[command(subcommand)]
    Admin(Admin),
    /// Print the manifest that a deployment's commit has
    Show {
        #[arg(long = "repo", value_parser = ["/sysroot/ostree/repo"])]
        _repo: String,
        #[arg(long = "print-metadata-key", value_parser = ["ostree.manifest"])]
        _key: String,
        commit: String,
    },
}

#[derive(Subcommand)]
enum Admin {
    /// List the deployments
    Status,
    /// Keep a shutdown from applying the staged deployment
    LockFinalization {
        /// Remove the lock
        #[arg(long)]
        unlock: bool,
    },
    /// Delete the deployment at this place in the list
    Undeploy { index: usize },
    /// Change the kernel's arguments
    #[command(subcommand)]
    Kargs(Kargs),
    /// Call off a soft reboot
    PrepareSoftReboot {
        /// Unmount /run/nextroot
        #[arg(long = "reset", required = true)]
        _reset: bool,
    },
    /// Run at start-up, on both backends
    #[command(hide = true)]
    NoteSoftReboot,
    /// Run at shutdown, on both backends
    #[command(hide = true)]
    FinalizeStaged,
    /// Run at start-up, after a finalization has failed
    #[command(hide = true)]
    BootComplete,
}

#[derive(Subcommand)]
enum Kargs {
    /// In every deployment
    EditInPlace {
        #[arg(long)]
        append_if_missing: String,
    },
}

pub fn run(host: &Host, arguments: Vec<OsString>) -> Result<()> {
    let command = match Ostree::try_parse_from(arguments) {
        Ok(Ostree::Admin(command)) => command,
        Ok(Ostree::Show { commit, .. }) => return show(host, &commit),
        // Unlike bootc, ostree has no exit code of its own for usage errors.
        Err(error) if error.use_stderr() => bail!(
            "{}",
            error.to_string().trim_start_matches("error: ").trim_end()
        ),
        Err(help) => help.exit(),
    };
    let mut transaction = Transaction::begin(host)?;
    match command {
        Admin::FinalizeStaged => finalize(&mut transaction).inspect_err(|error| {
            let _ = fs::write(host.sysroot.join(FAILURE_STAMP), format!("{error:#}"));
        }),
        Admin::BootComplete => complete_boot(host),
        Admin::NoteSoftReboot => transaction.note_soft_reboot(),
        _ if !transaction.is_ostree() => bail!("Read-only file system"),
        Admin::LockFinalization { unlock } => lock(&mut transaction, !unlock),
        Admin::PrepareSoftReboot { .. } => transaction.reset_next_root(),
        Admin::Undeploy { index } => undeploy(&mut transaction, index),
        Admin::Kargs(Kargs::EditInPlace { append_if_missing }) => {
            crate::loader::add_argument(&append_if_missing)
        }
        Admin::Status => {
            list(&transaction.state);
            Ok(())
        }
    }
}

/// It only reads, so it needs no privilege and takes no lock.
fn show(host: &Host, commit: &str) -> Result<()> {
    let state = host.sysroot.load()?;
    let mut deployments = state.deployments().into_iter();
    let deployment = deployments
        .find(|deployment| deployment.checksum == commit)
        .with_context(|| format!("No such metadata object {commit}.commit"))?;
    println!(
        "'{}'",
        serde_json::json!({"layers": deployment.image.layers})
    );
    Ok(())
}

fn list(state: &State) {
    for deployment in state.deployments() {
        let id = deployment.id();
        let (mark, note) = match &state.staged {
            Some(staged) if staged.deployment.id() == id && staged.locked => {
                (' ', " (finalization locked)")
            }
            Some(staged) if staged.deployment.id() == id => (' ', " (staged)"),
            _ if state.booted.id() == id => ('*', ""),
            _ if state.rollback_queued => (' ', " (pending)"),
            _ => (' ', " (rollback)"),
        };
        println!("{mark} default {id}{note}\n    origin: <unknown origin type>");
    }
}

fn lock(transaction: &mut Transaction, locked: bool) -> Result<()> {
    let when = if transaction.set_locked(locked)? {
        "now"
    } else {
        "already"
    };
    println!(
        "Staged deployment is {when} {}",
        if locked {
            "finalization locked"
        } else {
            "queued to apply on shutdown"
        }
    );
    Ok(())
}

fn undeploy(transaction: &mut Transaction, index: usize) -> Result<()> {
    let state = &mut transaction.state;
    let deployments = state.deployments();
    let id = deployments
        .get(index)
        .with_context(|| {
            format!(
                "Out of range deployment index {index}, expected < {}",
                deployments.len()
            )
        })?
        .id();
    ensure!(
        id != state.booted.id(),
        "Cannot undeploy currently booted deployment {index}"
    );
    if state
        .staged
        .take_if(|staged| staged.deployment.id() == id)
        .is_none()
    {
        state.rollback = None;
        state.rollback_queued = false;
    }
    transaction.host.sysroot.save_and_clean(state)?;
    println!("Deleted deployment {id}");
    Ok(())
}

fn finalize(transaction: &mut Transaction) -> Result<()> {
    let Transaction { host, state, .. } = transaction;
    match state.staged.take() {
        None => println!("No deployment staged for finalization or soft reboot"),
        Some(staged) if staged.locked => {
            println!("Not finalizing; deployment is locked for finalization")
        }
        Some(staged) => {
            host.fail_on(Fault::FinalizeFails)
                .context("Finalizing the staged deployment")?;
            host.sysroot
                .carry_over_etc(&state.booted, &staged.deployment)?;
            if state.backend == Backend::Composefs {
                host.sysroot.swap_entries()?;
            }
            // It replaces the bootloader's other entry, and goes first.
            state.rollback = Some(staged.deployment);
            state.rollback_queued = true;
            host.sysroot.save_and_clean(state)?;
            println!("Finished writing deployment");
        }
    }
    Ok(())
}

fn complete_boot(host: &Host) -> Result<()> {
    let stamp = host.sysroot.join(FAILURE_STAMP);
    let Ok(cause) = fs::read_to_string(&stamp) else {
        return Ok(());
    };
    fs::remove_file(stamp)?;
    bail!("ostree-finalize-staged.service failed on previous boot: {cause}")
}
