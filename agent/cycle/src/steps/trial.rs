//! What a trial asks of this node: whether it can go back, what it watches there, and which pods
//! stay for that. `states/on_trial.rs` has the watch itself.

use rollout_api::crd::FailurePolicy;
use rollout_api::pod::{PodState, Runs, steady_time};
use rollout_api::status::{Question, Subject, Trial};
use rollout_api::workload::WorkloadId;

use super::going_back;
use crate::Uptime;
use crate::context::{Cx, Goal};
use crate::host::Backend;
use crate::pod::Pod;
use crate::state::Watched;

/// Why the node cannot have the trial that its pool has ordered.
pub fn obstacle(cx: &Cx, goal: Goal) -> Option<String> {
    let (_, images, digest) = (goal.trial?, cx.images?, goal.revision.digest.as_ref()?);
    let probation = cx.record.probation.as_ref();
    let Some(probation) = probation.filter(|probation| probation.doubts.digest == *digest) else {
        return Some("nothing shows which image ran before".into());
    };
    if goal.settings.health.failure_policy == FailurePolicy::Hold {
        return Some("health.failurePolicy is Hold".into());
    }
    if !probation.before.knew_trials {
        return Some("the image before has no agent that knows trials".into());
    }
    if let (Backend::Composefs, Some(loss)) = (images.backend, going_back::etc_loss(images)) {
        return Some(loss);
    }
    going_back::rollback_obstacle(cx, images, Some(digest), &probation.before)
}

/// Until when a trial waits for a host that has restarted since its Verify. Every boot begins
/// without a kubelet, and going back would seem to cure that.
pub fn start_ends_at(cx: &Cx) -> Option<Uptime> {
    let (goal, boot) = (cx.goal()?, &cx.host.boot);
    let has_restarted = cx.record.history.verified_at? < boot.started;
    let is_starting = goal.trial.is_some() && has_restarted && !boot.is_node_ready(goal.node);
    Some(goal.settings.health.timeout).filter(|at| is_starting && cx.now < *at)
}

/// The subjects of `trial` that still show on this node. Only those can get better.
pub fn to_watch(cx: &Cx, trial: &Trial) -> Vec<Watched> {
    let still_shows = |question: &&Question| match question.subject.workload {
        Some(workload) => {
            question.unscheduled || pods_of(cx, workload).any(|pod| is_ailing(cx, pod))
        }
        None => has_trouble(cx, &question.subject),
    };
    let watched = |question: &Question| {
        let pods = question
            .subject
            .workload
            .into_iter()
            .flat_map(|id| pods_of(cx, id));
        Watched {
            subject: question.subject.clone(),
            well_before: pods.filter(|pod| !is_ailing(cx, pod)).count(),
        }
    };
    trial
        .questions
        .iter()
        .filter(still_shows)
        .map(watched)
        .collect()
}

fn has_trouble(cx: &Cx, subject: &Subject) -> bool {
    let probation = cx.record.probation.as_ref();
    let trouble = probation.and_then(|probation| probation.trouble.as_ref());
    trouble.is_some_and(|trouble| trouble.symptom.subject() == subject.name)
}

/// This node's pods of that workload, of those that are meant to run.
pub fn pods_of<'a>(cx: &Cx<'a>, workload: WorkloadId) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let pods = cx.memory.view.pods.iter();
    pods.filter(move |pod| pod.workload == Some(workload) && pod.runs.is_some())
}

/// The subject's pods on the image before. What the kubelet turned away on the image on trial says
/// nothing about that one.
fn pods_to_watch<'a>(cx: &Cx<'a>, watched: &Watched) -> Vec<&'a Pod> {
    let is_left_over = |runs: &Runs| runs.is_rejected && runs.created < cx.host.boot.started;
    let workload = watched.subject.workload.into_iter();
    let pods = workload.flat_map(|id| pods_of(cx, id));
    Vec::from_iter(pods.filter(|pod| !pod.runs.as_ref().is_some_and(is_left_over)))
}

/// Whether the subject has a pod here beyond those that were well on the image on trial.
pub fn has_pod_to_watch(cx: &Cx, watched: &Watched) -> bool {
    pods_to_watch(cx, watched).len() > watched.well_before
}

/// Whether more is wrong with one of the subject's pods than that it has yet to start.
pub fn has_failing_pod(cx: &Cx, watched: &Watched) -> bool {
    let pods = pods_to_watch(cx, watched);
    pods.iter().any(|pod| state(cx, pod) > PodState::Starting)
}

/// Whether the pod is not Ready, or only between two crashes.
pub fn is_ailing(cx: &Cx, pod: &Pod) -> bool {
    state(cx, pod) != PodState::Well
}

fn state(cx: &Cx, pod: &Pod) -> PodState {
    let job_health = cx.cycle().job().map(|job| &job.health);
    let health = job_health.or(cx.goal().map(|goal| &goal.settings.health));
    let (Some(runs), Some(health)) = (&pod.runs, health) else {
        return PodState::Well;
    };
    let boot = Some(cx.host.boot.started);
    runs.state(boot, steady_time(health.timeout), cx.host.time_of_day)
}

/// Whether the pod stays through the reboot, on the way back for a trial or forward after it. To
/// evict it would end the experiment, and its budget may well be used up.
pub fn keeps(cx: &Cx, pod: &Pod) -> bool {
    pod.workload.is_some() && is_in_doubt(cx, pod.workload) && is_ailing(cx, pod)
}

/// The trial that the node is in, or is about to begin.
fn current<'a>(cx: &Cx<'a>) -> Option<&'a Trial> {
    match cx.cycle().open_job() {
        Some(job) => job.trial.as_ref(),
        None => cx.goal()?.trial,
    }
}

pub fn is_under_way(cx: &Cx) -> bool {
    current(cx).is_some()
}

fn is_in_doubt(cx: &Cx, workload: Option<WorkloadId>) -> bool {
    if let Some(trial) = current(cx) {
        return trial
            .questions
            .iter()
            .any(|question| question.subject.workload == workload);
    }
    let next_image = match cx.cycle().open_job() {
        Some(job) => job.digest(),
        None => cx
            .goal()
            .and_then(|goal| goal.image)
            .map(|target| &target.digest),
    };
    cx.record
        .history
        .trial_result
        .as_ref()
        .is_some_and(|result| {
            Some(&result.digest) == next_image
                && result
                    .findings
                    .iter()
                    .any(|finding| finding.subject.workload == workload)
        })
}
