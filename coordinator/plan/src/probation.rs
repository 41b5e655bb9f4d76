//! Whether the pods that fail on an updated node speak against its image.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use rollout_api::report::Suspect;
use rollout_api::workload::Workload;
use rollout_api::{Digest, NodeView, Phase, Pool, Reason};

use crate::lookups::{self, Placement, Question, Stamp};
use crate::roster::Roster;
use crate::{Plan, evidence};

const INTERVAL: Duration = Duration::from_secs(10);
/// Between two questions that are only about the right to ask.
const IDLE_INTERVAL: Duration = Duration::from_secs(600);
/// Each is a list of pods. Those that the most nodes name come first.
const MOST_WORKLOADS: usize = 32;
const MOST_OF_A_NODE: usize = 5;

/// A suspect that could become evidence.
pub struct Open<'a> {
    pub node: &'a str,
    pub suspect: &'a Suspect,
    /// Its pods are known to work on the old image.
    pub is_compared: bool,
}

#[derive(Default)]
pub struct Judged<'a> {
    /// By node.
    pub evidence: BTreeMap<&'a str, &'a Suspect>,
    /// At most one for each node that has no evidence.
    pub open: Vec<Open<'a>>,
    /// Why workloads are not judged, if there is something to compare.
    pub unjudged: Option<&'a str>,
}

pub fn judge<'a>(roster: &Roster<'a>, now: Timestamp, plan: &mut Plan) -> Judged<'a> {
    let mut judged = Judged::default();
    let Some((pool, digest)) = roster.pool.and_then(|pool| Some((pool, pool.digest()?))) else { return judged };
    if roster.settings().is_none_or(|settings| settings.rules.probation.is_zero()) {
        return judged;
    }
    let named = roster
        .members
        .iter()
        .filter(|it| it.node.ready && it.slot.is_none())
        .filter_map(|it| Some((it.node.name.as_str(), &roster.report(it.node)?.doubts(digest)?.suspects)));
    let named = Vec::from_iter(named.flat_map(|(node, all)| all.iter().take(MOST_OF_A_NODE).map(move |it| (node, it))));
    let has_control = roster.members.iter().any(|it| is_control(it.node, digest));
    let asked = if has_control { ask(roster, pool, &named, now, plan) } else { Vec::new() };
    let answer = lookups::current(pool, &roster.answers.pods).filter(|(_, it)| it.is_err());
    let answer = answer.or(lookups::recent(pool, &roster.answers.pods, now)).map(|(_, it)| it);
    judged.unjudged =
        answer.and_then(|it| it.as_ref().err()).filter(|why| has_control && !why.is_empty()).map(|it| &**it);
    let rollout = pool.status.history.first().filter(|it| it.digest == pool.status.target_digest);
    let began = rollout.map_or(now, |it| it.started_at.0);
    // Evidence outlasts the siblings that made it so.
    let failed = rollout.into_iter().flat_map(|it| &it.failed);
    let failed = failed.filter(|it| Reason::from(&*it.reason) == Reason::FailedInProbation).map(|it| it.node.as_str());
    let failed = Vec::from_iter(failed);
    for (node, suspect) in named.iter().copied() {
        let placement = answer.and_then(|it| it.as_ref().ok()?.get(&suspect.workload));
        let is_compared = placement.is_some_and(|it| works_only_before(roster, digest, began, node, it));
        let is_awaited = placement.is_none() && answer.is_none_or(Result::is_ok) && asked.contains(&suspect.workload);
        if suspect.lasting && is_compared {
            judged.evidence.insert(node, suspect);
        } else if suspect.lasting && failed.contains(&node) {
            judged.evidence.entry(node).or_insert(suspect);
        } else if (is_compared || is_awaited) && judged.open.last().is_none_or(|it| it.node != node) {
            judged.open.push(Open { node, suspect, is_compared });
        }
    }
    // The drain that brings a second node its pods can be the one that removes the last siblings.
    let proven = BTreeSet::from_iter(judged.evidence.values().map(|it| &it.workload));
    let fails_before = |workload| {
        let placement = answer.and_then(|it| it.as_ref().ok()?.get(workload));
        has_control
            && placement.is_none_or(|it| it.failing.iter().any(|(name, _)| is_control_named(roster, digest, name)))
    };
    for (node, suspect) in
        named.into_iter().filter(|(_, it)| proven.contains(&it.workload) && !fails_before(&it.workload))
    {
        if suspect.lasting {
            judged.evidence.entry(node).or_insert(suspect);
        } else if judged.open.iter().all(|it| it.node != node) {
            judged.open.push(Open { node, suspect, is_compared: true });
        }
    }
    judged.open.retain(|it| !judged.evidence.contains_key(it.node));
    judged
}

/// Returns the workloads that the question is about.
fn ask(roster: &Roster, pool: &Pool, named: &[(&str, &Suspect)], now: Timestamp, plan: &mut Plan) -> Vec<Workload> {
    let mut counts: BTreeMap<&Workload, usize> = BTreeMap::new();
    named.iter().for_each(|(_, suspect)| *counts.entry(&suspect.workload).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, nodes)| std::cmp::Reverse(*nodes));
    let asked = Vec::from_iter(counts.into_iter().take(MOST_WORKLOADS).map(|(workload, _)| workload.clone()));
    let covers = |(_, answer): &&(Stamp, Result<lookups::Placements, String>)| {
        answer.as_ref().map_or(true, |known| asked.iter().all(|it| known.contains_key(it)))
    };
    let last = lookups::current(pool, &roster.answers.pods).filter(covers).map(|(stamp, _)| stamp);
    let interval = if asked.is_empty() { IDLE_INTERVAL } else { INTERVAL };
    plan.ask(pool, Stamp::new(pool, now, 0), last, interval, Question::Pods(asked.clone()));
    asked
}

/// A node in service on another image.
fn is_control(node: &NodeView, digest: &Digest) -> bool {
    let Some(report) = node.report.get().filter(|_| node.ready) else { return false };
    report.doubts(digest).is_none()
        && evidence::image(report).as_ref() != Some(digest)
        && (report.phase == Phase::Draining || evidence::is_in_service(node))
}

fn is_control_named(roster: &Roster, digest: &Digest, name: &str) -> bool {
    roster.position(name).is_some_and(|at| is_control(roster.members[at].node, digest))
}

/// A large workload always has some pod that fails. One that was made since the rollout `began` is another matter: like
/// the suspect's, it has had to start under today's conditions.
fn works_only_before(roster: &Roster, digest: &Digest, began: Timestamp, node: &str, pods: &Placement) -> bool {
    let working = pods.working.iter().filter(|name| is_control_named(roster, digest, name)).count();
    let failing = pods.failing.iter().filter(|(name, _)| is_control_named(roster, digest, name));
    pods.working.iter().all(|name| name != node)
        && working > failing.clone().count()
        && failing.into_iter().all(|(_, made)| *made < began)
}
