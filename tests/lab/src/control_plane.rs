//! etcd, the API server, the controller manager and the scheduler.

use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;

use crate::files::{copy, remove_directory, write};
use crate::network::CONTROL_ADDRESS;
use crate::service::Service;
use crate::setup::daemon;
use crate::{Kind, Lab};

const ETCD_URL: &str = "http://127.0.0.1:2379";
/// A file, so that every later start of the API server has the same options.
const UNCACHED: &str = "uncached-watches";
const AUDIT_POLICY: &str = "audit-policy.yaml";
const AUDIT_LOG: &str = "audit.jsonl";

impl Lab {
    /// Kills the API server. etcd keeps its data.
    pub fn stop_api_server(&self) -> Result<()> {
        self.api_server().kill()
    }

    /// Starts the API server and waits until it is ready.
    pub fn start_api_server(&self) -> Result<()> {
        self.launch_api_server()?;
        self.wait_for_api_server()
    }

    /// Stops the API server's process for a while. Its connections stay open.
    pub fn freeze_api_server(&self, time: Duration) -> Result<()> {
        self.api_server().cgroup().signal(Signal::STOP)?;
        thread::sleep(time);
        self.api_server().cgroup().signal(Signal::CONT)
    }

    pub fn restart_api_server(&self) -> Result<()> {
        self.stop_api_server()?;
        self.start_api_server()
    }

    /// Copies etcd's data, with etcd and the API server stopped meanwhile.
    pub fn back_up_etcd(&self) -> Result<()> {
        self.copy_etcd("etcd", "etcd-backup")
    }

    /// Puts that copy back. Its revision is not bumped, and of the clients only Kubernetes' own controllers restart.
    pub fn restore_etcd(&self) -> Result<()> {
        self.copy_etcd("etcd-backup", "etcd")?;
        ["controller-manager", "scheduler"]
            .into_iter()
            .try_for_each(|name| self.service(name).kill())?;
        self.launch_controllers(true)
    }

    fn copy_etcd(&self, from: &str, to: &str) -> Result<()> {
        self.stop_api_server()?;
        self.service("etcd").kill()?;
        remove_directory(&self.path(to))?;
        copy(&self.path(from), &self.path(to))?;
        self.start_etcd()?;
        self.start_api_server()
    }

    /// The process of `etcd`, `apiserver`, `controller-manager`, `scheduler` or `coordinator`, if it runs.
    pub fn pid(&self, service: &str) -> Option<u32> {
        self.service(service).pid()
    }

    /// One line for each request made with a node's certificate, apart from Events. Needs [`crate::Options::audit_log`].
    pub fn audit_log(&self) -> PathBuf {
        self.path(AUDIT_LOG)
    }

    pub(crate) fn audit_nodes(&self) -> Result<()> {
        write(
            &self.path(AUDIT_POLICY),
            include_str!("../files/audit-policy.yaml"),
        )
    }

    pub(crate) fn start_etcd(&self) -> Result<()> {
        let etcd = self.service("etcd");
        etcd.start(daemon("etcd"), |command| {
            command.arg("--data-dir").arg(self.path("etcd"));
            command.args([
                "--listen-client-urls",
                ETCD_URL,
                "--advertise-client-urls",
                ETCD_URL,
            ]);
            command.args(["--listen-peer-urls", "http://127.0.0.1:2380"]);
            // A lone member still waits out one election before it serves.
            command.args(["--heartbeat-interval=20", "--election-timeout=200"]);
            // etcd 3.4 runs on anything but amd64 only when told to.
            command.env("ETCD_UNSUPPORTED_ARCH", crate::oci::architecture());
        })?;
        etcd.wait_for_url(&format!("{ETCD_URL}/health"))
    }

    pub(crate) fn bypass_watch_cache(&self) -> Result<()> {
        write(&self.path(UNCACHED), "")
    }

    pub(crate) fn launch_api_server(&self) -> Result<()> {
        self.api_server()
            .start(self.kubernetes().join("kube-apiserver"), |command| {
                command
                    .args([
                        "--etcd-servers",
                        ETCD_URL,
                        "--advertise-address",
                        CONTROL_ADDRESS,
                    ])
                    .args([
                        "--authorization-mode=Node,RBAC",
                        "--enable-admission-plugins=NodeRestriction",
                        "--allow-privileged",
                        "--service-cluster-ip-range=10.96.0.0/16",
                        "--service-account-issuer=https://kubernetes.default.svc",
                        "--kubelet-preferred-address-types=InternalIP",
                    ]);
                command.args(
                    self.path(UNCACHED)
                        .exists()
                        .then_some("--watch-cache-sizes=nodes#0,pods#0"),
                );
                if self.path(AUDIT_POLICY).exists() {
                    // In megabytes. Nothing turns rotation off.
                    command.arg("--audit-log-maxsize=1000000");
                    self.file_options(
                        command,
                        &[
                            ("--audit-policy-file", AUDIT_POLICY),
                            ("--audit-log-path", AUDIT_LOG),
                        ],
                    );
                }
                self.file_options(
                    command,
                    &[
                        ("--client-ca-file", "pki/ca.crt"),
                        ("--tls-cert-file", "pki/apiserver.pem"),
                        ("--tls-private-key-file", "pki/apiserver.pem"),
                        ("--kubelet-client-certificate", "pki/control-plane.pem"),
                        ("--kubelet-client-key", "pki/control-plane.pem"),
                        ("--service-account-key-file", "pki/tokens.key"),
                        ("--service-account-signing-key-file", "pki/tokens.key"),
                    ],
                );
            })
    }

    pub(crate) fn wait_for_api_server(&self) -> Result<()> {
        self.api_server()
            .wait_for_url("https://127.0.0.1:6443/readyz")
    }

    pub(crate) fn launch_controllers(&self, heartbeats: bool) -> Result<()> {
        let common = ["--leader-elect=false", "--secure-port=0"];
        let kubeconfig = ("--kubeconfig", "kubeconfig/control-plane");
        self.service("controller-manager").start(
            self.kubernetes().join("kube-controller-manager"),
            |command| {
                command.args(common);
                if !heartbeats {
                    command.arg("--node-monitor-grace-period=24h");
                } else if self.kind() == Kind::Container {
                    // The kubelets renew their Leases every 2 s, so a node is NotReady after six missed renewals.
                    command.args([
                        "--node-monitor-period=1s",
                        "--node-monitor-grace-period=12s",
                    ]);
                }
                command.args(["--kube-api-qps=200", "--kube-api-burst=400"]);
                // The default is a directory of the machine, which the controller manager would create.
                let plugins = ("--flex-volume-plugin-dir", "volume-plugins");
                self.file_options(
                    command,
                    &[kubeconfig, plugins, ("--root-ca-file", "pki/ca.crt")],
                );
            },
        )?;
        self.service("scheduler")
            .start(self.kubernetes().join("kube-scheduler"), |command| {
                self.file_options(command.args(common), &[kubeconfig]);
            })
    }

    /// No pod is admitted without its ServiceAccount, and none starts without the authority's ConfigMap.
    pub(crate) fn wait_for_controllers(&self) -> Result<()> {
        let wanted = [
            "get",
            "serviceaccount/default",
            "configmap/kube-root-ca.crt",
        ];
        self.service("controller-manager")
            .wait_until(|| self.kubectl(&wanted).map(drop))
    }

    fn api_server(&self) -> Service {
        self.service("apiserver")
    }

    fn file_options(&self, command: &mut Command, options: &[(&str, &str)]) {
        for (option, path) in options {
            command.arg(option).arg(self.path(path));
        }
    }
}
