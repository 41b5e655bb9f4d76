//! The overviews in Prometheus's text format. No series is per member, so their number does not grow with the cluster.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use jiff::Timestamp;
use prometheus::{Registry, Result, TextEncoder, register_int_gauge_vec_with_registry as register};
use rollout_view::View;
use rollout_view::overview::{NodeState, Outcome, Overview, SlotState};
use strum::VariantArray;

use super::snapshot::{Snapshot, Snapshots, Unavailable};

const MOST_VERSIONS: usize = 10;

pub async fn serve(State(snapshots): State<Snapshots>) -> std::result::Result<impl IntoResponse, Unavailable> {
    let text = render(&*snapshots.get().await?).map_err(|it| (StatusCode::INTERNAL_SERVER_ERROR, it.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

fn render(Snapshot { view: View { time, warning, pools }, leads, timings, .. }: &Snapshot) -> Result<String> {
    let registry = Registry::new_custom(Some("bootc_rollout".into()), None)?;
    let gauge = |name: &str, labels: &[&str], help: &str| {
        let gauge = register!(name, help, labels, registry)?;
        Result::Ok(move |labels: &[&str], value: i64| gauge.with_label_values(labels).set(value))
    };
    gauge("leader", &[], "Whether this replica is the one that writes.")?(&[], (*leads).into());
    gauge("connected", &[], "Whether this replica's watches of the API server work.")?(&[], warning.is_none().into());
    let up_to_date = gauge("up_to_date", &["pool"], "Whether every member has the revision.")?;
    let halted = gauge("halted", &["pool"], "Whether the rollout is halted.")?;
    let stuck = gauge("stuck", &["pool"], "Whether the rollout needs a person.")?;
    let paused = gauge("paused", &["pool"], "Whether the pool is paused.")?;
    let max_unavailable = gauge("max_unavailable", &["pool"], "How many members may be out at once.")?;
    let excluded = gauge("excluded_nodes", &["pool"], "Selected nodes that are left alone.")?;
    let held = gauge("held_nodes", &["pool"], "Members that are on hold.")?;
    let image = gauge("image_info", &["pool", "image_version", "digest"], "1 for the target.")?;
    let help = "Members by the version that they run, for the ten commonest.";
    let versions = gauge("image_nodes", &["pool", "image_version"], help)?;
    let started = gauge("started_timestamp_seconds", &["pool"], "When the revision became the target.")?;
    let help = "When the rollout began, or a member last became up to date.";
    let last_progress = gauge("last_progress_timestamp_seconds", &["pool"], help)?;
    let state = gauge("state", &["pool", "reason"], "1 for the reason of the condition UpToDate.")?;
    let problems = gauge("problems", &["pool", "reason"], "1 for the reason of each current problem.")?;
    let nodes = gauge("nodes", &["pool", "phase"], "Members by phase. One with a fault counts as Degraded only.")?;
    let slots = gauge("slots", &["pool", "state"], "Slots by state.")?;
    let slot_age = gauge("slot_age_seconds", &["pool", "slot", "node"], "How long a slot has been held.")?;
    for pool in pools {
        let name = pool.name.as_str();
        up_to_date(&[name], (pool.outcome == Outcome::Done).into());
        halted(&[name], pool.halted.into());
        stuck(&[name], (pool.outcome == Outcome::Stuck).into());
        paused(&[name], pool.paused.into());
        max_unavailable(&[name], pool.max_unavailable as i64);
        excluded(&[name], pool.excluded.len() as i64);
        pool.last_progress.map(Timestamp::as_second).into_iter().for_each(|at| last_progress(&[name], at));
        held(&[name], pool.left_out.iter().filter(|it| it.kind == "Held").count() as i64);
        pool.started_at.into_iter().for_each(|at| started(&[name], at.as_second()));
        if let (Some(version), Some(digest)) = (&pool.image_version, &pool.target_digest) {
            image(&[name, version, digest], 1);
        }
        commonest_versions(pool).for_each(|(version, count)| versions(&[name, version], count));
        state(&[name, &pool.state], 1);
        pool.problems.iter().for_each(|problem| problems(&[name, &problem.reason], 1));
        for state in NodeState::VARIANTS {
            nodes(&[name, &format!("{state:?}")], pool.nodes.iter().filter(|it| it.state == *state).count() as i64);
        }
        for state in SlotState::VARIANTS {
            slots(&[name, &format!("{state:?}")], pool.slots.iter().filter(|it| it.state == *state).count() as i64);
        }
        for (slot, holder) in pool.slots.iter().filter_map(|slot| Some((slot, slot.holder.as_ref()?))) {
            let since =
                slot.since.iter().chain(timings.held.get(&slot.name).map(|turn| &turn.from)).min().unwrap_or(time);
            slot_age(&[name, &slot.name, holder], time.duration_since(*since).as_secs().max(0));
        }
    }
    timings.phases.values().try_for_each(|histogram| registry.register(Box::new(histogram.clone())))?;
    TextEncoder::new().encode_to_string(&registry.gather())
}

fn commonest_versions(pool: &Overview) -> impl Iterator<Item = (&String, i64)> {
    let mut counts = BTreeMap::new();
    pool.nodes.iter().flat_map(|node| &node.image_version).for_each(|it| *counts.entry(it).or_default() += 1);
    let mut counts: Vec<(&String, i64)> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| -count);
    counts.into_iter().take(MOST_VERSIONS)
}
