//! Which replica writes. It only saves requests: no promise rests on there being one leader.

use std::time::Duration;

use kube::Client;
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use rollout_api::names;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

pub const LEASE: &str = "coordinator";
const LEASE_SECONDS: u64 = 15;
/// The leader renews its Lease this long before it runs out.
const GRACE_SECONDS: u64 = 10;
const RETRY: Duration = Duration::from_secs(2);
/// After this the Lease is about to run out anyway.
const LEAVE_DEADLINE: Duration = Duration::from_secs(GRACE_SECONDS);

pub struct Election {
    leading: watch::Receiver<bool>,
    task: JoinHandle<()>,
}

impl Election {
    pub fn join(client: Client) -> Self {
        let (sender, leading) = watch::channel(false);
        Self { leading, task: tokio::spawn(take_part(client, sender)) }
    }

    pub fn is_leader(&self) -> bool {
        *self.leading.borrow()
    }

    pub async fn changed(&mut self) {
        if self.leading.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Gives the Lease up, so that the next replica need not wait for it to run out.
    pub async fn leave(self) {
        drop(self.leading);
        let _ = timeout(LEAVE_DEADLINE, self.task).await;
    }
}

async fn take_part(client: Client, leading: watch::Sender<bool>) {
    let manager = tokio::select! {
        manager = enter(client) => manager,
        () = leading.closed() => return,
    };
    loop {
        let change = tokio::select! {
            change = manager.changed() => change,
            () = leading.closed() => break,
        };
        match change {
            Ok(is_leader) => {
                info!("This replica {}", if is_leader { "leads" } else { "no longer leads" });
                leading.send_replace(is_leader);
            }
            Err(error) => complain(error).await,
        }
    }
    let _ = manager.release().await;
}

async fn enter(client: Client) -> LeaseManager {
    // In a pod this is its name, which tells a person who leads.
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| LEASE.into());
    let identity = format!("{host}_{:08x}", fastrand::u32(..));
    loop {
        let builder = LeaseManagerBuilder::new(client.clone(), LEASE).with_namespace(names::SYSTEM_NAMESPACE);
        match builder.with_identity(&identity).with_duration(LEASE_SECONDS).with_grace(GRACE_SECONDS).build().await {
            Ok(manager) => return manager,
            Err(error) => complain(error).await,
        }
    }
}

async fn complain(error: impl std::fmt::Display) {
    warn!("Cannot use the election Lease {}/{LEASE}: {error}", names::SYSTEM_NAMESPACE);
    sleep(RETRY).await;
}
