//! Noticing that the API server is away. A frozen one breaks no watch, so it has to be asked.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use rollout_api::names;
use rollout_plan::SHORTEST_OUTAGE;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

const INTERVAL: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(5);

/// Gives the last moment of the last outage. Until its first answer, it may be this pod that has no network.
pub fn watch(client: Client) -> watch::Receiver<Option<Timestamp>> {
    let (sender, outage) = watch::channel(None);
    let leases = Api::<Lease>::namespaced(client, names::SYSTEM_NAMESPACE);
    tokio::spawn(async move {
        let mut answered: Option<Instant> = None;
        let mut is_away = false;
        loop {
            let was_away = is_away;
            is_away = !matches!(timeout(DEADLINE, leases.get_opt(rollout_view::ELECTION)).await, Ok(Ok(_)));
            if (is_away || was_away) && answered.is_some_and(|at| at.elapsed() >= SHORTEST_OUTAGE) {
                sender.send_replace(Some(Timestamp::now()));
            }
            answered = if is_away { answered } else { Some(Instant::now()) };
            sleep(INTERVAL).await;
        }
    });
    outage
}
