//! Where a pool stands. The stored status is believed only as far as the Nodes and slots bear it
//! out.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use rollout_api::status::{
    HALTED, IN_DOUBT, INVALID_SPEC, MESSAGE_LIMIT, NO_PROGRESS, PAUSED, READY, SLOTS_DEGRADED,
    STALLED, STEP_FAILED, UP_TO_DATE,
};
use rollout_api::text::plain;
use rollout_api::{Pool, Retry};
use rollout_plan::Assessment;
use rollout_plan::remedy::Remedy;
use rollout_plan::roster::Roster;
use rollout_plan::wait::Wait;
use rollout_plan::words::{Told, Words, capitalised};
use serde::Serialize;

use super::{Stop, advice, safe_name};

const WAITING_FOR_COORDINATOR: &str = "WaitingForCoordinator";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Outcome {
    /// Every member has the revision and its image is judged, as the condition `Ready` says.
    Done,
    /// Moving, or waiting for something that may well come.
    UnderWay,
    /// It takes a person, as the condition `Stalled` says.
    Stuck,
}

/// How a person has asked a pool to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Suspension {
    Paused,
    /// The nodes that are next are all on hold.
    OnHold,
}

pub struct State {
    pub reason: String,
    pub outcome: Outcome,
    pub is_up_to_date: bool,
    pub why: Vec<String>,
    pub next: Vec<String>,
    pub suspension: Option<Suspension>,
    pub stop: Option<Stop>,
    /// The same stop, for what must not repeat it.
    pub told: Option<Told>,
}

impl State {
    fn waiting_for_coordinator(what: &str) -> Self {
        Self {
            reason: WAITING_FOR_COORDINATOR.into(),
            outcome: Outcome::UnderWay,
            is_up_to_date: false,
            why: vec![format!("The coordinator has not caught up with {what}")],
            next: Vec::new(),
            suspension: None,
            stop: None,
            told: None,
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

    let degraded = assessment.degraded(pool);
    let stop = match assessment.stop(pool, &verdict, &degraded) {
        _ if unseen_stall.is_some() => Some(assessment.stop_for_pods(pool, &verdict)),
        Some(stop) if stop.needs_person => Some(stop).filter(|_| outcome == Outcome::Stuck),
        stop => stop.filter(|_| stored.reason == verdict.reason),
    };
    let told = stop.as_ref().map(|stop| words.stop(stop));
    let mut state = State {
        reason: safe_name(reason),
        outcome,
        is_up_to_date,
        why: sentences(&verdict.why, is_up_to_date, words, told.as_ref()),
        next: Vec::new(),
        suspension: None,
        stop: None,
        told: None,
    };
    match stop.zip(told) {
        Some((stop, told)) => {
            let shown = Stop::of(words, &stop, &told, &[verdict.why, degraded.why].concat());
            if matches!(stop.safest, Remedy::LiftHold(_)) {
                state.suspension = Some(Suspension::OnHold);
            }
            state.why.insert(0, told.headline());
            state.next.push(shown.next.clone());
            state.stop = Some(shown);
            state.told = Some(told);
        }
        None => (state.suspension, state.next) = advise(words, reason, &verdict.why),
    }
    // A drain that is refused because of a bad image must not be helped along.
    if state
        .stop
        .as_ref()
        .is_none_or(|stop| stop.reason == NO_PROGRESS)
    {
        state.next.extend(advice::for_drains(assessment, now));
    }
    state
}

/// For a pool that has not stopped. `reason` is that of its state.
fn advise(words: Words, reason: &str, waits: &[Wait]) -> (Option<Suspension>, Vec<String>) {
    let (assessment, pool) = (words.assessment, words.pool);
    let roster = &assessment.roster;
    if roster.settings().is_some_and(|settings| settings.paused) {
        let advice = advice::for_wait(pool, &Wait::Paused);
        return (Some(Suspension::Paused), Vec::from_iter(advice));
    }
    // The next image can wait for its age whatever the state of this one is.
    let behind_reason = waits.iter().find(|wait| wait.reason() == reason);
    let age = waits.iter().find(|wait| matches!(wait, Wait::Age(_)));
    let mut advised = behind_reason.into_iter().chain(age);
    let for_wait = advised.find_map(|wait| advice::for_wait(pool, wait));
    let lift_hold = assessment.lift_hold();
    let for_hold = lift_hold.map(|remedy| capitalised(&words.remedy(&remedy)));
    let suspension = for_hold.as_ref().map(|_| Suspension::OnHold);
    (suspension, for_wait.into_iter().chain(for_hold).collect())
}

/// Whether the stored status says so. A node can be ahead of `status.verdict` for a moment, and then
/// seems unable to have a trial that it has just had.
pub fn is_stalled(pool: &Pool) -> bool {
    let stalled = pool.status.condition(STALLED);
    stalled.is_some_and(|stalled| stalled.status == "True")
}

/// The overview's verdict tells the doubts one by one, so here one sentence stands for them all.
fn sentences<'a>(
    waits: &[Wait<'a>],
    is_up_to_date: bool,
    words: Words<'a>,
    stop: Option<&Told>,
) -> Vec<String> {
    let mut sentences = Vec::new();
    for wait in waits.iter().filter(|wait| !is_shown_elsewhere(wait)) {
        let Some(sentence) = words.beside(stop, wait) else {
            continue;
        };
        sentences.push(match wait {
            Wait::Doubt(_) | Wait::Unresolved(..) if stop.is_some() => continue,
            Wait::Doubt(_) | Wait::Unresolved(..) if is_up_to_date => {
                "The image is not judged while there is a doubt".into()
            }
            Wait::Doubt(_) | Wait::Unresolved(..) => words.sentence(&Wait::Doubts),
            _ => plain(&sentence, MESSAGE_LIMIT),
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
            | Wait::OnHold(_)
            | Wait::BeingRemoved(_)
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
