//! `status --watch`: follows the pools until they are done and their images judged, or need a person.

use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use rollout_api::status::UNDONE;
use rollout_api::text::plain;
use rollout_view::View;
use rollout_view::cache::Caches;
use rollout_view::overview::{Outcome, Overview};
use tokio::time::{Instant, timeout, timeout_at};

use crate::cluster::Cluster;
use crate::status::Warning;
use crate::terminal::{self, Screen};
use crate::{LONGEST_ERROR, Output, render, status};

const EXIT_STUCK: u8 = 3;
const EXIT_TIMED_OUT: u8 = 4;
/// The shortest time between two frames. A large pool changes faster than anybody can read.
const SHORTEST_FRAME: Duration = Duration::from_millis(200);
/// The longest time between two frames. The times on the screen move even when nothing else does.
const LONGEST_FRAME: Duration = Duration::from_secs(1);
/// How often to look whether a coordinator is running.
const COORDINATOR_INTERVAL: Duration = Duration::from_secs(10);
/// An API server that is starting refuses everybody for a moment, so a refusal has to last this
/// long.
const LONGEST_REFUSAL: Duration = Duration::from_secs(15);

pub async fn run(
    cluster: &Cluster,
    name: Option<&str>,
    limit: Option<Duration>,
    output: Output,
) -> Result<ExitCode> {
    let start = Instant::now();
    let mut caches = cluster.load().await?;
    let mut coordinator_checked_at = Instant::now();
    let mut coordinator_warning = cluster.coordinator_warning().await;
    let mut last_allowed_at = Instant::now();
    let mut printer = Printer::new(output);
    loop {
        let watch_error = caches.watch_error();
        match watch_error {
            Some(error) if matches!(error.code, Some(401 | 403)) => {
                ensure!(last_allowed_at.elapsed() < LONGEST_REFUSAL, "{error}");
            }
            _ => last_allowed_at = Instant::now(),
        }
        if watch_error.is_none() && coordinator_checked_at.elapsed() > COORDINATOR_INTERVAL {
            coordinator_checked_at = Instant::now();
            coordinator_warning = cluster.coordinator_warning().await;
        }
        let warning = match watch_error {
            Some(error) => Some(Warning::WatchFails(plain(
                &format!("This may be out of date; {error}"),
                LONGEST_ERROR,
            ))),
            None => coordinator_warning.clone().map(Warning::NoCoordinator),
        };

        let view = status::view(&caches, name, warning)?;
        if let Some(view) = &view {
            ensure!(!view.pools.is_empty(), "there is no RolloutPool to watch");
            printer.show(view)?;
        }
        let is_out_of_time =
            limit.is_some_and(|limit| !limit.is_zero() && start.elapsed() >= limit);
        if let Some(ending) = Ending::of(view.as_ref(), is_out_of_time) {
            if let Some(view) = &view {
                printer.finish(view)?;
            }
            return Ok(ending.report());
        }
        wait_for_next_frame(&mut caches).await;
    }
}

async fn wait_for_next_frame(caches: &mut Caches) {
    let _ = timeout(LONGEST_FRAME - SHORTEST_FRAME, caches.changed()).await;
    // The changes that follow soon after the first go into the same frame.
    let next_frame = Instant::now() + SHORTEST_FRAME;
    while Instant::now() < next_frame {
        let _ = timeout_at(next_frame, caches.changed()).await;
    }
}

enum Ending<'a> {
    Done,
    Stuck(&'a Overview),
    TimedOut,
}

impl<'a> Ending<'a> {
    /// `None` if the watch goes on.
    fn of(view: Option<&'a View>, is_out_of_time: bool) -> Option<Self> {
        if let Some(view) = view {
            let pools = view.pools.iter();
            let stuck = pools.filter(|pool| pool.outcome == Outcome::Stuck);
            if let Some(pool) = stuck.min_by_key(|pool| is_back(pool)) {
                return Some(Self::Stuck(pool));
            }
            if view.pools.iter().all(|pool| pool.outcome == Outcome::Done) {
                return Some(Self::Done);
            }
        }
        if is_out_of_time {
            Some(Self::TimedOut)
        } else {
            None
        }
    }

    /// Says why the watch ends, unless it is done.
    fn report(self) -> ExitCode {
        match self {
            Self::Done => ExitCode::SUCCESS,
            Self::Stuck(pool) => {
                let (name, reason) = (&pool.name, reason(pool));
                if is_back(pool) {
                    eprintln!(
                        "Every node of pool {name} is back, and the pool waits for another image: {reason}"
                    );
                } else {
                    eprintln!("error: pool {name} cannot go on without a person: {reason}");
                }
                EXIT_STUCK.into()
            }
            Self::TimedOut => {
                eprintln!("error: the rollout has not finished within --timeout");
                EXIT_TIMED_OUT.into()
            }
        }
    }
}

fn reason(pool: &Overview) -> &str {
    pool.stop.as_ref().map_or(&pool.state, |stop| stop.reason)
}

/// Whether the pool has been undone, and no node is left behind.
fn is_back(pool: &Overview) -> bool {
    reason(pool) == UNDONE && pool.updated == pool.nodes.len()
}

enum Printer {
    /// For a terminal: draws each view over the last.
    Screen { screen: Screen, wide: bool },
    /// For a pipe or a CI job's log: prints each fact when it becomes true.
    Log {
        start: Instant,
        last_facts: HashSet<String>,
        wide: bool,
    },
    /// Prints the view whenever its warning or its pools change.
    Json {
        last: Option<(Option<String>, Vec<Overview>)>,
    },
}

impl Printer {
    fn new(output: Output) -> Self {
        let wide = output == Output::Wide;
        match output {
            Output::Json => Self::Json { last: None },
            _ if terminal::is_interactive() => Self::Screen {
                screen: Screen::default(),
                wide,
            },
            _ => Self::Log {
                start: Instant::now(),
                last_facts: HashSet::new(),
                wide,
            },
        }
    }

    fn show(&mut self, view: &View) -> Result<()> {
        match self {
            Self::Screen { screen, wide } => screen.draw(&status::lines(view, *wide)),
            Self::Log {
                start, last_facts, ..
            } => {
                let facts = facts(view);
                let seconds = start.elapsed().as_secs();
                for fact in facts.iter().filter(|fact| !last_facts.contains(*fact)) {
                    terminal::print(&format!("{seconds:>4}s  {fact}"))?;
                }
                *last_facts = facts.into_iter().collect();
                Ok(())
            }
            Self::Json {
                last: Some((warning, pools)),
            } if *warning == view.warning && *pools == view.pools => Ok(()),
            Self::Json { last } => {
                *last = Some((view.warning.clone(), view.pools.clone()));
                terminal::print(&serde_json::to_string(view)?)
            }
        }
    }

    /// Leaves the last view behind, uncut.
    fn finish(&mut self, view: &View) -> Result<()> {
        match self {
            Self::Screen { screen, wide } => {
                screen.draw(&[])?;
                terminal::print_lines(&status::lines(view, *wide))
            }
            Self::Log { wide, .. } => {
                terminal::print("")?;
                terminal::print_lines(&status::lines(view, *wide))
            }
            Self::Json { .. } => Ok(()),
        }
    }
}

/// The view as lines that each make sense alone, for a log.
fn facts(view: &View) -> Vec<String> {
    let mut facts = Vec::new();
    if let Some(warning) = &view.warning {
        facts.push(format!("Warning: {warning}"));
    }
    for pool in &view.pools {
        for node in &pool.nodes {
            let mut fact = format!("  {}: {}", node.name, render::phase(node));
            if let Some(why) = &node.waiting_for
                && node.slot.is_some()
            {
                fact += &format!(", waiting for {why}");
            }
            facts.push(fact);
        }
        let name = &pool.name;
        facts.push(format!(
            "{name}: {}, {}/{} updated",
            pool.state,
            pool.updated,
            pool.nodes.len()
        ));
        if let Some(verdict) = &pool.verdict {
            let doubts = verdict.doubts.iter().map(|doubt| &doubt.message);
            for sentence in verdict.seen.iter().chain(doubts) {
                facts.push(format!("{name}: {sentence}"));
            }
        }
        // The last view, which follows at once, tells of a stop that ends the watch.
        if pool.stop.is_some() && pool.outcome == Outcome::Stuck {
            continue;
        }
        for sentence in pool.why.iter().chain(&pool.next) {
            facts.push(format!("{name}: {sentence}"));
        }
        for problem in pool.problems.iter().filter(|problem| !problem.in_stop) {
            facts.push(format!(
                "{name}: {}: {}; {}",
                render::headline(problem),
                problem.message,
                problem.way_out
            ));
        }
    }
    facts
}
