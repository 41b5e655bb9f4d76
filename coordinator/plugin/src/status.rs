//! `status`, once or until the rollout ends.

use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rollout_api::text::plain;
use rollout_view::View;
use rollout_view::overview::{Outcome, Overview};
use tokio::time::{Instant, timeout, timeout_at};

use crate::cluster::{Cluster, no_pool};
use crate::terminal::{self, Line, Screen, Tone};
use crate::{LONGEST_ERROR, Output, render};
use rollout_view::cache::Caches;

const STUCK: u8 = 3;
const TIMED_OUT: u8 = 4;
/// A large pool changes faster than anybody can read.
const FRAME: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_secs(1);
const COORDINATOR_INTERVAL: Duration = Duration::from_secs(10);
/// An API server that is starting refuses everybody for a moment.
const REFUSED_FOR: Duration = Duration::from_secs(15);

fn view(caches: &Caches, name: Option<&str>, warning: Option<String>) -> Result<Option<View>> {
    let Some(mut view) = View::of(caches, warning) else { return Ok(None) };
    if let Some(name) = name {
        view.pools.retain(|pool| pool.name == name);
        ensure!(!view.pools.is_empty(), no_pool(name));
    }
    Ok(Some(view))
}

fn lines(view: &View, wide: bool) -> Vec<Line> {
    let warning = view.warning.iter().map(|warning| vec![Line::of(Tone::Warning, format!("Warning: {warning}"))]);
    let none = view.pools.is_empty().then(|| vec![Line::of(Tone::Plain, "There is no RolloutPool yet.")]);
    let pools = view.pools.iter().map(|pool| render::pool(pool, view.time, wide));
    warning.chain(none).chain(pools).collect::<Vec<_>>().join(&Line::default())
}

/// What a log of the rollout says. Each is printed when it becomes true.
fn facts(view: &View) -> Vec<String> {
    let mut facts = Vec::from_iter(view.warning.iter().map(|warning| format!("Warning: {warning}")));
    for pool @ Overview { name, .. } in &view.pools {
        facts.extend(pool.nodes.iter().map(|node| {
            let waits = node.waiting_for.as_ref().filter(|_| node.slot.is_some());
            let waits = waits.map(|why| format!(", waiting for {why}")).unwrap_or_default();
            format!("  {}: {}{waits}", node.name, render::phase(node))
        }));
        facts.push(format!("{name}: {}, {}/{} updated", pool.state, pool.updated, pool.nodes.len()));
        facts.extend(pool.why.iter().chain(&pool.next).map(|sentence| format!("{name}: {sentence}")));
        let problems = pool.problems.iter();
        facts.extend(problems.map(|it| format!("{name}: {}: {}; {}", render::headline(it), it.message, it.way_out)));
    }
    facts
}

pub async fn show(cluster: &Cluster, name: Option<&str>, output: Output) -> Result<ExitCode> {
    let (caches, warning) = tokio::join!(cluster.load(), cluster.coordinator_warning());
    let Some(view) = view(&caches?, name, warning)? else { bail!("the cluster could not be read") };
    match output {
        Output::Json => terminal::print(&serde_json::to_string_pretty(&view)?)?,
        Output::Text | Output::Wide => terminal::print_lines(&lines(&view, output == Output::Wide))?,
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn watch(cluster: &Cluster, name: Option<&str>, limit: Option<Duration>, output: Output) -> Result<ExitCode> {
    let (start, mut caches) = (Instant::now(), cluster.load().await?);
    let mut coordinator = (Instant::now(), cluster.coordinator_warning().await);
    let (mut follower, mut allowed_at) = (Follower::new(output), Instant::now());
    loop {
        let outage = caches.outage();
        match outage.filter(|it| matches!(it.code, Some(401 | 403))) {
            Some(it) => ensure!(allowed_at.elapsed() < REFUSED_FOR, "{it}"),
            None => allowed_at = Instant::now(),
        }
        if outage.is_none() && coordinator.0.elapsed() > COORDINATOR_INTERVAL {
            coordinator = (Instant::now(), cluster.coordinator_warning().await);
        }
        let warning = outage.map(|it| plain(&format!("This may be out of date; {it}"), LONGEST_ERROR));
        let view = view(&caches, name, warning.or(coordinator.1.clone()))?;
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
            Self::Screen { screen, wide } => screen.draw(&lines(view, *wide)),
            Self::Log { start, said, .. } => {
                let (facts, seconds) = (facts(view), start.elapsed().as_secs());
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
            Self::Screen { screen, wide } => screen.draw(&[]).and_then(|()| terminal::print_lines(&lines(view, *wide))),
            Self::Log { wide, .. } => terminal::print("").and_then(|()| terminal::print_lines(&lines(view, *wide))),
            Self::Json { .. } => Ok(()),
        }
    }
}
