//! `plan`: what a pool would do. It changes nothing.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use crate::forecast::{self, Forecast, Group};
use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::DynamicObject;
use rollout_api::{Pool, text};
use serde::Serialize;
use serde_json::json;

use crate::blockers::Workloads;
use crate::cluster::{Cluster, no_pool};
use crate::render::{label, shorten};
use crate::rivals::{self, Rivals};
use crate::terminal::{self, Line, Tone};
use crate::{Output, manifest};

/// Without `-o wide`.
const NAMES_SHOWN: usize = 8;
const LINES_SHOWN: usize = 30;

#[derive(Serialize)]
struct Planned {
    #[serde(flatten)]
    forecast: Forecast,
    rivals: Rivals,
}

pub async fn run(cluster: &Cluster, name: Option<String>, file: Option<PathBuf>, output: Output) -> Result<ExitCode> {
    let caches = cluster.load().await?;
    let (manifests, notes) = match &file {
        Some(path) => manifest::read(cluster, path).await.with_context(|| path.display().to_string())?,
        None => Default::default(),
    };
    let (stored, now) = (caches.cluster().context("the cluster could not be read")?, Timestamp::now());
    let mut pools = Vec::new();
    if let Some(name) = name {
        pools.push(caches.pools.get(&name).with_context(|| no_pool(&name))?.clone());
    }
    for manifest in manifests {
        let existing = manifest.metadata.name.as_ref().and_then(|name| caches.pools.get(name));
        pools.push(as_applied(manifest, existing, now));
    }
    let workloads = Workloads::read(cluster).await?;

    let mut forecasts = Vec::new();
    for pool in &pools {
        let made = forecast::of(&stored, &workloads.server_pods, &pools, pool, now);
        let mut forecast =
            made.map_err(|error| anyhow!("pool {} is invalid, and would reboot nothing: {error}", pool.name))?;
        forecast.notes.extend(notes.iter().cloned());
        if let Ok(settings) = &pool.settings {
            forecast.blockers.extend(workloads.blockers(settings, &forecast.changing, now));
        }
        forecast.blockers.sort_by(|a, b| a.node.cmp(&b.node));
        forecasts.push(Planned { forecast, rivals: rivals::of(&stored, pool, &workloads) });
    }
    if output == Output::Json {
        terminal::print(&serde_json::to_string_pretty(&json!({"pools": forecasts}))?)?;
    } else {
        let blocks: Vec<_> = forecasts.iter().map(|planned| lines(planned, output == Output::Wide)).collect();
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
        pool.settings.iter_mut().for_each(|settings| settings.paused |= existing.paused_by_annotation);
        pool.undo = pool.undo.take().or(existing.undo.clone());
    }
    pool.with_status(existing.map(|pool| pool.status.clone()).unwrap_or_default())
}

fn lines(Planned { forecast: it, rivals }: &Planned, wide: bool) -> Vec<Line> {
    let (names, most) = if wide { (usize::MAX, usize::MAX) } else { (NAMES_SHOWN, LINES_SHOWN) };
    let verb = if it.image.is_none() && it.operation.is_some() { "be drained" } else { "reboot" };
    let bound = if it.is_upper_bound { "up to " } else { "" };
    let title = format!("Pool {}: {bound}{} of {} nodes would {verb}", it.pool, it.changing.len(), it.members);
    let mut lines = vec![Line::of(Tone::Strong, title)];
    lines.extend(it.image.iter().map(|image| label("Image").and(Tone::Plain, shorten(image))));
    lines.extend(it.operation.iter().map(|id| label("Operation").and(Tone::Plain, id)));
    let unchanged = Some(text::some_of(&it.unchanged, names)).filter(|names| !names.is_empty());
    lines.extend(unchanged.map(|names| label("Unchanged").and(Tone::Plain, names)));
    lines.extend(it.waits.iter().map(|why| label("Waits").and(Tone::Warning, why)));
    lines.extend(it.notes.iter().map(|note| label("Note").and(Tone::Plain, note)));
    for (why, nodes) in it.unprotected.iter().take(most) {
        lines.push(
            label("Exposed").and(Tone::Warning, text::some_of(nodes, names)).and(Tone::Plain, format!(": {why}")),
        );
    }
    for (message, nodes) in rivals.iter().take(most) {
        let nodes = label("Warning").and(Tone::Warning, text::some_of(nodes, names));
        lines.push(nodes.and(Tone::Plain, format!(": RivalUpdater: {message}")));
    }

    let groups = it.groups.iter().enumerate().map(|(index, group)| {
        let nodes = text::some_of(&group.nodes, names);
        label(&format!("Group {}", index + 1)).and(Tone::Plain, nodes).and(Tone::Faint, remarks(group))
    });
    // The reasons take turns, so that a list that is cut still shows each.
    let (mut blockers, mut seen) = (Vec::from_iter(&it.blockers), HashMap::new());
    blockers.sort_by_cached_key(|it| *seen.entry(&it.reason).and_modify(|count| *count += 1).or_insert(0));
    let blockers = blockers.into_iter().map(|blocker| {
        label("Blocked")
            .and(Tone::Bad, &blocker.node)
            .and(Tone::Plain, format!(": {}: {}", blocker.reason, blocker.message))
    });
    let mut blockers: Vec<Line> = blockers.collect();
    if blockers.is_empty() && !it.changing.is_empty() {
        blockers.push(Line::of(Tone::Good, "  No pod, budget or fault blocks a node now."));
    }
    for mut block in [groups.collect(), blockers].into_iter().filter(|block| !block.is_empty()) {
        let more = block.len().saturating_sub(most);
        block.truncate(most);
        block.extend((more > 0).then(|| Line::of(Tone::Faint, format!("  and {more} more; -o wide shows all"))));
        lines.extend([Line::default()].into_iter().chain(block));
    }
    lines
}

fn remarks(group: &Group) -> String {
    let remarks = [
        group.control_plane.then(|| "control plane".into()),
        group.zone.as_ref().map(|zone| if zone.is_empty() { "no zone".into() } else { format!("zone {zone}") }),
        group.step.map(|step| format!("step {step}")),
        group.pause.map(|seconds| format!("then a pause of {}", text::span(Duration::from_secs(seconds)))),
    ];
    let remarks: Vec<String> = remarks.into_iter().flatten().collect();
    if remarks.is_empty() { String::new() } else { format!("  ({})", remarks.join(", ")) }
}
