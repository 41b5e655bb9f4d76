//! `history`: what became of a pool's last revisions and who did what, or what a node has run.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rollout_api::PoolStatus;
use rollout_api::report::Ran;
use rollout_api::status::{Action, Outcome, Rollout, STALLED};
use rollout_api::text::{self, plain};
use serde_json::json;

use crate::Output;
use crate::cluster::Cluster;
use crate::name::{Name, no_pool_or_node};
use crate::render::{label, shorten};
use crate::terminal::{self, Line, Tone};

/// A bare name that both have means the pool.
pub async fn run(cluster: &Cluster, given: &str, output: Output) -> Result<ExitCode> {
    match Name::parse(given) {
        Name::Pool(name) => of_pool(cluster, name, output).await,
        Name::Node(name) => of_node(cluster, name, output).await,
        Name::Bare(name) if cluster.find_pool(name).await?.is_some() => {
            of_pool(cluster, name, output).await
        }
        Name::Bare(name) => {
            ensure!(
                cluster.find_node(name).await?.is_some(),
                no_pool_or_node(name)
            );
            of_node(cluster, name, output).await
        }
    }
}

/// The node's own agent keeps its images, and its pool what people have asked of it.
async fn of_node(cluster: &Cluster, name: &str, output: Output) -> Result<ExitCode> {
    let node = cluster.node(name).await?;
    let report = node.report.get().with_context(|| {
        format!("no agent reports from {name}, as when it is excluded or in no pool; see `bootc-rollout status` there")
    })?;
    let pool = cluster.find_pool(&report.pool).await?;
    let mut status = pool.map(|pool| pool.status).unwrap_or_default();
    status
        .actions
        .retain(|action| action.node.as_deref() == Some(name));
    let ends = [None]
        .into_iter()
        .chain(report.ran.iter().map(|ran| Some(ran.since)));
    let images = report.ran.iter().zip(ends);
    let has_failed = |ran: &Ran| {
        let mut failed = report.failed.iter();
        failed.any(|digest| digest.short() == ran.digest)
    };
    if output == Output::Json {
        let images = images.map(|(ran, until)| {
            json!({"digest": ran.digest, "imageVersion": ran.version, "since": ran.since, "until": until, "failed": has_failed(ran)})
        });
        let document = json!({"node": name, "pool": report.pool, "images": Vec::from_iter(images), "actions": status.actions});
        terminal::print(&serde_json::to_string_pretty(&document)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut lines = vec![Line::of(Tone::Strong, format!("Node {name}"))];
    if report.ran.is_empty() {
        lines.push(Line::of(
            Tone::Faint,
            "  Its agent is too old to keep a list of its images",
        ));
    }
    let entries = images.map(|(ran, until)| {
        let mark = if has_failed(ran) { ", failed here" } else { "" };
        (ran.since, vec![image_line(ran, until).and(Tone::Bad, mark)])
    });
    lines.extend(among_actions(entries, &status, false));
    terminal::print_lines(&lines)?;
    Ok(ExitCode::SUCCESS)
}

fn image_line(ran: &Ran, until: Option<Timestamp>) -> Line {
    let name = match &ran.version {
        Some(version) => format!("{version} ({})", ran.digest),
        None => ran.digest.clone(),
    };
    let end = until.map_or("runs now".into(), |until| format!("until {until:.0}"));
    Line::of(
        Tone::Plain,
        format!("  {:.0}  {}  ", ran.since, plain(&name, 200)),
    )
    .and(Tone::Faint, end)
}

async fn of_pool(cluster: &Cluster, name: &str, output: Output) -> Result<ExitCode> {
    let status = cluster.pool(name).await?.status;
    if output == Output::Json {
        let document = json!({"pool": name, "lastGoodDigest": status.last_good_digest, "history": status.history, "actions": status.actions});
        terminal::print(&serde_json::to_string_pretty(&document)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let wide = output == Output::Wide;
    let (last_good, meaning) = match &status.last_good_digest {
        Some(digest) => (
            describe_digest(&status, digest, wide),
            ", where an undo leads",
        ),
        None => ("none".into(), ""),
    };
    let mut lines = vec![
        Line::of(Tone::Strong, format!("Pool {name}")),
        label("Last good")
            .and(Tone::Plain, last_good)
            .and(Tone::Faint, meaning),
    ];
    let entries = status.history.iter().map(|rollout| {
        let mut lines = vec![rollout_line(&status, rollout, wide)];
        for failure in &rollout.failed {
            let failure = plain(&format!("{} on {}", failure.reason, failure.node), 400);
            lines.push(Line::of(Tone::Plain, format!("      {failure}")));
        }
        (rollout.started_at.0, lines)
    });
    lines.extend(among_actions(entries, &status, wide));
    terminal::print_lines(&lines)?;
    Ok(ExitCode::SUCCESS)
}

/// Merges two lists that each have the newest first. An entry is its time and its lines.
fn among_actions(
    entries: impl Iterator<Item = (Timestamp, Vec<Line>)>,
    status: &PoolStatus,
    wide: bool,
) -> Vec<Line> {
    let mut actions = status.actions.iter().peekable();
    let mut lines = Vec::new();
    for (time, entry) in entries {
        while let Some(action) = actions.next_if(|action| action.at.0 > time) {
            lines.push(action_line(status, action, wide));
        }
        lines.extend(entry);
    }
    lines.extend(actions.map(|action| action_line(status, action, wide)));
    lines
}

fn action_line(status: &PoolStatus, action: &Action, wide: bool) -> Line {
    let sentence = action.sentence();
    let words = sentence
        .split(' ')
        .map(|word| describe_digest(status, word, wide));
    let sentence = Vec::from_iter(words).join(" ");
    let end = action.ended_at.as_ref();
    let took = end.and_then(|end| end.0.duration_since(action.at.0).try_into().ok());
    let took = took.map(|span| format!("  Completed after {}", text::span(span)));
    Line::of(Tone::Plain, format!("  {}  {sentence}", action.at.0))
        .and(Tone::Good, took.unwrap_or_default())
}

/// The digest, after the image's version if that is known. Any other word stays as it is.
fn describe_digest(status: &PoolStatus, digest: &str, wide: bool) -> String {
    let shown = if wide { digest.into() } else { shorten(digest) };
    match status.version_of(digest) {
        Some(version) => plain(&format!("{version} ({shown})"), 200),
        None => shown,
    }
}

fn rollout_line(status: &PoolStatus, rollout: &Rollout, wide: bool) -> Line {
    let mut parts = Vec::new();
    if let Some(digest) = &rollout.digest {
        parts.push(describe_digest(status, digest, wide));
    }
    if let Some(id) = &rollout.operation {
        parts.push(format!("operation {id}"));
    }
    let stalled = status.condition(STALLED);
    let is_stalled = stalled.is_some_and(|stalled| stalled.status == "True");
    let has_stopped = is_stalled && rollout.outcome == Outcome::InProgress;
    let outcome = if has_stopped {
        "Stopped".into()
    } else {
        format!("{:?}", rollout.outcome)
    };
    let tone = match rollout.outcome {
        _ if has_stopped => Tone::Bad,
        Outcome::Completed => Tone::Good,
        Outcome::Halted => Tone::Bad,
        Outcome::InProgress => Tone::Busy,
        Outcome::Superseded => Tone::Faint,
    };
    let started = rollout.started_at.0;
    let took = rollout
        .ended_at
        .as_ref()
        .and_then(|end| end.0.duration_since(started).try_into().ok());
    let took = took
        .map(|span| format!(" after {}", text::span(span)))
        .unwrap_or_default();
    Line::of(
        Tone::Plain,
        format!("  {started}  {}  ", plain(&parts.join(" with "), 200)),
    )
    .and(tone, outcome)
    .and(Tone::Plain, took)
    .and(
        Tone::Warning,
        if rollout.in_doubt && rollout.outcome != Outcome::Halted {
            ", in doubt"
        } else {
            ""
        },
    )
}
