//! `status`, once or until the rollout ends.

use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use rollout_plan::overview::{self, Outcome, Overview, plain};
use serde::Serialize;
use tokio::time::{Instant, timeout, timeout_at};

use super::cluster::{Cluster, no_pool};
use super::terminal::{self, Line, Screen, Tone};
use super::{LONGEST_ERROR, Output, render};
use crate::cache::Caches;

const STUCK: u8 = 3;
const TIMED_OUT: u8 = 4;
/// A large pool changes faster than anybody can read.
const FRAME: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_secs(1);
const COORDINATOR_INTERVAL: Duration = Duration::from_secs(10);
/// An API server that is starting refuses everybody for a moment.
const REFUSED_FOR: Duration = Duration::from_secs(15);

/// The same document as the cluster view's `/api/pools`.
#[derive(Serialize)]
struct View {
    time: Timestamp,
    warning: Option<String>,
    pools: Vec<Overview>,
}

impl View {
    /// `None` while a list is being read again.
    fn of(caches: &Caches, name: Option<&str>, warning: Option<String>) -> Result<Option<Self>> {
        let (Some(cluster), time) = (caches.cluster(), Timestamp::now()) else { return Ok(None) };
        let mut pools = overview::of(&cluster, time);
        pools.retain(|pool| name.is_none_or(|name| pool.name == name));
        if let Some(name) = name {
            ensure!(!pools.is_empty(), no_pool(name));
        }
        Ok(Some(Self { time, warning, pools }))
    }

    fn lines(&self, wide: bool) -> Vec<Line> {
        let warning = self.warning.iter().map(|warning| vec![Line::of(Tone::Warning, format!("Warning: {warning}"))]);
        let none = self.pools.is_empty().then(|| vec![Line::of(Tone::Plain, "There is no RolloutPool yet.")]);
        let pools = self.pools.iter().map(|pool| render::pool(pool, self.time, wide));
        warning.chain(none).chain(pools).collect::<Vec<_>>().join(&Line::default())
    }

    /// What a log of the rollout says. Each is printed when it becomes true.
    fn facts(&self) -> Vec<String> {
        let mut facts = Vec::from_iter(self.warning.iter().map(|warning| format!("Warning: {warning}")));
        for pool @ Overview { name, .. } in &self.pools {
            facts.extend(pool.nodes.iter().map(|node| {
                let waits = node.waiting_for.as_ref().filter(|_| node.slot.is_some());
                let waits = waits.map(|why| format!(", waiting for {why}")).unwrap_or_default();
                format!("  {}: {}{waits}", node.name, render::phase(node))
            }));
            facts.push(format!("{name}: {}, {}/{} updated", pool.state, pool.updated, pool.nodes.len()));
            facts.extend(pool.why.iter().chain(&pool.next).map(|sentence| format!("{name}: {sentence}")));
            let problems = pool.problems.iter();
            facts
                .extend(problems.map(|it| format!("{name}: {}: {}; {}", render::headline(it), it.message, it.way_out)));
        }
        facts
    }
}

pub async fn show(cluster: &Cluster, name: Option<&str>, output: Output) -> Result<ExitCode> {
    let (caches, warning) = tokio::join!(cluster.load(), cluster.coordinator_warning());
    let Some(view) = View::of(&caches?, name, warning)? else { bail!("the cluster could not be read") };
    match output {
        Output::Json => terminal::print(&serde_json::to_string_pretty(&view)?)?,
        Output::Text | Output::Wide => terminal::print_lines(&view.lines(output == Output::Wide))?,
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn watch(cluster: &Cluster, name: Option<&str>, limit: Option<Duration>, output: Output) -> Result<ExitCode> {
    let (start, mut caches) = (Instant::now(), cluster.load().await?);
    let mut coordinator = (Instant::now(), cluster.coordinator_warning().await);
    let (mut follower, mut allowed_at) = (Follower::new(output), Instant::now());
    loop {
        let outage = caches.outage();
        match outage.as_ref().filter(|why| why.contains("answered 403") || why.contains("answered 401")) {
            Some(why) => ensure!(allowed_at.elapsed() < REFUSED_FOR, "{why}"),
            None => allowed_at = Instant::now(),
        }
        if outage.is_none() && coordinator.0.elapsed() > COORDINATOR_INTERVAL {
            coordinator = (Instant::now(), cluster.coordinator_warning().await);
        }
        let warning = outage.map(|why| plain(&format!("This may be out of date; {why}"), LONGEST_ERROR));
        let view = View::of(&caches, name, warning.or(coordinator.1.clone()))?;
        if let Some(view) = &view {
            ensure!(!view.pools.is_empty(), "there is no RolloutPool to watch");
            follower.show(view)?;
        }

        let pools = view.as_ref().map(|view| view.pools.as_slice());
        let (code, error) = if let Some(it) = pools.into_iter().flatten().find(|it| it.outcome == Outcome::Stuck) {
            (STUCK, Some(format!("pool {} cannot go on without a person: {}", it.name, it.state)))
        } else if pools.is_some_and(|pools| pools.iter().all(|it| it.outcome == Outcome::Done)) {
            (0, None)
        } else if limit.is_some_and(|limit| !limit.is_zero() && start.elapsed() >= limit) {
            (TIMED_OUT, Some("the rollout has not finished within --timeout".into()))
        } else {
            // The times on the screen move even when nothing else does.
            let _ = timeout(TICK - FRAME, caches.changed()).await;
            let frame = Instant::now() + FRAME;
            while Instant::now() < frame && timeout_at(frame, caches.changed()).await.is_ok() {}
            continue;
        };
        view.map_or(Ok(()), |view| follower.finish(&view))?;
        error.into_iter().for_each(|error| eprintln!("error: {error}"));
        return Ok(code.into());
    }
}

enum Follower {
    Screen {
        screen: Screen,
        wide: bool,
    },
    /// For a pipe or a CI job's log.
    Log {
        start: Instant,
        said: HashSet<String>,
        wide: bool,
    },
    Json {
        last: Option<(Option<String>, Vec<Overview>)>,
    },
}

impl Follower {
    fn new(output: Output) -> Self {
        let wide = output == Output::Wide;
        match output {
            Output::Json => Self::Json { last: None },
            _ if terminal::is_interactive() => Self::Screen { screen: Screen::default(), wide },
            _ => Self::Log { start: Instant::now(), said: HashSet::new(), wide },
        }
    }

    fn show(&mut self, view: &View) -> Result<()> {
        match self {
            Self::Screen { screen, wide } => screen.draw(&view.lines(*wide)),
            Self::Log { start, said, .. } => {
                let (facts, seconds) = (view.facts(), start.elapsed().as_secs());
                let mut new = facts.iter().filter(|fact| !said.contains(*fact));
                new.try_for_each(|fact| terminal::print(&format!("{seconds:>4}s  {fact}")))?;
                *said = facts.into_iter().collect();
                Ok(())
            }
            Self::Json { last: Some((warning, pools)) } if *warning == view.warning && *pools == view.pools => Ok(()),
            Self::Json { last } => {
                *last = Some((view.warning.clone(), view.pools.clone()));
                terminal::print(&serde_json::to_string(view)?)
            }
        }
    }

    /// Leaves the last view behind, uncut.
    fn finish(&mut self, view: &View) -> Result<()> {
        match self {
            Self::Screen { screen, wide } => screen.draw(&[]).and_then(|()| terminal::print_lines(&view.lines(*wide))),
            Self::Log { wide, .. } => terminal::print("").and_then(|()| terminal::print_lines(&view.lines(*wide))),
            Self::Json { .. } => Ok(()),
        }
    }
}
