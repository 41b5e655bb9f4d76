//! `bootc-rollout mend-grub`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use rollout_cycle::host::Gap;

use crate::host::loader::grub;
use crate::host::luks::{self, Unlocking};

pub fn run() -> Result<ExitCode> {
    let unlocking = luks::unlocking().context("nothing was changed")?;
    if let Some(gap) = obstacle(grub::gap(), unlocking) {
        bail!("nothing was changed, as {gap}");
    }
    let changes = grub::mend()?;
    if changes.is_empty() {
        println!("GRUB reads grubenv and custom.cfg already, so nothing was changed.");
    } else {
        println!("{}", changes.join("\n"));
        println!("`bootc-rollout doctor` says whether this host has the guard now.");
    }
    Ok(ExitCode::SUCCESS)
}

/// GRUB measures its files, so the mending itself would keep a bound key from unlocking.
fn obstacle(gap: Option<Gap>, unlocking: Unlocking) -> Option<Gap> {
    match gap {
        Some(Gap::OldGrubConfig) if unlocking.is_bound_to_grub => Some(Gap::MeasuredGrub),
        Some(Gap::OldGrubConfig) => None,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_mended_where_that_would_lock_a_disk_or_bring_no_guard() {
        let (old, plain) = (Some(Gap::OldGrubConfig), Unlocking::default());
        let bound = Unlocking {
            is_bound_to_grub: true,
            ..plain
        };
        assert_eq!(obstacle(old, plain), None);
        assert_eq!(obstacle(old, bound), Some(Gap::MeasuredGrub));
        assert_eq!(
            obstacle(Some(Gap::UnwritableBoot), plain),
            Some(Gap::UnwritableBoot)
        );
    }
}
