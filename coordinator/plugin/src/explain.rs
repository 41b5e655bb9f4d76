//! `explain`: how one node is, and why it last failed.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use rollout_api::report::MESSAGE_LIMIT;
use rollout_api::text::plain;
use rollout_view::View;
use rollout_view::overview::{Failure, Node, Overview};
use serde_json::json;

use crate::cluster::Cluster;
use crate::render::{self, label};
use crate::terminal::{self, Line, Tone};
use crate::{Output, failure_log};

pub async fn run(cluster: &Cluster, given: &str, output: Output) -> Result<ExitCode> {
    let name = given.strip_prefix("node/").unwrap_or(given);
    let (object, caches) = (cluster.node(name).await?, cluster.load().await?);
    let view = View::of(&caches, None).context("the cluster could not be read")?;
    let found = view.pools.iter().find_map(|pool| Some((pool, pool.nodes.iter().find(|node| node.name == name)?)));
    let Some((pool, node)) = found else {
        let why = if object.is_excluded() { "is excluded" } else { "is in no pool" };
        bail!("{name} {why}, and so does not report; run `bootc-rollout status` on the host");
    };
    let warning = object.report.get().and_then(|report| report.warning.as_ref());
    let warning = warning.map(|it| plain(&format!("{}: {}", it.reason, it.message), MESSAGE_LIMIT));
    let log = match object.report.get().and_then(|report| report.last_failure.as_ref()) {
        Some(failure) => failure_log::read(cluster, name, failure).await,
        None => Ok(Vec::new()),
    };
    let (log, log_note) = (log.clone().unwrap_or_default(), log.err());
    match output {
        Output::Json => {
            let mut document = json!({
                "pool": pool.name, "node": node, "warning": warning, "wayOut": way_out(pool, node), "logNote": log_note,
            });
            if node.last_failure.is_some() {
                document["node"]["lastFailure"]["log"] = json!(log);
            }
            terminal::print(&serde_json::to_string_pretty(&document)?)?;
        }
        Output::Text | Output::Wide => {
            terminal::print_lines(&lines(pool, node, warning, log_note))?;
            // A line of a log is not wrapped, so that it can be searched for.
            for line in log {
                terminal::print(&format!("    {line}"))?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn way_out<'a>(pool: &'a Overview, node: &Node) -> Option<&'a String> {
    let is_own = |it: &&rollout_view::overview::Problem| {
        it.nodes.contains(&node.name) || node.fault.as_ref().is_some_and(|fault| fault.reason.to_string() == it.reason)
    };
    Some(&pool.problems.iter().find(is_own)?.way_out)
}

fn lines(pool: &Overview, node: &Node, warning: Option<String>, log_note: Option<String>) -> Vec<Line> {
    let hold = pool.left_out.iter().find(|it| it.name == node.name);
    let facts = [
        ("Runs", Tone::Plain, node.image_version.clone()),
        ("Target", Tone::Plain, pool.image_version.clone()),
        ("Slot", Tone::Plain, node.slot.clone()),
        ("Waits for", Tone::Plain, node.waiting_for.clone()),
        (hold.map_or("", |it| it.kind), Tone::Plain, hold.and_then(|it| it.why.clone())),
        ("Warning", Tone::Warning, warning),
        ("Fault", Tone::Bad, node.fault.as_ref().map(|it| format!("{}: {}", it.reason, it.message))),
        ("Way out", Tone::Strong, way_out(pool, node).cloned()),
    ];
    let mut lines =
        vec![Line::of(Tone::Strong, format!("Node {} of pool {}: {}", node.name, pool.name, render::phase(node)))];
    lines.extend(facts.into_iter().filter_map(|(name, tone, value)| Some(label(name).and(tone, value?))));
    if let Some(Failure { at, image_version, fault, units, .. }) = &node.last_failure {
        lines.extend([Line::default(), Line::of(Tone::Strong, format!("It failed on {image_version} at {at:.0}"))]);
        if node.fault.as_ref() != Some(fault) {
            lines.push(label("Fault").and(Tone::Plain, format!("{}: {}", fault.reason, fault.message)));
        }
        lines.extend((!units.is_empty()).then(|| label("Units").and(Tone::Bad, units.join(", "))));
        lines.push(label("Log").and(Tone::Plain, log_note.unwrap_or_default()));
    }
    lines
}
