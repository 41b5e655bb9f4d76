//! Every process of a lab lives below one cgroup, which is how the lab finds and ends them, even after a crash.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::Lab;
use crate::files::list;
use crate::process::{SYSTEM_PATH, wait_for};

/// Moves the shell into each cgroup named before `--`, then becomes the program named after it.
const JOIN: &str = r#"until [ "$1" = -- ]; do echo $$ >"$1/cgroup.procs" || exit 125; shift; done; shift; exec "$@""#;

/// Killed processes still have to take their mounts and namespaces apart.
const KILL_TIMEOUT: Duration = Duration::from_secs(60);

/// Some small inits look for dead children only every two seconds.
const REAP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(crate) struct Cgroup {
    unified: PathBuf,
    /// The twin in the `name=systemd` hierarchy, which nspawn also uses on a machine with the hybrid layout.
    legacy: Option<PathBuf>,
}

impl Lab {
    pub(crate) fn cgroup(&self) -> Cgroup {
        let top = Path::new("/sys/fs/cgroup");
        let root = if top.join("cgroup.controllers").exists() {
            Cgroup { unified: top.into(), legacy: None }
        } else {
            Cgroup { unified: top.join("unified"), legacy: Some(top.join("systemd")).filter(|path| path.exists()) }
        };
        root.child(&format!("bootc-rollout-lab.{}", self.name))
    }
}

impl Cgroup {
    pub fn child(&self, name: &str) -> Self {
        Self { unified: self.unified.join(name), legacy: self.legacy.as_ref().map(|path| path.join(name)) }
    }

    pub fn create(&self) -> Result<()> {
        for path in self.paths() {
            fs::create_dir_all(path).with_context(|| format!("creating the cgroup {}", path.display()))?;
        }
        ensure!(self.unified.join("cgroup.kill").exists(), "the lab needs cgroup v2 and Linux 5.14 or later");
        Ok(())
    }

    pub fn is_populated(&self) -> bool {
        fs::read_to_string(self.unified.join("cgroup.events")).is_ok_and(|events| events.contains("populated 1"))
    }

    /// The processes in this cgroup itself; none if it does not exist.
    pub fn pids(&self) -> Vec<u32> {
        let text = fs::read_to_string(self.unified.join("cgroup.procs")).unwrap_or_default();
        text.lines().filter_map(|line| line.parse().ok()).collect()
    }

    /// A command whose arguments are a program to run in this cgroup. None of the caller's environment is passed
    /// on, so that its proxies and kubeconfig cannot reach into the lab.
    pub fn command(&self) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", JOIN, "lab"]).args(self.paths()).arg("--");
        command.env_clear().env("PATH", SYSTEM_PATH);
        command
    }

    /// Kills every process in and below this cgroup at once, and removes it.
    pub fn destroy(&self) -> Result<()> {
        wait_for(&format!("the processes in {} to end", self.unified.display()), KILL_TIMEOUT, || {
            if self.is_populated() {
                fs::write(self.unified.join("cgroup.kill"), "1")?;
            }
            self.paths().try_for_each(|path| remove(path))
        })
    }

    /// [`Cgroup::destroy`], and a wait for the machine's init to collect the dead, which `ps` lists until then.
    pub fn destroy_and_await_reaping(&self) -> Result<()> {
        let pids = self.pids_below();
        self.destroy()?;
        // An init that never collects them, as in some containers, is no failure of the lab.
        let _ = wait_for("init", REAP_TIMEOUT, || {
            let mut states = pids.iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/status")).ok());
            ensure!(!states.any(|status| status.contains("\nPPid:\t1\n")), "a dead process is still listed");
            Ok(())
        });
        Ok(())
    }

    fn pids_below(&self) -> Vec<u32> {
        let children = list(&self.unified).unwrap_or_default().into_iter().map(|name| self.child(&name));
        let below = children.filter(|child| child.unified.is_dir()).flat_map(|child| child.pids_below());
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
