//! The node has gone back to the image before, as the coordinator has ordered. It returns to
//! service, and watches whether what was in doubt gets better.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use rollout_api::pod::{steady_time, watch_time};
use rollout_api::report::{Answer, Finding, LastFailure};
use rollout_api::status::{Subject, Trial};
use rollout_api::{Fault, Reason, text};

use super::check::{self, NotHealthy};
use super::{control, observing};
use crate::context::Cx;
use crate::flow::{Decision, Flow, earliest, wait};
use crate::state::{Check, Running, Watched};
use crate::steps::{health, trial};
use crate::{Uptime, Wait};

pub fn run(cx: &Cx, check: &Check) -> Decision {
    observing::bring_up_to_date(cx, check)?;
    let Some(order) = check
        .job
        .trial
        .as_ref()
        .filter(|_| check.running != Running::Target)
    else {
        return cx.save(|record| record.abandon_trial(check.clone(), "the host has stayed on it"));
    };
    // The coordinator sees the nodes that stayed on the image, and amends its order by them.
    let latest = cx.pool.and_then(|pool| pool.verdict()?.trial.as_ref());
    let order = latest
        .filter(|latest| latest.number == order.number)
        .unwrap_or(order);
    let NotHealthy {
        why,
        counts,
        look_again_at,
    } = match check::until_soaked(cx, check)? {
        Some(not_healthy) => not_healthy,
        None => return watch(cx, check, order),
    };
    let alike_at = excuse_if_alike(cx, check)?;
    let deadline = check::deadline(cx, check) + order.patience() + watch_length(check, order);
    if counts && alike_at.is_none() && cx.now >= deadline {
        return end_unwell(cx, check, &why);
    }
    check::keep_cordon(cx, check)?;
    let deadline = Some(deadline).filter(|at| cx.now < *at);
    wait(why, earliest([look_again_at, alike_at, deadline]))
}

fn watch_length(check: &Check, order: &Trial) -> Duration {
    let steady = steady_time(check.job.health.timeout);
    watch_time(check.took_to_fail, steady).max(order.watch())
}

/// The node's own trouble is excused if the image before has it too. Goes on with the time at
/// which that will be so, if the trouble shows.
fn excuse_if_alike(cx: &Cx, check: &Check) -> Flow<Option<Uptime>> {
    let (Some(symptom), Some(due)) = (&check.symptom, control::alike_at(cx, check)) else {
        return Continue(None);
    };
    if cx.now < due {
        return Continue(Some(due));
    }
    cx.ask_cluster()?;
    let mut check = check.clone();
    check
        .findings
        .push(no_better(Subject::of_node(symptom.subject())));
    check
        .watched
        .retain(|watched| watched.subject.workload.is_some());
    health::accept(cx, &mut check.before, symptom);
    check.symptom = None;
    cx.update_check(|stored| *stored = check)?;
    Continue(None)
}

fn no_better(subject: Subject) -> Finding {
    let message = "it was no better on the image before".into();
    Finding {
        subject,
        answer: Answer::NoBetter,
        message,
    }
}

/// The node is not healthy on the image before either, so it stays out of service.
fn end_unwell(cx: &Cx, check: &Check, why: &Wait) -> Decision {
    cx.ask_cluster()?;
    let message = format!("on the image before, it waited for {why}");
    let symptom = why
        .symptom()
        .map(|symptom| Subject::of_node(symptom.subject()));
    let finding = |Watched { subject, .. }: &Watched| match Some(subject) == symptom.as_ref() {
        true => no_better(subject.clone()),
        false => Finding {
            subject: subject.clone(),
            answer: Answer::Unknown,
            message: message.clone(),
        },
    };
    let findings = Vec::from_iter(check.watched.iter().map(finding));
    cx.save(|record| {
        record.note_findings(check, findings);
        record.fail_without_verdict(format!("it went back for a trial, and {message}"));
    })
}

/// For a node that is healthy and in service. The trial ends as soon as the image is convicted, or
/// once each subject has its answer.
fn watch(cx: &Cx, check: &Check, order: &Trial) -> Decision {
    let is_still_wanted = cx
        .goal()
        .is_some_and(|goal| goal.revision.digest == check.job.revision.digest);
    if !is_still_wanted && !cx.is_goal_unknown() {
        return cx.save(|record| record.end_trial(check, Vec::new()));
    }
    let length = watch_length(check, order);
    let healthy_since = cx.memory.timers.soaking.unwrap_or(cx.now);
    let ends_at = healthy_since + order.patience() + length;
    let mut findings = Vec::new();
    let mut look_again_at = Some(ends_at);
    for watched in &check.watched {
        // A long soak comes before this watch, and must give a trouble no more time to end by itself.
        let better_at = well_since(cx, watched, healthy_since)
            .map(|since| since + length)
            .filter(|at| *at <= ends_at);
        if better_at.is_some_and(|at| at <= cx.now) {
            let may_convict = !control::was_blind_too_long(cx, check);
            findings.push(better(order, &watched.subject, length, may_convict));
        } else if cx.now >= ends_at {
            findings.push(not_better(cx, watched, order, healthy_since));
        } else {
            look_again_at = earliest([look_again_at, better_at]);
        }
    }
    let convicting = findings
        .iter()
        .find(|finding| finding.answer == Answer::Convicted);
    if convicting.is_none() && findings.len() < check.watched.len() {
        return wait(Wait::Trial, look_again_at);
    }
    // The coordinator may have learnt meanwhile that the trouble was not the image's.
    cx.ask_cluster()?;
    if cx.view.is_none() {
        return wait(cx.missing_view(), None);
    }
    let failure = convicting.map(|finding| failure(cx, check, order, finding));
    cx.save(|record| match failure {
        Some(failure) => record.convict(check, findings, failure),
        None => record.end_trial(check, findings),
    })
}

/// Since when the subject has been better than it was when the node left the image on trial.
fn well_since(cx: &Cx, watched: &Watched, healthy_since: Uptime) -> Option<Uptime> {
    let Some(workload) = watched.subject.workload else {
        return Some(healthy_since);
    };
    let steady = trial::pods_of(cx, workload)
        .filter_map(|pod| cx.memory.timers.steady_pods.get(&pod.id.uid));
    let mut times = Vec::from_iter(steady.map(|steady| steady.since));
    times.sort_unstable();
    times.get(watched.well_before).copied()
}

fn better(order: &Trial, subject: &Subject, length: Duration, may_convict: bool) -> Finding {
    let question = order.question(subject);
    let convicts = may_convict && question.is_some_and(|question| question.convicts);
    Finding {
        subject: subject.clone(),
        answer: if convicts {
            Answer::Convicted
        } else {
            Answer::Cured
        },
        message: format!("it was well for {} on the image before", text::span(length)),
    }
}

/// A pod that came late can be well for less than a whole watch, or still be starting, with nothing
/// wrong. It counts as no better only if it fails, or has taken longer than a start may.
fn not_better(cx: &Cx, watched: &Watched, order: &Trial, healthy_since: Uptime) -> Finding {
    let subject = &watched.subject;
    let came = subject
        .workload
        .and_then(|id| cx.memory.timers.pod_came.get(&id).copied());
    let got_well = well_since(cx, watched, healthy_since).unwrap_or(cx.now);
    let is_overdue = came.is_some_and(|came| got_well > came + order.patience());
    if trial::has_pod_to_watch(cx, watched) && (is_overdue || trial::has_failing_pod(cx, watched)) {
        return no_better(subject.clone());
    }
    let message = "none of its pods came there in time on the image before".into();
    Finding {
        subject: subject.clone(),
        answer: Answer::Unknown,
        message,
    }
}

fn failure(cx: &Cx, check: &Check, order: &Trial, finding: &Finding) -> LastFailure {
    let revision = &check.job.revision;
    let what = order
        .question(&finding.subject)
        .map_or("", |question| &question.what);
    let message = format!(
        "on {}, {} failed ({what}), and {}",
        revision.short(),
        finding.subject.name,
        finding.message
    );
    check::failure(cx, check, Fault::new(Reason::FailedInProbation, message))
}
