//! The overviews in Prometheus's text format. No series is per member, so their number does not
//! grow with the cluster.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use jiff::Timestamp;
use prometheus::core::{Collector, Desc};
use prometheus::{IntGaugeVec, Opts, Registry, TextEncoder};
use rollout_api::Phase;
use rollout_api::status::Stage;
use rollout_view::overview::{NodeState, Outcome, Overview, SlotState};
use strum::VariantArray;

use super::snapshot::{Snapshot, Snapshots, Unavailable};
use crate::history::{Timings, phase_histogram};

const MOST_VERSIONS: usize = 10;

pub async fn serve(State(snapshots): State<Snapshots>) -> Result<impl IntoResponse, Unavailable> {
    let snapshot = snapshots.get().await?;
    let text = render(&snapshot)
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok((
        [(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )],
        text,
    ))
}

/// The name, labels and help of every metric, for the manual.
pub fn metric_descriptions() -> prometheus::Result<Vec<Desc>> {
    let mut collectors = Vec::new();
    Gauges::register(|gauge| {
        collectors.push(gauge);
        Ok(())
    })?;
    collectors.push(Box::new(phase_histogram("", Phase::UpToDate)?));
    let descriptions = collectors.iter().flat_map(|collector| collector.desc());
    Ok(descriptions.cloned().collect())
}

fn render(
    Snapshot {
        view,
        is_leader,
        timings,
        ..
    }: &Snapshot,
) -> prometheus::Result<String> {
    let registry = Registry::new_custom(Some("bootc_rollout".into()), None)?;
    let gauges = Gauges::register(|gauge| registry.register(gauge))?;
    gauges.leader.set(&[], (*is_leader).into());
    gauges.connected.set(&[], view.warning.is_none().into());
    for pool in &view.pools {
        gauges.set_state(pool);
        gauges.set_verdict(pool);
        gauges.set_members(pool);
        gauges.set_slots(pool, timings, view.time);
    }
    for histogram in timings.phases.values() {
        registry.register(Box::new(histogram.clone()))?;
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}

struct Gauge(IntGaugeVec);

impl Gauge {
    fn set(&self, labels: &[&str], value: i64) {
        self.0.with_label_values(labels).set(value);
    }
}

struct Gauges {
    leader: Gauge,
    connected: Gauge,
    up_to_date: Gauge,
    ready: Gauge,
    doubts: Gauge,
    workloads: Gauge,
    workloads_seen: Gauge,
    halted: Gauge,
    stuck: Gauge,
    paused: Gauge,
    max_unavailable: Gauge,
    excluded: Gauge,
    held: Gauge,
    image: Gauge,
    versions: Gauge,
    started: Gauge,
    last_progress: Gauge,
    state: Gauge,
    problems: Gauge,
    nodes: Gauge,
    slots: Gauge,
    slot_age: Gauge,
}

impl Gauges {
    fn register(
        mut register: impl FnMut(Box<dyn Collector>) -> prometheus::Result<()>,
    ) -> prometheus::Result<Self> {
        let mut gauge = |name: &str, labels: &[&str], help: &str| {
            let gauge = IntGaugeVec::new(Opts::new(name, help), labels)?;
            register(Box::new(gauge.clone())).map(|()| Gauge(gauge))
        };
        Ok(Self {
            leader: gauge(
                "leader",
                &[],
                "Whether this replica is the one that writes.",
            )?,
            connected: gauge(
                "connected",
                &[],
                "Whether this replica's watches of the API server work.",
            )?,
            up_to_date: gauge(
                "up_to_date",
                &["pool"],
                "Whether every member has the revision.",
            )?,
            ready: gauge(
                "ready",
                &["pool"],
                "Whether the pool is up to date and its image judged.",
            )?,
            doubts: gauge(
                "doubts",
                &["pool", "stage"],
                "The ten weightiest doubts about the target, by stage.",
            )?,
            workloads: gauge(
                "workloads",
                &["pool"],
                "Workloads that are compared with how they stood before.",
            )?,
            workloads_seen: gauge(
                "workloads_seen",
                &["pool"],
                "Workloads that have been seen working on the target.",
            )?,
            halted: gauge("halted", &["pool"], "Whether the rollout is halted.")?,
            stuck: gauge("stuck", &["pool"], "Whether the rollout needs a person.")?,
            paused: gauge("paused", &["pool"], "Whether the pool is paused.")?,
            max_unavailable: gauge(
                "max_unavailable",
                &["pool"],
                "How many members may be out at once.",
            )?,
            excluded: gauge(
                "excluded_nodes",
                &["pool"],
                "Selected nodes that are left alone.",
            )?,
            held: gauge("held_nodes", &["pool"], "Members that are on hold.")?,
            image: gauge(
                "image_info",
                &["pool", "image_version", "digest"],
                "1 for the target.",
            )?,
            versions: gauge(
                "image_nodes",
                &["pool", "image_version"],
                "Members by the version that they run, for the ten commonest.",
            )?,
            started: gauge(
                "started_timestamp_seconds",
                &["pool"],
                "When the revision became the target.",
            )?,
            last_progress: gauge(
                "last_progress_timestamp_seconds",
                &["pool"],
                "When the rollout began, or a member last became up to date.",
            )?,
            state: gauge(
                "state",
                &["pool", "reason"],
                "1 for the pool's state, as status shows it.",
            )?,
            problems: gauge(
                "problems",
                &["pool", "reason"],
                "1 for the reason of each current problem.",
            )?,
            nodes: gauge(
                "nodes",
                &["pool", "phase"],
                "Members by phase. One with a fault counts as Degraded only.",
            )?,
            slots: gauge("slots", &["pool", "state"], "Slots by state.")?,
            slot_age: gauge(
                "slot_age_seconds",
                &["pool", "slot", "node"],
                "How long a slot has been held.",
            )?,
        })
    }

    fn set_state(&self, pool: &Overview) {
        let name = pool.name.as_str();
        self.up_to_date.set(&[name], pool.up_to_date.into());
        self.ready
            .set(&[name], (pool.outcome == Outcome::Done).into());
        self.halted.set(&[name], pool.halted.into());
        self.stuck
            .set(&[name], (pool.outcome == Outcome::Stuck).into());
        self.paused.set(&[name], pool.paused.into());
        self.state.set(&[name, &pool.state], 1);
        for problem in &pool.problems {
            self.problems.set(&[name, &problem.reason], 1);
        }
        if let Some(at) = pool.started_at {
            self.started.set(&[name], at.as_second());
        }
        if let Some(at) = pool.last_progress {
            self.last_progress.set(&[name], at.as_second());
        }
        if let (Some(version), Some(digest)) = (&pool.image_version, &pool.target_digest) {
            self.image.set(&[name, version, digest], 1);
        }
    }

    fn set_verdict(&self, pool: &Overview) {
        let name = pool.name.as_str();
        let verdict = pool.verdict.as_ref().filter(|verdict| !verdict.undone);
        let doubts = || verdict.iter().flat_map(|verdict| &verdict.doubts);
        // The stages that the alerts ask for have a series at all times.
        let stages = doubts().map(|doubt| doubt.stage);
        for stage in stages.chain([Stage::AwaitingTrial, Stage::OnTrial]) {
            let count = doubts().filter(|doubt| doubt.stage == stage).count();
            self.doubts
                .set(&[name, &format!("{stage:?}")], count as i64);
        }
        if let Some(verdict) = verdict {
            self.workloads.set(&[name], verdict.workloads.into());
            self.workloads_seen
                .set(&[name], verdict.workloads_seen.into());
        }
    }

    fn set_members(&self, pool: &Overview) {
        let name = pool.name.as_str();
        self.excluded.set(&[name], pool.excluded.len() as i64);
        let held = pool
            .left_out
            .iter()
            .filter(|node| node.kind == "Held")
            .count();
        self.held.set(&[name], held as i64);
        for (version, count) in commonest_versions(pool) {
            self.versions.set(&[name, version], count);
        }
        for state in NodeState::VARIANTS {
            let count = pool
                .nodes
                .iter()
                .filter(|node| node.state == *state)
                .count();
            self.nodes.set(&[name, &format!("{state:?}")], count as i64);
        }
    }

    fn set_slots(&self, pool: &Overview, timings: &Timings, now: Timestamp) {
        let name = pool.name.as_str();
        self.max_unavailable
            .set(&[name], pool.max_unavailable as i64);
        for state in SlotState::VARIANTS {
            let count = pool
                .slots
                .iter()
                .filter(|slot| slot.state == *state)
                .count();
            self.slots.set(&[name, &format!("{state:?}")], count as i64);
        }
        for slot in &pool.slots {
            let Some(holder) = &slot.holder else { continue };
            // The Lease has only the start of the holder's current deadline. This replica may have
            // seen the turn begin before that.
            let seen_since = timings.held.get(&slot.name).map(|turn| turn.from);
            let since = [slot.since, seen_since]
                .into_iter()
                .flatten()
                .min()
                .unwrap_or(now);
            self.slot_age.set(
                &[name, &slot.name, holder],
                now.duration_since(since).as_secs().max(0),
            );
        }
    }
}

/// The versions that most members run, each with the number of those members.
fn commonest_versions(pool: &Overview) -> Vec<(&String, i64)> {
    let mut counts = BTreeMap::new();
    for version in pool
        .nodes
        .iter()
        .filter_map(|node| node.image_version.as_ref())
    {
        *counts.entry(version).or_default() += 1;
    }
    let mut counts: Vec<(&String, i64)> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts.truncate(MOST_VERSIONS);
    counts
}
