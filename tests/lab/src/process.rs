//! Running other programs, and waiting for what they do.

use std::io::{BufRead, BufReader, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

/// The search path of the lab's own programs, on this machine and on the hosts.
pub(crate) const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Enough for any start on a busy machine with two cores.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(180);

/// Ways to run a [`Command`]. A failure's error holds the command line and its stderr.
pub trait Run {
    /// Runs with no input and returns stdout.
    fn run(&mut self) -> Result<String>;

    /// Runs with `input` on stdin and returns stdout.
    fn run_with(&mut self, input: &str) -> Result<String>;

    /// Starts a program that keeps running, and collects its stdout.
    fn background(&mut self) -> Result<Background>;
}

impl Run for Command {
    fn run(&mut self) -> Result<String> {
        capture(self.stdin(Stdio::null()))
    }

    fn run_with(&mut self, input: &str) -> Result<String> {
        // A file, unlike a pipe, cannot fill up while the child waits for its output to be read.
        let mut file = tempfile::tempfile().context("making a file for stdin")?;
        file.write_all(input.as_bytes())?;
        file.rewind()?;
        capture(self.stdin(file))
    }

    fn background(&mut self) -> Result<Background> {
        let spawned = self
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn();
        let mut child = spawned.with_context(|| format!("starting `{}`", describe(self)))?;
        let stdout = child.stdout.take().context("the child has no stdout")?;
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let sink = Arc::clone(&lines);
        thread::spawn(move || {
            for line in BufReader::new(stdout).lines().map_while(Result::ok) {
                sink.lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .push(line);
            }
        });
        Ok(Background { child, lines })
    }
}

/// A running program, such as a watch. Dropping it kills the program.
#[derive(Debug)]
pub struct Background {
    child: Child,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Background {
    /// The lines printed so far.
    pub fn lines(&self) -> Vec<String> {
        self.lines
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// `None` while the program runs.
    pub fn status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // The whole group, because a program on a host is the child of a shell. Until the child is collected, no
        // other process or group can have its number.
        if let Ok(None) = self.child.try_wait() {
            // Both calls fail only if the program has just ended.
            let _ = killpg(
                Pid::from_raw(self.child.id().cast_signed()),
                Signal::SIGKILL,
            );
            let _ = self.child.wait();
        }
    }
}

/// Calls `check` until it succeeds. After `timeout`, the error names `what` and holds the last failure.
pub fn wait_for<T>(
    what: &str,
    timeout: Duration,
    mut check: impl FnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + timeout;
    let mut pause = Duration::from_millis(10);
    loop {
        match check() {
            Ok(value) => return Ok(value),
            Err(error) if Instant::now() >= deadline => {
                return Err(error.context(format!("waited {timeout:?} for {what}")));
            }
            Err(_) => thread::sleep(pause),
        }
        pause = (pause * 2).min(Duration::from_millis(400));
    }
}

/// A system tool, found even if the caller's `PATH` lacks the `sbin` directories.
pub(crate) fn tool(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", SYSTEM_PATH);
    command
}

/// The last `count` lines of `text`.
pub(crate) fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

fn capture(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .map_err(|error| anyhow!("starting `{}`: {error}", describe(command)))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    let said = if stderr.trim().is_empty() {
        &stdout
    } else {
        &stderr
    };
    ensure!(
        output.status.success(),
        "`{}` ended with {}: {}",
        describe(command),
        output.status,
        tail(said, 40)
    );
    Ok(stdout.into_owned())
}

/// The command line, without the wrappers that enter the lab's cgroups and namespaces.
fn describe(command: &Command) -> String {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    let mut words = words.as_slice();
    while matches!(
        words.first().map(AsRef::as_ref),
        Some("/bin/sh" | "/bin/bash" | "bwrap" | "nsenter" | "setpriv")
    ) && let Some(end) = words.iter().position(|word| word == "--")
    {
        words = &words[end + 1..];
    }
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_carries_the_command_and_its_stderr() {
        let error = Command::new("sh")
            .args(["-c", "cat >&2; exit 3"])
            .run_with("no luck\n")
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "`sh -c cat >&2; exit 3` ended with exit status: 3: no luck"
        );
    }

    #[test]
    fn wrappers_are_left_out_of_messages() {
        let mut command = Command::new("/bin/sh");
        command.args([
            "-c", "join", "--", "nsenter", "--net=x", "--", "kubectl", "exec", "p", "--", "ls",
        ]);
        assert_eq!(describe(&command), "kubectl exec p -- ls");
    }

    #[test]
    fn a_timeout_reports_the_last_failure() {
        let error =
            wait_for::<()>("dawn", Duration::ZERO, || Err(anyhow!("still dark"))).unwrap_err();
        assert_eq!(format!("{error:#}"), "waited 0ns for dawn: still dark");
    }
}
