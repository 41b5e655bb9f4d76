//! Which replica writes. The election only saves requests: no promise rests on there being one
//! leader.

use std::time::Duration;

use backon::Retryable;
use kube::Client;
use kube_lease_manager::{LeaseManagerBuilder, Result};
use rollout_api::names;
use rollout_view::ELECTION as LEASE;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::{info, warn};

const LEASE_SECONDS: u64 = 15;
/// The leader renews its Lease this long before it runs out.
const GRACE_SECONDS: u64 = 10;
const RETRY: Duration = Duration::from_secs(2);
/// How long to try to give the Lease up. After this, the Lease is about to run out anyway.
const LEAVE_DEADLINE: Duration = Duration::from_secs(GRACE_SECONDS);

pub struct Election {
    leading: watch::Receiver<bool>,
    task: JoinHandle<()>,
}

impl Election {
    pub fn join(client: Client) -> Self {
        let (sender, leading) = watch::channel(false);
        Self {
            leading,
            task: tokio::spawn(take_part(client, sender)),
        }
    }

    pub fn is_leader(&self) -> bool {
        *self.leading.borrow()
    }

    /// Returns when this replica becomes the leader, or stops being it.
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
    // In a pod, HOSTNAME is the pod's name, which tells a person who leads.
    let host = std::env::var("HOSTNAME").unwrap_or(LEASE.into());
    let identity = format!("{host}_{:08x}", fastrand::u32(..));
    let join = || {
        let builder =
            LeaseManagerBuilder::new(client.clone(), LEASE).with_namespace(names::SYSTEM_NAMESPACE);
        builder
            .with_identity(&identity)
            .with_duration(LEASE_SECONDS)
            .with_grace(GRACE_SECONDS)
            .build()
    };
    let Some(manager) = keep_trying(join, &leading).await else {
        return;
    };
    while let Some(is_leader) = keep_trying(|| manager.changed(), &leading).await {
        info!(
            "This replica {}",
            if is_leader {
                "leads"
            } else {
                "no longer leads"
            }
        );
        leading.send_replace(is_leader);
    }
    let _ = manager.release().await;
}

/// Repeats `call` until it succeeds. `None` if the coordinator stops first.
async fn keep_trying<T, F: Future<Output = Result<T>>>(
    call: impl Fn() -> F,
    leading: &watch::Sender<bool>,
) -> Option<T> {
    let log_failure = |error: &_, _| {
        warn!(
            "Cannot use the election Lease {}/{LEASE}: {error}",
            names::SYSTEM_NAMESPACE
        )
    };
    tokio::select! {
        result = call.retry(std::iter::repeat(RETRY)).notify(log_failure) => result.ok(),
        () = leading.closed() => None,
    }
}
