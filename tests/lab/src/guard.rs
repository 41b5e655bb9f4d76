//! A lab that lasts as long as a test.

use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::thread;

use anyhow::{Context, Result};

use crate::files::list;
use crate::process::{tail, tool};
use crate::{Lab, Options, binaries};

/// Takes its lab down when dropped, or when this process ends in any way. If the thread is panicking, it first prints
/// the ends of the logs.
#[derive(Debug)]
pub struct Guard {
    lab: Lab,
    sweeper: Child,
}

impl Lab {
    /// [`Lab::up`], with a guard. If that fails, the logs are printed and nothing is left running.
    pub fn start(self, options: &Options) -> Result<Guard> {
        let guard = Guard {
            sweeper: self.sweeper()?,
            lab: self,
        };
        guard
            .up(options)
            .inspect_err(|_| eprintln!("{}", guard.log_tails()))?;
        Ok(guard)
    }

    /// The last lines of every service's log and every host's journal, with more of the agents' and the coordinators'.
    pub fn log_tails(&self) -> String {
        let mut text = String::new();
        let mut add = |title: &str, log: Result<String>, lines| {
            let log = log.unwrap_or_else(|error| format!("{error:#}"));
            text += &format!("==> {}: {title}\n{}\n", self.name, tail(&log, lines));
        };
        for file in list(&self.path("logs")).unwrap_or_default() {
            let name = file.trim_end_matches(".log");
            add(
                name,
                Ok(self.service(name).log()),
                if name.starts_with("coordinator") {
                    40
                } else {
                    5
                },
            );
        }
        for host in self.hosts().unwrap_or_default() {
            add(&format!("{} journal", host.name()), host.journal(None), 15);
            add(
                &format!("{} agent", host.name()),
                host.journal(Some("bootc-rollout.service")),
                40,
            );
            for (pod, log) in host.pod_logs() {
                let lines = if pod.contains("coordinator") { 40 } else { 5 };
                add(&format!("{} pod {pod}", host.name()), Ok(log), lines);
            }
        }
        text
    }

    /// A process that runs `lab down` once the other end of its stdin is closed. Its own group keeps Ctrl-C from it.
    fn sweeper(&self) -> Result<Child> {
        let mut sweeper = tool("sh");
        sweeper
            .args(["-c", r#"read -r _; exec "$0" down"#])
            .arg(binaries::output()?.join("lab"));
        sweeper
            .env("BOOTC_ROLLOUT_LAB", &self.name)
            .process_group(0);
        sweeper
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("starting sh")
    }
}

impl Deref for Guard {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.log_tails());
        }
        if let Err(error) = self.down() {
            eprintln!("lab: taking {} down: {error:#}", self.name);
        }
        // Both calls fail only if it has ended already.
        let _ = self.sweeper.kill();
        let _ = self.sweeper.wait();
    }
}
