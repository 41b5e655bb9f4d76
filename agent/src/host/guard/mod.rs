//! The boot guard on the host. Its timer is left in `/etc`, which the shutdown carries into the new
//! image, and needs no program, D-Bus or `/var` there.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rollout_cycle::GuardOp;
use rollout_cycle::host::Guard;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{loader, store, survey};

pub const TIMER: &str = "bootc-rollout-guard.timer";
const SERVICE: &str = "bootc-rollout-guard.service";
const UNITS: &str = "/etc/systemd/system";
const WANTED_BY: [&str; 2] = ["sysinit.target.wants", "emergency.target.wants"];
const TIMEOUT_KEY: &str = "OnActiveSec=";
const BOOT_KEY: &str = "X-ArmedInBoot=";
/// The timer's conditions name these two, and a kernel argument. A soft reboot keeps `/run`, and the
/// kernel's arguments.
const ON: &str = "/run/bootc-rollout/guard.on";
const OFF: &str = "/run/bootc-rollout/guard.off";

fn unit(name: &str) -> PathBuf {
    Path::new(UNITS).join(name)
}

/// The value of `key` in the timer's file. `None` if there is no such file.
fn setting(key: &str) -> Option<String> {
    let timer = fs::read_to_string(unit(TIMER)).ok()?;
    Some(
        timer
            .lines()
            .find_map(|line| line.strip_prefix(key))
            .unwrap_or_default()
            .into(),
    )
}

pub fn observe() -> Guard {
    let timer =
        setting(TIMEOUT_KEY).map(|seconds| Duration::from_secs(seconds.parse().unwrap_or(0)));
    Guard {
        timer,
        flag: loader::of_this_host().flag(),
    }
}

/// What the agent has its own program do outside its sandbox.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Request {
    Guard(GuardOp),
    Survey(survey::Request),
}

pub fn change(request: &Request) -> Result<()> {
    match request {
        Request::Guard(op) => run(op),
        Request::Survey(survey) => {
            let unmounted = survey.unmount_other_images();
            survey.run().and(unmounted)
        }
    }
}

/// This has to run outside the agent's sandbox.
pub fn run(op: &GuardOp) -> Result<()> {
    let loader = loader::of_this_host();
    match op {
        GuardOp::Install(timeout) => {
            loader.install()?;
            install(*timeout).with_context(|| format!("writing {TIMER} in {UNITS}"))
        }
        GuardOp::Set(flag) => loader.set(flag, observe().timer.unwrap_or_default()),
        GuardOp::Clear => loader.clear(),
        GuardOp::Remove => remove().with_context(|| format!("removing {TIMER} from {UNITS}")),
        GuardOp::PutOff => bail!("only systemd can put the timer off"),
    }
}

/// The timer's own file is the last to come and to go, so that it stands for the rest.
fn install(timeout: Duration) -> io::Result<()> {
    File::create(ON)?;
    ignoring(ErrorKind::NotFound, fs::remove_file(OFF))?;
    store::replace(
        &unit(SERVICE),
        include_bytes!("bootc-rollout-guard.service"),
    )?;
    for directory in WANTED_BY.map(unit) {
        fs::create_dir_all(&directory)?;
        ignoring(
            ErrorKind::AlreadyExists,
            symlink(unit(TIMER), directory.join(TIMER)),
        )?;
    }
    let (seconds, boot) = (
        timeout.as_secs(),
        fs::read_to_string("/proc/sys/kernel/random/boot_id")?,
    );
    let timer = format!(
        "{}{TIMEOUT_KEY}{seconds}\n{BOOT_KEY}{boot}",
        include_str!("bootc-rollout-guard.timer")
    );
    store::replace(&unit(TIMER), timer.as_bytes())
}

fn remove() -> io::Result<()> {
    File::create(OFF)?;
    let links = WANTED_BY.map(|directory| unit(directory).join(TIMER));
    for file in links
        .into_iter()
        .chain([ON.into(), unit(SERVICE), unit(TIMER)])
    {
        ignoring(ErrorKind::NotFound, fs::remove_file(file))?;
    }
    Ok(())
}

fn ignoring(harmless: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| {
        if error.kind() == harmless {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// The command that prints the warnings and errors of the last boot.
pub fn journal_query() -> Vec<&'static str> {
    let query = "/usr/bin/journalctl --boot=-1 --lines=200 --output=json --output-fields=MESSAGE \
        _PID=1 PRIORITY=0 PRIORITY=1 PRIORITY=2 PRIORITY=3 PRIORITY=4 + UNIT=emergency.target + \
        _SYSTEMD_UNIT=bootc-rollout.service";
    query.split(' ').collect()
}

/// The boot in which the guard was armed, if it is.
pub fn arming_boot() -> Option<String> {
    Some(setting(BOOT_KEY)?.replace('-', ""))
}

/// The messages of the failed boot, each once. If that boot left no journal, `journal` is of the
/// boot in which the guard was armed, and says nothing.
pub fn distinct_lines(journal: &str, arming_boot: &str) -> Vec<String> {
    let entries = journal
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut lines: Vec<String> = Vec::new();
    for entry in entries.filter(|entry| entry["_BOOT_ID"] != arming_boot) {
        lines.extend(
            entry["MESSAGE"]
                .as_str()
                .map(super::logs::one_line)
                .filter(|line| !lines.contains(line)),
        );
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timer_s_file_has_the_names_that_the_code_uses() {
        let timer = include_str!("bootc-rollout-guard.timer");
        assert!(
            [loader::arguments::TRY, ON, OFF]
                .iter()
                .all(|name| timer.contains(&format!("{name}\n")))
        );
    }

    #[test]
    fn only_lines_of_a_guarded_boot_explain_its_failure() {
        let journal = ["a", "b", "a"]
            .map(|text| format!(r#"{{"_BOOT_ID": "1", "MESSAGE": "{text}"}}"#))
            .join("\n");
        assert_eq!(
            [
                distinct_lines(&journal, "1"),
                distinct_lines(&journal, "0"),
                distinct_lines("", "0")
            ],
            [vec![], vec!["a", "b"], vec![]]
        );
    }
}
