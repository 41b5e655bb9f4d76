//! `plan`: what a pool would do. It changes nothing.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::DynamicObject;
use rollout_api::{Pool, text};
use serde::Serialize;
use serde_json::json;

use crate::blockers::Workloads;
use crate::cluster::{Cluster, no_pool};
use crate::forecast::{self, Blocker, Forecast, Group};
use crate::render::{label, more_in_wide, shorten};
use crate::rivals::{self, Rivals};
use crate::terminal::{self, Line, Tone};
use crate::{AskRegistry, Output, manifest, tags};

/// The most nodes in one line, without `-o wide`.
const NAMES_SHOWN: usize = 8;
/// The most lines of one kind, without `-o wide`.
const LINES_SHOWN: usize = 30;

#[derive(Serialize)]
struct Planned {
    #[serde(flatten)]
    forecast: Forecast,
    rivals: Rivals,
}

pub async fn run(
    cluster: &Cluster,
    ask_registry: AskRegistry,
    name: Option<String>,
    file: Option<PathBuf>,
    output: Output,
) -> Result<ExitCode> {
    let caches = cluster.load().await?;
    let (manifests, notes) = match &file {
        Some(path) => manifest::read(cluster, path)
            .await
            .with_context(|| path.display().to_string())?,
        None => Default::default(),
    };
    let stored = caches.cluster().context("the cluster could not be read")?;
    let now = Timestamp::now();
    let mut pools = Vec::new();
    if let Some(name) = name {
        pools.push(
            caches
                .pools
                .get(&name)
                .with_context(|| no_pool(&name))?
                .clone(),
        );
    }
    for manifest in manifests {
        let existing = manifest
            .metadata
            .name
            .as_ref()
            .and_then(|name| caches.pools.get(name));
        pools.push(as_applied(manifest, existing, now));
    }
    let mut tag_notes = Vec::new();
    for pool in &mut pools {
        tag_notes.push(tags::resolve(cluster, ask_registry, pool).await?);
    }
    let workloads = Workloads::read(cluster).await?;

    let mut forecasts = Vec::new();
    for (pool, tag_note) in pools.iter().zip(tag_notes) {
        let made = forecast::of(&stored, &workloads.server_pods, &pools, pool, now);
        let mut forecast = made.map_err(|error| {
            anyhow!(
                "pool {} is invalid, and would reboot nothing: {error}",
                pool.name
            )
        })?;
        forecast.notes.splice(..0, tag_note);
        forecast.notes.extend(notes.iter().cloned());
        if let Ok(settings) = &pool.settings {
            forecast
                .blockers
                .extend(workloads.blockers(settings, &forecast.changing, now));
        }
        forecast.blockers.sort_by(|a, b| a.node.cmp(&b.node));
        forecasts.push(Planned {
            forecast,
            rivals: rivals::of(&stored, pool, &workloads),
        });
    }
    if output == Output::Json {
        terminal::print(&serde_json::to_string_pretty(&json!({"pools": forecasts}))?)?;
    } else {
        let blocks: Vec<_> = forecasts
            .iter()
            .map(|planned| lines(planned, output == Output::Wide))
            .collect();
        terminal::print_lines(&blocks.join(&Line::default()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The pool that applying `manifest` would leave.
fn as_applied(mut manifest: DynamicObject, existing: Option<&Pool>, now: Timestamp) -> Pool {
    manifest.metadata.creation_timestamp = Some(Time(existing.map_or(now, |pool| pool.created)));
    manifest.metadata.uid = existing.map(|pool| pool.uid.clone());
    let mut pool = Pool::from(manifest);
    if let Some(existing) = existing {
        // An apply keeps the annotations that people have set.
        pool.retry = pool.retry.take().or(existing.retry.clone());
        pool.reboot = pool.reboot.take().or(existing.reboot.clone());
        pool.expedite = pool.expedite.take().or(existing.expedite.clone());
        if existing.paused_by_annotation
            && let Ok(settings) = &mut pool.settings
        {
            settings.paused = true;
        }
        pool.undo = pool.undo.take().or(existing.undo.clone());
    }
    pool.with_status(existing.map(|pool| pool.status.clone()).unwrap_or_default())
}

fn lines(planned: &Planned, wide: bool) -> Vec<Line> {
    let most_names = if wide { usize::MAX } else { NAMES_SHOWN };
    let most_lines = if wide { usize::MAX } else { LINES_SHOWN };
    let forecast = &planned.forecast;
    let mut lines = summary_lines(forecast, most_names);
    lines.extend(warning_lines(planned, most_names, most_lines));
    for block in [group_lines(forecast, most_names), blocker_lines(forecast)] {
        if block.is_empty() {
            continue;
        }
        let more = block.len().saturating_sub(most_lines);
        lines.push(Line::default());
        lines.extend(block.into_iter().take(most_lines));
        if more > 0 {
            lines.push(more_in_wide(more));
        }
    }
    lines
}

fn summary_lines(forecast: &Forecast, most_names: usize) -> Vec<Line> {
    let verb = if forecast.image.is_none() && forecast.operation.is_some() {
        "be drained"
    } else {
        "reboot"
    };
    let bound = if forecast.is_upper_bound {
        "up to "
    } else {
        ""
    };
    let title = format!(
        "Pool {}: {bound}{} of {} nodes would {verb}",
        forecast.pool,
        forecast.changing.len(),
        forecast.members
    );
    let mut lines = vec![Line::of(Tone::Strong, title)];
    if let Some(image) = &forecast.image {
        lines.push(label("Image").and(Tone::Plain, shorten(image)));
    }
    if let Some(id) = &forecast.operation {
        lines.push(label("Operation").and(Tone::Plain, id));
    }
    if !forecast.unchanged.is_empty() {
        lines.push(
            label("Unchanged").and(Tone::Plain, text::some_of(&forecast.unchanged, most_names)),
        );
    }
    lines.extend(
        forecast
            .waits
            .iter()
            .map(|why| label("Waits").and(Tone::Warning, why)),
    );
    lines.extend(
        forecast
            .notes
            .iter()
            .map(|note| label("Note").and(Tone::Plain, note)),
    );
    lines
}

fn warning_lines(
    Planned { forecast, rivals }: &Planned,
    most_names: usize,
    most_lines: usize,
) -> Vec<Line> {
    let mut lines = Vec::new();
    for (why, nodes) in forecast.unprotected.iter().take(most_lines) {
        let line = label("Exposed").and(Tone::Warning, text::some_of(nodes, most_names));
        lines.push(line.and(Tone::Plain, format!(": {why}")));
    }
    for (message, nodes) in rivals.iter().take(most_lines) {
        let line = label("Warning").and(Tone::Warning, text::some_of(nodes, most_names));
        lines.push(line.and(Tone::Plain, format!(": RivalUpdater: {message}")));
    }
    lines
}

fn group_lines(forecast: &Forecast, most_names: usize) -> Vec<Line> {
    let lines = forecast.groups.iter().enumerate().map(|(index, group)| {
        let nodes = text::some_of(&group.nodes, most_names);
        label(&format!("Group {}", index + 1))
            .and(Tone::Plain, nodes)
            .and(Tone::Faint, remarks(group))
    });
    lines.collect()
}

fn blocker_lines(forecast: &Forecast) -> Vec<Line> {
    if forecast.blockers.is_empty() && !forecast.changing.is_empty() {
        return vec![Line::of(
            Tone::Good,
            "  No pod, budget or fault blocks a node now.",
        )];
    }
    let lines = alternate_reasons(&forecast.blockers).into_iter().map(
        |Blocker {
             node,
             reason,
             message,
         }| {
            label("Blocked")
                .and(Tone::Bad, node)
                .and(Tone::Plain, format!(": {reason}: {message}"))
        },
    );
    lines.collect()
}

/// The first blocker of each reason, then the second of each, and so on. So a list that is cut
/// still shows every reason.
fn alternate_reasons(blockers: &[Blocker]) -> Vec<&Blocker> {
    let mut counts: HashMap<&str, usize> = HashMap::new();
    let mut numbered = Vec::new();
    for blocker in blockers {
        let count = counts.entry(&blocker.reason).or_default();
        *count += 1;
        numbered.push((*count, blocker));
    }
    numbered.sort_by_key(|(number, _)| *number);
    numbered.into_iter().map(|(_, blocker)| blocker).collect()
}

fn remarks(group: &Group) -> String {
    let mut remarks = Vec::new();
    if group.control_plane {
        remarks.push("control plane".into());
    }
    match group.zone.as_deref() {
        Some("") => remarks.push("no zone".into()),
        Some(zone) => remarks.push(format!("zone {zone}")),
        None => {}
    }
    if let Some(step) = group.step {
        remarks.push(format!("step {step}"));
    }
    if let Some(seconds) = group.pause {
        remarks.push(format!(
            "then a pause of {}",
            text::span(Duration::from_secs(seconds))
        ));
    }
    if remarks.is_empty() {
        String::new()
    } else {
        format!("  ({})", remarks.join(", "))
    }
}
