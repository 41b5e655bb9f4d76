//! What a person can do about a pool that has not stopped.

use jiff::{SignedDuration, Timestamp};
use rollout_api::report::WaitReason;
use rollout_api::{Pool, Report};
use rollout_plan::Assessment;
use rollout_plan::wait::{Step, Wait};
use rollout_plan::{versions, words};

use super::nodes::has_current_report;
use super::safe_message;

/// A budget refuses an eviction until the pod that was evicted before has its replacement. A drain
/// that waits for that needs no advice, up to this long.
const ORDINARY_DRAIN: SignedDuration = SignedDuration::from_mins(5);

pub fn for_wait(pool: &Pool, wait: &Wait) -> Option<String> {
    let command = |verb: &str| format!("`kubectl bootc-rollout {verb} {}`", pool.name);
    let skip = |what: &str| {
        format!(
            "Wait, or skip the {what} with {}",
            words::expedite_command(pool)
        )
    };
    Some(match wait {
        Wait::Paused if pool.paused_by_annotation => format!("Go on with {}", command("resume")),
        Wait::Paused if pool.is_from_git => {
            "To go on, set spec.rollout.paused to false in Git".into()
        }
        Wait::Paused => format!(
            r#"Go on with `kubectl patch rolloutpool {} --type=merge -p '{{"spec":{{"rollout":{{"paused":false}}}}}}'`"#,
            pool.name
        ),
        Wait::Window(opening) if opening.frozen_through.is_some() => skip("freeze"),
        Wait::Window(_) => skip("window"),
        Wait::Soak(..) => skip("soak"),
        Wait::Step(_, Step::Pause(_)) => skip("pause"),
        Wait::Age(next) => {
            // The plugin knows the start of the tag's newest digest only.
            let digest = match &pool.status.available_digest {
                Some(newest) => versions::of_reference(&format!("@{newest}")),
                None => safe_message(&next.digest),
            };
            format!(
                "Wait, or take the tag's newest image now with `kubectl bootc-rollout expedite {} --digest {digest}`",
                pool.name
            )
        }
        Wait::Step(_, Step::Approval(_)) => format!("Go on with {}", command("approve")),
        Wait::Gate(_) | Wait::GateAnswer => {
            "Clear what the gate's query finds, or change spec.rollout.gates".into()
        }
        Wait::Dependency(other) | Wait::SameImage(other) => {
            format!("See that pool with `kubectl bootc-rollout status {other}`")
        }
        Wait::NoSlots => "To go on, raise spec.rollout.maxUnavailable".into(),
        _ => return None,
    })
}

/// What to do about the first node that a budget holds up, and the first that a pod holds up.
pub fn for_drains(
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
        // The page would offer what stands between backticks as a command to copy.
        let why = safe_message(report.waiting_for.as_deref().unwrap_or_default()).replace('`', "'");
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
