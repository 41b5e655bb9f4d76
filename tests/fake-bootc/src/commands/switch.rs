//! `bootc switch`.

use anyhow::{Context, Result};

use super::Transaction;
use super::cli::Switch;
use crate::host::{Fault, Host};
use crate::state::Origin;

pub fn run(host: &Host, options: &Switch) -> Result<()> {
    let mut transaction = Transaction::begin(host)?;
    let context = if transaction.is_ostree() {
        "Switching (ostree)"
    } else {
        "Composefs Switching"
    };
    switch(&mut transaction, options).context(context)
}

fn switch(transaction: &mut Transaction, options: &Switch) -> Result<()> {
    transaction.progress = options.output.progress()?;
    let origin = Origin {
        reference: options.target.clone(),
        enforce_policy: options.enforce_container_sigpolicy,
    };
    // Only the text counts: not the content, not the lock, and not whether the earlier switch succeeded.
    if origin == *transaction.state.origin() {
        println!("Image specification is unchanged.");
        return Ok(());
    }
    let found = transaction.find(&origin)?;
    let image = transaction.pull(&origin, found)?;
    transaction.stage(&origin, &image, options.download_only)?;
    transaction.host.wait_out(Fault::SwitchHangs);
    transaction.finish(&options.finish)
}
