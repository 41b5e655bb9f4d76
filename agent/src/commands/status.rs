//! `bootc-rollout status`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use rollout_api::text;
use rollout_cycle::Summary;

use crate::host::{AGENT_UNIT, display, service};

/// The exit status that `systemctl status` has for a unit that is not active.
const NOT_RUNNING: u8 = 3;
const LONGEST_VALUE: usize = 2000;

pub async fn run(json: bool) -> Result<ExitCode> {
    let is_running = service::is_running().await?;
    let mut summary = display::read()?.unwrap_or_default();
    if !is_running {
        summary.status = format!("The agent is not running; see `systemctl status {AGENT_UNIT}`");
    }
    let text = if json {
        let mut value = serde_json::to_value(&summary)?;
        value["running"] = is_running.into();
        format!("{value:#}\n")
    } else {
        table(summary)
    };
    // A reader such as `head` may have seen enough.
    let _ = io::stdout().write_all(text.as_bytes());
    Ok(if is_running {
        ExitCode::SUCCESS
    } else {
        NOT_RUNNING.into()
    })
}

fn table(summary: Summary) -> String {
    let lock = if summary.staged_locked {
        "locked"
    } else {
        "not locked: the next reboot applies it"
    };
    let request = "a reboot; take it back with `bootc-rollout reboot --cancel`";
    let rows = [
        ("Status", Some(summary.status)),
        ("Node", summary.node),
        ("Cluster", summary.cluster_error),
        ("Pool", summary.pool),
        (
            "Revision",
            summary.revision.map(|revision| revision.to_string()),
        ),
        ("Phase", summary.phase.map(|phase| phase.to_string())),
        ("Download", summary.download),
        ("Slot", summary.slot),
        ("Booted", summary.booted),
        (
            "Staged",
            summary.staged.map(|image| format!("{image} ({lock})")),
        ),
        ("Rollback", summary.rollback),
        (
            "Request",
            if summary.reboot_requested {
                Some(request.into())
            } else {
                None
            },
        ),
        (
            "Fault",
            summary
                .fault
                .map(|fault| format!("{}: {}", fault.reason, fault.message)),
        ),
        (
            "Warning",
            summary
                .warning
                .map(|warning| format!("{}: {}", warning.reason, warning.message)),
        ),
    ];
    let line = |(name, value): (&str, Option<String>)| {
        Some(format!(
            "{name:>8}: {}\n",
            text::clip(&value?, LONGEST_VALUE)
        ))
    };
    rows.into_iter().filter_map(line).collect()
}
