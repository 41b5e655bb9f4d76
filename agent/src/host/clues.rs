//! What systemd and the journal have on a boot that has failed.

use anyhow::Result;
use rollout_api::report::LOG_FILE_LIMIT;
use rollout_cycle::clues::FailedUnit;
use rollout_cycle::host::{Clues, UnitState};
use serde_json::Value;

use super::bus::Bus;
use super::logs::{Logs, Source, one_line};
use super::{bootc, systemd};

const MOST_UNITS: usize = 10;
const MOST_LOGS: usize = 4;
/// The size of the log file, less its heading and the ends of its lines.
const ROOM: usize = LOG_FILE_LIMIT - 1024;
/// systemd's `ExecMainCode` for a process that was not killed.
const EXITED: i32 = 1;

/// The `awaited` units come first, and have their journal read even if they run. The journal goes
/// to `logs` alone.
pub async fn gather(bus: &Bus, awaited: &[String], logs: &Logs) -> Result<Clues> {
    let mut names = Vec::new();
    for unit in awaited {
        let restarts = async { bus.service(unit).await.ok()?.n_restarts().await.ok() };
        if systemd::state(bus, unit).await? != UnitState::Active || restarts.await > Some(0) {
            names.push(unit.clone());
        }
    }
    let failed = bus
        .systemd
        .list_units_filtered(vec!["failed".into(), "auto-restart".into()])
        .await?;
    let mut others = Vec::from_iter(
        failed
            .into_iter()
            .map(|unit| unit.0)
            .filter(|unit| !awaited.contains(unit)),
    );
    others.sort();
    let mut units = Vec::new();
    for name in names.iter().chain(&others).take(MOST_UNITS) {
        units.push(FailedUnit {
            name: name.clone(),
            ending: ending(bus, name).await,
        });
    }
    if logs.is_on() {
        let mut log = Vec::new();
        for unit in awaited.iter().chain(&others).take(MOST_LOGS) {
            let journal = bootc::journal(bus, unit)
                .await
                .unwrap_or_else(|error| format!("{error:#}"));
            log.extend(last_lines(unit, &journal, ROOM / MOST_LOGS));
        }
        logs.draft(Source::FailedUnits, &log);
    }
    Ok(Clues { units })
}

/// How a service's process last ended, if badly.
async fn ending(bus: &Bus, unit: &str) -> Option<String> {
    let service = bus.service(unit).await.ok()?;
    let mut has_exited = service.exec_main_code().await.ok()? == EXITED;
    let mut status = service.exec_main_status().await.ok()?.to_string();
    // systemd forgets the status while the next process runs, but has noted it in the journal.
    if status == "0" && service.n_restarts().await.ok()? > 0 {
        let entry: Value = serde_json::from_str(&bootc::last_exit(bus, unit).await.ok()?).ok()?;
        has_exited = entry["EXIT_CODE"] == "exited";
        status = entry["EXIT_STATUS"]
            .as_str()?
            .parse::<u8>()
            .ok()?
            .to_string();
    }
    match (has_exited, status.as_str()) {
        (_, "0") => None,
        (true, code) => Some(format!("exit code {code}")),
        (false, signal) => Some(format!("signal {signal}")),
    }
}

/// A unit that keeps restarting says the same each time, so each line counts once.
fn last_lines(unit: &str, journal: &str, mut room: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for line in journal.lines().rev().filter(|line| !line.trim().is_empty()) {
        let line = one_line(&format!("{unit}: {line}"));
        if !lines.contains(&line) {
            let Some(left) = room.checked_sub(line.len()) else {
                break;
            };
            lines.insert(0, line);
            room = left;
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_journal_is_kept_within_its_room_and_without_repeats() {
        let journal = format!(
            "long ago\n{}\n{}",
            "ü".repeat(9000),
            "no \u{1b}config\n\nexited\n".repeat(50)
        );
        assert_eq!(
            last_lines("k", &journal, 100),
            ["k: no config", "k: exited"]
        );
        let all = last_lines("k", &journal, ROOM);
        assert_eq!(
            (all.len(), all[1].chars().count()),
            (4, crate::host::logs::LONGEST_LINE)
        );
    }
}
