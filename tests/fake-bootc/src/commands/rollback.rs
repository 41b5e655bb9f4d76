//! `bootc rollback`: a toggle of the boot order.

use anyhow::{Context, Result};

use super::Transaction;
use super::cli::Finish;
use crate::host::Host;
use crate::state::Backend;

pub fn run(host: &Host, options: &Finish) -> Result<()> {
    let mut transaction = Transaction::begin(host)?;
    let context = if transaction.is_ostree() {
        "Rollback (ostree)"
    } else {
        "Rolling back composefs"
    };
    toggle(&mut transaction).context(context)?;
    transaction.finish(options)
}

pub(super) fn toggle(transaction: &mut Transaction) -> Result<()> {
    let state = &mut transaction.state;
    let rollback = state.rollback.clone().context("No rollback available")?;
    state.staged = None;
    state.rollback_queued = !state.rollback_queued;
    if state.backend == Backend::Composefs {
        transaction.host.sysroot.reverse_entries()?;
    }
    transaction.host.sysroot.save_and_clean(state)?;
    if state.rollback_queued {
        println!("Next boot: rollback deployment");
    } else {
        println!("notice: Reverting queued rollback state");
        println!("Next boot: current deployment");
    }
    if transaction.is_ostree() {
        transaction.host.announce(&rollback)?;
    }
    Ok(())
}
