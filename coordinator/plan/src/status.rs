//! What the coordinator says about a pool.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use rollout_api::status::{DEGRADED, LookupErrors, MESSAGE_LIMIT, OperationStatus, UP_TO_DATE};
use rollout_api::status::{READY, RECONCILING, STALLED, Undone};
use rollout_api::{Digest, Pool, PoolStatus, level, pace, text};

use crate::conditions::Verdict;
use crate::health::NodeState;
use crate::roster::Member;
use crate::wait::{Step, Wait};
use crate::words::{self, Words};
use crate::{Assessment, Plan, Write, lookups, versions};

/// What the nodes' faults may take of a message. The rest is for a halt and for conflicts.
const ROOM: usize = MESSAGE_LIMIT * 3 / 4;
const GIST: usize = 400;
const CAUSE: usize = 1000;

pub fn plan(assessment: &Assessment, stored: &PoolStatus, download: Option<&str>, now: Timestamp, plan: &mut Plan) {
    let Assessment { roster, findings, ledger, offer, .. } = assessment;
    let Some(pool) = roster.pool else { return };
    let old = &pool.status;
    let (up_to_date, degraded) = (assessment.up_to_date(pool), assessment.degraded(pool));
    let words = Words { assessment, pool, has_plugin: false };
    let state = match up_to_date.why.as_slice() {
        [Wait::Invalid(error)] => vec![format!("Nothing reboots until the spec is valid: {error}")],
        [wait @ (Wait::Resolving(_) | Wait::TagError(..))] => vec![words.sentence(wait)],
        why => [words::progress(findings)].into_iter().chain(why.iter().map(|it| words.sentence(it))).collect(),
    };
    let is_done =
        (up_to_date.holds || (pool.undone().is_some() && findings.is_all_updated())) && !roster.members.is_empty();
    let target = pool.revision().map_or(old.target_digest.clone(), |_| pool.digest().map(ToString::to_string));
    let is_newly_deployed = is_done && target.is_some() && target != old.deployed_digest;
    let number = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
    let updating = findings.of(roster).filter(|(it, is)| it.slot.is_some() && *is != NodeState::Degraded);
    let gates = offer.waits.iter().filter_map(|it| if let Wait::Gate(why) = it { Some((*why).into()) } else { None });
    let may_download = |(it, is): (&Member, _)| it.node.is_control_plane() && is != NodeState::UpToDate;
    let errors = LookupErrors {
        tag: lookups::current(pool, &roster.answers.tag).and_then(|it| it.1.clone().err()),
        pull_secret: lookups::current(pool, &roster.answers.secret).and_then(|it| it.1.clone().err()),
        gates: gates.take(words::NAMES_SHOWN).collect(),
        ledger: roster.answers.ledger.clone(),
        taints: roster.answers.taints.clone(),
        control_plane: offer.control_plane.health.pods.clone().unwrap_or_default(),
        control_plane_pods: offer.control_plane.health.refusal.clone(),
        workloads: findings.unjudged.map(Into::into),
    };
    // The other three follow kstatus. Every agent receives them, so they are short.
    let stall = assessment.stall(&up_to_date);
    let (reason, gist) = match stall {
        Some((reason, Wait::Standstill(limit))) => (reason, words.standstill(*limit, &up_to_date.why, &degraded.why)),
        Some((reason, wait)) => (reason, words.wait(wait)),
        None => (up_to_date.reason, String::new()),
    };
    let gist = [if gist.is_empty() { "See the condition UpToDate".into() } else { text::clip(&gist, GIST) }];
    let like = |holds| Verdict { holds, reason, why: Vec::new() };
    let undone = assessment.undo_now(pool, now, plan).and_then(|to| undone(words, to, &up_to_date, &degraded, now));
    let history = if assessment.is_recorded { &ledger.history } else { &old.history };
    let current = history.first().filter(|it| undone.is_none() && pool.revision().is_none_or(|now| it.is_of(now)));
    let mut status = PoolStatus {
        image_version: None,
        started_at: current.map(|it| it.started_at.clone()),
        observed_generation: pool.generation,
        required_level: Some(level::required_by(pool)),
        deployed_digest: if is_newly_deployed { &target } else { &old.deployed_digest }.clone(),
        previous_digest: if is_newly_deployed { &old.deployed_digest } else { &old.previous_digest }.clone(),
        target_digest: undone.as_ref().map(|it| it.to.clone()).or(target),
        undone: undone.or(old.undone.clone()),
        last_good_digest: ledger.last_good(pool).map(ToString::to_string),
        history: history.clone(),
        observed_retry: ledger.retry.clone(),
        observed_undo: old.observed_undo.clone(),
        ended_expedite: ended_expedite(pool, stored, is_done),
        standstill: assessment.progress.standstill.clone(),
        available_digest: old.available_digest.clone(),
        resolved_ref: old.resolved_ref.clone(),
        operation: old.operation.clone().map(|it| OperationStatus { finished: it.finished || is_done, ..it }),
        steps: if pool.revision().is_some() { &offer.steps.status } else { &old.steps }.clone(),
        control_plane_download: download.filter(|_| findings.of(roster).any(may_download)).map(Into::into),
        node_count: number(roster.members.len()),
        updated_count: number(findings.count(NodeState::UpToDate)),
        updating_count: number(updating.count()),
        degraded_count: number(findings.count(NodeState::Degraded)),
        excluded_count: number(roster.excluded.len()),
        lookup_errors: (errors != LookupErrors::default()).then_some(errors),
        conditions: vec![
            condition(pool, UP_TO_DATE, &up_to_date, &state, now),
            condition(pool, DEGRADED, &degraded, &troubles(words, &degraded.why), now),
            condition(pool, READY, &like(up_to_date.holds), &gist, now),
            condition(pool, RECONCILING, &like(!up_to_date.holds && stall.is_none()), &gist, now),
            condition(pool, STALLED, &like(stall.is_some()), &gist, now),
        ],
    };
    status.image_version = status.target_digest.as_ref().map(|digest| versions::of_digest(&status, digest));
    if status != *stored {
        let spacing = spacing(stored, &status);
        let (pool, version) = (pool.name.clone(), pool.version);
        plan.writes.push(Write::Status { pool, version, status: Box::new(status), spacing });
    }
}

fn undone(words: Words, to: &Digest, up_to_date: &Verdict, degraded: &Verdict, now: Timestamp) -> Option<Undone> {
    let (pool, roster) = (words.pool, &words.assessment.roster);
    let stop = up_to_date
        .why
        .iter()
        .chain(&degraded.why)
        .find(|wait| matches!(wait, Wait::Halt(_) | Wait::Step(_, Step::Failed(_))));
    let faults =
        degraded.why.iter().filter(|wait| matches!(wait, Wait::Faults(alike) if alike.iter().any(|it| it.counts)));
    let cause = Vec::from_iter(stop.into_iter().chain(faults).map(|wait| words.wait(wait))).join(": ");
    Some(Undone {
        from: pool.digest()?.to_string(),
        to: to.to_string(),
        reference: roster.settings()?.image.as_ref()?.text.clone(),
        retry: pool.retry.clone(),
        since: Time(Timestamp::from_second(now.as_second()).ok()?),
        cause: text::clip(&cause, CAUSE),
        request: None,
    })
}

/// An expedite ends with the rollout that it was for. One that is given while the pool is done waits for the next.
fn ended_expedite(pool: &Pool, stored: &PoolStatus, is_done: bool) -> Option<String> {
    let expedite = pool.expedite.as_ref()?.as_ref().ok()?;
    let was_done = stored.condition(UP_TO_DATE).is_some_and(|condition| condition.status == "True")
        && stored.history.first().zip(pool.revision()).is_none_or(|(last, revision)| last.is_of(revision));
    let ends_now = is_done && !was_done && pool.expedite_subject().as_ref() == Some(&expedite.digest);
    Some(expedite.to_string()).filter(|value| ends_now || stored.ended_expedite.as_ref() == Some(value))
}

/// Each reason has its share of the message, so that no problem hides another.
fn troubles<'a>(words: Words<'a>, why: &[Wait<'a>]) -> Vec<String> {
    let reasons = why.iter().filter(|it| matches!(it, Wait::Faults(_))).count();
    let sentence = |wait: &Wait<'a>| match wait {
        Wait::Faults(_) => text::clip(&words.sentence(wait), ROOM / reasons),
        _ => words.sentence(wait),
    };
    if why.is_empty() { vec!["No node has a fault".into()] } else { why.iter().map(sentence).collect() }
}

/// A mere change of counts waits its turn.
fn spacing(old: &PoolStatus, new: &PoolStatus) -> Option<Duration> {
    let gist = |status: &PoolStatus| {
        let reasons = Vec::from_iter(status.conditions.iter().map(|it| (it.reason.clone(), it.status.clone())));
        let mut rest = PoolStatus { conditions: Vec::new(), lookup_errors: None, standstill: None, ..status.clone() };
        (rest.updated_count, rest.updating_count, rest.degraded_count) = (0, 0, 0);
        (reasons, rest)
    };
    (gist(old) == gist(new)).then(|| pace::gap_between_statuses(new.members()))
}

fn condition(pool: &Pool, kind: &str, verdict: &Verdict, sentences: &[String], now: Timestamp) -> Condition {
    let status = if verdict.holds { "True" } else { "False" };
    let unchanged = pool.status.condition(kind).filter(|old| old.status == status);
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason: verdict.reason.into(),
        message: text::clip(&sentences.join(". "), MESSAGE_LIMIT),
        observed_generation: Some(pool.generation),
        last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
    }
}
