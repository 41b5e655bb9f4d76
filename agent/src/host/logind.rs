//! Shutdown inhibitors and the reboot.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{sleep, timeout};

use super::bus::{self, Bus};

const WHO: &str = "bootc-rollout";
/// Before systemd 257, root ignores inhibitors without this flag.
const ROOT_CHECK_INHIBITORS: u64 = 1;
const SOFT_IF_NEXT_ROOT: u64 = 8;
/// logind notices a closed inhibitor a little later, and announces it only if it was the last.
const RELEASE_POLL: Duration = Duration::from_millis(20);
const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

/// Blocks shutdowns until it is dropped.
pub type Inhibitor = zbus::OwnedFd;

/// Whether a shutdown has begun, and who else would block one. A logind that fails here also fails
/// to reboot.
pub async fn facts(bus: &Bus) -> (bool, Option<String>) {
    let (shutting_down, blockers) =
        tokio::join!(bus.logind.preparing_for_shutdown(), blockers(bus));
    let other = blockers.into_iter().find(|(who, _)| who != WHO);
    (
        shutting_down.unwrap_or(false),
        other.map(|(who, why)| format!("{who} ({why})")),
    )
}

/// Who blocks a shutdown, and why.
async fn blockers(bus: &Bus) -> Vec<(String, String)> {
    let inhibitors = bus.logind.list_inhibitors().await.unwrap_or_default();
    let mut blockers = Vec::new();
    for (what, who, why, mode, ..) in inhibitors {
        if what.split(':').any(|action| action == "shutdown") && mode.starts_with("block") {
            blockers.push((who, why));
        }
    }
    blockers.sort();
    blockers
}

pub async fn inhibit(bus: &Bus) -> Result<Inhibitor> {
    let why = "Staging an OS image that is not locked yet";
    let inhibitor = bus
        .logind
        .inhibit("shutdown".into(), WHO.into(), why.into(), "block".into())
        .await;
    inhibitor.context("taking a shutdown inhibitor from logind")
}

/// Fails only if logind refuses: the shutdown can cut off the answer of one that agrees.
pub async fn reboot(bus: &Bus, own: Option<Inhibitor>, soft: bool) -> Result<()> {
    drop(own);
    let released = async {
        while blockers(bus).await.iter().any(|(who, _)| who == WHO) {
            sleep(RELEASE_POLL).await;
        }
    };
    let _ = timeout(RELEASE_DEADLINE, released).await;
    let ask = async |flags| match bus
        .logind
        .reboot_with_flags(ROOT_CHECK_INHIBITORS | flags)
        .await
    {
        Err(error) if bus::error_name(&error).is_some_and(is_refusal) => {
            bail!("{error}; `journalctl -u systemd-logind` on the host has the cause")
        }
        _ => Ok(()),
    };
    if soft && ask(SOFT_IF_NEXT_ROOT).await.is_ok() {
        Ok(())
    } else {
        ask(0).await
    }
}

fn is_refusal(error: String) -> bool {
    !["NoReply", "Disconnected", "Timeout", "OperationInProgress"]
        .iter()
        .any(|name| error.ends_with(name))
}
