//! The conditions of a pool's status, with their messages.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use rollout_api::status::{
    DEGRADED, IN_PROBATION, MESSAGE_LIMIT, READY, RECONCILING, STALLED, UP_TO_DATE,
};
use rollout_api::{Pool, text};

use crate::conditions::Verdict;
use crate::wait::Wait;
use crate::words::{self, Words};

/// What the nodes' faults may take of a message. The rest is for a halt and for conflicts.
const ROOM_FOR_FAULTS: usize = MESSAGE_LIMIT * 3 / 4;
/// The most characters in the message of `Ready`, `Reconciling` and `Stalled`. Every agent receives
/// all three, so they are short.
const SUMMARY_LIMIT: usize = 400;

pub(super) fn all<'a>(
    words: Words<'a>,
    up_to_date: &Verdict<'a>,
    degraded: &Verdict<'a>,
    now: Timestamp,
) -> Vec<Condition> {
    let pool = words.pool;
    let stall = words.assessment.stall(up_to_date);
    let is_ready = up_to_date.holds && words.assessment.is_judged();
    let (reason, summary) = match stall {
        Some((reason, Wait::Standstill(limit))) => (
            reason,
            words.standstill(*limit, &up_to_date.why, &degraded.why),
        ),
        Some((reason, wait)) => (reason, words.wait(wait)),
        None => match up_to_date
            .why
            .first()
            .filter(|_| up_to_date.holds && !is_ready)
        {
            Some(wait) => (IN_PROBATION, words.wait(wait)),
            None => (up_to_date.reason, String::new()),
        },
    };
    let summary = [if summary.is_empty() {
        "See the condition UpToDate".into()
    } else {
        text::clip(&summary, SUMMARY_LIMIT)
    }];
    // GitOps tools read these by the rules of kstatus.
    let for_gitops = |kind, holds| {
        condition(
            pool,
            kind,
            &Verdict {
                holds,
                reason,
                why: Vec::new(),
            },
            &summary,
            now,
        )
    };
    vec![
        condition(
            pool,
            UP_TO_DATE,
            up_to_date,
            &up_to_date_sentences(words, &up_to_date.why),
            now,
        ),
        condition(
            pool,
            DEGRADED,
            degraded,
            &degraded_sentences(words, &degraded.why),
            now,
        ),
        for_gitops(READY, is_ready),
        for_gitops(RECONCILING, !is_ready && stall.is_none()),
        for_gitops(STALLED, stall.is_some()),
    ]
}

fn up_to_date_sentences<'a>(words: Words<'a>, why: &[Wait<'a>]) -> Vec<String> {
    match why {
        [Wait::Invalid(error)] => vec![format!("Nothing reboots until the spec is valid: {error}")],
        [wait @ (Wait::Resolving(_) | Wait::TagError(..) | Wait::Age(_))] => {
            vec![words.sentence(wait)]
        }
        waits => {
            let mut sentences = vec![words::progress(&words.assessment.findings)];
            sentences.extend(waits.iter().map(|wait| words.sentence(wait)));
            sentences
        }
    }
}

/// Each reason has its share of the message, so that no problem hides another.
fn degraded_sentences<'a>(words: Words<'a>, why: &[Wait<'a>]) -> Vec<String> {
    let reasons = why
        .iter()
        .filter(|wait| matches!(wait, Wait::Faults(_)))
        .count();
    let sentence = |wait: &Wait<'a>| match wait {
        Wait::Faults(_) => text::clip(&words.sentence(wait), ROOM_FOR_FAULTS / reasons),
        _ => words.sentence(wait),
    };
    if why.is_empty() {
        vec!["No node has a fault".into()]
    } else {
        why.iter().map(sentence).collect()
    }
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
