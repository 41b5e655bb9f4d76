//! `bootc-rollout mend-grub`.

use std::process::ExitCode;

use anyhow::Result;

use crate::host::loader::grub;

pub fn run() -> Result<ExitCode> {
    let changes = grub::mend()?;
    if changes.is_empty() {
        println!("GRUB reads grubenv and custom.cfg already, so nothing was changed.");
    } else {
        println!("{}", changes.join("\n"));
        println!("The next update has the guard. `bootc-rollout doctor` checks the rest of it.");
    }
    Ok(ExitCode::SUCCESS)
}
