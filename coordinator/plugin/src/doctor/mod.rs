//! `doctor`: whether a cluster is fit for bootc-rollout, before its installation and after it.

mod agents;
mod installation;
mod rights;
mod rivals;

use std::process::ExitCode;

use anyhow::Result;
use rollout_api::text::plain;
use rollout_api::{NodeView, Pool};
use serde::Serialize;

use crate::Output;
use crate::cluster::Cluster;
use crate::terminal::{self, Line, Tone};

const LONGEST_MESSAGE: usize = 1000;
const NODES_SHOWN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum Severity {
    Ok,
    Warning,
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    severity: Severity,
    topic: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
    /// All the nodes that it is about, of which the message names a few.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<String>,
}

impl Finding {
    fn ok(topic: &'static str, message: impl AsRef<str>) -> Self {
        Self {
            severity: Severity::Ok,
            topic,
            message: plain(message.as_ref(), LONGEST_MESSAGE),
            fix: None,
            nodes: Vec::new(),
        }
    }

    fn warning(topic: &'static str, message: impl AsRef<str>, fix: impl Into<String>) -> Self {
        Self {
            severity: Severity::Warning,
            fix: Some(fix.into()),
            ..Self::ok(topic, message)
        }
    }

    fn problem(topic: &'static str, message: impl AsRef<str>, fix: impl Into<String>) -> Self {
        Self {
            severity: Severity::Problem,
            ..Self::warning(topic, message, fix)
        }
    }

    fn on(self, nodes: Vec<String>) -> Self {
        Self { nodes, ..self }
    }

    fn lines(&self, nodes_shown: usize) -> Vec<Line> {
        let (tone, label) = match self.severity {
            Severity::Ok => (Tone::Good, "ok    "),
            Severity::Warning => (Tone::Warning, "warn  "),
            Severity::Problem => (Tone::Bad, "FAIL  "),
        };
        let mut text = format!("{}: {}", self.topic, self.message);
        if !self.nodes.is_empty() {
            text += &format!(
                " ({})",
                rollout_api::text::some_of(&self.nodes, nodes_shown)
            );
        }
        let mut lines = vec![Line::of(tone, label).and(Tone::Plain, text)];
        if let Some(fix) = &self.fix {
            lines.push(Line::of(Tone::Plain, format!("      Fix: {fix}")));
        }
        lines
    }
}

/// A check that cannot be made proves nothing, and does not end the others.
fn or_unchecked(topic: &'static str, findings: Result<Vec<Finding>>) -> Vec<Finding> {
    findings.unwrap_or_else(|error| {
        let fix = "run this again, as the cluster's administrator";
        vec![Finding::warning(
            topic,
            format!("not checked: {error:#}"),
            fix,
        )]
    })
}

async fn examine(cluster: &Cluster) -> Result<Vec<Finding>> {
    let mut findings = vec![installation::version(cluster).await?];
    let groups = cluster.call(cluster.client.list_api_groups()).await?.groups;
    let groups = Vec::from_iter(groups.into_iter().map(|group| group.name));
    let is_installed = groups.iter().any(|group| group == installation::GROUP);
    if is_installed {
        findings.extend(or_unchecked("policy", installation::policy(cluster).await));
        let coordinator = installation::coordinator(cluster).await;
        findings.extend(or_unchecked("coordinator", coordinator));
        findings.extend(or_unchecked("rights", rights::of_programs(cluster).await));
    } else {
        findings.push(Finding::ok(
            "manifests",
            "bootc-rollout is not installed yet",
        ));
        findings.extend(or_unchecked("rights", rights::to_install(cluster).await));
    }
    let of_nodes = examine_nodes(cluster, &groups, is_installed).await;
    findings.extend(or_unchecked("nodes", of_nodes));
    Ok(findings)
}

async fn examine_nodes(
    cluster: &Cluster,
    groups: &[String],
    is_installed: bool,
) -> Result<Vec<Finding>> {
    let as_view = |node| Some(NodeView::from(node));
    let nodes = cluster.list(&cluster.apis.nodes, as_view).await?;
    let mut pools = Vec::new();
    if is_installed {
        let as_pool = |object| Some(Pool::from(object));
        pools = cluster.list(&cluster.apis.pools, as_pool).await?;
    }
    let mut findings = or_unchecked("rivals", rivals::check(cluster, groups, &nodes).await);
    if is_installed {
        findings.extend(or_unchecked(
            "new nodes",
            rights::for_new_nodes(cluster, &nodes).await,
        ));
    } else {
        findings.extend(installation::stranded_new_nodes(&nodes));
    }
    let lenders = agents::lenders(cluster).await.unwrap_or_else(|error| {
        findings.extend(or_unchecked("bootstrap", Err(error)));
        agents::Lenders::default()
    });
    findings.extend(agents::check(&nodes, &pools, &lenders));
    Ok(findings)
}

pub async fn run(cluster: &Cluster, output: Output) -> Result<ExitCode> {
    let findings = examine(cluster).await?;
    let count = |severity| {
        let all = findings.iter();
        all.filter(|finding| finding.severity == severity).count()
    };
    let (problems, warnings) = (count(Severity::Problem), count(Severity::Warning));
    if output == Output::Json {
        let all =
            serde_json::json!({"findings": findings, "problems": problems, "warnings": warnings});
        terminal::print(&serde_json::to_string_pretty(&all)?)?;
    } else {
        let shown = match output {
            Output::Wide => usize::MAX,
            _ => NODES_SHOWN,
        };
        let mut lines = Vec::from_iter(findings.iter().flat_map(|finding| finding.lines(shown)));
        let summary = format!("Problems: {problems}. Warnings: {warnings}.");
        lines.push(Line::of(Tone::Plain, summary));
        terminal::print_lines(&lines)?;
    }
    Ok(if problems == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
