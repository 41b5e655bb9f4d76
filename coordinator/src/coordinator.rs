//! The coordinator's loop: while this replica leads, plan whenever something changes, and apply the
//! plan.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use rollout_plan::{Cluster, Timing};
use rollout_view::cache::{Apis, Cache, Caches};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::announce::Announcer;
use crate::apply::Applier;
use crate::election::Election;
use crate::history::{History, Rollback};
use crate::lookups::Lookups;
use crate::pods::PodWatch;
use crate::web::{Heartbeat, Probes, Requests, Snapshot};

/// The loop runs at least this often, for the liveness probe and in case the clock was set.
const TICK: Duration = Duration::from_secs(20);
/// A plan looks at every Node. So that a busy cluster does not keep the coordinator planning
/// without a break, the loop rests for this many times as long as the last plan took.
const REST_PER_WORK: u32 = 15;
const LONGEST_REST: Duration = Duration::from_millis(250);

pub struct Coordinator {
    caches: Caches,
    pods: PodWatch,
    lookups: Lookups,
    applier: Applier,
    history: History,
    /// When the API server was last away.
    outage: watch::Receiver<Option<Timestamp>>,
    timing: Timing,
    /// `timing` counts from here.
    started: Instant,
    /// No plan is made before this.
    rest_until: Instant,
}

impl Coordinator {
    pub fn new(client: Client, lookups: Lookups, announcer: Announcer) -> Self {
        let apis = Apis::new(client.clone());
        let mut caches = Caches::watch(&apis);
        caches.ledgers = Some(Cache::watch("ledgers", &apis.ledgers, crate::ledgers::read));
        let history = History::of(&mut caches);
        let started = Instant::now();
        Self {
            caches,
            pods: PodWatch::new(client.clone()),
            lookups,
            applier: Applier::new(apis, announcer),
            history,
            outage: crate::outage::watch(client),
            timing: Timing::default(),
            started,
            rest_until: started,
        }
    }

    pub async fn run(
        mut self,
        election: &mut Election,
        probes: &Probes,
        mut requests: Requests,
    ) -> Infallible {
        loop {
            if Instant::now() < self.rest_until {
                sleep_until(self.rest_until).await;
            }
            self.caches.catch_up().await;
            probes.send_replace(Heartbeat::now(self.caches.why_incomplete()));

            let mut wake = Instant::now() + TICK;
            if !election.is_leader() {
                self.lookups.forget();
                self.pods.set_wanted(false);
            } else if let Some(due) = self.plan_and_apply().await {
                wake = wake.min(due);
            }

            // Every replica sees the rollbacks, and only the leader announces them.
            let rollbacks = self.history.take_rollbacks();
            if election.is_leader() {
                self.announce(rollbacks);
            }

            tokio::select! {
                Some(reply) = requests.recv() => {
                    // The client that asked may have gone.
                    let _ = reply.send(Snapshot::take(&self.caches, &self.history, election.is_leader()));
                }
                () = self.caches.changed() => {}
                () = self.pods.changed() => {}
                () = self.lookups.changed() => {}
                () = election.changed() => {}
                Ok(()) = self.outage.changed() => {}
                () = sleep_until(wake) => {}
            }
        }
    }

    /// Does nothing while the caches are incomplete or a watch is broken. Returns when to plan
    /// again, if that is needed even though nothing changes.
    async fn plan_and_apply(&mut self) -> Option<Instant> {
        if self.caches.watch_error().is_some() {
            return None;
        }
        let cached = self.caches.cluster()?;
        self.lookups
            .retain(|uid| cached.pools.iter().any(|pool| pool.uid == uid));

        let now = Timestamp::now();
        let began = Instant::now();
        let no_shows = self.timing.no_shows(self.started.elapsed());
        let cluster = Cluster {
            answers: self.lookups.answers(),
            no_shows,
            outage: *self.outage.borrow(),
            ..cached
        };
        let mut plan = self
            .pods
            .with_pods(|pods| rollout_plan::plan(&Cluster { pods, ..cluster }, now));
        self.pods.set_wanted(plan.wants_pods);
        let timing_due = self
            .timing
            .follow(&mut plan, self.started.elapsed())
            .map(|due| self.started + due);
        self.rest_until = began + (began.elapsed() * REST_PER_WORK).min(LONGEST_REST);

        for ask in plan.asks {
            self.lookups.ask(ask);
        }
        let plan_due = plan
            .wake
            .map(|at| Instant::now() + at.duration_since(now).try_into().unwrap_or_default());
        let writes_due = self.applier.apply(plan.writes, &mut self.caches).await;
        self.note_failed_writes();
        [plan_due, writes_due, timing_due]
            .into_iter()
            .flatten()
            .min()
    }

    /// Lets the next plan say in each pool's status which of its writes have failed.
    fn note_failed_writes(&mut self) {
        for pool in self.caches.pools.items().unwrap_or_default() {
            let ledger_error = self.applier.unwritten.get(&pool.name);
            let taint_error = self.applier.untainted.get(&pool.name);
            self.lookups
                .note_failed_writes(&pool.uid, ledger_error, taint_error);
        }
    }

    fn announce(&self, rollbacks: Vec<Rollback>) {
        for rollback in rollbacks {
            if let Some(pool) = self.caches.pools.get(&rollback.pool) {
                self.applier
                    .announcer
                    .send(pool, &pool.status, Some(rollback.node), rollback.news);
            }
        }
    }
}
