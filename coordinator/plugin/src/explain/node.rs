//! How one node is, what is in doubt on it, and why it last failed.

use anyhow::{Context, Result, bail};
use rollout_api::NodeView;
use rollout_api::report::MESSAGE_LIMIT;
use rollout_api::text::plain;
use rollout_view::View;
use rollout_view::overview::{Doubt, Failure, Node, Overview, Problem};
use serde_json::json;

use super::pods::Pods;
use crate::cluster::Cluster;
use crate::render::{self, label, verdict};
use crate::terminal::{self, Line, Tone};
use crate::{Output, failure_log};

pub async fn run(cluster: &Cluster, object: &NodeView, output: Output) -> Result<()> {
    let name = object.name.as_str();
    let caches = cluster.load().await?;
    let view = View::of(&caches, None).context("the cluster could not be read")?;
    let found = view
        .pools
        .iter()
        .find_map(|pool| Some((pool, pool.nodes.iter().find(|node| node.name == name)?)));
    let Some((pool, node)) = found else {
        let why = if object.is_excluded() {
            "is excluded"
        } else {
            "is in no pool"
        };
        bail!("{name} {why}, and so does not report; run `bootc-rollout status` on the host");
    };
    let report = object.report.get();
    let warning = report.and_then(|report| report.warning.as_ref());
    let warning = warning.map(|warning| {
        plain(
            &format!("{}: {}", warning.reason, warning.message),
            MESSAGE_LIMIT,
        )
    });
    let log = match report.and_then(|report| report.last_failure.as_ref()) {
        Some(failure) => failure_log::read(cluster, name, failure).await,
        None => Ok(Vec::new()),
    };
    let log_note = log.as_ref().err().cloned();
    let log = log.unwrap_or_default();
    let pods = Pods::of(cluster, &doubts(pool, node)).await;
    match output {
        Output::Json => {
            let mut document = json!({
                "pool": pool.name, "node": node, "warning": warning, "wayOut": way_out(pool, node), "logNote": log_note,
                "doubts": doubts(pool, node), "pods": pods,
            });
            if node.last_failure.is_some() {
                document["node"]["lastFailure"]["log"] = json!(log);
            }
            terminal::print(&serde_json::to_string_pretty(&document)?)?;
        }
        Output::Text | Output::Wide => {
            terminal::print_lines(&lines(pool, node, &pods, warning, log_note))?;
            // A line of a log is not wrapped, so that it can be searched for.
            for line in log {
                terminal::print(&format!("    {line}"))?;
            }
        }
    }
    Ok(())
}

fn doubts<'a>(pool: &'a Overview, node: &'a Node) -> Vec<&'a Doubt> {
    let known = pool.verdict.iter();
    known
        .flat_map(|known| known.doubts_about(&node.name))
        .collect()
}

/// The way out of the first problem that the node has. A problem names only its first few nodes, so
/// the reason of the node's fault counts too.
fn way_out<'a>(pool: &'a Overview, node: &Node) -> Option<&'a String> {
    let is_about_node = |problem: &&Problem| {
        problem.nodes.contains(&node.name)
            || node
                .fault
                .as_ref()
                .is_some_and(|fault| fault.reason.to_string() == problem.reason)
    };
    Some(&pool.problems.iter().find(is_about_node)?.way_out)
}

fn lines(
    pool: &Overview,
    node: &Node,
    pods: &Pods,
    warning: Option<String>,
    log_note: Option<String>,
) -> Vec<Line> {
    let title = format!(
        "Node {} of pool {}: {}",
        node.name,
        pool.name,
        render::phase(node)
    );
    let mut lines = vec![Line::of(Tone::Strong, title)];
    let mut add = |name: &str, tone: Tone, value: Option<&String>| {
        if let Some(value) = value {
            lines.push(label(name).and(tone, value));
        }
    };
    add("Runs", Tone::Plain, node.image_version.as_ref());
    add("Target", Tone::Plain, pool.image_version.as_ref());
    add("Slot", Tone::Plain, node.slot.as_ref());
    add("Waits for", Tone::Plain, node.waiting_for.as_ref());
    if let Some(left_out) = pool
        .left_out
        .iter()
        .find(|left_out| left_out.name == node.name)
    {
        add(left_out.kind, Tone::Plain, left_out.why.as_ref());
    }
    add("Warning", Tone::Warning, warning.as_ref());
    let fault = node
        .fault
        .as_ref()
        .map(|fault| format!("{}: {}", fault.reason, fault.message));
    add("Fault", Tone::Bad, fault.as_ref());
    add("Way out", Tone::Strong, way_out(pool, node));
    for doubt in doubts(pool, node) {
        lines.push(verdict::doubt_line(doubt));
        lines.extend(pods.lines(doubt));
    }
    if let Some(failure) = &node.last_failure {
        lines.push(Line::default());
        lines.extend(failure_lines(node, failure, log_note));
    }
    lines
}

fn failure_lines(node: &Node, failure: &Failure, log_note: Option<String>) -> Vec<Line> {
    let Failure {
        at,
        image_version,
        fault,
        units,
    } = failure;
    let mut lines = vec![Line::of(
        Tone::Strong,
        format!("It failed on {image_version} at {at:.0}"),
    )];
    if node.fault.as_ref() != Some(fault) {
        lines.push(label("Fault").and(Tone::Plain, format!("{}: {}", fault.reason, fault.message)));
    }
    if !units.is_empty() {
        lines.push(label("Units").and(Tone::Bad, units.join(", ")));
    }
    lines.push(label("Log").and(Tone::Plain, log_note.unwrap_or_default()));
    lines
}
