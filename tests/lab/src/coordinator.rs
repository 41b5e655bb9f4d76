//! The coordinator, run beside the control plane with the rights of its ServiceAccount.

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::json;

use crate::process::Run;
use crate::registry::plain_registries;
use crate::service::Service;
use crate::{Lab, checkout};

const NAMESPACE: &str = "--namespace=bootc-rollout-system";
const PROGRAM: &str = "bootc-rollout-coordinator";

#[derive(Clone, Debug)]
pub struct Coordinator {
    lab: Lab,
    service: Service,
    port: u16,
}

impl Lab {
    /// The coordinator that [`Lab::up`] starts.
    pub fn coordinator(&self) -> Coordinator {
        Coordinator {
            lab: self.clone(),
            service: self.service("coordinator"),
            port: 8080,
        }
    }

    /// Another replica, which runs only once it is started.
    pub fn second_coordinator(&self) -> Coordinator {
        Coordinator {
            lab: self.clone(),
            service: self.service("coordinator-2"),
            port: 8081,
        }
    }

    /// Applies `config/cluster`. Called before the controller manager starts, it leaves the Deployment no moment in
    /// which to make a pod.
    pub(crate) fn install_manifests(&self) -> Result<()> {
        self.kubectl_command()?
            .args(["apply", "--kustomize"])
            .arg(checkout()?.join("config/cluster"))
            .run()?;
        self.kubectl(&[
            "scale",
            NAMESPACE,
            "--replicas=0",
            &format!("deployment/{PROGRAM}"),
        ])?;
        let token = self.kubectl(&[
            "create",
            "token",
            NAMESPACE,
            "coordinator",
            "--duration=8760h",
        ])?;
        self.write_kubeconfig("coordinator", &json!({"token": token.trim()}))?;
        self.wait_for_definitions()
    }
}

impl Coordinator {
    /// Starts the coordinator unless it is running, and does not wait for it.
    pub fn start(&self) -> Result<()> {
        self.start_with(&[])
    }

    /// The same, with more arguments.
    pub fn start_with(&self, arguments: &[&str]) -> Result<()> {
        self.ensure_no_pod()?;
        self.service.start(self.lab.binary(PROGRAM), |command| {
            // As the shipped Deployment does. The lab's network has no way in from outside.
            command
                .args(["--listen", &format!("[::]:{}", self.port)])
                .args(arguments);
            command
                .args(plain_registries().map(|registry| format!("--insecure-registry={registry}")));
            command.env("KUBECONFIG", self.lab.path("kubeconfig/coordinator"));
        })
    }

    /// Kills the coordinator, which gets no chance to give up its election Lease.
    pub fn stop(&self) -> Result<()> {
        self.ensure_no_pod()?;
        self.service.kill()
    }

    /// Sends the coordinator SIGTERM, and does not wait for it.
    pub fn ask_to_stop(&self) -> Result<()> {
        self.service.cgroup().signal(Signal::TERM)
    }

    /// Waits for `/readyz`. Fails at once if the coordinator ends.
    pub fn wait_ready(&self) -> Result<()> {
        if self.lab.is_kubeadm() {
            return self.lab.wait_for_coordinator_pod();
        }
        self.service.wait_for_url(&self.url("/readyz"))
    }

    pub fn is_running(&self) -> bool {
        self.service.is_running()
    }

    pub fn pid(&self) -> Option<u32> {
        self.service.pid()
    }

    /// Fetches a path such as `/metrics`.
    pub fn get(&self, path: &str) -> Result<String> {
        self.lab.http_get(&self.url(path))
    }

    /// The output of every run so far.
    pub fn log(&self) -> String {
        self.service.log()
    }

    fn ensure_no_pod(&self) -> Result<()> {
        ensure!(
            !self.lab.is_kubeadm(),
            "in a kubeadm lab the coordinator is a pod; scale its Deployment with `cargo lab kubectl`"
        );
        Ok(())
    }

    fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }
}
