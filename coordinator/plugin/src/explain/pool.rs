//! What is known for and against a pool's image.

use anyhow::{Context, Result};
use jiff::Timestamp;
use rollout_view::overview::Overview;
use serde_json::json;

use crate::cluster::Cluster;
use crate::render::{self, label, verdict};
use crate::terminal::{self, Line, Tone};
use crate::{Output, status};

pub async fn run(cluster: &Cluster, name: &str, output: Output) -> Result<()> {
    let view = status::view(&cluster.load().await?, Some(name), None)?;
    let found = view
        .as_ref()
        .and_then(|view| Some((view.pools.first()?, view.time)));
    let (pool, now) = found.context("the cluster could not be read")?;
    match output {
        Output::Json => {
            let document = json!({
                "pool": pool.name, "state": pool.state, "outcome": pool.outcome, "why": pool.why, "next": pool.next,
                "verdict": pool.verdict, "problems": pool.problems,
            });
            terminal::print(&serde_json::to_string_pretty(&document)?)
        }
        Output::Text | Output::Wide => terminal::print_lines(&lines(pool, now)),
    }
}

fn lines(pool: &Overview, now: Timestamp) -> Vec<Line> {
    let mut lines = vec![render::title(pool)];
    match &pool.verdict {
        Some(known) => lines.extend(verdict::standing(known, now)),
        None => lines.push(label("Verdict").and(Tone::Plain, "There is no new image to judge")),
    }
    lines.extend(render::why_and_next(pool));
    for doubt in pool.verdict.iter().flat_map(|known| &known.doubts) {
        lines.push(Line::default());
        lines.extend(verdict::in_full(doubt, now));
    }
    lines.extend(render::problems(pool));
    lines
}
