//! The agent's loop: observe, decide, act or wait.

use std::convert::Infallible;
use std::time::Duration;

use futures::FutureExt;
use leaky_bucket::RateLimiter;
use rollout_cycle::{Action, Agent, Outcome, Summary, Uptime};
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::host::Machine;
use crate::journal::Journal;
use crate::news;

/// Well within the unit's `WatchdogSec`.
const HEARTBEAT: Duration = Duration::from_secs(60);
const HOST_RETRY: Duration = Duration::from_secs(2);
/// A whole cycle takes fewer decisions than this. More in a second mean a fight with another
/// controller.
const MOST_ACTIONS_PER_SECOND: usize = 100;

pub async fn run(mut machine: impl Machine, mut cluster: Cluster, seed: u64) -> Infallible {
    let mut agent = Agent::new(machine.load(), seed);
    let mut journal = Journal::default();
    let pace = RateLimiter::builder()
        .initial(MOST_ACTIONS_PER_SECOND)
        .max(MOST_ACTIONS_PER_SECOND)
        .refill(MOST_ACTIONS_PER_SECOND)
        .interval(Duration::from_secs(1))
        .build();
    loop {
        let host = match machine.observe(&agent.units()).await {
            Ok(host) => host,
            Err(error) => {
                let status = format!("Waiting for systemd: {error:#}");
                journal.waiting(&status);
                machine.show(&Summary {
                    status,
                    ..Summary::default()
                });
                sleep(HOST_RETRY).await;
                continue;
            }
        };
        cluster.unfollow(agent.watches());
        while let Some(event) = cluster.next_event().now_or_never() {
            agent.notice(event, machine.uptime());
        }

        let now = machine.uptime();
        agent.hold_off(cluster.take_retry_after(), now);
        let action = agent.next(&host, now);
        let summary = agent.summary(&action, &host, now);
        machine.show(&summary);
        if matches!(action, Action::Wait { .. } | Action::Reboot)
            && let Some(report) = agent.unsent_report(&host, now)
        {
            journal.announce(agent.reported(), &report);
        }
        if matches!(
            action,
            Action::Wait { .. } | Action::Bootc(_) | Action::Reboot | Action::SoftReboot
        ) {
            cluster.publish();
        }
        if let Action::Wait { until, .. } = action {
            journal.waiting(&summary.status);
            machine.rest(&host).await;
            cluster.follow(agent.watches());
            wait(&mut agent, &mut machine, &mut cluster, &summary, until).await;
            continue;
        }
        journal.starting(&action);
        let outcome = perform(&action, &mut machine, &mut cluster).await;
        journal.finished(&action, &outcome);
        if let (
            Action::Report {
                report: Some(report),
                ..
            },
            Outcome::Node(_),
        ) = (&action, &outcome)
        {
            journal.announce(agent.reported(), report);
            for news in news::between(agent.reported(), report) {
                cluster.announce(&news);
            }
        }
        agent.done(action, outcome, machine.uptime());
        pace.acquire_one().await;
    }
}

async fn perform(action: &Action, machine: &mut impl Machine, cluster: &mut Cluster) -> Outcome {
    if let Action::StartDownload { target, lock } = action {
        return match cluster.credentials(target).await {
            Ok(credentials) => machine.start_download(target, *lock, credentials).await,
            Err(outcome) => outcome,
        };
    }
    if matches!(action, Action::Reboot | Action::SoftReboot) {
        cluster.flush().await;
    }
    match cluster.perform(action).await {
        Some(outcome) => outcome,
        None => machine.perform(action).await,
    }
}

/// Sleeps until an event, a change on the host, or `until`, and keeps the watchdog content
/// meanwhile.
async fn wait(
    agent: &mut Agent,
    machine: &mut impl Machine,
    cluster: &mut Cluster,
    summary: &Summary,
    until: Option<Uptime>,
) {
    loop {
        let left = until.map_or(Duration::MAX, |until| {
            until.saturating_sub(machine.uptime())
        });
        tokio::select! {
            event = cluster.next_event() => return agent.notice(event, machine.uptime()),
            () = machine.changed() => return,
            () = sleep(left.min(HEARTBEAT)) => if left <= HEARTBEAT { return },
        }
        machine.show(summary);
    }
}
