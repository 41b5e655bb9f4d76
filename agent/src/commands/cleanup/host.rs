//! What `cleanup` does on the host. None of it needs the cluster.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use rollout_api::report::LOG_DIRECTORY;
use rollout_cycle::GuardOp;
use rollout_cycle::cleanup::Cleanup;
use rollout_cycle::record::Record;

use crate::host::bus::Bus;
use crate::host::{AGENT_UNIT, bootc, composefs, guard, hooks, loader, store, systemd};

/// More than a next root, a staged image and a queued rollback take together.
const MOST_CHANGES: usize = 6;
/// A person's settings, and what keeps a timer in another deployment's `/etc` off after a soft
/// reboot.
const KEPT_IN_RUNTIME: [&str; 3] = ["agent.toml", "agent.d", "guard.off"];

/// Unlike the agent's own connection, this works in an image whose D-Bus is broken.
fn systemctl(arguments: &[&str]) -> Result<String> {
    let output = Command::new("/usr/bin/systemctl")
        .args(arguments)
        .output()
        .context("running systemctl")?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "`systemctl {}` failed: {}",
        arguments.join(" "),
        said.trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// systemctl refuses to stop a unit that does not exist.
fn stop(unit: &str) -> Result<()> {
    if systemctl(&["show", "--value", "--property=ActiveState", unit])? != "inactive" {
        systemctl(&["stop", unit])?;
    }
    Ok(())
}

pub fn stop_agent() -> Result<()> {
    stop(AGENT_UNIT)?;
    // The output of bootc goes there.
    store::create_runtime()
}

pub fn keep_agent_stopped() -> Result<String> {
    let property = |name: &str| systemctl(&["show", "--value", "--property", name, AGENT_UNIT]);
    if property("LoadState")? == "loaded" {
        systemctl(&["disable", AGENT_UNIT])?;
        // An image can enable it below /usr, where `disable` removes nothing.
        if !property("WantedBy")?.is_empty() {
            systemctl(&["mask", AGENT_UNIT])?;
        }
    }
    Ok(match property("LoadState")?.as_str() {
        "masked" => format!("stopped and masked; `systemctl unmask {AGENT_UNIT}` undoes that"),
        _ => "stopped and disabled".into(),
    })
}

pub fn remove_timer() -> Result<String> {
    stop(guard::TIMER)?;
    guard::run(&GuardOp::Remove)?;
    Ok("the guard will not reboot this host".into())
}

/// Ends the agent's units, and takes back what it has staged or queued.
pub async fn settle_next_boot(record: &Record) -> Result<String> {
    let mut bus = Bus::connect().await?;
    bus.listen_to(&Vec::from_iter(
        bootc::UNITS
            .into_iter()
            .chain([hooks::UNIT])
            .map(String::from),
    ))
    .await?;
    bootc::end_download(&bus).await?;
    hooks::end(&bus).await?;
    let mut cleanup = Cleanup::new(record);
    for _ in 0..MOST_CHANGES {
        // This first waits for a command that the agent has left running.
        let bootc::Status { images, trees, .. } = bootc::status(&bus).await?;
        if let Some(op) = cleanup.next(
            &images,
            guard::observe().flag.as_ref(),
            systemd::has_next_root(),
        ) {
            bootc::run(&bus, op, &trees).await?;
            continue;
        }
        let is_changed =
            images.rollback_queued || (images.staged.is_some() && !images.staged_locked);
        return Ok(if is_changed {
            "someone else has staged an image or queued a rollback, which stays; see `bootc status`"
                .into()
        } else {
            format!("the host stays on {}", images.booted.reference)
        });
    }
    bail!("bootc does not take back what the agent has staged or queued; see `bootc status`")
}

pub fn remove_guard() -> Result<String> {
    loader::of_this_host().uninstall()?;
    // A command that the agent had left running may have written the timer's files again.
    guard::run(&GuardOp::Remove)?;
    systemctl(&["daemon-reload"])?;
    Ok("it has no flag and no line of the guard".into())
}

pub fn remove_state() -> Result<String> {
    composefs::unmount_all_but(&[])?;
    for directory in [store::DIRECTORY, LOG_DIRECTORY] {
        remove(directory.as_ref())?;
    }
    for entry in
        fs::read_dir(store::RUNTIME).with_context(|| format!("listing {}", store::RUNTIME))?
    {
        let path = entry?.path();
        if !KEPT_IN_RUNTIME.iter().any(|kept| path.ends_with(kept)) {
            remove(&path)?;
        }
    }
    Ok(format!("{} and {LOG_DIRECTORY} are gone", store::DIRECTORY))
}

fn remove(path: &Path) -> Result<()> {
    let removed: io::Result<()> = if path.is_dir() {
        fs::remove_dir_all(path)
    } else {
        fs::remove_file(path)
    };
    match removed {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.with_context(|| format!("removing {}", path.display())),
    }
}
