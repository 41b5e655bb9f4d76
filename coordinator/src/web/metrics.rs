//! The overviews in Prometheus's text format. No series is per member, so their number does not grow with the cluster.

use std::collections::BTreeSet;
use std::fmt::Display;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use jiff::Timestamp;
use rollout_plan::overview::{NodeState, Outcome, Overview, SlotState};

use super::snapshot::{Snapshot, Snapshots, Unavailable};
use crate::history::BUCKETS;

pub async fn serve(State(snapshots): State<Snapshots>) -> Result<impl IntoResponse, Unavailable> {
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], render(&*snapshots.get().await?)))
}

fn render(Snapshot { time, warning, pools, leads, timings, .. }: &Snapshot) -> String {
    let mut out = Exposition::default();
    out.family("leader", "gauge", "Whether this replica is the one that writes.");
    out.sample("", &[], u8::from(*leads));
    out.family("connected", "gauge", "Whether this replica's watches of the API server work.");
    out.sample("", &[], u8::from(warning.is_none()));

    let mut per_pool = |name, help, value: fn(&Overview) -> Option<i64>| {
        out.family(name, "gauge", help);
        for (pool, value) in pools.iter().filter_map(|pool| Some((pool, value(pool)?))) {
            out.sample("", &[("pool", &pool.name)], value);
        }
    };
    per_pool("up_to_date", "Whether every member has the revision.", |it| Some((it.outcome == Outcome::Done).into()));
    per_pool("halted", "Whether the rollout is halted.", |it| Some(it.halted.into()));
    per_pool("stuck", "Whether the rollout needs a person.", |it| Some((it.outcome == Outcome::Stuck).into()));
    per_pool("paused", "Whether the pool is paused.", |it| Some(it.paused.into()));
    per_pool("max_unavailable", "How many members may be out at once.", |it| it.max_unavailable.try_into().ok());
    per_pool("excluded_nodes", "Selected nodes that are left alone.", |it| it.excluded.len().try_into().ok());
    per_pool("last_progress_timestamp_seconds", "When the rollout began, or a member last became up to date.", |it| {
        it.last_progress.map(Timestamp::as_second)
    });

    out.family("state", "gauge", "1 for the reason of the condition UpToDate.");
    pools.iter().for_each(|pool| out.sample("", &[("pool", &pool.name), ("reason", &pool.state)], 1));
    out.family("problems", "gauge", "1 for the reason of each current problem.");
    for pool in pools {
        let reasons: BTreeSet<&str> = pool.problems.iter().map(|problem| problem.reason.as_str()).collect();
        reasons.into_iter().for_each(|reason| out.sample("", &[("pool", &pool.name), ("reason", reason)], 1));
    }
    out.family("nodes", "gauge", "Members by phase. One with a fault counts as Degraded only.");
    for (pool, state) in pools.iter().flat_map(|pool| NodeState::ALL.map(|state| (pool, state))) {
        let nodes = pool.counts.iter().find(|count| count.state == state).map_or(0, |count| count.nodes);
        out.sample("", &[("pool", &pool.name), ("phase", &format!("{state:?}"))], nodes);
    }
    out.family("slots", "gauge", "Slots by state.");
    for (pool, state) in pools.iter().flat_map(|pool| SlotState::ALL.map(|state| (pool, state))) {
        let slots = pool.slots.iter().filter(|slot| slot.state == state).count();
        out.sample("", &[("pool", &pool.name), ("state", &format!("{state:?}"))], slots);
    }
    out.family("slot_age_seconds", "gauge", "How long a slot has been held.");
    for (pool, slot) in pools.iter().flat_map(|pool| pool.slots.iter().map(move |slot| (pool, slot))) {
        let Some(holder) = &slot.holder else { continue };
        let since = slot.since.iter().chain(timings.taken.get(&slot.name)).min().unwrap_or(time);
        let age = time.duration_since(*since).as_secs().max(0);
        out.sample("", &[("pool", &pool.name), ("slot", &slot.name), ("node", holder)], age);
    }

    out.family("phase_duration_seconds", "histogram", "How long members have spent in a phase that they left.");
    for ((pool, phase), histogram) in &timings.phases {
        let phase = phase.to_string();
        let labels = [("pool", pool.as_str()), ("phase", &phase)];
        let buckets = BUCKETS.iter().map(u64::to_string).zip(histogram.at_most);
        for (bound, count) in buckets.chain([("+Inf".into(), histogram.count)]) {
            out.sample("_bucket", &[labels[0], labels[1], ("le", &bound)], count);
        }
        out.sample("_sum", &labels, histogram.sum);
        out.sample("_count", &labels, histogram.count);
    }
    out.text
}

#[derive(Default)]
struct Exposition {
    text: String,
    family: String,
}

impl Exposition {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.family = format!("bootc_rollout_{name}");
        self.text += &format!("# HELP {0} {help}\n# TYPE {0} {kind}\n", self.family);
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<String> = labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        self.text += &format!("{}{suffix}{labels} {value}\n", self.family);
    }
}
