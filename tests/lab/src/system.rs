//! The layer between Debian and the OS image that makes a host a Kubernetes node. All hosts share it.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use crate::files::{copy, write, write_tree};
use crate::oci::{self, Layout, architecture};
use crate::process::Run;
use crate::registry::{REPOSITORY, check_tag};
use crate::setup::{add_policy, host_tree};
use crate::{Entry, Kind, Lab, Machine, Systemd};

/// The one image that pods can use. It holds busybox, and by default sleeps until it is told to stop.
pub const POD_IMAGE: &str = "lab.invalid/pause:1";

/// A unit's name, the target that wants it, and its text.
type Unit = (&'static str, &'static str, &'static str);

const UNITS: [Unit; 3] = [
    (
        "kubelet.service",
        "multi-user",
        include_str!("../files/kubelet.service"),
    ),
    (
        "lab-network.service",
        "multi-user",
        include_str!("../files/lab-network.service"),
    ),
    (
        "lab-pod-image.service",
        "multi-user",
        include_str!("../files/lab-pod-image.service"),
    ),
];
const CONTAINER_UNITS: [Unit; 2] = [
    (
        "lab-kernel.service",
        "multi-user",
        include_str!("../files/container/lab-kernel.service"),
    ),
    (
        "lab-mounts.service",
        "multi-user",
        include_str!("../files/container/lab-mounts.service"),
    ),
];
const VIRTUAL_UNITS: [Unit; 3] = [
    (
        "lab-identity.service",
        "sysinit",
        include_str!("../files/virtual/lab-identity.service"),
    ),
    (
        "lab-announce.service",
        "sysinit",
        include_str!("../files/virtual/lab-announce.service"),
    ),
    (
        "lab-shell.service",
        "sysinit",
        include_str!("../files/virtual/lab-shell.service"),
    ),
];

const CONTAINER_FILES: [(&str, &str); 6] = [
    (
        "usr/lib/systemd/system/bootc-rollout.service.d/lab.conf",
        include_str!("../files/container/agent.conf"),
    ),
    (
        "etc/containerd/config.toml",
        include_str!("../files/container/containerd.toml"),
    ),
    (
        "usr/lib/systemd/system/containerd.service.d/lab.conf",
        include_str!("../files/container/containerd.conf"),
    ),
    (
        "usr/lib/systemd/system/kubelet.service.d/lab.conf",
        "[Unit]\nRequires=lab-kernel.service\n",
    ),
    (
        "usr/lib/systemd/system.conf.d/lab.conf",
        "[Manager]\nDefaultTimeoutStopSec=10s\nStatusUnitFormat=name\n",
    ),
    (
        "usr/lib/systemd/journald.conf.d/lab.conf",
        "[Journal]\nStorage=persistent\nSystemMaxUse=64M\nReadKMsg=no\n",
    ),
];
const VIRTUAL_FILES: [(&str, &str); 3] = [
    (
        "usr/lib/systemd/system/lab-network.service.d/lab.conf",
        include_str!("../files/virtual/network.conf"),
    ),
    (
        "etc/containerd/config.toml",
        include_str!("../files/virtual/containerd.toml"),
    ),
    (
        "usr/lib/systemd/journald.conf.d/lab.conf",
        "[Journal]\nStorage=persistent\nSystemMaxUse=64M\n",
    ),
];

/// Debian's housekeeping.
const MASKED: [&str; 4] = [
    "fstrim.timer",
    "apt-daily.timer",
    "apt-daily-upgrade.timer",
    "dpkg-db-backup.timer",
];
/// Units that would act on the machine's kernel.
const CONTAINER_MASKED: [&str; 7] = [
    "systemd-modules-load.service",
    "modprobe@.service",
    "systemd-sysctl.service",
    "systemd-binfmt.service",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "console-getty.service",
];
/// Units that only cost time under emulation.
const VIRTUAL_MASKED: [&str; 22] = [
    "dev-hugepages.mount",
    "dev-mqueue.mount",
    "getty.target",
    "modprobe@.service",
    "netavark-dhcp-proxy.service",
    "netavark-dhcp-proxy.socket",
    "netavark-firewalld-reload.service",
    "podman.service",
    "podman-auto-update.service",
    "podman-auto-update.timer",
    "podman-clean-transient.service",
    "proc-sys-fs-binfmt_misc.automount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "systemd-binfmt.service",
    "systemd-hwdb-update.service",
    "systemd-journal-catalog-update.service",
    "xfs_scrub_all.timer",
    "ldconfig.service",
    "e2scrub_reap.service",
    "e2scrub_all.timer",
    "podman-restart.service",
];

impl Lab {
    pub(crate) fn create_system_layer(&self) -> Result<()> {
        let root = self.path("system");
        let (units, files, masked): (&[Unit], &[_], &[_]) = match self.kind() {
            Kind::Container => (&CONTAINER_UNITS, &CONTAINER_FILES, &CONTAINER_MASKED),
            Kind::Virtual { .. } => (&VIRTUAL_UNITS, &VIRTUAL_FILES, &VIRTUAL_MASKED),
        };
        let mut entries = Vec::from_iter(files.iter().map(|(path, text)| Entry::file(path, *text)));
        entries.extend(MASKED.iter().chain(masked).map(|unit| Entry::mask(unit)));
        for (name, target, text) in UNITS.iter().chain(units).copied() {
            let path = Path::new("/usr/lib/systemd/system").join(name);
            entries.push(Entry::file(&path, text));
            entries.push(Entry::symlink(
                format!("etc/systemd/system/{target}.target.wants/{name}"),
                path,
            ));
        }
        // Debian's tree has the resolver of the machine that built it, which no host can reach.
        entries.push(Entry::file("etc/resolv.conf", ""));
        write_tree(&root, &entries)?;
        if matches!(
            self.kind(),
            Kind::Virtual {
                machine: Machine::Selinux,
                ..
            }
        ) {
            add_policy(&root)?;
        }
        if self.is_kubeadm() {
            self.add_kubeadm_to_system_layer(&root)?;
        }
        copy(
            &self.kubernetes().join("kubelet"),
            &root.join("usr/bin/kubelet"),
        )?;
        self.write_pod_image(&root.join("usr/lib/lab/pod-image.tar"))
    }

    /// Pushes the pods' image as `tag`, and returns its reference. A host can pull it after [`crate::Host::connect_pods`].
    pub fn push_pod_image(&self, tag: &str) -> Result<String> {
        check_tag(tag)?;
        let layout = Layout::new(&self.directory)?;
        let [layer, config, manifest] = self.pod_image(&layout)?;
        self.push_blob(&layout, &layer)?;
        self.push_blob(&layout, &config)?;
        self.push_manifest(&layout, &manifest, tag)?;
        Ok(format!("{REPOSITORY}:{tag}"))
    }

    /// Adds the image's layer, configuration and manifest to `layout`.
    fn pod_image(&self, layout: &Layout) -> Result<[Value; 3]> {
        let scratch = Layout::new(&self.directory)?;
        let busybox = host_tree(Systemd::V257).join("usr/bin/busybox");
        let applets = Command::new(&busybox).arg("--list").run()?;
        let links = applets.lines().filter(|name| *name != "busybox");
        let tree = scratch.path().join("tree");
        write_tree(
            &tree,
            &links
                .map(|name| Entry::symlink(format!("bin/{name}"), "busybox"))
                .collect::<Vec<_>>(),
        )?;
        copy(&busybox, &tree.join("bin/busybox"))?;

        let layers = [layout.layer(&tree)?];
        // Process 1 ignores a signal that it has no handler for, and every eviction would take the whole grace period.
        let runtime = json!({"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM INT; sleep 2147483647 & wait"]});
        let config = layout.config(architecture(), &runtime, &layers)?;
        let manifest = layout.manifest(&config, &layers)?;
        let [layer] = layers;
        Ok([layer, config, manifest])
    }

    fn write_pod_image(&self, archive: &Path) -> Result<()> {
        let layout = Layout::new(&self.directory)?;
        let [_, _, mut manifest] = self.pod_image(&layout)?;
        manifest["annotations"] = json!({"io.containerd.image.name": POD_IMAGE});
        write(
            &layout.path().join("index.json"),
            oci::index(&[manifest]).to_string(),
        )?;
        write(
            &layout.path().join("oci-layout"),
            json!({"imageLayoutVersion": "1.0.0"}).to_string(),
        )?;
        write(archive, "")?;
        oci::archive(layout.path(), archive)
    }
}
