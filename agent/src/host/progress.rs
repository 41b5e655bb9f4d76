//! How far a download is. bootc tells only a pipe, which systemd can open for it since 253. Nothing
//! depends on this.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::stat::Mode;
use serde::Deserialize;

use super::bus::Bus;
use super::transient::{PROGRESS_PIPE, Program, RunState, Transient};

pub const UNIT: &str = "bootc-rollout-progress.service";
pub const PIPE: &str = "/run/bootc-rollout/progress";
pub const INTERVAL: Duration = Duration::from_secs(1);
const LATEST: &str = "/run/bootc-rollout/progress.json";
const KEEP_LATEST: &str = r#"while read -r event; do printf %s "$event" >"$2" || :; done <"$1""#;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    task: String,
    bytes: Option<u64>,
    bytes_total: Option<u64>,
}

/// Starts a unit that empties the pipe. If the agent did that itself, a download would block while
/// the agent is stopped.
pub async fn follow(bus: &Bus) -> Result<()> {
    end(bus).await?;
    match nix::unistd::mkfifo(PIPE, Mode::S_IRUSR | Mode::S_IWUSR) {
        Ok(()) | Err(Errno::EEXIST) => {}
        Err(error) => return Err(error.into()),
    }
    fs::write(LATEST, "")?;
    let command = vec!["/bin/sh", "-ec", KEEP_LATEST, "sh", PIPE, LATEST];
    let description = Some("The progress of bootc's download".into());
    Transient { bus, unit: UNIT }
        .start(&Program {
            command,
            description,
            ..Program::default()
        })
        .await
}

pub async fn end(bus: &Bus) -> Result<()> {
    Transient { bus, unit: UNIT }.remove().await
}

/// Whether a running download would block on its pipe in the end.
pub async fn has_lost_reader(bus: &Bus) -> Result<bool> {
    Ok(matches!(
        Transient { bus, unit: UNIT }.state().await?,
        Some(RunState::Failed(_))
    ))
}

/// Whether a download failed only because it was asked for its progress, as under SELinux or with
/// an old bootc.
pub fn is_cause_of(error: &str) -> bool {
    [PROGRESS_PIPE, "--progress-fd", "not a pipe"]
        .iter()
        .any(|sign| error.contains(sign))
}

/// `None` also while the file is being replaced.
pub fn latest() -> Option<String> {
    describe(&fs::read(LATEST).ok()?)
}

fn describe(line: &[u8]) -> Option<String> {
    let Event {
        task,
        bytes,
        bytes_total,
    } = serde_json::from_slice(line).ok()?;
    Some(match (bytes, bytes_total) {
        // `bytes` can briefly pass the total.
        (Some(bytes), Some(total @ 1..)) => {
            format!(
                "{}% of {} MiB",
                u128::from(bytes.min(total)) * 100 / u128::from(total),
                total.div_ceil(1 << 20)
            )
        }
        _ => rollout_api::text::clip(&task, 40),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn events_become_a_share_or_the_name_of_their_task() {
        for (line, expected) in [
            (r#"{"type":"Start","version":"0.1.0"}"#, None),
            (
                r#"{"task":"pulling","bytes":1048576,"bytesTotal":4194304}"#,
                Some("25% of 4 MiB"),
            ),
            (
                r#"{"task":"pulling","bytes":210,"bytesTotal":209}"#,
                Some("100% of 1 MiB"),
            ),
            (
                r#"{"task":"pulling","bytes":5,"bytesTotal":0}"#,
                Some("pulling"),
            ),
            (r#"{"task":"staging","steps":1}"#, Some("staging")),
            ("{\"task\":", None),
        ] {
            assert_eq!(
                super::describe(line.as_bytes()).as_deref(),
                expected,
                "{line}"
            );
        }
    }
}
