//! Running bootc. It has no D-Bus API, and needs more rights than the agent has, so systemd runs
//! it.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use rollout_api::Target;
use rollout_api::credentials::Credentials;
use rollout_cycle::clues::SEE_LOG;
use rollout_cycle::host::{Download, FailedBoot, Images};
use rollout_cycle::{GuardOp, Op};

use super::bus::Bus;
use super::logs::Source;
use super::status::{Boots, Trees};
use super::transient::{Program, RunState, Transient};
use super::{BOOTC, OSTREE, auth, guard, inspect, progress, reboot_required, status, survey};

const COMMAND_UNIT: &str = "bootc-rollout-command.service";
const DOWNLOAD_UNIT: &str = "bootc-rollout-download.service";
/// Fails, in ostree's words, if the last shutdown could not apply the staged image.
const BOOT_COMPLETE_UNIT: &str = "ostree-boot-complete.service";
pub const UNITS: [&str; 5] = [
    COMMAND_UNIT,
    DOWNLOAD_UNIT,
    BOOT_COMPLETE_UNIT,
    progress::UNIT,
    guard::TIMER,
];

/// Unlike bootc's own lock, this needs no registry for a multi-arch image.
const LOCK: [&str; 3] = [OSTREE, "admin", "lock-finalization"];

/// On a tight `/boot`, ostree would make room for the staged kernel during an `undeploy`, and lose
/// the staged image.
const NO_PRUNING: &str = "OSTREE_SYSROOT_OPTS=no-early-prune";

/// `bootc status` takes seconds, unless it waits for someone else's switch.
const STATUS_DEADLINE: Duration = Duration::from_secs(60);
/// Short, since a rollback waits until the journal has been read.
const JOURNAL_DEADLINE: Duration = Duration::from_secs(10);
/// For the commands that may rewrite the boot loader's entries.
const CHANGE_DEADLINE: Duration = Duration::from_secs(120);
/// Some gigabytes over a slow link. The next try keeps the layers that are complete.
const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(2 * 3600);

pub struct Status {
    pub images: Images,
    pub trees: Trees,
    /// What the journal has on a boot or a shutdown that has failed, which is not for the cluster.
    pub logs: Vec<(Source, Vec<String>)>,
}

pub async fn status(bus: &Bus) -> Result<Status> {
    let json = command(
        bus,
        &[BOOTC, "status", "--json", "--format-version=1"],
        STATUS_DEADLINE,
    )
    .await?;
    let (mut images, trees) = status::parse(&json)?;
    // What the survey has not found shows as a gap or a flaw.
    if let Some(request) = survey::Request::of(&trees)
        && let Err(error) = outside_sandbox(bus, &guard::Request::Survey(request)).await
    {
        tracing::warn!("The host's images and disks could not all be read: {error:#}");
    }
    // After a fallback only the ESP has the flag. Without it, the cycle would take the failed image
    // for an ordinary rollback entry.
    let may_have_fallen_back = trees.boots == Boots::SystemdBoot
        && images.rollback_queued
        && guard::arming_boot().is_some();
    ensure!(
        !may_have_fallen_back || survey::last().systemd_boot.is_some(),
        "the ESP cannot be read, so nothing shows whether the boot guard has led back; see `bootc-rollout doctor`"
    );
    inspect::add_to(&mut images, &trees);
    let mut logs = Vec::new();
    // What follows only explains a fault, so an error in reading it is none.
    if let Ok(Some(RunState::Failed(ending))) = (Transient {
        bus,
        unit: BOOT_COMPLETE_UNIT,
    })
    .state()
    .await
    {
        images.finalize_error = Some(format!(
            "ostree could not apply it, and {BOOT_COMPLETE_UNIT} {ending}; {SEE_LOG}"
        ));
        let journal = journal(bus, BOOT_COMPLETE_UNIT).await.unwrap_or_default();
        logs.push((
            Source::Finalization,
            journal.lines().map(super::logs::one_line).collect(),
        ));
    }
    if images.rollback_queued
        && let Some(boot) = guard::arming_boot()
    {
        let journal = command(bus, &guard::journal_query(), STATUS_DEADLINE)
            .await
            .unwrap_or_default();
        let lines = guard::distinct_lines(&journal, &boot);
        if !lines.is_empty() {
            images.failed_boot = Some(FailedBoot);
        }
        logs.push((Source::FailedBoot, lines));
    }
    Ok(Status {
        images,
        trees,
        logs,
    })
}

pub async fn change_guard(bus: &Bus, op: &GuardOp) -> Result<()> {
    let (timer, mode) = (guard::TIMER.to_owned(), "replace".to_owned());
    match op {
        GuardOp::PutOff => return Ok(bus.systemd.try_restart_unit(timer, mode).await.map(drop)?),
        GuardOp::Remove => {
            Transient {
                bus,
                unit: guard::TIMER,
            }
            .remove()
            .await?
        }
        GuardOp::Install(_) | GuardOp::Set(_) | GuardOp::Clear => {}
    }
    outside_sandbox(bus, &guard::Request::Guard(op.clone())).await
}

/// The agent's sandbox cannot mount, read a disk, or write to `/etc` or `/boot`. So the agent's
/// program runs once more outside it.
async fn outside_sandbox(bus: &Bus, request: &guard::Request) -> Result<()> {
    let (program, request) = (std::env::current_exe()?, serde_json::to_string(request)?);
    command(
        bus,
        &[&program.to_string_lossy(), "guard", &request],
        CHANGE_DEADLINE,
    )
    .await
    .map(drop)
}

/// The end of a unit's journal in this boot.
pub async fn journal(bus: &Bus, unit: &str) -> Result<String> {
    let argv = [
        "/usr/bin/journalctl",
        "--boot",
        "--quiet",
        "--all",
        "--output=cat",
        "--lines=50",
        "--unit",
        unit,
    ];
    command(bus, &argv, JOURNAL_DEADLINE).await
}

/// systemd's entry on the last end of a unit's process in this boot, as JSON.
pub async fn last_exit(bus: &Bus, unit: &str) -> Result<String> {
    let (of_an_exit, of_the_unit) = (
        "MESSAGE_ID=98e322203f7a4ed290d09fe03c09fe15",
        format!("UNIT={unit}"),
    );
    let argv = [
        "/usr/bin/journalctl",
        "--boot",
        "--output=json",
        "--lines=1",
        "_PID=1",
        of_an_exit,
        &of_the_unit,
    ];
    command(bus, &argv, JOURNAL_DEADLINE).await
}

/// `trees` are those of the last status.
pub async fn run(bus: &Bus, op: Op, trees: &Trees) -> Result<()> {
    let change = async |argv: &[&str]| {
        let removal = if argv.first() == Some(&BOOTC) {
            reboot_required::removal()?
        } else {
            None
        };
        command_then(bus, argv, CHANGE_DEADLINE, Vec::from_iter(removal))
            .await
            .map(drop)
    };
    let verities = &trees.verities;
    let to_delete = match op {
        Op::Undeploy => verities.staged.as_ref().or(verities.rollback.as_ref()),
        Op::DropRollback => verities.rollback.as_ref(),
        _ => None,
    };
    if let Some(verity) = to_delete {
        return change(&[BOOTC, "delete-deployment", verity]).await;
    }
    match op {
        Op::Lock if change(&LOCK).await.is_ok() => Ok(()),
        Op::Lock => change(&[BOOTC, "upgrade", "--download-only"]).await,
        Op::Unlock => change(&[BOOTC, "upgrade", "--from-downloaded"]).await,
        Op::UnlockSoft => {
            change(&[BOOTC, "upgrade", "--from-downloaded", "--soft-reboot=auto"]).await
        }
        Op::DropNextRoot
            if change(&[OSTREE, "admin", "prepare-soft-reboot", "--reset"])
                .await
                .is_ok() =>
        {
            Ok(())
        }
        Op::DropNextRoot => change(&["/usr/bin/umount", "--recursive", "/run/nextroot"]).await,
        Op::Undeploy => change(&[OSTREE, "admin", "undeploy", "0"]).await,
        Op::DropRollback => change(&[OSTREE, "admin", "undeploy", "2"]).await,
        Op::ToggleRollback => change(&[BOOTC, "rollback"]).await,
    }
}

pub async fn can_switch_locked(bus: &Bus) -> bool {
    command(bus, &[BOOTC, "switch", "--help"], STATUS_DEADLINE)
        .await
        .is_ok_and(|help| help.contains("--download-only"))
}

pub struct Switch<'a> {
    pub target: &'a Target,
    pub credentials: Option<Credentials>,
    pub lock: bool,
    pub lock_in_one_step: bool,
    pub with_progress: bool,
}

pub async fn start_download(bus: &Bus, switch: Switch<'_>) -> Result<()> {
    let auth = switch
        .credentials
        .map(|credentials| auth::prepare(&credentials, &switch.target.repository))
        .transpose()?;
    let target = switch.target.to_string();
    let removal = reboot_required::removal()?;
    let program = |with_progress: bool| {
        let mut command = vec![BOOTC, "switch", "--quiet"];
        if switch.lock_in_one_step {
            command.push("--download-only");
        }
        if switch.target.signed {
            command.push("--enforce-container-sigpolicy");
        }
        if with_progress {
            command.push("--progress-fd=3");
        }
        command.push(&target);
        // systemd locks, so that the image is locked even if the agent has died meanwhile.
        let lock = if switch.lock {
            Some(LOCK.to_vec())
        } else {
            None
        };
        let take_back = auth.as_ref().map(|auth| auth.take_back.clone());
        Program {
            command,
            deadline: Some(DOWNLOAD_DEADLINE),
            before: auth.as_ref().map(|auth| auth.lend.clone()),
            afterwards: [removal.clone(), lock, take_back]
                .into_iter()
                .flatten()
                .collect(),
            open_file: if with_progress {
                Some(progress::PIPE)
            } else {
                None
            },
            in_background: true,
            ..Program::default()
        }
    };
    let unit = Transient {
        bus,
        unit: DOWNLOAD_UNIT,
    };
    if switch.with_progress
        && progress::follow(bus).await.is_ok()
        && unit.start(&program(true)).await.is_ok()
    {
        Ok(())
    } else {
        progress::end(bus).await?;
        unit.start(&program(false)).await
    }
}

pub async fn download(bus: &Bus) -> Result<Option<Download>> {
    let unit = Transient {
        bus,
        unit: DOWNLOAD_UNIT,
    };
    Ok(unit.state().await?.map(|state| match state {
        RunState::Running => Download::Running,
        RunState::Succeeded => Download::Succeeded,
        RunState::Failed(ending) => {
            status::failed_download(describe_failure(unit, "bootc switch", &ending))
        }
    }))
}

pub async fn end_download(bus: &Bus) -> Result<()> {
    Transient {
        bus,
        unit: DOWNLOAD_UNIT,
    }
    .remove()
    .await?;
    auth::forget();
    progress::end(bus).await
}

/// Runs a command to its end, and returns its output.
async fn command(bus: &Bus, argv: &[&str], deadline: Duration) -> Result<String> {
    command_then(bus, argv, deadline, Vec::new()).await
}

async fn command_then(
    bus: &Bus,
    argv: &[&str],
    deadline: Duration,
    afterwards: Vec<Vec<&str>>,
) -> Result<String> {
    let unit = Transient {
        bus,
        unit: COMMAND_UNIT,
    };
    // A command of the agent before this one may still be changing what this one reads.
    if unit.finish(CHANGE_DEADLINE).await?.is_some() {
        unit.remove().await?;
    }
    let variable = Some(NO_PRUNING);
    unit.start(&Program {
        command: argv.to_vec(),
        deadline: Some(deadline),
        variable,
        afterwards,
        ..Program::default()
    })
    .await?;
    let name = argv.join(" ");
    let result = match unit.finish(deadline).await? {
        Some(RunState::Succeeded) => Ok(unit.output("out")),
        Some(RunState::Failed(ending)) => Err(anyhow!(describe_failure(unit, &name, &ending))),
        Some(RunState::Running) | None => Err(anyhow!("`{name}` was stopped")),
    };
    // If this fails, the next command tries again.
    let _ = unit.remove().await;
    result
}

fn describe_failure(unit: Transient, name: &str, ending: &str) -> String {
    let stderr = unit.output("err");
    match status::error(&stderr) {
        error if !error.is_empty() && ending.starts_with("exited") => {
            format!("`{name}` {ending}: {error}")
        }
        _ => format!("`{name}` {ending}"),
    }
}
