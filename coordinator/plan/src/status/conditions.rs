//! The conditions of a pool's status, with their messages.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use rollout_api::status::{
    DEGRADED, IN_PROBATION, MESSAGE_LIMIT, READY, RECONCILING, STALLED, UP_TO_DATE,
};
use rollout_api::{Pool, text};

use crate::conditions::Verdict;
use crate::wait::Wait;
use crate::words::{self, Told, Words};

/// What the nodes' faults may take of a message. The rest is for a stop and for conflicts.
const ROOM_FOR_FAULTS: usize = MESSAGE_LIMIT * 5 / 8;
/// The most characters in a wait or a cause in `Ready`, `Reconciling` and `Stalled`. Every agent
/// receives all three, so they are short.
const SUMMARY_LIMIT: usize = 400;
/// The same for the wait of a pool that has not stopped, which is a column of `kubectl get`.
const COLUMN_LIMIT: usize = 160;
const SEE_UP_TO_DATE: &str = "See the condition UpToDate";

pub(super) fn all<'a>(
    words: Words<'a>,
    up_to_date: &Verdict<'a>,
    degraded: &Verdict<'a>,
    stop: Option<&Told>,
    now: Timestamp,
) -> Vec<Condition> {
    let pool = words.pool;
    let stall = words.assessment.stall(up_to_date).map(|(reason, _)| reason);
    let is_ready = up_to_date.holds && words.assessment.is_judged();
    let until_judged = up_to_date.why.first();
    let until_judged = until_judged.filter(|_| up_to_date.holds && !is_ready);
    let reason = match (stall, until_judged) {
        (Some(reason), _) => reason,
        (None, Some(_)) => IN_PROBATION,
        (None, None) => up_to_date.reason,
    };
    let (ready, reconciling) = match (stop, until_judged) {
        (Some(stop), _) => (stop.headline(), stop.headline()),
        (None, Some(wait)) => {
            let wait = text::clip(&words.wait(wait), SUMMARY_LIMIT);
            (wait.clone(), wait)
        }
        (None, None) => (
            first_wait(words, up_to_date, degraded),
            SEE_UP_TO_DATE.into(),
        ),
    };
    let stalled = match stop {
        Some(stop) if stall.is_some() => stop.message(SUMMARY_LIMIT),
        _ => reconciling.clone(),
    };
    // GitOps tools read these by the rules of kstatus.
    let for_gitops = |kind, holds, message| {
        let why = Vec::new();
        condition(pool, kind, &Verdict { holds, reason, why }, &[message], now)
    };
    let of_progress = up_to_date_sentences(words, &up_to_date.why, stop);
    let of_health = degraded_sentences(words, &degraded.why, stop);
    vec![
        condition(pool, UP_TO_DATE, up_to_date, &of_progress, now),
        condition(pool, DEGRADED, degraded, &of_health, now),
        for_gitops(READY, is_ready, ready),
        for_gitops(RECONCILING, !is_ready && stall.is_none(), reconciling),
        for_gitops(STALLED, stall.is_some(), stalled),
    ]
}

/// The weightiest thing that the pool waits for or that is wrong with it, or else its progress.
fn first_wait<'a>(words: Words<'a>, up_to_date: &Verdict<'a>, degraded: &Verdict<'a>) -> String {
    let (first, second) = if up_to_date.holds {
        (degraded, up_to_date)
    } else {
        (up_to_date, degraded)
    };
    let mut waits = first.why.iter().chain(&second.why);
    match waits.find(|wait| !matches!(wait, Wait::Zone(..) | Wait::OnlyDegraded)) {
        Some(wait) => text::plain(&words.wait(wait), COLUMN_LIMIT),
        None => words::progress(&words.assessment.findings),
    }
}

fn up_to_date_sentences<'a>(
    words: Words<'a>,
    why: &[Wait<'a>],
    stop: Option<&Told>,
) -> Vec<String> {
    let mut sentences = Vec::from_iter(stop.map(|stop| stop.message(MESSAGE_LIMIT)));
    if !matches!(
        why,
        [Wait::Invalid(_) | Wait::Resolving(_) | Wait::TagError(..) | Wait::Age(_)]
    ) {
        sentences.push(words::progress(&words.assessment.findings));
    }
    sentences.extend(why.iter().filter_map(|wait| words.beside(stop, wait)));
    sentences
}

/// Each reason has its share of the message, so that no problem hides another.
fn degraded_sentences<'a>(words: Words<'a>, why: &[Wait<'a>], stop: Option<&Told>) -> Vec<String> {
    if why.is_empty() {
        return vec!["No node has a fault".into()];
    }
    let is_fault = |wait: &&Wait| matches!(wait, Wait::Faults(_));
    let reasons = why.iter().filter(is_fault).count();
    let own_stop = stop.filter(|stop| why.iter().any(|wait| stop.covers(words, wait)));
    let mut sentences = Vec::from_iter(own_stop.map(|stop| stop.message(MESSAGE_LIMIT)));
    for wait in why {
        match words.beside(stop, wait) {
            Some(sentence) if is_fault(&wait) => {
                sentences.push(text::clip(&sentence, ROOM_FOR_FAULTS / reasons));
            }
            sentence => sentences.extend(sentence),
        }
    }
    sentences
}

fn condition(
    pool: &Pool,
    kind: &str,
    verdict: &Verdict,
    sentences: &[String],
    now: Timestamp,
) -> Condition {
    let status = if verdict.holds { "True" } else { "False" };
    let unchanged = pool
        .status
        .condition(kind)
        .filter(|old| old.status == status);
    Condition {
        type_: kind.into(),
        status: status.into(),
        reason: verdict.reason.into(),
        message: text::clip(&sentences.join(". "), MESSAGE_LIMIT),
        observed_generation: Some(pool.generation),
        last_transition_time: unchanged.map_or(Time(now), |old| old.last_transition_time.clone()),
    }
}
