//! How much of the machine labs may use, and the refusal of a host for which there is no room.

use std::fs::File;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::files::{create_directory, list, read};
use crate::{Kind, Lab, STATE};

const GIB: u64 = 1 << 30;

/// A container host spends most of its life waiting.
pub(crate) const HOSTS_PER_CORE: usize = 5;
const MOST_HOSTS: usize = 12;
const MEMORY_PER_HOST: u64 = GIB / 2;
/// Container hosts share the machine's limit of inotify instances.
const INOTIFY_PER_HOST: u64 = 14;
/// For a control plane and the machine's own programs.
const INOTIFY_SPARE: u64 = 24;

/// An amount of what a machine can run out of.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    pub memory: u64,
    /// Processes and threads.
    pub tasks: u64,
}

impl Share {
    pub fn of_all_labs() -> Result<Self> {
        Self::quarters(3)
    }

    pub fn of_one_lab() -> Result<Self> {
        Self::quarters(2)
    }

    fn quarters(count: u64) -> Result<Self> {
        let info = read(Path::new("/proc/meminfo"))?;
        let kibibytes = info
            .split_whitespace()
            .nth(1)
            .and_then(|total| total.parse::<u64>().ok());
        let memory = kibibytes.context("/proc/meminfo does not begin with the total")? << 10;
        let tasks = setting("kernel/pid_max")?.min(setting("kernel/threads-max")?);
        Ok(Self {
            memory: memory / 4 * count,
            tasks: tasks / 4 * count,
        })
    }
}

/// The size of a lab's tmpfs. No process can be killed to free its pages, so it stays well below the lab's memory.
pub(crate) fn state_size() -> Result<u64> {
    Ok(Share::of_one_lab()?.memory / 2)
}

/// How many more container hosts this machine can carry, beside those of every lab on it.
pub fn room() -> Result<usize> {
    Ok(capacity()?.saturating_sub(labs().map(|lab| load(&lab)).sum()))
}

fn capacity() -> Result<usize> {
    let cores = thread::available_parallelism()
        .context("counting the cores")?
        .get();
    let by_memory = Share::of_one_lab()?.memory / MEMORY_PER_HOST;
    let by_inotify =
        setting("fs/inotify/max_user_instances")?.saturating_sub(INOTIFY_SPARE) / INOTIFY_PER_HOST;
    Ok(usize::try_from(by_memory.min(by_inotify))?
        .min(cores * HOSTS_PER_CORE)
        .min(MOST_HOSTS))
}

pub(crate) fn labs() -> impl Iterator<Item = Lab> {
    list(Path::new(STATE))
        .unwrap_or_default()
        .into_iter()
        .filter_map(|name| Lab::named(&name).ok())
}

/// A host that is off counts too, so that its power can always be restored.
fn load(lab: &Lab) -> usize {
    list(&lab.path("hosts")).map_or(0, |hosts| hosts.len() * lab.kind().weight())
}

/// Fails unless `lab` has room for `count` hosts in all. No other lab gets room until the result is dropped.
pub(crate) fn admit(lab: &Lab, count: usize, kind: Kind) -> Result<File> {
    create_directory(Path::new(STATE))?;
    let lock = File::open(STATE).with_context(|| format!("opening {STATE}"))?;
    lock.lock()
        .context("waiting for another lab to add its host")?;
    let others: Vec<_> = labs()
        .filter(|other| other.name != lab.name && load(other) > 0)
        .collect();
    let room = capacity()?.saturating_sub(others.iter().map(load).sum()) / kind.weight();
    let beside = match Vec::from_iter(others.iter().map(Lab::name)).join(", ") {
        names if names.is_empty() => String::new(),
        names => format!(" beside those of other labs ({names})"),
    };
    ensure!(
        count <= room,
        "this machine has room for {room} such hosts{beside}, and the lab would have {count}"
    );
    Ok(lock)
}

fn setting(name: &str) -> Result<u64> {
    read(&Path::new("/proc/sys").join(name))?
        .trim()
        .parse()
        .with_context(|| format!("reading the sysctl {name}"))
}
