//! A host's life: the shipped loop and a simulated kubelet, boot after boot.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bootc_rollout::cluster::Cluster;
use bootc_rollout::config::Config;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::host::{Booted, State};
use super::locked;
use crate::nodes;

const KUBELET_RETRY: Duration = Duration::from_secs(1);

/// How many hosts are in their reboot.
#[derive(Clone, Copy, Default)]
pub struct Down {
    pub now: usize,
    pub peak: usize,
}

#[derive(Clone)]
pub struct Member {
    pub name: String,
    pub kubeconfig: PathBuf,
    pub state: Arc<Mutex<State>>,
}

impl Member {
    /// `kubelet` acts as the administrator, which keeps it out of the audit log.
    pub async fn live(self, kubelet: Api<Node>, reboot: Duration, down: Arc<Mutex<Down>>) {
        for boot in 0.. {
            let shutdown = Notify::new();
            let machine = Booted::new(
                self.state.clone(),
                nodes::boot_id(&self.name, boot),
                &shutdown,
            );
            let cluster = Cluster::new(Config {
                kubeconfig: Some(self.kubeconfig.clone()),
                ..Config::default()
            });
            let agent = bootc_rollout::run::run(machine, cluster, fastrand::u64(..));
            tokio::select! {
                (never, ()) = futures::future::join(agent, self.post_ready(&kubelet, boot)) => match never {},
                () = shutdown.notified() => {}
            }
            {
                let mut down = locked(&down);
                down.now += 1;
                down.peak = down.peak.max(down.now);
            }
            sleep(reboot).await;
            locked(&self.state).reboot();
            locked(&down).now -= 1;
        }
    }

    async fn post_ready(&self, kubelet: &Api<Node>, boot: usize) {
        // The Node was created with its first boot.
        if boot == 0 {
            return;
        }
        let patch = Patch::Strategic(nodes::ready_in(&self.name, boot));
        while let Err(error) = kubelet
            .patch_status(&self.name, &PatchParams::default(), &patch)
            .await
        {
            eprintln!(
                "bench: the kubelet of {} will try again: {error}",
                self.name
            );
            sleep(KUBELET_RETRY).await;
        }
    }
}
