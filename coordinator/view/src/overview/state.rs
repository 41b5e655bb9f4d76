//! Where a pool stands. The stored status is believed only as far as the Nodes and slots bear it out.

use jiff::{SignedDuration, Timestamp};
use rollout_api::report::WaitReason;
use rollout_api::status::{HALTED, INVALID_SPEC, MESSAGE_LIMIT, PAUSED, SLOTS_DEGRADED, STEP_FAILED, UP_TO_DATE};
use rollout_api::text::plain;
use rollout_api::{Pool, Report, Retry};
use rollout_plan::Assessment;
use rollout_plan::health::NodeState;
use rollout_plan::remedy::{Image, Remedy};
use rollout_plan::roster::Roster;
use rollout_plan::wait::{Step, Wait};
use rollout_plan::words::Words;
use serde::Serialize;

const BEHIND: &str = "WaitingForCoordinator";
/// A budget refuses an eviction until the pod before has its replacement. Up to this long, that needs no advice.
const ORDINARY_DRAIN: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Outcome {
    Done,
    /// Moving, or waiting for something that may well come.
    UnderWay,
    /// It takes a person, as the condition `Stalled` says.
    Stuck,
}

pub struct State {
    pub reason: String,
    pub outcome: Outcome,
    pub why: Vec<String>,
    pub next: Vec<String>,
}

pub fn of<'a>(assessment: &'a Assessment<'a>, words: Words<'a>, now: Timestamp) -> State {
    let (Assessment { roster, findings, .. }, pool) = (assessment, words.pool);
    let behind = |what: &str| State {
        reason: BEHIND.into(),
        outcome: Outcome::UnderWay,
        why: vec![format!("The coordinator has not caught up with {what}")],
        next: Vec::new(),
    };
    let Some(stored) = pool.status.condition(UP_TO_DATE).filter(|it| it.observed_generation == Some(pool.generation))
    else {
        return behind(&format!("generation {} of this pool", pool.generation));
    };
    let (reason, is_paused) = (stored.reason.as_str(), roster.settings().is_some_and(|settings| settings.paused));
    let verdict = assessment.up_to_date(pool);
    let outcome = match reason {
        _ if pool.new_undo_request().is_some() && pool.undo_request().is_some() => return behind("an undo"),
        _ if stored.status == "True" && findings.is_all_updated() => Outcome::Done,
        _ if stored.status == "True" => return behind("the pool's nodes"),
        HALTED | SLOTS_DEGRADED | STEP_FAILED if is_retry_pending(roster, pool) => return behind("a retry"),
        HALTED if assessment.halt.is_none() => return behind("the end of the halt"),
        PAUSED if !is_paused => return behind("the end of the pause"),
        _ if reason == INVALID_SPEC || (reason == verdict.reason && assessment.stall(&verdict).is_some()) => {
            Outcome::Stuck
        }
        _ => Outcome::UnderWay,
    };
    let mut waits = verdict.why;
    let next = waits.iter().find(|wait| wait.reason() == reason).and_then(|wait| next_step(assessment, pool, wait));
    let next = next.into_iter().chain(held_up(assessment, now)).collect();
    // The problems and the lists of nodes have these.
    waits.retain(|it| !matches!(it, Wait::Invalid(_) | Wait::OnlyDegraded | Wait::Silent(_) | Wait::Down(_)));
    waits.retain(|it| !matches!(it, Wait::Unheard(_) | Wait::Node(..) | Wait::KeptBack(_) | Wait::Excluded(_)));
    let why = waits.iter().map(|wait| plain(&words.sentence(wait), MESSAGE_LIMIT)).collect();
    State { reason: super::name(reason), outcome, why, next }
}

fn is_retry_pending(roster: &Roster, pool: &Pool) -> bool {
    let mut marks = roster.held.iter().filter_map(|seat| Some((seat.node()?, seat.slot.degraded.as_ref()?)));
    marks.any(|(node, mark)| Retry::of(pool, node).asked_since(&mark.retry))
}

fn next_step<'a>(assessment: &'a Assessment<'a>, pool: &'a Pool, wait: &Wait<'a>) -> Option<String> {
    let command = |verb: &str| format!("`kubectl bootc-rollout {verb} {}`", pool.name);
    let goes_back = |remedy: &Remedy| matches!(remedy, Remedy::Replace(Image::LastGood(_)));
    let can_undo = pool.undone().is_none() && assessment.remedies(pool, wait).iter().any(goes_back);
    Some(match wait {
        Wait::Halt(_) | Wait::SlotsDegraded(_) | Wait::Step(_, Step::Failed(_)) if can_undo => {
            format!("To go back to the last good image, use {}", command("undo"))
        }
        Wait::Paused if pool.paused_by_annotation => format!("Go on with {}", command("resume")),
        Wait::Paused => "To go on, set spec.rollout.paused to false".into(),
        Wait::Window(_) => format!("Wait for the window, or skip it with {}", command("expedite")),
        Wait::Step(_, Step::Pause(_)) => format!("Wait, or skip the pause with {}", command("expedite")),
        Wait::Step(_, Step::Approval(_)) => format!("Go on with {}", command("approve")),
        Wait::Gate(_) | Wait::GateAnswer => "Clear what the gate's query finds, or change spec.rollout.gates".into(),
        Wait::Dependency(_) | Wait::SameImage(_) => "See the other pool with `kubectl bootc-rollout status`".into(),
        Wait::NoSlots => "To go on, raise spec.rollout.maxUnavailable".into(),
        _ => return None,
    })
}

/// What to do about the first node that a budget holds up, and the first that a pod does.
fn held_up(Assessment { roster, findings, .. }: &Assessment, now: Timestamp) -> impl Iterator<Item = String> {
    let is_ordinary = |it: &Report| {
        it.waits() == Some(WaitReason::RefusedEviction)
            && it.since.is_some_and(|at| now.duration_since(at) < ORDINARY_DRAIN)
    };
    let first = |reason| {
        let waits = |report: &Report| report.waits() == Some(reason) && !is_ordinary(report);
        let mut heard =
            findings.of(roster).filter(|(_, is)| !matches!(is, NodeState::Pending | NodeState::NotReporting));
        heard.find_map(|(it, _)| Some((&it.node.name, roster.report(it.node).filter(|report| waits(report))?)))
    };
    let refused = first(WaitReason::RefusedEviction).map(|(node, _)| {
        format!("An eviction on {node} is refused; if that lasts, scale the pod's workload up or relax its budget")
    });
    let blocked = first(WaitReason::BlockingPod).map(|(node, report)| {
        let why = super::message(report.waiting_for.as_deref().unwrap_or_default());
        format!("A pod holds {node} up; let it finish, or delete it. The node waits for {why}")
    });
    refused.into_iter().chain(blocked)
}
