//! A host in a temporary directory, booted into `v1`.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fake_bootc::{Backend, Boot, Sysroot};
use serde_json::Value;
use tempfile::TempDir;

use crate::images;
use crate::registry::Registry;

pub const STATUS: &str = "bootc status --json --format-version=1";

pub struct Host {
    root: TempDir,
    pub registry: Registry,
    pub digests: BTreeMap<&'static str, String>,
    pub boot: Boot,
}

impl Host {
    pub fn new(backend: Backend) -> Self {
        let (root, registry) = (TempDir::new().unwrap(), Registry::new());
        let digests = images::push_all(&registry);
        let sysroot = Sysroot::new(root.path().join("sysroot"));
        sysroot
            .install(&format!("{}/os:v1", registry.address), backend)
            .unwrap();
        Self {
            boot: sysroot.boot().unwrap(),
            root,
            registry,
            digests,
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    pub fn write(&self, relative: &str, text: &str) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn set_fault(&self, name: &str) {
        self.write(&format!("sysroot/faults/{name}"), "");
    }

    pub fn clear_fault(&self, name: &str) {
        fs::remove_file(self.path(&format!("sysroot/faults/{name}"))).unwrap();
    }

    /// The command that switches to an image by its digest.
    pub fn switch(&self, image: &str) -> String {
        format!(
            "bootc switch {}/os@{}",
            self.registry.address, self.digests[image]
        )
    }

    /// `line` is split at spaces, and its first word is the name under which the binary runs.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(env!("CARGO_BIN_EXE_fake-bootc"));
        command
            .arg0(words.next().unwrap())
            .args(words)
            .env("FAKE_BOOTC_ROOT", self.root.path())
            .env_remove("container");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn spawn(&self, line: &str) -> Child {
        self.command(line).spawn().unwrap()
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// Returns stdout.
    pub fn succeeds(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn fails(&self, line: &str, code: i32, message: &str) {
        let output = self.run(line);
        assert_eq!(output.status.code(), Some(code), "{line}: {output:?}");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(message),
            "{line}: {output:?}"
        );
    }

    /// The `status` half of bootc's status.
    pub fn status(&self) -> Value {
        serde_json::from_str::<Value>(&self.succeeds(STATUS)).unwrap()["status"].take()
    }

    /// The name of the image in `booted`, `staged` or `rollback`.
    pub fn image(&self, role: &str) -> Option<&'static str> {
        let status = self.status();
        self.digests
            .iter()
            .find(|(_, digest)| status[role]["image"]["imageDigest"] == **digest)
            .map(|(name, _)| *name)
    }

    pub fn reboot(&mut self) {
        self.succeeds("ostree admin finalize-staged");
        self.cut_power();
    }

    pub fn cut_power(&mut self) {
        if self.path("run").exists() {
            fs::remove_dir_all(self.path("run")).unwrap();
        }
        self.boot = Sysroot::new(self.path("sysroot")).boot().unwrap();
    }
}

/// Waits until `/proc/locks` shows the child holding a lock, or queued for one.
pub fn wait_for_lock(child: &mut Child, queued: bool) {
    let (pid, deadline) = (
        format!(" {} ", child.id()),
        Instant::now() + Duration::from_secs(30),
    );
    let matches = |line: &str| line.contains(&pid) && line.contains("->") == queued;
    while !fs::read_to_string("/proc/locks")
        .unwrap()
        .lines()
        .any(matches)
    {
        assert_eq!(
            child.try_wait().unwrap(),
            None,
            "it ended instead of waiting"
        );
        assert!(Instant::now() < deadline, "it never reached the lock");
        sleep(Duration::from_millis(5));
    }
}
