//! What systemd and the journal have on a boot that has failed.

use anyhow::Result;
use rollout_api::report::LOG_LIMIT;
use rollout_api::text;
use rollout_cycle::host::{Clues, UnitState};

use super::bus::Bus;
use super::{bootc, systemd};

const MOST_UNITS: usize = 10;
const MOST_LOGS: usize = 4;
const LONGEST_LINE: usize = 500;

/// `suspects` come first, and have their journal read even if they run.
pub async fn gather(bus: &Bus, suspects: &[String], with_logs: bool) -> Result<Clues> {
    let mut units = Vec::new();
    for unit in suspects {
        let restarts = async { bus.service(unit).await.ok()?.n_restarts().await.ok() };
        if systemd::state(bus, unit).await? != UnitState::Active || restarts.await > Some(0) {
            units.push(unit.clone());
        }
    }
    let failed = bus.systemd.list_units_filtered(vec!["failed".into(), "auto-restart".into()]).await?;
    let mut others = Vec::from_iter(failed.into_iter().map(|unit| unit.0).filter(|unit| !suspects.contains(unit)));
    others.sort();
    let sources = Vec::from_iter(suspects.iter().chain(&others).take(if with_logs { MOST_LOGS } else { 0 }));
    let mut log = Vec::new();
    for (index, unit) in sources.iter().enumerate() {
        let room = (LOG_LIMIT - log.iter().map(String::len).sum::<usize>()) / (sources.len() - index).min(2);
        let journal = bootc::journal(bus, unit).await.unwrap_or_else(|error| format!("{error:#}"));
        log.extend(last_lines(unit, &journal, room));
    }
    units.extend(others);
    units.truncate(MOST_UNITS);
    Ok(Clues { units, log })
}

/// A unit that keeps restarting says the same each time, so each line counts once.
fn last_lines(unit: &str, journal: &str, mut room: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for line in journal.lines().rev().filter(|line| !line.trim().is_empty()) {
        let line = text::clip(&format!("{unit}: {line}"), LONGEST_LINE);
        if !lines.contains(&line) {
            let Some(left) = room.checked_sub(line.len()) else { break };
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
        let journal = format!("long ago\n{}\n{}", "ü".repeat(9000), "no \u{1b}config\n\nexited\n".repeat(50));
        assert_eq!(last_lines("k", &journal, 100), ["k: no config", "k: exited"]);
        let all = last_lines("k", &journal, LOG_LIMIT);
        assert_eq!((all.len(), all[1].chars().count()), (4, LONGEST_LINE));
    }
}
