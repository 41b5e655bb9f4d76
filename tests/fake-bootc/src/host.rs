//! The running host as a command sees it: its paths, its faults and its init system.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};

use crate::privileges;
use crate::state::Deployment;
use crate::sysroot::Sysroot;

/// Where a host has the layers below its image, as `0`, `1` and so on from the top. systemd leaves the mounts in
/// `/run/host` alone when it shuts down.
pub const BASE_LAYERS: &str = "/run/host/base-layers";
const IMAGE_FAULTS: &str = "usr/lib/fake-bootc/faults";
/// How soon a waiting command notices that its fault is gone.
const FAULT_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Fault {
    StatusFails,
    StatusHangs,
    FinalizeFails,
    SlowPull,
    SwitchHangs,
    DiskFull,
    BoundImageMissing,
    LockFails,
    SwitchHasDownloadOnly,
}

impl Fault {
    fn file_name(self) -> &'static str {
        match self {
            Self::StatusFails => "status-fails",
            Self::StatusHangs => "status-hangs",
            Self::FinalizeFails => "finalize-fails",
            Self::SlowPull => "slow-pull",
            Self::SwitchHangs => "switch-hangs",
            Self::DiskFull => "disk-full",
            Self::BoundImageMissing => "bound-image-missing",
            Self::LockFails => "lock-fails",
            Self::SwitchHasDownloadOnly => "switch-has-download-only",
        }
    }
}

pub struct Host {
    root: PathBuf,
    pub sysroot: Sysroot,
}

impl Host {
    /// Refuses a running system that is no lab host, since commands mount, write to `/sysroot` and reboot.
    pub fn at(root: &Path) -> Result<Self> {
        let root = root
            .canonicalize()
            .with_context(|| format!("finding the root {root:?}"))?;
        let host = Self {
            sysroot: Sysroot::new(root.join("sysroot")),
            root,
        };
        let is_ours = !host.is_real() || Path::new(BASE_LAYERS).exists();
        ensure!(
            is_ours,
            "this is a stand-in for bootc, and runs only on a container host of the lab"
        );
        Ok(host)
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    /// Any user may act on a root of their own.
    pub fn require_privileges(&self) -> Result<()> {
        if self.is_real() {
            privileges::require()
        } else {
            Ok(())
        }
    }

    /// Whether this is the running system, and not a directory that stands for one.
    pub fn is_real(&self) -> bool {
        self.root == Path::new("/")
    }

    /// A caller that may not write the log still gets its answer.
    pub fn log_call(&self, call: &str) {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.sysroot.join("calls.log"));
        let _ = log.and_then(|mut log| log.write_all(format!("{call}\n").as_bytes()));
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.fault_file(fault).is_some()
    }

    /// Whether the image of a deployment that has not booted carries the fault.
    pub fn image_has(&self, deployment: &Deployment, fault: Fault) -> bool {
        self.sysroot
            .directories(&deployment.id())
            .tree
            .join(IMAGE_FAULTS)
            .join(fault.file_name())
            .exists()
    }

    pub fn fail_on(&self, fault: Fault) -> Result<()> {
        ensure!(
            !self.has(fault),
            "Input/output error (fault {})",
            fault.file_name()
        );
        Ok(())
    }

    /// Waits until the fault is gone, or for as many seconds as its file says.
    pub fn wait_out(&self, fault: Fault) {
        let start = Instant::now();
        while let Some(file) = self.fault_file(fault) {
            let seconds = fs::read_to_string(file)
                .ok()
                .and_then(|text| text.trim().parse::<f64>().ok());
            if seconds.is_some_and(|seconds| start.elapsed().as_secs_f64() >= seconds) {
                return;
            }
            sleep(FAULT_POLL);
        }
    }

    /// Leaves the two traces by which other programs learn that the ostree backend has changed the next boot.
    pub fn announce(&self, next: &Deployment) -> Result<()> {
        fs::create_dir_all(self.path("run"))?;
        let text = format!("bootc: Reboot required for image: {}", next.image.digest);
        fs::write(self.path("run/reboot-required"), text)
            .context("Writing /run/reboot-required")?;
        let marker = self.sysroot.join("ostree/bootc");
        fs::create_dir_all(&marker)?;
        File::open(marker)?
            .set_modified(SystemTime::now())
            .context("Updating storage root mtime")
    }

    pub fn reboot(&self) -> Result<()> {
        let status = Command::new(self.path("usr/bin/systemctl"))
            .arg("reboot")
            .status();
        let status = status.context("Initiating reboot")?;
        ensure!(
            status.success(),
            "Initiating reboot: systemctl ended with {status}"
        );
        Ok(())
    }

    fn fault_file(&self, fault: Fault) -> Option<PathBuf> {
        let directories = [self.sysroot.join("faults"), self.path(IMAGE_FAULTS)];
        directories
            .into_iter()
            .map(|directory| directory.join(fault.file_name()))
            .find(|file| file.exists())
    }
}
