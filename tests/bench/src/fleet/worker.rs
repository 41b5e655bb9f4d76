//! Threads with a runtime each, in the lab's network. The agent's futures cannot move between threads.

use std::path::Path;
use std::thread::{self, JoinHandle};

use anyhow::Result;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use lab::Lab;
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use tokio::task::LocalSet;

/// Its work ends when it is dropped.
pub struct Worker {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Worker {
    /// `work` may call `spawn_local`.
    pub fn start(lab: &Lab, work: impl AsyncFnOnce() + Send + 'static) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (alive, dropped) = oneshot::channel::<()>();
        let run = move || {
            let tasks = LocalSet::new();
            tasks.spawn_local(async move { work().await });
            let _ = tasks.block_on(&runtime, dropped);
        };
        Ok(Self {
            running: Some((alive, lab.with_network(|| Ok(thread::spawn(run)))?)),
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.running.take() {
            drop(alive);
            // A panic has printed itself.
            let _ = thread.join();
        }
    }
}

pub async fn client(kubeconfig: &Path) -> Result<Client> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    Ok(config.try_into()?)
}
