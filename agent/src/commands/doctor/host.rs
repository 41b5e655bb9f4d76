//! The doctor's checks of the host.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rollout_cycle::host::{Backend, GREENBOOT, GREENBOOT_FIX, Host, Images, UnitState};
use rollout_cycle::protection;
use tokio::process::Command;
use tokio::time::timeout;

use super::Findings;
use crate::config::Config;
use crate::host::bus::Bus;
use crate::host::inspect::{self, kernel};
use crate::host::{AGENT_UNIT, BOOTC, rivals, status, store, survey, systemd};

const BOOTC_DEADLINE: Duration = Duration::from_secs(20);
const STOCK_TIMER: &str = "bootc-fetch-apply-updates.timer";
const LENT_DROP_IN: &str =
    "/run/systemd/system/bootc-fetch-apply-updates.service.d/50-bootc-rollout.conf";
const DROP_IN: &str =
    "/usr/lib/systemd/system/bootc-fetch-apply-updates.service.d/50-bootc-rollout.conf";

pub async fn check(config: &Config, findings: &mut Findings) {
    if let Err(error) = units(config, findings).await {
        findings.problem(
            "D-Bus",
            format!("{error:#}"),
            "see `systemctl status dbus`; the agent runs bootc through it",
        );
    }
    if let Err(error) = bootc(config, findings).await {
        let fix = "run `bootc status` by hand; it waits while a download runs, and needs a host booted from a bootc image";
        findings.problem("bootc", format!("{error:#}"), fix);
    }
    if Path::new(store::RUNTIME).join(store::RECORD).exists() {
        let what = format!(
            "the disk of {} is full or read-only, so this node starts no cycle",
            store::DIRECTORY
        );
        findings.problem("record", what, "make room there, or mount it for writing");
    }
    if let Err(error) = boot_space(findings) {
        findings.warning(
            "/boot",
            format!("{error:#}"),
            "see `findmnt /boot` and `ls /usr/lib/modules`",
        );
    }
}

/// ostree copies a new kernel and initramfs only at shutdown, when the node is drained already.
/// Those of the running image are the best guess at their size.
fn boot_space(findings: &mut Findings) -> Result<()> {
    let needed = kernel::size_in_boot(Path::new("/"));
    let free = kernel::free_in_boot().context("asking for its free space")?;
    let (free_mib, needed_mib) = (free >> 20, needed.div_ceil(1 << 20));
    if free >= needed {
        findings.good("/boot", format!("{free_mib} MiB are free"));
    } else {
        let what = format!(
            "{free_mib} MiB are free, and an image with a new kernel or initramfs needs about"
        );
        let fix = "remove what does not belong there, or an old deployment with `ostree admin undeploy`, or enlarge it";
        findings.warning("/boot", format!("{what} {needed_mib} MiB"), fix);
    }
    Ok(())
}

async fn units(config: &Config, findings: &mut Findings) -> Result<()> {
    let bus = Bus::connect().await?;
    findings.good(
        "D-Bus",
        format!("systemd {} answers", bus.systemd.version().await?),
    );
    match bus.logind.list_inhibitors().await {
        Ok(_) => findings.good("D-Bus", "logind answers"),
        Err(error) => findings.problem(
            "D-Bus",
            format!("logind: {error}"),
            "unmask and start systemd-logind.service",
        ),
    }
    let state = async |unit: &str| systemd::state(&bus, unit).await;
    match state(AGENT_UNIT).await? {
        UnitState::Active => findings.good("agent", format!("{AGENT_UNIT} is running")),
        _ => findings.problem(
            "agent",
            format!("{AGENT_UNIT} is not running"),
            "`systemctl enable --now bootc-rollout`",
        ),
    }
    for unit in config.policy.units() {
        if state(unit).await? == UnitState::Missing {
            let what = format!("agent.toml names {unit}, which does not exist");
            findings.problem("config", what, "install it, or correct the name");
        }
    }

    let before = findings.problems;
    for rival in rivals::UNITS {
        if state(rival).await? == UnitState::Active {
            let fix = format!("`systemctl mask --now {rival}`, and mask it in the image too");
            findings.problem(
                "rivals",
                format!("{rival} would update or reboot this host outside a slot"),
                fix,
            );
        }
    }
    if systemd::has_greenboot(&bus).await? {
        findings.problem("rivals", GREENBOOT, GREENBOOT_FIX);
    }
    let fix = format!("`systemctl mask --now {STOCK_TIMER}`, and mask it in the image too");
    match state(STOCK_TIMER).await? {
        UnitState::Active if Path::new(DROP_IN).exists() || Path::new(LENT_DROP_IN).exists() => {
            let what =
                format!("{STOCK_TIMER} is on, and reboots this host whenever it is in no pool");
            findings.warning("rivals", what, fix);
        }
        UnitState::Active => findings.problem(
            "rivals",
            format!("{STOCK_TIMER} is on, and {DROP_IN} is missing"),
            fix,
        ),
        _ if findings.problems == before => {
            findings.good("rivals", "no other updater runs on the host")
        }
        _ => {}
    }
    Ok(())
}

async fn bootc(config: &Config, findings: &mut Findings) -> Result<()> {
    let version = output(&["--version"]).await?;
    let json = output(&["status", "--json", "--format-version=1"]).await?;
    let (mut images, trees) = status::parse(&json)?;
    if let Some(request) = survey::Request::of(&trees)
        && let Err(error) = request.run()
    {
        findings.warning(
            "way back",
            format!("{error:#}"),
            "see docs/reference/way-back.md",
        );
    }
    inspect::add_to(&mut images, &trees);
    let version = version.lines().next().unwrap_or_default();
    let late = "cannot lock a staged image, so each download happens on a drained node";
    match (images.backend, images.can_lock) {
        (Backend::Ostree, true) => {
            findings.good("bootc", format!("{version}, with the ostree backend"))
        }
        (Backend::Composefs, true) => {
            findings.good("bootc", format!("{version}, with the composefs backend"))
        }
        (Backend::Ostree, false) => findings.warning(
            "bootc",
            format!("{version} {late}"),
            "use bootc 1.12 or later",
        ),
        (Backend::Composefs, false) => {
            let what = format!("{version}, with the composefs backend, {late}");
            findings.warning(
                "bootc",
                what,
                "allow for the download in the pool's health.rebootTimeout",
            );
        }
    }
    way_back(config, &images, findings).await;
    Ok(())
}

async fn way_back(config: &Config, images: &Images, findings: &mut Findings) {
    // The checks of D-Bus and of the rivals have named any error.
    let has_greenboot = async { systemd::has_greenboot(&Bus::connect().await?).await }
        .await
        .unwrap_or_default();
    let host = Host {
        policy: config.policy.clone().into(),
        has_greenboot,
        ..Host::default()
    };
    let gaps = protection::gaps(&host, images, None);
    let layers =
        Vec::from_iter(protection::layers(&gaps).iter().map(ToString::to_string)).join(", ");
    let has = format!(
        "this host has {}",
        if layers.is_empty() {
            "no layer of protection"
        } else {
            &layers
        }
    );
    let is_only_weakened = gaps.iter().all(|gap| images.weaknesses.contains(gap));
    let conjunction = if is_only_weakened { "but" } else { "as" };
    match protection::why(&gaps) {
        None => findings.good("way back", has),
        Some(why) => findings.warning(
            "way back",
            format!("{has}, {conjunction} {why}"),
            "see docs/reference/way-back.md, or keep a console within reach",
        ),
    }
}

async fn output(arguments: &[&str]) -> Result<String> {
    let running = Command::new(BOOTC)
        .args(arguments)
        .kill_on_drop(true)
        .output();
    let name = format!("`bootc {}`", arguments.join(" "));
    let output = timeout(BOOTC_DEADLINE, running)
        .await
        .ok()
        .with_context(|| format!("{name} does not answer"))?;
    let output = output.with_context(|| format!("running {BOOTC}"))?;
    ensure!(
        output.status.success(),
        "{name} failed: {}",
        status::error(&String::from_utf8_lossy(&output.stderr))
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
