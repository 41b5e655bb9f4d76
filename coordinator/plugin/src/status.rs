//! `status`: how the pools are now.

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use rollout_view::View;
use rollout_view::cache::Caches;

use crate::cluster::{Cluster, no_pool};
use crate::terminal::{self, Line, Tone};
use crate::{Output, render};

/// Why a view may be out of date.
#[derive(Clone)]
pub enum Warning {
    NoCoordinator(String),
    WatchFails(String),
}

/// The view of the pool called `name`, or of all pools. `None` until the caches are complete.
pub fn view(caches: &Caches, name: Option<&str>, warning: Option<Warning>) -> Result<Option<View>> {
    let lacks_coordinator = matches!(warning, Some(Warning::NoCoordinator(_)));
    let warning = warning.map(|(Warning::NoCoordinator(text) | Warning::WatchFails(text))| text);
    let Some(mut view) = View::of(caches, warning) else {
        return Ok(None);
    };
    for pool in &mut view.pools {
        if lacks_coordinator && !pool.next.is_empty() {
            let note = "No coordinator is running, so the rollout goes on only once one does";
            pool.next.push(note.into());
        }
    }
    if let Some(name) = name {
        view.pools.retain(|pool| pool.name == name);
        ensure!(!view.pools.is_empty(), no_pool(name));
    }
    Ok(Some(view))
}

pub fn lines(view: &View, wide: bool) -> Vec<Line> {
    let mut blocks = Vec::new();
    if let Some(warning) = &view.warning {
        blocks.push(vec![Line::of(Tone::Warning, format!("Warning: {warning}"))]);
    }
    if view.pools.is_empty() {
        blocks.push(vec![Line::of(Tone::Plain, "There is no RolloutPool yet. Write one, and see what it would do with `kubectl bootc-rollout plan -f pool.yaml`.")]);
    }
    for pool in &view.pools {
        blocks.push(render::pool(pool, view.time, wide));
    }
    blocks.join(&Line::default())
}

pub async fn show(cluster: &Cluster, name: Option<&str>, output: Output) -> Result<ExitCode> {
    let (caches, warning) = tokio::join!(cluster.load(), cluster.coordinator_warning());
    let Some(view) = view(&caches?, name, warning.map(Warning::NoCoordinator))? else {
        bail!("the cluster could not be read")
    };
    match output {
        Output::Json => terminal::print(&serde_json::to_string_pretty(&view)?)?,
        Output::Text | Output::Wide => {
            terminal::print_lines(&lines(&view, output == Output::Wide))?
        }
    }
    Ok(ExitCode::SUCCESS)
}
