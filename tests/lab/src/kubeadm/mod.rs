//! A cluster that the real kubeadm makes on the hosts: etcd and the API server are static pods, behind an address that
//! keepalived moves, and the coordinator is a pod from the chart.

mod chart;
mod hosts;
mod images;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::files::{copy, read, write};
use crate::kubectl::{holds, items};
use crate::network::CONTROL_ADDRESS;
use crate::process::{Run, START_TIMEOUT, wait_for};
use crate::{Host, Kubernetes, Lab};

/// The address of the API server, which one control-plane host has at a time.
pub const SHARED_ADDRESS: &str = "10.77.0.2";
/// Where each member of etcd serves `/readyz` and `/metrics`, over plain HTTP.
pub const ETCD_HEALTH_PORT: u16 = 2381;

/// The lab's file with the number of control-plane hosts.
const CONTROL_PLANE: &str = "control-plane";
/// Nothing outside the lab's network can use it.
const TOKEN: &str = "lablab.0123456789abcdef";
/// Each control-plane node has a static pod of each.
const COMPONENTS: [&str; 4] = [
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];
/// Where a host has kubeadm's patches of those pods.
const PATCHES: &str = "/usr/lib/lab/kubeadm-patches";
/// What all control-plane nodes have in common, in `/etc/kubernetes/pki`.
const SHARED_KEYS: [&str; 8] = [
    "ca.crt",
    "ca.key",
    "sa.pub",
    "sa.key",
    "front-proxy-ca.crt",
    "front-proxy-ca.key",
    "etcd/ca.crt",
    "etcd/ca.key",
];

impl Lab {
    /// Whether the lab was started with [`crate::Options::kubeadm`].
    pub fn is_kubeadm(&self) -> bool {
        self.path(CONTROL_PLANE).exists()
    }

    /// The hosts that run etcd and the API server. Only a kubeadm lab has any.
    pub fn control_plane_hosts(&self) -> Result<Vec<Host>> {
        let mut hosts = self.hosts()?;
        hosts.retain(Host::is_control_plane);
        Ok(hosts)
    }

    pub(crate) fn api_address(&self) -> &'static str {
        if self.is_kubeadm() {
            SHARED_ADDRESS
        } else {
            CONTROL_ADDRESS
        }
    }

    pub(crate) fn set_control_plane_hosts(&self, count: usize) -> Result<()> {
        write(&self.path(CONTROL_PLANE), count.to_string())
    }

    /// Makes a cluster of the hosts, which run already. Members join etcd one at a time.
    pub(crate) fn run_kubeadm(&self, version: Kubernetes) -> Result<()> {
        let hosts = self.hosts()?;
        let (first, others) = hosts.split_first().context("the lab has no host")?;
        self.push_control_plane(version)?;
        hosts.iter().try_for_each(Host::wait_for_runtime)?;
        first.init(version)?;
        others.iter().try_for_each(|host| host.join(first))?;
        if hosts.iter().all(Host::is_control_plane) {
            let taint = "node-role.kubernetes.io/control-plane-";
            self.kubectl(&["taint", "nodes", "--all", taint])?;
        }
        Ok(())
    }

    /// Waits until each control-plane host has its four static pods, and all are Ready.
    pub fn wait_for_static_pods(&self) -> Result<()> {
        let wanted = self.control_plane_hosts()?.len() * COMPONENTS.len();
        wait_for("the control plane's pods", START_TIMEOUT, || {
            let pods = self.kubectl_json(&[
                "get",
                "pods",
                "--namespace=kube-system",
                "--selector=tier=control-plane",
            ])?;
            let ready = items(&pods["items"])
                .filter(|pod| holds(pod, "Ready"))
                .count();
            ensure!(ready == wanted, "{ready} of {wanted} are Ready");
            Ok(())
        })
    }

    /// Puts the kubeadm of another version on every host, as `path` below `/var`.
    pub fn hand_out_kubeadm(&self, version: Kubernetes, path: &str) -> Result<()> {
        let below_var = Path::new(path)
            .strip_prefix("/var")
            .with_context(|| format!("{path} is not below /var"))?;
        let program = version.directory().join("kubeadm");
        self.hosts()?
            .iter()
            .try_for_each(|host| copy(&program, &host.var().join(below_var)))
    }
}

impl Host {
    pub fn is_control_plane(&self) -> bool {
        let count = read(&self.lab.path(CONTROL_PLANE)).unwrap_or_default();
        self.number <= count.parse().unwrap_or(0)
    }

    fn wait_for_runtime(&self) -> Result<()> {
        let check = ["test", "-e", "/var/lib/containerd/lab-pod-image"];
        self.supervisor().wait_until(|| self.exec(&check).map(drop))
    }

    /// kubeadm finds the lab's authority and keeps it, so the lab's own kubeconfigs work.
    fn init(&self, version: Kubernetes) -> Result<()> {
        self.write_key("ca.crt", &self.lab.authority()?)?;
        self.write_key("ca.key", &self.lab.authority_key()?)?;
        let kubelet = [
            include_str!("../../files/kubelet.yaml"),
            include_str!("../../files/container/kubelet.yaml"),
            // kubeadm would drop an empty list.
            "enforceNodeAllocatable: [none]\n",
        ];
        let configuration = format!(
            include_str!("../../files/kubeadm/init.yaml"),
            patches = PATCHES,
            token = TOKEN,
            address = self.address(),
            release = version.installed_release()?,
            shared_address = SHARED_ADDRESS,
            repository = images::repository(),
            etcd = images::etcd_tag()?,
            etcd_health_port = ETCD_HEALTH_PORT,
            kubelet = kubelet.concat(),
        );
        self.kubeadm("init", &configuration)
    }

    fn join(&self, first: &Host) -> Result<()> {
        let mut configuration = format!(
            include_str!("../../files/kubeadm/join.yaml"),
            patches = PATCHES,
            token = TOKEN
        );
        if self.is_control_plane() {
            for name in SHARED_KEYS {
                let key = first.exec(&["cat", &format!("/etc/kubernetes/pki/{name}")])?;
                self.write_key(name, &key)?;
            }
            configuration += &format!(
                "controlPlane:\n  localAPIEndpoint:\n    advertiseAddress: {}\n",
                self.address()
            );
        }
        let discovery = self.lab.kubectl(&[
            "get",
            "configmap/cluster-info",
            "--namespace=kube-public",
            "--output=jsonpath={.data.kubeconfig}",
        ])?;
        self.write("/run/discovery.conf", &discovery)?;
        self.kubeadm("join", &configuration)
    }

    fn write_key(&self, name: &str, content: &str) -> Result<()> {
        self.write(&format!("/etc/kubernetes/pki/{name}"), content)
    }

    fn kubeadm(&self, verb: &str, configuration: &str) -> Result<()> {
        self.write("/run/kubeadm.yaml", configuration)?;
        let output = self
            .command()?
            .args(["kubeadm", verb, "--config=/run/kubeadm.yaml"])
            .run()
            .with_context(|| format!("on {}", self.name()))?;
        let log = format!("logs/{}-kubeadm.log", self.name());
        write(&self.lab.path(log), output)
    }
}
