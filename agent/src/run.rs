//! The agent's loop: observe, decide, act or wait.

use std::convert::Infallible;
use std::time::Duration;

use futures::FutureExt;
use rollout_cycle::{Action, Agent, Uptime};
use tokio::time::{Instant, sleep, sleep_until};

use crate::cluster::Cluster;
use crate::host::Machine;
use crate::journal::Journal;

/// Well within the unit's `WatchdogSec`.
const HEARTBEAT: Duration = Duration::from_secs(60);
const HOST_RETRY: Duration = Duration::from_secs(2);
/// A whole cycle takes fewer decisions than this. More in a second mean a fight with another controller.
const MOST_ACTIONS_PER_SECOND: u32 = 100;

pub async fn run(mut machine: impl Machine, mut cluster: Cluster, seed: u64) -> Infallible {
    let mut agent = Agent::new(machine.load(), seed);
    let mut journal = Journal::default();
    let mut pace = Pace { since: Instant::now(), actions: 0 };
    loop {
        let host = match machine.observe(agent.units()).await {
            Ok(host) => host,
            Err(error) => {
                let line = format!("Waiting for systemd: {error:#}");
                journal.waiting(&line);
                machine.show(&line);
                sleep(HOST_RETRY).await;
                continue;
            }
        };
        cluster.follow(agent.watches());
        while let Some(event) = cluster.next_event().now_or_never() {
            agent.notice(event, machine.uptime());
        }

        let now = machine.uptime();
        let action = agent.next(&host, now);
        let line = agent.status_line(&action, &host, now);
        machine.show(&line);
        if let Action::Wait { until, .. } = action {
            journal.waiting(&line);
            machine.rest(&host).await;
            cluster.follow(agent.watches());
            wait(&mut agent, &mut machine, &mut cluster, &line, until).await;
            continue;
        }
        journal.starting(&action);
        let outcome = match cluster.perform(&action).await {
            Some(outcome) => outcome,
            None => machine.perform(&action).await,
        };
        journal.finished(&action, &outcome);
        agent.done(action, outcome, machine.uptime());
        pace.keep().await;
    }
}

async fn wait(agent: &mut Agent, machine: &mut impl Machine, cluster: &mut Cluster, line: &str, until: Option<Uptime>) {
    loop {
        let left = until.map_or(Duration::MAX, |until| until.saturating_sub(machine.uptime()));
        tokio::select! {
            event = cluster.next_event() => return agent.notice(event, machine.uptime()),
            () = machine.changed() => return,
            () = sleep(left.min(HEARTBEAT)) => if left <= HEARTBEAT { return },
        }
        machine.show(line);
    }
}

struct Pace {
    since: Instant,
    actions: u32,
}

impl Pace {
    async fn keep(&mut self) {
        self.actions += 1;
        if self.actions == MOST_ACTIONS_PER_SECOND {
            sleep_until(self.since + Duration::from_secs(1)).await;
            *self = Self { since: Instant::now(), actions: 0 };
        }
    }
}
