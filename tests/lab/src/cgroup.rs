//! Every process of a lab lives below one cgroup, which is how the lab limits them, and finds and ends them even after
//! a crash.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::files::{list, write};
use crate::limits::Share;
use crate::process::{SYSTEM_PATH, wait_for};
use crate::{Kind, Lab};

/// Moves the shell into each cgroup named before `--`, then becomes the program named after it. If the machine runs out
/// of memory all the same, the kernel ends these processes before its own.
const JOIN: &str = r#"until [ "$1" = -- ]; do echo $$ >"$1/cgroup.procs" || exit 125; shift; done; shift
    echo 500 >/proc/self/oom_score_adj; exec "$@""#;

const TOP: &str = "/sys/fs/cgroup";
const ALL_LABS: &str = "bootc-rollout-lab";
/// Making a node is harmless, and opening one is allowed for null, zero, full, random, urandom, tty, ptmx, the
/// terminals and tun.
const DEVICES: [&str; 11] = [
    "b *:* m",
    "c *:* m",
    "c 1:3 rw",
    "c 1:5 rw",
    "c 1:7 rw",
    "c 1:8 rw",
    "c 1:9 rw",
    "c 5:0 rw",
    "c 5:2 rw",
    "c 136:* rw",
    "c 10:200 rw",
];
const KVM: &str = "c 10:232 rw";

/// Killed processes still have to take their mounts and namespaces apart.
const KILL_TIMEOUT: Duration = Duration::from_secs(60);

/// Some small inits look for dead children only every two seconds.
const REAP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(crate) struct Cgroup {
    /// The path below the top.
    name: String,
    unified: PathBuf,
    /// The twin in the `name=systemd` hierarchy, which nspawn also uses on a machine with the hybrid layout.
    legacy: Option<PathBuf>,
    /// With that layout the limits are in hierarchies of their own, where the whole lab has one cgroup.
    limiting: Vec<PathBuf>,
}

impl Lab {
    pub(crate) fn cgroup(&self) -> Cgroup {
        // No file in a cgroup has this ending.
        Cgroup::named(format!("{ALL_LABS}/{}.lab", self.name))
    }

    /// Makes the lab's cgroup, with its limits and those that all labs share.
    pub(crate) fn create_cgroup(&self) -> Result<()> {
        let (all, own) = (Cgroup::named(ALL_LABS.into()), self.cgroup());
        own.create()?;
        if own.limiting.is_empty() {
            write(&all.unified.join("cgroup.subtree_control"), "+memory +pids")?;
        }
        all.limit(Share::of_all_labs()?)?;
        own.limit(Share::of_one_lab()?)?;
        if let [_, _, devices] = own.limiting.as_slice() {
            write(&devices.join("devices.deny"), "a")?;
            let kvm = matches!(self.kind(), Kind::Virtual { kvm: true, .. }).then_some(KVM);
            DEVICES
                .into_iter()
                .chain(kvm)
                .try_for_each(|rule| write(&devices.join("devices.allow"), rule))?;
        }
        Ok(())
    }
}

impl Cgroup {
    fn named(name: String) -> Self {
        let top = Path::new(TOP);
        if top.join("cgroup.controllers").exists() {
            return Self {
                unified: top.join(&name),
                legacy: None,
                limiting: Vec::new(),
                name,
            };
        }
        Self {
            unified: top.join("unified").join(&name),
            legacy: top
                .join("systemd")
                .exists()
                .then(|| top.join("systemd").join(&name)),
            limiting: ["memory", "pids", "devices"]
                .map(|hierarchy| top.join(hierarchy).join(&name))
                .into(),
            name,
        }
    }

    pub fn child(&self, name: &str) -> Self {
        Self {
            name: format!("{}/{name}", self.name),
            unified: self.unified.join(name),
            legacy: self.legacy.as_ref().map(|path| path.join(name)),
            limiting: self.limiting.clone(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn limit(&self, share: Share) -> Result<()> {
        let (memory, pids) = match self.limiting.as_slice() {
            [memory, pids, _] => (memory.join("memory.limit_in_bytes"), pids),
            _ => (self.unified.join("memory.max"), &self.unified),
        };
        write(&memory, share.memory.to_string())?;
        write(&pids.join("pids.max"), share.tasks.to_string())
    }

    pub fn create(&self) -> Result<()> {
        for path in self.paths().chain(&self.limiting) {
            fs::create_dir_all(path)
                .with_context(|| format!("creating the cgroup {}", path.display()))?;
        }
        ensure!(
            self.unified.join("cgroup.kill").exists(),
            "the lab needs cgroup v2 and Linux 5.14 or later"
        );
        Ok(())
    }

    pub fn is_populated(&self) -> bool {
        fs::read_to_string(self.unified.join("cgroup.events"))
            .is_ok_and(|events| events.contains("populated 1"))
    }

    /// The processes in this cgroup itself; none if it does not exist.
    pub fn pids(&self) -> Vec<u32> {
        let text = fs::read_to_string(self.unified.join("cgroup.procs")).unwrap_or_default();
        text.lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// Signals a process in this cgroup itself, and never a later one that has its number.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self
            .pids()
            .pop()
            .with_context(|| format!("nothing runs in {}", self.name))?;
        let process = pidfd_open(
            Pid::from_raw(pid.cast_signed()).context("it has no number")?,
            PidfdFlags::empty(),
        )?;
        ensure!(
            self.pids().contains(&pid),
            "the process in {} has ended",
            self.name
        );
        Ok(pidfd_send_signal(process, signal)?)
    }

    /// Calls `work` while every process in this cgroup stands still.
    pub fn while_frozen<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let switch = self.unified.join("cgroup.freeze");
        write(&switch, "1")?;
        let frozen = wait_for("the processes to stand still", KILL_TIMEOUT, || {
            let events = fs::read_to_string(self.unified.join("cgroup.events"))?;
            ensure!(events.contains("frozen 1"), "some still run");
            Ok(())
        });
        let result = frozen.and_then(|()| work());
        write(&switch, "0")?;
        result
    }

    /// A command whose arguments are a program to run in this cgroup. None of the caller's environment is passed
    /// on, so that its proxies and kubeconfig cannot reach into the lab.
    pub fn command(&self) -> Command {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", JOIN, "lab"])
            .args(self.paths())
            .args(&self.limiting)
            .arg("--");
        command.env_clear().env("PATH", SYSTEM_PATH);
        command
    }

    /// Kills every process in and below this cgroup at once, and removes it.
    pub fn destroy(&self) -> Result<()> {
        wait_for(
            &format!("the processes in {} to end", self.unified.display()),
            KILL_TIMEOUT,
            || {
                if self.is_populated() {
                    fs::write(self.unified.join("cgroup.kill"), "1")?;
                }
                self.paths().try_for_each(|path| remove(path))
            },
        )
    }

    /// For a whole lab: [`Cgroup::destroy`], its limits too, and a wait for the machine's init to collect the dead,
    /// which `ps` lists until then.
    pub fn destroy_and_await_reaping(&self) -> Result<()> {
        let pids = self.pids_below();
        self.destroy()?;
        wait_for("the limits to be free", KILL_TIMEOUT, || {
            self.limiting.iter().try_for_each(|path| remove(path))
        })?;
        // An init that never collects them, as in some containers, is no failure of the lab.
        let _ = wait_for("init", REAP_TIMEOUT, || {
            let mut states = pids
                .iter()
                .filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/status")).ok());
            ensure!(
                !states.any(|status| status.contains("\nPPid:\t1\n")),
                "a dead process is still listed"
            );
            Ok(())
        });
        Ok(())
    }

    fn pids_below(&self) -> Vec<u32> {
        let children = list(&self.unified)
            .unwrap_or_default()
            .into_iter()
            .map(|name| self.child(&name));
        let below = children
            .filter(|child| child.unified.is_dir())
            .flat_map(|child| child.pids_below());
        below.chain(self.pids()).collect()
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.unified].into_iter().chain(&self.legacy)
    }
}

fn remove(cgroup: &Path) -> Result<()> {
    if !cgroup.exists() {
        return Ok(());
    }
    for entry in fs::read_dir(cgroup)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove(&entry.path())?;
        }
    }
    fs::remove_dir(cgroup).with_context(|| format!("removing {}", cgroup.display()))
}
