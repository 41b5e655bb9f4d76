//! `bootc-rollout reboot`.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::host::{AGENT_UNIT, display, request, service};

pub async fn run(cancel: bool) -> Result<ExitCode> {
    let is_running = service::is_running().await?;
    if cancel {
        request::withdraw()?;
        println!("No reboot is asked for. One that has begun goes on.");
    } else {
        ensure!(
            is_running,
            "the agent is not running, so nothing would reboot; see `systemctl status {AGENT_UNIT}`"
        );
        let summary = display::read()?.unwrap_or_default();
        let pool = summary.pool.with_context(|| {
            format!(
                "only a member of a RolloutPool can take a slot, and the agent says: {}",
                summary.status
            )
        })?;
        request::make(&service::boot().await?)?;
        println!(
            "This node will drain and reboot once it has a slot of pool {pool}; see `bootc-rollout status`."
        );
    }
    if is_running {
        service::wake().await?;
    }
    Ok(ExitCode::SUCCESS)
}
