//! Where a pool stands. The stored status is believed only as far as the Nodes and slots bear it
//! out.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use rollout_api::report::WaitReason;
use rollout_api::status::{
    HALTED, IN_DOUBT, INVALID_SPEC, MESSAGE_LIMIT, NO_PROGRESS, PAUSED, READY, SLOTS_DEGRADED,
    STALLED, STEP_FAILED, UP_TO_DATE,
};
use rollout_api::text::plain;
use rollout_api::{Pool, Report, Retry};
use rollout_plan::Assessment;
use rollout_plan::remedy::{Image, Remedy};
use rollout_plan::roster::Roster;
use rollout_plan::wait::{Step, Wait};
use rollout_plan::words::Words;
use serde::Serialize;

use super::nodes::has_current_report;
use super::{safe_message, safe_name};

const WAITING_FOR_COORDINATOR: &str = "WaitingForCoordinator";
/// A budget refuses an eviction until the pod that was evicted before has its replacement. A drain
/// that waits for that needs no advice, up to this long.
const ORDINARY_DRAIN: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Outcome {
    /// Every member has the revision and its image is judged, as the condition `Ready` says.
    Done,
    /// Moving, or waiting for something that may well come.
    UnderWay,
    /// It takes a person, as the condition `Stalled` says.
    Stuck,
}

pub struct State {
    pub reason: String,
    pub outcome: Outcome,
    pub is_up_to_date: bool,
    pub why: Vec<String>,
    pub next: Vec<String>,
}

impl State {
    fn waiting_for_coordinator(what: &str) -> Self {
        Self {
            reason: WAITING_FOR_COORDINATOR.into(),
            outcome: Outcome::UnderWay,
            is_up_to_date: false,
            why: vec![format!("The coordinator has not caught up with {what}")],
            next: Vec::new(),
        }
    }
}

pub fn of<'a>(assessment: &'a Assessment<'a>, words: Words<'a>, now: Timestamp) -> State {
    let pool = words.pool;
    let stored = pool.status.condition(UP_TO_DATE);
    let Some(stored) =
        stored.filter(|condition| condition.observed_generation == Some(pool.generation))
    else {
        return State::waiting_for_coordinator(&format!(
            "generation {} of this pool",
            pool.generation
        ));
    };
    if let Some(change) = change_since(stored, assessment, pool) {
        return State::waiting_for_coordinator(change);
    }

    let is_up_to_date = stored.status == "True";
    let ready = pool.status.condition(READY);
    let unjudged = ready.filter(|ready| is_up_to_date && ready.status != "True");
    let reason = unjudged.unwrap_or(stored).reason.as_str();
    let verdict = assessment.up_to_date(pool);
    let stall = assessment.stall(&verdict).map(|(reason, _)| reason);
    // Only the coordinator sees the pods, so only it can tell that it has waited too long for them.
    let unseen_stall = unjudged.filter(|ready| ready.reason == NO_PROGRESS && stall.is_none());
    let is_stuck = match stall {
        Some(IN_DOUBT) => is_stalled(pool),
        Some(_) => stored.reason == verdict.reason,
        None => unseen_stall.is_some(),
    };
    let outcome = if is_up_to_date && unjudged.is_none() {
        Outcome::Done
    } else if is_stuck || reason == INVALID_SPEC {
        Outcome::Stuck
    } else {
        Outcome::UnderWay
    };

    let mut next = Vec::new();
    if let Some(wait) = verdict.why.iter().find(|wait| wait.reason() == reason) {
        next.extend(advice_for_wait(assessment, pool, wait));
    }
    next.extend(advice_for_drains(assessment, now));

    let mut why = sentences(&verdict.why, is_up_to_date, words);
    why.extend(unseen_stall.map(|ready| plain(&ready.message, MESSAGE_LIMIT)));
    State {
        reason: safe_name(reason),
        outcome,
        is_up_to_date,
        why,
        next,
    }
}

/// Whether the stored status says so. A node can be ahead of `status.verdict` for a moment, and then
/// seems unable to have a trial that it has just had.
pub fn is_stalled(pool: &Pool) -> bool {
    let stalled = pool.status.condition(STALLED);
    stalled.is_some_and(|stalled| stalled.status == "True")
}

/// The overview's verdict tells the doubts one by one, so here one sentence stands for them all.
fn sentences<'a>(waits: &[Wait<'a>], is_up_to_date: bool, words: Words<'a>) -> Vec<String> {
    let mut sentences = Vec::new();
    for wait in waits.iter().filter(|wait| !is_shown_elsewhere(wait)) {
        sentences.push(match wait {
            Wait::Doubt(_) | Wait::Unresolved(..) if is_up_to_date => {
                "The image is not judged while there is a doubt".into()
            }
            Wait::Doubt(_) | Wait::Unresolved(..) => words.sentence(&Wait::Doubts),
            _ => plain(&words.sentence(wait), MESSAGE_LIMIT),
        });
    }
    sentences.dedup();
    sentences
}

/// What has happened in the cluster that the `stored` condition does not show yet, if anything.
fn change_since(stored: &Condition, assessment: &Assessment, pool: &Pool) -> Option<&'static str> {
    let Assessment {
        roster, findings, ..
    } = assessment;
    if pool.new_undo_request().is_some() && pool.undo_request().is_some() {
        return Some("an undo");
    }
    // A retry starts the verdict anew.
    let has_new_retry = pool.retry.is_some() && pool.retry != pool.status.observed_retry;
    if has_new_retry && !assessment.is_judged() {
        return Some("a retry");
    }
    if stored.status == "True" {
        return if findings.is_all_updated() {
            None
        } else {
            Some("the pool's nodes")
        };
    }
    let is_paused = roster.settings().is_some_and(|settings| settings.paused);
    match stored.reason.as_str() {
        HALTED | SLOTS_DEGRADED | STEP_FAILED if is_retry_pending(roster, pool) => Some("a retry"),
        HALTED if assessment.halt.is_none() => Some("the end of the halt"),
        PAUSED if !is_paused => Some("the end of the pause"),
        _ => None,
    }
}

/// Whether the overview's problems, or its lists of nodes, say the same.
fn is_shown_elsewhere(wait: &Wait) -> bool {
    matches!(
        wait,
        Wait::Invalid(_)
            | Wait::OnlyDegraded
            | Wait::Silent(_)
            | Wait::Down(_)
            | Wait::Unheard(_)
            | Wait::Node(..)
            | Wait::KeptBack(_)
            | Wait::Excluded(_)
    )
}

/// Whether a retry was asked for since some holder's slot was marked as degraded.
fn is_retry_pending(roster: &Roster, pool: &Pool) -> bool {
    let mut marks = roster
        .held
        .iter()
        .filter_map(|held| Some((held.node()?, held.slot.degraded.as_ref()?)));
    marks.any(|(node, mark)| Retry::of(pool, node).asked_since(&mark.retry))
}

/// What a person can do about `wait`.
fn advice_for_wait<'a>(
    assessment: &'a Assessment<'a>,
    pool: &'a Pool,
    wait: &Wait<'a>,
) -> Option<String> {
    let command = |verb: &str| format!("`kubectl bootc-rollout {verb} {}`", pool.name);
    let goes_back = |remedy: &Remedy| matches!(remedy, Remedy::Replace(Image::LastGood(_)));
    let can_undo = pool.undone().is_none() && assessment.remedies(pool, wait).iter().any(goes_back);
    Some(match wait {
        Wait::Halt(_)
        | Wait::SlotsDegraded(_)
        | Wait::Step(_, Step::Failed(_))
        | Wait::Unresolved(..)
            if can_undo =>
        {
            format!("To go back to the last good image, use {}", command("undo"))
        }
        Wait::Paused if pool.paused_by_annotation => format!("Go on with {}", command("resume")),
        Wait::Paused => "To go on, set spec.rollout.paused to false".into(),
        Wait::Window(_) => format!(
            "Wait for the window, or skip it with {}",
            command("expedite")
        ),
        Wait::Step(_, Step::Pause(_)) => {
            format!("Wait, or skip the pause with {}", command("expedite"))
        }
        Wait::Step(_, Step::Approval(_)) => format!("Go on with {}", command("approve")),
        Wait::Gate(_) | Wait::GateAnswer => {
            "Clear what the gate's query finds, or change spec.rollout.gates".into()
        }
        Wait::Dependency(_) | Wait::SameImage(_) => {
            "See the other pool with `kubectl bootc-rollout status`".into()
        }
        Wait::NoSlots => "To go on, raise spec.rollout.maxUnavailable".into(),
        _ => return None,
    })
}

/// What to do about the first node that a budget holds up, and the first that a pod holds up.
fn advice_for_drains(
    Assessment {
        roster, findings, ..
    }: &Assessment,
    now: Timestamp,
) -> Vec<String> {
    let mut reports: Vec<(&str, &Report)> = Vec::new();
    for (member, state) in findings.of(roster) {
        if has_current_report(state)
            && let Some(report) = roster.report(member.node)
        {
            reports.push((&member.node.name, report));
        }
    }

    let mut advice = Vec::new();
    if let Some((node, _)) = reports
        .iter()
        .find(|(_, report)| is_refused_for_long(report, now))
    {
        advice.push(format!(
            "An eviction on {node} is refused; if that lasts, scale the pod's workload up or relax its budget"
        ));
    }
    if let Some((node, report)) = reports
        .iter()
        .find(|(_, report)| report.wait_reason == Some(WaitReason::BlockingPod))
    {
        let why = safe_message(report.waiting_for.as_deref().unwrap_or_default());
        advice.push(format!(
            "A pod holds {node} up; let it finish, or delete it. The node waits for {why}"
        ));
    }
    advice
}

fn is_refused_for_long(report: &Report, now: Timestamp) -> bool {
    let is_recent = report
        .since
        .is_some_and(|at| now.duration_since(at) < ORDINARY_DRAIN);
    report.wait_reason == Some(WaitReason::RefusedEviction) && !is_recent
}
