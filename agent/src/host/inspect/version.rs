//! Asking a program in some deployment for its version.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use rollout_cycle::host::Minor;

pub const DEADLINE: Duration = Duration::from_secs(15);
pub const PROGRAM_DIRECTORIES: [&str; 4] =
    ["/usr/bin", "/usr/local/bin", "/usr/sbin", "/opt/rke2/bin"];
const MOST_OUTPUT: u64 = 1 << 16;
/// For a list of packages, or a manifest.
const MOST_OF_A_LIST: u64 = 8 << 20;
const EXIT_POLL: Duration = Duration::from_millis(5);
const MOST_LINKS: usize = 8;

/// As a child of the agent, the program is in its sandbox.
pub fn minor_from(program: &Path, argument: &str) -> Option<Minor> {
    minor_of(&output(Command::new(program).arg(argument), DEADLINE)?)
}

pub fn in_tree(tree: &Path, path: &Path) -> PathBuf {
    tree.join(path.strip_prefix("/").unwrap_or(path))
}

pub fn program_in(tree: &Path, name: &str) -> Option<PathBuf> {
    let mut directories = PROGRAM_DIRECTORIES.iter().map(Path::new);
    directories.find_map(|directory| find_in(tree, &directory.join(name)))
}

/// ostree's deployments share a file that they both have.
pub fn is_same_file(left: &Path, right: &Path) -> bool {
    let inode = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    inode(left) == inode(right)
}

/// A link must not lead out of `tree`, or the booted image would answer for it.
pub fn find_in(tree: &Path, place: &Path) -> Option<PathBuf> {
    let mut path = in_tree(tree, place);
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else {
            break;
        };
        path = if target.is_absolute() {
            in_tree(tree, &target)
        } else {
            path.parent()?.join(target)
        };
    }
    let found = path.canonicalize().ok()?;
    let own = [tree.to_owned(), tree.join("usr")].map(|directory| directory.canonicalize());
    if own
        .iter()
        .flatten()
        .any(|directory| found.starts_with(directory))
    {
        Some(found)
    } else {
        None
    }
}

/// The first version in the first line, as in `k3s version v1.32.3+k3s1 (079ffa8d)`.
fn minor_of(output: &str) -> Option<Minor> {
    output
        .lines()
        .next()?
        .split_whitespace()
        .find_map(Minor::of)
}

/// What the program prints, if it ends within `deadline`.
pub fn output(command: &mut Command, deadline: Duration) -> Option<String> {
    let (child, text) = start(command, deadline, MOST_OUTPUT)?;
    end(child);
    text
}

/// The same for a list, of which a part is worse than nothing. So the program has to succeed.
pub fn whole_output(command: &mut Command) -> Option<String> {
    let ends_at = Instant::now() + DEADLINE;
    let (mut child, text) = start(command, DEADLINE, MOST_OF_A_LIST)?;
    while matches!(child.try_wait(), Ok(None)) && Instant::now() < ends_at {
        thread::sleep(EXIT_POLL);
    }
    let has_succeeded = matches!(child.try_wait(), Ok(Some(status)) if status.success());
    end(child);
    text.filter(|_| has_succeeded)
}

fn end(mut child: Child) {
    let _ = child.kill();
    let _ = child.wait();
}

/// Returns once the program has closed its output, or after `deadline`.
fn start(command: &mut Command, deadline: Duration, most: u64) -> Option<(Child, Option<String>)> {
    command
        .env_clear()
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let stdout = child.stdout.take()?;
    let (sender, receiver) = mpsc::channel();
    let reader = thread::Builder::new().spawn(move || {
        let mut text = String::new();
        if stdout.take(most).read_to_string(&mut text).is_ok() {
            let _ = sender.send(text);
        }
    });
    let text = reader
        .ok()
        .and_then(|_| receiver.recv_timeout(deadline).ok());
    Some((child, text))
}

#[cfg(test)]
pub mod tests {
    use tempfile::TempDir;

    use super::*;

    /// A tree after `script`, in which `program FILE MINOR` writes a program that tells its version.
    pub fn tree(script: &str) -> TempDir {
        let root = tempfile::tempdir().unwrap();
        let function = r#"program() { mkdir -p "${1%/*}"; printf '#!/bin/sh\necho k3s version v1.%s.1+k3s1\n' $2 >$1; chmod +x $1; }"#;
        let script = format!("{function}\nmkdir -p usr/bin\n{script}");
        assert!(
            Command::new("sh")
                .args(["-ec", &script])
                .current_dir(&root)
                .status()
                .unwrap()
                .success()
        );
        root
    }

    #[test]
    fn each_program_s_own_words_give_its_minor() {
        for (output, minor) in [
            (
                "k3s version v1.32.3+k3s1 (079ffa8d)\ngo version go1.23.6\n",
                Some(Minor(1, 32)),
            ),
            (
                "rke2 version v1.34.3+rke2r3 (7598946e)\ngo version go1.24.11 X:boringcrypto\n",
                Some(Minor(1, 34)),
            ),
            ("Kubernetes v1.34.3\n", Some(Minor(1, 34))),
            ("v1.33.4+k0s.0\n", Some(Minor(1, 33))),
            (
                "MicroShift Version: 4.18.11\nBase OCP Version: 4.18.11\n",
                Some(Minor(4, 18)),
            ),
            ("MicroShift Version: 5.0.0~rc.1\n", Some(Minor(5, 0))),
            ("k3s version dev (HEAD)\ngo version 1.23.6\n", None),
            ("", None),
        ] {
            assert_eq!(minor_of(output), minor, "{output}");
        }
        assert!(Minor(1, 9) < Minor(1, 10) && Minor(4, 22) < Minor(5, 0));
    }

    #[test]
    fn a_program_that_hangs_or_never_stops_printing_gives_no_version() {
        assert_eq!(
            output(
                Command::new("/bin/sleep").arg("1000"),
                Duration::from_millis(10)
            ),
            None
        );
        assert_eq!(
            minor_of(&output(&mut Command::new("/usr/bin/yes"), DEADLINE).unwrap()),
            None
        );
    }
}
