//! A Kubernetes cluster of rebootable hosts on one machine. `docs/contributing/lab.md` is the manual.
//!
//! ```no_run
//! use lab::{Entry, Lab, Options};
//!
//! let lab = Lab::named("example")?.start(&Options::nodes(1))?;
//! let image = lab.image("v2", &[Entry::file("/usr/share/greeting", "hello")])?;
//! let host = lab.host("node-1")?;
//! host.exec(&["bootc", "switch", &image])?;
//! host.reboot()?;
//! assert_eq!(host.exec(&["cat", "/usr/share/greeting"])?, "hello");
//! # anyhow::Ok(())
//! ```

mod binaries;
mod cgroup;
mod control_plane;
mod coordinator;
mod files;
mod guard;
mod host;
mod image;
mod kubeadm;
mod kubectl;
mod lifecycle;
mod limits;
mod network;
mod oci;
mod pki;
mod pod_network;
mod process;
mod product;
mod prometheus;
mod registry;
mod service;
mod setup;
mod system;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

pub use binaries::{bench_command, checkout};
pub use coordinator::Coordinator;
pub use fake_bootc::Backend;
pub use files::Entry;
pub use guard::Guard;
pub use host::{BootDisk, CutDisk, Host, Kind, Machine, Model, Systemd};
pub use kubeadm::{ETCD_HEALTH_PORT, SHARED_ADDRESS};
pub use lifecycle::Options;
pub use limits::room;
pub use process::{Background, Run, wait_for};
pub use prometheus::PROMETHEUS;
pub use registry::{PASSWORD_REPOSITORY, REPOSITORY, SPARE_REGISTRY, TLS_REPOSITORY};
pub use setup::{Kubernetes, setup, setup_kubeadm, setup_virtual};
pub use system::POD_IMAGE;

const STATE: &str = "/var/lib/bootc-rollout-lab";

/// A handle on a lab, running or not. All state is outside the process, so any number of handles can share a lab.
#[derive(Clone, Debug)]
pub struct Lab {
    name: String,
    directory: PathBuf,
}

impl Lab {
    /// Labs with different names share nothing but the download cache.
    pub fn named(name: &str) -> Result<Self> {
        ensure!(
            is_name(name),
            "{name:?} cannot name a lab: use 1 to 63 letters, digits, '-' and '_'"
        );
        Ok(Self {
            name: name.into(),
            directory: Path::new(STATE).join(name),
        })
    }

    /// The lab that `BOOTC_ROLLOUT_LAB` names, or `default`.
    pub fn from_env() -> Result<Self> {
        Self::named(&variable("BOOTC_ROLLOUT_LAB").unwrap_or("default".into()))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A path in the lab's state, which lasts until [`Lab::down`].
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.directory.join(relative)
    }
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether `name` is safe in a path, a mount option and a certificate's subject.
fn is_name(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && !name.starts_with('-')
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_lead_out_of_the_state_directory() {
        for name in ["", ".", "..", "a/b", "a,b", "a b", "-a", &"a".repeat(64)] {
            assert!(Lab::named(name).is_err(), "{name}");
        }
        assert_eq!(
            Lab::named("e2e_halt-1").unwrap().path("bin"),
            Path::new(STATE).join("e2e_halt-1/bin")
        );
    }
}
