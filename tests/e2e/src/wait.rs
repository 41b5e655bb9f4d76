//! Waiting for what should happen, and watching for what should not.

use std::fmt::Debug;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

/// Only a failing test waits this long, so it is sized for a very busy machine.
const PATIENCE: Duration = Duration::from_secs(240);
/// On an idle machine, an agent gets from a free slot to its reboot in well under a second.
const QUIET: Duration = Duration::from_secs(4);

/// Calls `check` until it succeeds. After a timeout, the error names `what` and holds the last failure.
pub fn until<T>(what: &str, check: impl FnMut() -> Result<T>) -> Result<T> {
    lab::wait_for(what, patience(), check)
}

/// How long a wait lasts before it fails.
pub fn patience() -> Duration {
    let seconds = env::var("BOOTC_ROLLOUT_E2E_PATIENCE")
        .ok()
        .and_then(|seconds| seconds.parse().ok());
    seconds.map_or(PATIENCE, Duration::from_secs)
}

/// Fails if `check` does at any time in the next few seconds.
pub fn stays(what: &str, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    loop {
        check().with_context(|| format!("expected that {what}"))?;
        if start.elapsed() > QUIET {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(400));
    }
}

pub fn mentions(text: &str, parts: &[&str]) -> Result<()> {
    let missing: Vec<_> = parts.iter().filter(|part| !text.contains(*part)).collect();
    ensure!(missing.is_empty(), "{missing:?} is missing from: {text}");
    Ok(())
}

/// `assert_eq!` for a check that may be tried again.
pub fn same<A: PartialEq<B> + Debug, B: Debug>(found: A, expected: B) -> Result<()> {
    ensure!(found == expected, "found {found:?}, expected {expected:?}");
    Ok(())
}
