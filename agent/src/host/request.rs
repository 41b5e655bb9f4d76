//! A reboot that a person or a script on the host has asked for. The file names the boot, so it
//! serves only once.

use std::{fs, io};

use anyhow::{Context, Result};
use rollout_cycle::host::Boot;

const FILE: &str = "/run/bootc-rollout/reboot-request";

pub fn is_made(boot: &Boot) -> bool {
    fs::read_to_string(FILE).is_ok_and(|text| text == boot.name())
}

pub fn make(boot: &Boot) -> Result<()> {
    fs::write(FILE, boot.name()).with_context(|| format!("writing {FILE}"))
}

pub fn withdraw() -> Result<()> {
    match fs::remove_file(FILE) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(error).with_context(|| format!("removing {FILE}"))
        }
        _ => Ok(()),
    }
}
