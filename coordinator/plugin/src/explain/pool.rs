//! What is known for and against a pool's image.

use anyhow::{Context, Result};
use jiff::Timestamp;
use rollout_plan::words::capitalised;
use rollout_view::overview::Overview;
use serde_json::json;

use super::pods::Pods;
use crate::cluster::Cluster;
use crate::render::{self, label, verdict};
use crate::status::Warning;
use crate::terminal::{self, Line, Tone};
use crate::{Output, status};

pub async fn run(cluster: &Cluster, name: &str, output: Output) -> Result<()> {
    let (caches, warning) = tokio::join!(cluster.load(), cluster.coordinator_warning());
    let view = status::view(&caches?, Some(name), warning.map(Warning::NoCoordinator))?;
    let found = view
        .as_ref()
        .and_then(|view| Some((view.pools.first()?, view.time)));
    let (pool, now) = found.context("the cluster could not be read")?;
    let doubts = Vec::from_iter(pool.verdict.iter().flat_map(|known| &known.doubts));
    let pods = Pods::of(cluster, &doubts).await;
    match output {
        Output::Json => {
            let document = json!({
                "pool": pool.name, "state": pool.state, "outcome": pool.outcome, "why": pool.why, "next": pool.next,
                "verdict": pool.verdict, "problems": pool.problems, "stop": pool.stop, "pods": pods,
            });
            terminal::print(&serde_json::to_string_pretty(&document)?)
        }
        Output::Text | Output::Wide => terminal::print_lines(&lines(pool, &pods, now)),
    }
}

fn lines(pool: &Overview, pods: &Pods, now: Timestamp) -> Vec<Line> {
    let mut lines = render::head(pool);
    if let Some(stop) = &pool.stop {
        let told = pool.problems.iter().filter(|problem| problem.in_stop);
        lines.extend(told.filter_map(|problem| render::details_line(pool, problem)));
        let others = stop.other_ways.iter();
        lines.extend(others.map(|way| label("Or").and(Tone::Plain, capitalised(way))));
        lines.push(Line::default());
    }
    match &pool.verdict {
        Some(known) => lines.extend(verdict::standing(known, now)),
        None => lines.push(label("Verdict").and(Tone::Plain, "There is no new image to judge")),
    }
    lines.extend(render::why_and_next(pool));
    for doubt in pool.verdict.iter().flat_map(|known| &known.doubts) {
        lines.push(Line::default());
        lines.extend(verdict::in_full(doubt, now));
        lines.extend(pods.lines(doubt));
    }
    lines.extend(render::problems(pool));
    lines
}
