//! Whether the pods that fail on an updated node speak against its image.
//!
//! An agent names the workloads whose pods fail on its node: its suspects. The coordinator compares
//! each with the pods of the same workload on the nodes that still run another image.

mod comparison;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rollout_api::report::Suspect;
use rollout_api::status::Rollout;
use rollout_api::workload::Workload;
use rollout_api::{Digest, Pool, Reason};

use self::comparison::{Comparison, serves_on_other_image};
use crate::Plan;
use crate::lookups::{self, Question, Stamp};
use crate::roster::Roster;

const INTERVAL: Duration = Duration::from_secs(10);
/// The time between two questions that only check the right to list pods.
const IDLE_INTERVAL: Duration = Duration::from_secs(600);
/// Each workload costs one list of pods. Those that the most nodes name come first.
const MOST_WORKLOADS: usize = 32;
const MOST_SUSPECTS_PER_NODE: usize = 5;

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
    let Some((pool, digest)) = roster.pool.and_then(|pool| Some((pool, pool.digest()?))) else {
        return judged;
    };
    if roster
        .settings()
        .is_none_or(|settings| settings.rules.probation.is_zero())
    {
        return judged;
    }
    let suspects = suspects(roster, digest);
    let can_compare = roster
        .members
        .iter()
        .any(|member| serves_on_other_image(member.node, digest));
    let asked = if can_compare {
        ask(roster, pool, &suspects, now, plan)
    } else {
        Vec::new()
    };
    // A refusal stands however old it is, whereas a list of pods has to be recent.
    let refusal =
        lookups::current(pool, &roster.answers.pods).filter(|(_, answer)| answer.is_err());
    let answer = refusal
        .or(lookups::recent(pool, &roster.answers.pods, now))
        .map(|(_, answer)| answer);
    if let Some(Err(why)) = answer
        && can_compare
        && !why.is_empty()
    {
        judged.unjudged = Some(why);
    }
    let rollout = pool
        .status
        .history
        .first()
        .filter(|rollout| rollout.digest == pool.status.target_digest);
    let comparison = Comparison {
        roster,
        digest,
        can_compare,
        asked,
        answer,
        began: rollout.map_or(now, |rollout| rollout.started_at.0),
        failed_before: rollout.map(failed_in_probation).unwrap_or_default(),
    };
    comparison.judge_each(&suspects, &mut judged);
    comparison.judge_by_other_nodes(&suspects, &mut judged);
    judged
        .open
        .retain(|open| !judged.evidence.contains_key(open.node));
    judged
}

/// The suspects of the members that are in service on `digest`, each with the name of its node.
fn suspects<'a>(roster: &Roster<'a>, digest: &Digest) -> Vec<(&'a str, &'a Suspect)> {
    let mut suspects = Vec::new();
    for member in roster
        .members
        .iter()
        .filter(|member| member.node.ready && member.slot.is_none())
    {
        let Some(doubts) = roster
            .report(member.node)
            .and_then(|report| report.doubts(digest))
        else {
            continue;
        };
        for suspect in doubts.suspects.iter().take(MOST_SUSPECTS_PER_NODE) {
            suspects.push((member.node.name.as_str(), suspect));
        }
    }
    suspects
}

fn failed_in_probation(rollout: &Rollout) -> Vec<&str> {
    let failed = rollout
        .failed
        .iter()
        .filter(|failed| Reason::from(&*failed.reason) == Reason::FailedInProbation);
    failed.map(|failed| failed.node.as_str()).collect()
}

/// Asks where the pods of the suspects run, and returns the workloads that the question is about.
fn ask(
    roster: &Roster,
    pool: &Pool,
    suspects: &[(&str, &Suspect)],
    now: Timestamp,
    plan: &mut Plan,
) -> Vec<Workload> {
    let mut counts: BTreeMap<&Workload, usize> = BTreeMap::new();
    for (_, suspect) in suspects {
        *counts.entry(&suspect.workload).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, nodes)| std::cmp::Reverse(*nodes));
    let asked = Vec::from_iter(
        counts
            .into_iter()
            .take(MOST_WORKLOADS)
            .map(|(workload, _)| workload.clone()),
    );
    let last = match lookups::current(pool, &roster.answers.pods) {
        // An answer that lacks one of the workloads is no reason to wait with the next question.
        Some((_, Ok(known))) if !asked.iter().all(|workload| known.contains_key(workload)) => None,
        last => last.map(|(stamp, _)| stamp),
    };
    let interval = if asked.is_empty() {
        IDLE_INTERVAL
    } else {
        INTERVAL
    };
    plan.ask(
        pool,
        Stamp::new(pool, now, 0),
        last,
        interval,
        Question::Pods(asked.clone()),
    );
    asked
}
