//! `bootc upgrade`, which is also how a staged deployment is locked and unlocked.

use anyhow::{Context, Result};

use super::Transaction;
use super::cli::Upgrade;
use super::pull::{Found, human_size};
use super::stage::describe;
use crate::host::Host;
use crate::reference::Reference;
use crate::state::{Image, Layer, Origin};

const UNLOCKED: &str = "Staged deployment will now be applied on reboot";

pub fn run(host: &Host, options: &Upgrade) -> Result<()> {
    let mut transaction = Transaction::begin(host).context("Upgrading")?;
    let context = if transaction.is_ostree() {
        "Upgrading"
    } else {
        "Upgrading composefs"
    };
    upgrade(&mut transaction, options).context(context)
}

fn upgrade(transaction: &mut Transaction, options: &Upgrade) -> Result<()> {
    transaction.progress = options.output.progress()?;
    if options.from_downloaded {
        return unlock(transaction, options);
    }
    let mut origin = transaction.state.origin().clone();
    if let Some(tag) = &options.tag {
        origin.reference = format!("{}:{tag}", Reference::parse(&origin.reference)?.name());
    }
    let found = transaction.find(&origin)?;
    if options.check {
        return check(transaction, &origin, found);
    }
    let image = transaction.pull(&origin, found)?;
    let state = &transaction.state;
    if state
        .staged_deployment()
        .is_some_and(|staged| staged.image.digest == image.digest)
    {
        keep_staged(transaction, &origin, options.download_only)?;
    } else if state.booted.image.digest == image.digest {
        match transaction.is_ostree() {
            true => println!("No update available."),
            false => println!("No changes in: {}", origin.reference),
        }
        return Ok(());
    } else {
        transaction.stage(&origin, &image, options.download_only)?;
        if transaction.is_ostree() {
            print_difference(&transaction.state.booted.image, &image);
        }
    }
    transaction.finish(&options.finish)
}

fn unlock(transaction: &mut Transaction, options: &Upgrade) -> Result<()> {
    match (transaction.set_locked(false)?, transaction.is_ostree()) {
        (true, true) => println!("{UNLOCKED}"),
        (false, true) => println!("Staged deployment is already set to apply on reboot"),
        (true, false) => {}
        (false, false) => {
            println!("Staged deployment is present and not in download only mode.");
            println!("Use `bootc update --apply` to apply the update.");
            return Ok(());
        }
    }
    transaction.finish(&options.finish)
}

/// On ostree the lock follows `--download-only`, so a plain upgrade unlocks. On composefs it stays as it is.
fn keep_staged(transaction: &mut Transaction, origin: &Origin, download_only: bool) -> Result<()> {
    if !transaction.is_ostree() {
        println!("No changes in staged image: {}", origin.reference);
    } else if !transaction.set_locked(download_only)? {
        println!("Staged update present, not changed");
    } else if download_only {
        println!("Image downloaded, but will not be applied on reboot");
    } else {
        println!("{UNLOCKED}");
    }
    Ok(())
}

fn check(transaction: &mut Transaction, origin: &Origin, found: Found) -> Result<()> {
    if found.present {
        println!("No changes in: docker://{}", origin.reference);
        return Ok(());
    }
    println!("Update available for: docker://{}", origin.reference);
    describe(&found.image);
    print_difference(&transaction.state.booted.image, &found.image);
    transaction
        .state
        .updates
        .insert(origin.reference.clone(), found.image);
    transaction.save()
}

fn print_difference(old: &Image, new: &Image) {
    let print = |title: &str, layers: &[Layer], except: &[Layer]| {
        let sizes: Vec<_> = layers
            .iter()
            .filter(|layer| !except.contains(layer))
            .map(|layer| layer.size)
            .collect();
        println!(
            "{title:<17} {:<4}  Size: {}",
            sizes.len(),
            human_size(sizes.iter().sum())
        );
    };
    print("Total new layers:", &new.layers, &[]);
    print("Removed layers:", &old.layers, &new.layers);
    print("Added layers:", &new.layers, &old.layers);
}
