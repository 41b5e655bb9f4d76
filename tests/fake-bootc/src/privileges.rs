//! What bootc demands of its caller, even for status.

use std::fs;

use anyhow::{Result, anyhow, ensure};
use nix::sched::{CloneFlags, unshare};

const CAP_SYS_ADMIN: u32 = 21;
const CONTEXT: &str = "Preparing for write: Querying root privilege";

pub fn require() -> Result<()> {
    check(
        nix::unistd::getuid().is_root(),
        &fs::read_to_string("/proc/self/status")?,
    )?;
    // The stand-in has no use for the namespace, but a unit that forbids one must fail as it does with bootc.
    unshare(CloneFlags::CLONE_NEWNS).map_err(|error| anyhow!("unshare failed: {}", error.desc()))
}

fn check(is_root: bool, process_status: &str) -> Result<()> {
    ensure!(
        is_root,
        "{CONTEXT}: This command must be executed as the root user"
    );
    let mask = process_status
        .lines()
        .find_map(|line| line.strip_prefix("CapEff:"));
    let mask = mask
        .and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok())
        .unwrap_or(0);
    ensure!(
        mask & (1 << CAP_SYS_ADMIN) != 0,
        "{CONTEXT}: This command requires full root privileges (CAP_SYS_ADMIN)"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_root_with_cap_sys_admin_passes() {
        let (all, without) = (
            "Name:\tbootc\nCapEff:\t000001ffffffffff\n",
            "CapEff:\t000001ffffdfffff\n",
        );
        assert!(check(true, all).is_ok());
        assert!(
            check(false, all)
                .unwrap_err()
                .to_string()
                .ends_with("must be executed as the root user")
        );
        assert!(
            check(true, without)
                .unwrap_err()
                .to_string()
                .ends_with("(CAP_SYS_ADMIN)")
        );
    }
}
