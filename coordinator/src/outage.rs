//! Noticing that the API server is away. A frozen API server breaks no watch, so it has to be
//! asked.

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

/// Gives the time at which the last outage ended, or about now while one lasts.
///
/// The time before the API server's first answer is no outage, as it may be this pod that has no
/// network.
pub fn watch(client: Client) -> watch::Receiver<Option<Timestamp>> {
    let (sender, outage) = watch::channel(None);
    tokio::spawn(keep_asking(
        Api::namespaced(client, names::SYSTEM_NAMESPACE),
        sender,
    ));
    outage
}

async fn keep_asking(leases: Api<Lease>, outage: watch::Sender<Option<Timestamp>>) {
    let mut last_answer: Option<Instant> = None;
    let mut was_away = false;
    loop {
        let answer = timeout(DEADLINE, leases.get_opt(rollout_view::ELECTION)).await;
        let is_away = !matches!(answer, Ok(Ok(_)));
        let is_long_gap = last_answer.is_some_and(|at| at.elapsed() >= SHORTEST_OUTAGE);
        if (is_away || was_away) && is_long_gap {
            outage.send_replace(Some(Timestamp::now()));
        }
        if !is_away {
            last_answer = Some(Instant::now());
        }
        was_away = is_away;
        sleep(INTERVAL).await;
    }
}
