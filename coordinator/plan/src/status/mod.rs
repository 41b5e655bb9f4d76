//! What the coordinator says about a pool.

mod conditions;

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::status::{
    LookupErrors, OperationStatus, UP_TO_DATE, Undone, VerdictStatus, stored_time,
};
use rollout_api::{Digest, Pool, PoolStatus, pace, text};

use crate::health::NodeState;
use crate::wait::Wait;
use crate::words::{self, Told, Words};
use crate::{Assessment, Plan, Write, lookups, versions};

/// The most characters in the cause of an undo.
const CAUSE_LIMIT: usize = 1000;

/// Writes the status if it differs from `stored`. `download` is the control-plane node that may
/// download now.
pub fn plan(
    assessment: &Assessment,
    stored: &PoolStatus,
    download: Option<&str>,
    now: Timestamp,
    plan: &mut Plan,
) {
    let Some(pool) = assessment.roster.pool else {
        return;
    };
    let back_to = assessment.undo_now(pool, now, plan);
    let status = new_status(
        Words {
            assessment,
            pool,
            has_plugin: false,
        },
        stored,
        download,
        back_to,
        now,
    );
    if status != *stored {
        let spacing = spacing(stored, &status);
        plan.writes.push(Write::Status {
            pool: pool.name.clone(),
            version: pool.version,
            status: Box::new(status),
            spacing,
        });
    }
}

/// `back_to` is the digest of an undo that begins with this status.
fn new_status<'a>(
    words: Words<'a>,
    stored: &PoolStatus,
    download: Option<&str>,
    back_to: Option<&Digest>,
    now: Timestamp,
) -> PoolStatus {
    let Words {
        assessment, pool, ..
    } = words;
    let Assessment {
        roster,
        findings,
        ledger,
        offer,
        ..
    } = assessment;
    let old = &pool.status;
    let up_to_date = assessment.up_to_date(pool);
    let degraded = assessment.degraded(pool);
    let stop = assessment.stop(pool, &up_to_date, &degraded);
    let told = stop.as_ref().map(|stop| words.stop(stop));
    let is_back_from_undo = pool.undone().is_some() && findings.is_all_updated();
    let is_done = (up_to_date.holds || is_back_from_undo) && !roster.members.is_empty();
    let target = match pool.revision() {
        Some(_) => pool.digest().map(ToString::to_string),
        None => old.target_digest.clone(),
    };
    let is_newly_deployed = is_done && target.is_some() && target != old.deployed_digest;
    let new_undo = back_to.and_then(|to| undone(pool, to, told.as_ref(), now));
    let history = if assessment.is_ledger_stored {
        &ledger.history
    } else {
        &old.history
    };
    let current_rollout = history.first().filter(|rollout| {
        new_undo.is_none()
            && pool
                .revision()
                .is_none_or(|revision| rollout.is_of(revision))
    });
    let is_control_plane_behind = findings
        .of(roster)
        .any(|(member, state)| member.node.is_control_plane() && state != NodeState::UpToDate);
    let updating = findings
        .of(roster)
        .filter(|(member, state)| member.slot.is_some() && *state != NodeState::Degraded);
    let number = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
    let mut status = PoolStatus {
        image_version: None,
        started_at: current_rollout.map(|rollout| rollout.started_at.clone()),
        observed_generation: pool.generation,
        required_level: Some(pool.required_level()),
        deployed_digest: if is_newly_deployed {
            &target
        } else {
            &old.deployed_digest
        }
        .clone(),
        previous_digest: if is_newly_deployed {
            &old.deployed_digest
        } else {
            &old.previous_digest
        }
        .clone(),
        target_digest: new_undo.as_ref().map(|undo| undo.to.clone()).or(target),
        undone: new_undo.or(old.undone.clone()),
        verdict: match ledger.last_verdict() {
            Some(verdict) if assessment.is_ledger_stored => verdict.status(pool, &findings.glance),
            Some(_) => old.verdict.clone(),
            None => None,
        },
        last_good_digest: ledger.last_good(pool).map(ToString::to_string),
        history: history.clone(),
        observed_retry: ledger.retry.clone(),
        observed_undo: old.observed_undo.clone(),
        ended_expedite: ended_expedite(pool, stored, is_done),
        no_shows: ledger.no_shows(),
        standstill: assessment.progress.standstill.clone(),
        available_digest: old.available_digest.clone(),
        next_image: old.next_image.clone(),
        actions: if assessment.is_ledger_stored {
            ledger.actions.for_status()
        } else {
            old.actions.clone()
        },
        resolved_ref: old.resolved_ref.clone(),
        operation: old.operation.clone().map(|operation| OperationStatus {
            finished: operation.finished || is_done,
            ..operation
        }),
        steps: if pool.revision().is_some() {
            &offer.steps.status
        } else {
            &old.steps
        }
        .clone(),
        control_plane_download: download.filter(|_| is_control_plane_behind).map(Into::into),
        node_count: number(roster.members.len()),
        updated_count: number(findings.count(NodeState::UpToDate)),
        updating_count: number(updating.count()),
        degraded_count: number(findings.count(NodeState::Degraded)),
        excluded_count: number(roster.excluded.len()),
        lookup_errors: lookup_errors(assessment, pool),
        conditions: conditions::all(words, &up_to_date, &degraded, told.as_ref(), now),
    };
    status.image_version = status
        .target_digest
        .as_ref()
        .map(|digest| versions::of_digest(&status, digest));
    status
}

fn lookup_errors(
    Assessment {
        roster,
        findings,
        offer,
        ..
    }: &Assessment,
    pool: &Pool,
) -> Option<LookupErrors> {
    let closed_gates = offer.waits.iter().filter_map(|wait| match wait {
        Wait::Gate(why) => Some((*why).into()),
        _ => None,
    });
    let errors = LookupErrors {
        tag: lookups::current(pool, &roster.answers.tag)
            .and_then(|(_, answer)| answer.clone().err()),
        pull_secret: lookups::current(pool, &roster.answers.secret)
            .and_then(|(_, answer)| answer.clone().err()),
        gates: closed_gates.take(words::NAMES_SHOWN).collect(),
        ledger: roster.answers.ledger.clone(),
        taints: roster.answers.taints.clone(),
        control_plane: offer.control_plane.health.pods.clone().unwrap_or_default(),
        control_plane_pods: offer.control_plane.health.refusal.clone(),
        workloads: findings.glance.refusal.clone(),
    };
    if errors == LookupErrors::default() {
        None
    } else {
        Some(errors)
    }
}

/// The record of an undo by `onHalt: Undo`, with what has failed.
fn undone(pool: &Pool, to: &Digest, stop: Option<&Told>, now: Timestamp) -> Option<Undone> {
    let cause = match stop {
        Some(Told { what, cause, .. }) if !cause.is_empty() => format!("{what}: {cause}"),
        Some(Told { what, .. }) => what.clone(),
        None => String::new(),
    };
    Some(Undone {
        from: pool.digest()?.to_string(),
        to: to.to_string(),
        reference: pool.settings.as_ref().ok()?.image.as_ref()?.text.clone(),
        retry: pool.retry.clone(),
        since: stored_time(now),
        cause: text::clip(&cause, CAUSE_LIMIT),
        request: None,
    })
}

/// An expedite ends with the rollout that it was for. One that is given while the pool is done
/// waits for the next.
fn ended_expedite(pool: &Pool, stored: &PoolStatus, is_done: bool) -> Option<String> {
    let expedite = pool.expedite.as_ref()?.as_ref().ok()?;
    let was_done = stored
        .condition(UP_TO_DATE)
        .is_some_and(|condition| condition.status == "True")
        && stored
            .history
            .first()
            .zip(pool.revision())
            .is_none_or(|(last, revision)| last.is_of(revision));
    let ends_now =
        is_done && !was_done && pool.expedite_subject().as_ref() == Some(&expedite.digest);
    Some(expedite.to_string())
        .filter(|value| ends_now || stored.ended_expedite.as_ref() == Some(value))
}

/// How long after the last write this one has to wait. Only a write that changes no more than
/// counts and messages waits.
fn spacing(old: &PoolStatus, new: &PoolStatus) -> Option<Duration> {
    if without_details(old) == without_details(new) {
        Some(pace::gap_between_statuses(new.members()))
    } else {
        None
    }
}

/// The parts of a status whose change is written at once: each condition's reason and status, and
/// most other fields.
fn without_details(status: &PoolStatus) -> (Vec<(&str, &str)>, PoolStatus) {
    let conditions = status
        .conditions
        .iter()
        .map(|condition| (condition.reason.as_str(), condition.status.as_str()));
    let rest = PoolStatus {
        conditions: Vec::new(),
        lookup_errors: None,
        verdict: status.verdict.as_ref().map(|verdict| VerdictStatus {
            judged: verdict.judged,
            trial: verdict.trial.clone(),
            ..VerdictStatus::default()
        }),
        standstill: None,
        updated_count: 0,
        updating_count: 0,
        degraded_count: 0,
        ..status.clone()
    };
    (conditions.collect(), rest)
}
