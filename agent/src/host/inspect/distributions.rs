//! The programs that have a kubelet inside, and on a server the control plane too.

use std::path::Path;

use super::below;

pub struct Distribution {
    pub program: &'static str,
    pub version_argument: &'static str,
    pub server_unit: &'static str,
    /// Only a server makes this. It shows one whose unit is stopped or has another name.
    pub server_data: &'static str,
    /// What each node whose kubelet it runs has on its disk. `None` if it has no workers.
    kubelet_data: Option<&'static str>,
}

pub const DISTRIBUTIONS: [Distribution; 4] = [
    Distribution {
        program: "k3s",
        version_argument: "--version",
        server_unit: "k3s.service",
        server_data: "/var/lib/rancher/k3s/server/tls",
        kubelet_data: Some("/var/lib/rancher/k3s/agent"),
    },
    Distribution {
        program: "rke2",
        version_argument: "--version",
        server_unit: "rke2-server.service",
        server_data: "/var/lib/rancher/rke2/server/tls",
        kubelet_data: Some("/var/lib/rancher/rke2/agent"),
    },
    Distribution {
        program: "k0s",
        version_argument: "version",
        server_unit: "k0scontroller.service",
        server_data: "/var/lib/k0s/pki/ca.key",
        kubelet_data: Some("/var/lib/k0s/kubelet.conf"),
    },
    // MicroShift's own minor moves with that of its Kubernetes.
    Distribution {
        program: "microshift",
        version_argument: "version",
        server_unit: "microshift.service",
        server_data: "/var/lib/microshift/etcd",
        kubelet_data: None,
    },
];

/// The program that is the kubelet of the system at `root`, and its argument for the version.
pub fn kubelet_on(root: &Path) -> (&'static str, &'static str) {
    let is_in_use = |distribution: &&Distribution| {
        distribution
            .kubelet_data
            .is_some_and(|data| below(root, data).exists())
    };
    match DISTRIBUTIONS.iter().find(is_in_use) {
        Some(distribution) => (distribution.program, distribution.version_argument),
        None => ("kubelet", "--version"),
    }
}
