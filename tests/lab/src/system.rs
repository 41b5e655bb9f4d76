//! The layer between Debian and the OS image that makes a host a Kubernetes node. All hosts share it.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::files::{copy, write, write_tree};
use crate::oci::{self, Layout, architecture};
use crate::process::Run;
use crate::setup::{host_tree, kubernetes};
use crate::{Entry, Lab};

/// The one image that pods can use. It holds busybox, and by default sleeps until it is told to stop.
pub const POD_IMAGE: &str = "lab.invalid/pause:1";

const UNITS: [(&str, &str); 5] = [
    ("kubelet.service", include_str!("../files/kubelet.service")),
    ("lab-kernel.service", include_str!("../files/lab-kernel.service")),
    ("lab-mounts.service", include_str!("../files/lab-mounts.service")),
    ("lab-network.service", include_str!("../files/lab-network.service")),
    ("lab-pod-image.service", include_str!("../files/lab-pod-image.service")),
];

const FILES: [(&str, &str); 4] = [
    ("etc/containerd/config.toml", include_str!("../files/containerd.toml")),
    ("usr/lib/systemd/system/containerd.service.d/lab.conf", include_str!("../files/containerd.conf")),
    ("usr/lib/systemd/system.conf.d/lab.conf", "[Manager]\nDefaultTimeoutStopSec=10s\nStatusUnitFormat=name\n"),
    ("usr/lib/systemd/journald.conf.d/lab.conf", "[Journal]\nStorage=persistent\nSystemMaxUse=64M\nReadKMsg=no\n"),
];

/// Units that would act on the machine's kernel, and Debian's housekeeping.
const MASKED: [&str; 11] = [
    "systemd-modules-load.service",
    "modprobe@.service",
    "systemd-sysctl.service",
    "systemd-binfmt.service",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "console-getty.service",
    "fstrim.timer",
    "apt-daily.timer",
    "apt-daily-upgrade.timer",
    "dpkg-db-backup.timer",
];

impl Lab {
    pub(crate) fn create_system_layer(&self) -> Result<()> {
        let root = self.path("system");
        let mut entries = Vec::from(FILES.map(|(path, text)| Entry::file(path, text)));
        entries.extend(MASKED.map(Entry::mask));
        for (name, text) in UNITS {
            let units = Path::new("/usr/lib/systemd/system");
            entries.push(Entry::file(units.join(name), text));
            entries
                .push(Entry::symlink(format!("etc/systemd/system/multi-user.target.wants/{name}"), units.join(name)));
        }
        // Debian's tree has the resolver of the machine that built it, which no host can reach.
        entries.push(Entry::file("etc/resolv.conf", ""));
        write_tree(&root, &entries)?;
        copy(&kubernetes().join("kubelet"), &root.join("usr/bin/kubelet"))?;
        self.write_pod_image(&root.join("usr/lib/lab/pod-image.tar"))
    }

    fn write_pod_image(&self, archive: &Path) -> Result<()> {
        let scratch = Layout::new(&self.directory)?;
        let busybox = host_tree().join("usr/bin/busybox");
        let applets = Command::new(&busybox).arg("--list").run()?;
        let links = applets.lines().filter(|name| *name != "busybox");
        let tree = scratch.path().join("tree");
        write_tree(&tree, &links.map(|name| Entry::symlink(format!("bin/{name}"), "busybox")).collect::<Vec<_>>())?;
        copy(&busybox, &tree.join("bin/busybox"))?;

        let layout = Layout::new(&self.directory)?;
        let layers = [layout.layer(&tree)?];
        // Process 1 ignores a signal that it has no handler for, and every eviction would take the whole grace period.
        let runtime = json!({"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"]});
        let mut manifest = layout.manifest(&layout.config(architecture(), &runtime, &layers)?, &layers)?;
        manifest["annotations"] = json!({"io.containerd.image.name": POD_IMAGE});
        write(&layout.path().join("index.json"), oci::index(&[manifest]).to_string())?;
        write(&layout.path().join("oci-layout"), json!({"imageLayoutVersion": "1.0.0"}).to_string())?;
        write(archive, "")?;
        oci::archive(layout.path(), archive)
    }
}
