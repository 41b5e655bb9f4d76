//! Waits that last as long as the fleet makes progress, and say what gave out when it does not.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use anyhow::{Result, anyhow, bail};
use nix::sys::resource::{Resource, getrlimit};
use rollout_api::{Digest, Phase};

use super::{Fleet, locked};
use crate::measure::memory_mib;

/// Longer than any of the agent's backoffs after one failure.
const STALL: Duration = Duration::from_secs(150);
/// With no coordinator, a waiter may look for a slot only after this long.
const STALL_ALONE: Duration = Duration::from_secs(660);
const POLL: Duration = Duration::from_millis(100);
const PROGRESS_LINE: Duration = Duration::from_secs(15);
const SERVICES: [&str; 4] = ["apiserver", "etcd", "controller-manager", "coordinator"];
const STATUSES_SHOWN: usize = 5;

impl Fleet {
    /// Waits until `count` gives `wanted`. `what` follows "3 of 5".
    pub fn wait_for_count(
        &self,
        what: &str,
        wanted: usize,
        mut count: impl FnMut() -> usize,
    ) -> Result<()> {
        let (mut best, mut progressed, mut shown) = (0, Instant::now(), Instant::now());
        loop {
            let found = count();
            let state = format!("{found} of {wanted} {what}");
            if let Err(error) = self.check_parts() {
                bail!("{error} when {state}\n{}", self.diagnosis());
            }
            if found >= wanted {
                return Ok(());
            }
            if found > best {
                (best, progressed) = (found, Instant::now());
            }
            let stall = if self.is_alone.get().is_some() {
                STALL_ALONE
            } else {
                STALL
            };
            if progressed.elapsed() > stall {
                bail!("{state}, and no more for {stall:?}\n{}", self.diagnosis());
            }
            if shown.elapsed() > PROGRESS_LINE {
                eprintln!("bench: {state}");
                self.check_files(&state)?;
                shown = Instant::now();
            }
            thread::sleep(POLL);
        }
    }

    /// Waits until every node runs `target`, and no slot is held.
    pub fn wait_for_rollout(&self, target: &Digest) -> Result<()> {
        self.wait_for_count("nodes are up to date", self.members.len(), || {
            self.reporting(Phase::UpToDate, target)
        })?;
        self.wait_for_count("slots that were taken are released", 1, || {
            (self.monitor.ledger().held() == 0).into()
        })
    }

    /// Waits until no Node or Lease has changed for `span`.
    pub fn wait_for_quiet(&self, span: Duration) -> Result<()> {
        self.wait_for_count("quiet stretches have passed", 1, || {
            self.monitor
                .ledger()
                .last_event
                .is_none_or(|last| last.elapsed() >= span)
                .into()
        })
    }

    /// The processes that do the work, by name.
    pub fn processes(&self) -> Result<Vec<(&'static str, u32)>> {
        let service = |name| {
            Ok((
                name,
                self.lab
                    .pid(name)
                    .ok_or_else(|| anyhow!("the process {name} had ended"))?,
            ))
        };
        let running = SERVICES
            .into_iter()
            .filter(|name| *name != "coordinator" || self.is_alone.get().is_none());
        running
            .map(service)
            .chain([Ok(("bench", process::id()))])
            .collect()
    }

    /// Agents that lack a socket back off and try again, which would spoil the figures without failing the run. The
    /// lab's processes inherit this one's limit.
    pub(super) fn check_files(&self, state: &str) -> Result<()> {
        let (most, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        match self
            .processes()?
            .into_iter()
            .find(|(_, pid)| open_files(*pid) as u64 >= most / 10 * 9)
        {
            Some((name, _)) => {
                bail!(
                    "{name} ran short of files when {state}; raise `ulimit -Hn`\n{}",
                    self.diagnosis()
                )
            }
            None => Ok(()),
        }
    }

    fn check_parts(&self) -> Result<()> {
        // With no file left to open, every process would look as if it had ended.
        fs::File::open("/dev/null")
            .map_err(|error| anyhow!("the benchmark could open no file ({error})"))?;
        self.processes()?;
        let broken = self.monitor.ledger().broken.clone();
        broken.map_or(Ok(()), |error| {
            Err(anyhow!("the benchmark's own watch broke ({error})"))
        })
    }

    fn diagnosis(&self) -> String {
        let mut text = String::new();
        let most_files = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        let _ = writeln!(text, "A process may have {most_files} files open.");
        for (name, pid) in self.processes().unwrap_or_default() {
            let files = open_files(pid);
            let _ = writeln!(
                text,
                "{name}: {files} open files, {:.0} MiB",
                memory_mib(pid, "VmRSS").unwrap_or(0.0)
            );
        }
        let _ = write!(
            text,
            "Load: {}",
            fs::read_to_string("/proc/loadavg").unwrap_or("unknown\n".into())
        );

        let mut statuses = BTreeMap::<String, usize>::new();
        for member in &self.members {
            let status = locked(&member.state)
                .summary
                .status
                .replace(&member.name, "NODE");
            *statuses
                .entry(if status.is_empty() {
                    "not started".into()
                } else {
                    status
                })
                .or_default() += 1;
        }
        let mut statuses = Vec::from_iter(statuses);
        statuses.sort_by_key(|(_, agents)| usize::MAX - agents);
        for (status, agents) in statuses.iter().take(STATUSES_SHOWN) {
            let _ = writeln!(text, "{agents} agents: {status}");
        }
        let heard = self.tap.heard();
        let _ = writeln!(
            text,
            "{} warnings of agents; the last: {}",
            heard.warnings, heard.last_warning
        );
        text + &self.lab.log_tails()
    }
}

fn open_files(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count)
}
