//! Which workloads fail on this node during its probation.

use std::collections::BTreeMap;
use std::time::Duration;

use rollout_api::report::Suspect;
use rollout_api::text;
use rollout_api::workload::{STEADY, Workload};

use crate::Uptime;
use crate::context::Cx;
use crate::memory::PodTrouble;
use crate::pod::Pod;
use crate::record::Probation;

/// A pod that takes no longer than this to start raises no doubt.
const USUAL_START: Duration = Duration::from_secs(60);
/// A pod keeps crashing once it has restarted this often, over at least `CRASH_LOOP_SPAN`.
const CRASH_LOOP_RESTARTS: u32 = 2;
/// Crashes that end sooner may only mean that something which the pod needs was briefly away.
const CRASH_LOOP_SPAN: Duration = Duration::from_secs(60);
const MOST_SUSPECTS: usize = 5;

/// How a pod is doing. A workload has the last of these that any of its pods here has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Starting,
    Doubtful,
    NeverReady,
    Crashing,
    /// One such pod shows that its workload can run here.
    Well,
}

/// The pods that are not Ready, or have crashed or been unready of late, by their UIDs.
pub fn troubled_pods(cx: &Cx) -> BTreeMap<String, PodTrouble> {
    let pods = cx
        .memory
        .view
        .pods
        .iter()
        .filter(|pod| pod.judged_as().is_some());
    pods.filter_map(|pod| Some((pod.id.uid.clone(), trouble(cx, pod)?)))
        .collect()
}

fn trouble(cx: &Cx, pod: &Pod) -> Option<PodTrouble> {
    let mut trouble = match cx.memory.timers.troubled_pods.get(&pod.id.uid) {
        Some(known) => *known,
        None if pod.ready => return None,
        None => PodTrouble {
            since: cx.now,
            restarts: pod.runs.restarts,
            first_crash: None,
            ready_since: None,
        },
    };
    if pod.ready {
        trouble.ready_since.get_or_insert(cx.now);
    } else {
        if is_steady(cx, &trouble) {
            trouble.since = cx.now;
        }
        trouble.ready_since = None;
    }
    if has_crashed(cx, pod) {
        trouble.first_crash = trouble.first_crash.or(pod.runs.crashed);
    } else if is_steady(cx, &trouble) {
        return None;
    }
    Some(trouble)
}

/// Whether the pod has been Ready for long enough to count as recovered.
fn is_steady(cx: &Cx, trouble: &PodTrouble) -> bool {
    trouble
        .ready_since
        .is_some_and(|since| cx.now >= since + STEADY)
}

/// In this boot. The reboot ends the containers of a pod that stays, and that is no crash.
fn has_crashed(cx: &Cx, pod: &Pod) -> bool {
    pod.runs.crashed >= Some(cx.host.boot.started)
}

fn keeps_crashing(pod: &Pod, trouble: &PodTrouble) -> bool {
    pod.runs.restarts >= trouble.restarts + CRASH_LOOP_RESTARTS
        && trouble
            .first_crash
            .is_some_and(|first| pod.runs.crashed >= Some(first + CRASH_LOOP_SPAN))
}

/// Trouble that began after `end`, the end of the probation, counts only for a workload that is a
/// suspect already.
fn pod_state(cx: &Cx, probation: &Probation, end: Uptime, pod: &Pod, workload: &Workload) -> State {
    let Some(trouble) = cx.memory.timers.troubled_pods.get(&pod.id.uid) else {
        return State::Well;
    };
    let was_unready_before = probation
        .before
        .pods_at_cordon
        .unready_controllers
        .contains(&workload.uid);
    let is_suspect = probation
        .doubts
        .suspects
        .iter()
        .any(|suspect| suspect.workload == *workload);
    let is_unready_for = |time: Duration| !pod.ready && cx.now >= trouble.since + time;
    if was_unready_before || is_steady(cx, trouble) || (trouble.since > end && !is_suspect) {
        State::Well
    } else if keeps_crashing(pod, trouble) {
        State::Crashing
    } else if is_unready_for(probation.health.timeout) {
        State::NeverReady
    } else if has_crashed(cx, pod) || is_unready_for(USUAL_START) || (is_suspect && !pod.ready) {
        State::Doubtful
    } else if pod.ready {
        State::Well
    } else {
        State::Starting
    }
}

/// The state of each workload that has pods here.
fn workload_states<'a>(
    cx: &Cx<'a>,
    probation: &Probation,
    end: Uptime,
) -> BTreeMap<&'a Workload, State> {
    let mut states = BTreeMap::new();
    for pod in &cx.memory.view.pods {
        let Some(workload) = pod.judged_as() else {
            continue;
        };
        let of_pod = pod_state(cx, probation, end, pod, workload);
        let of_workload = states.entry(workload).or_insert(of_pod);
        *of_workload = of_pod.max(*of_workload);
    }
    states
}

/// The suspects now. A lasting one stays until a pod of it is well here, and in a halt even once
/// its pods are gone.
pub fn review(cx: &Cx, probation: &Probation, end: Uptime, is_halted: bool) -> Vec<Suspect> {
    let states = workload_states(cx, probation, end);
    let stays = |suspect: &&Suspect| match states.get(&suspect.workload) {
        Some(state) => suspect.lasting && *state != State::Well,
        None => suspect.lasting && is_halted,
    };
    let mut lasting: Vec<Suspect> = probation
        .doubts
        .suspects
        .iter()
        .filter(stays)
        .cloned()
        .collect();
    let mut doubtful = Vec::new();
    for (workload, state) in states {
        if lasting.iter().any(|suspect| suspect.workload == *workload) {
            continue;
        }
        let how = match state {
            State::Starting | State::Well => continue,
            State::Doubtful => "are not well yet".into(),
            State::NeverReady => format!(
                "are not Ready after {}",
                text::span(probation.health.timeout)
            ),
            State::Crashing => "crash again and again".into(),
        };
        let message = format!(
            "on {}, the pods of {workload} {how}",
            probation.doubts.digest.short()
        );
        let suspect = Suspect {
            workload: workload.clone(),
            lasting: state != State::Doubtful,
            message,
        };
        if suspect.lasting {
            lasting.push(suspect);
        } else {
            doubtful.push(suspect);
        }
    }
    lasting
        .into_iter()
        .chain(doubtful)
        .take(MOST_SUSPECTS)
        .collect()
}

pub fn is_any_starting(cx: &Cx, probation: &Probation, end: Uptime) -> bool {
    workload_states(cx, probation, end)
        .into_values()
        .any(|state| state == State::Starting)
}

/// The times at which a pod's state changes with no news of the pod.
pub fn change_times(cx: &Cx, probation: &Probation) -> impl Iterator<Item = Uptime> {
    let timeout = probation.health.timeout;
    cx.memory
        .timers
        .troubled_pods
        .values()
        .flat_map(move |trouble| match trouble.ready_since {
            Some(since) => vec![since + STEADY],
            None => vec![trouble.since + USUAL_START, trouble.since + timeout],
        })
}
