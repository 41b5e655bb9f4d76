//! Which workloads fail on this node.

use std::collections::BTreeMap;
use std::time::Duration;

use rollout_api::report::Suspect;
use rollout_api::text;
use rollout_api::workload::{STEADY, Workload};

use crate::Uptime;
use crate::context::Cx;
use crate::pod::Pod;
use crate::record::Probation;
use crate::stopwatch::Ailment;

/// A pod that takes no longer than this to start holds nobody up.
const START: Duration = Duration::from_secs(60);
const AGAIN_AND_AGAIN: u32 = 2;
/// Crashes that end sooner may only mean that something which the pod needs was briefly away.
const CRASHES_SPAN: Duration = Duration::from_secs(60);
const MOST_SUSPECTS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Starting,
    Doubtful,
    NeverReady,
    Crashing,
    /// One such pod shows that its workload can run here.
    Well,
}

/// By the UID of each pod that is not Ready, or has crashed or been unready of late.
pub fn ailments(cx: &Cx) -> BTreeMap<String, Ailment> {
    let pods = cx.memory.view.pods.iter().filter(|pod| pod.judged_as().is_some());
    let ailments = pods.filter_map(|pod| {
        let first = Ailment { since: cx.now, restarts: pod.runs.restarts, first_crash: None, ready_since: None };
        let old = cx.memory.timers.ailments.get(&pod.id.uid).copied().or((!pod.ready).then_some(first))?;
        let is_new_spell = !pod.ready && is_steady(cx, &old);
        let ready_since = pod.ready.then(|| old.ready_since.unwrap_or(cx.now));
        let first_crash = old.first_crash.or(pod.runs.crashed.filter(|_| has_crashed(cx, pod)));
        let new = Ailment { since: if is_new_spell { cx.now } else { old.since }, first_crash, ready_since, ..old };
        (has_crashed(cx, pod) || !is_steady(cx, &new)).then(|| (pod.id.uid.clone(), new))
    });
    ailments.collect()
}

fn is_steady(cx: &Cx, ailment: &Ailment) -> bool {
    ailment.ready_since.is_some_and(|since| cx.now >= since + STEADY)
}

/// The reboot ends the containers of a pod that stays, and that is no crash.
fn has_crashed(cx: &Cx, pod: &Pod) -> bool {
    pod.runs.crashed >= Some(cx.host.boot.started)
}

fn keeps_crashing(pod: &Pod, ailment: &Ailment) -> bool {
    pod.runs.restarts >= ailment.restarts + AGAIN_AND_AGAIN
        && ailment.first_crash.is_some_and(|first| pod.runs.crashed >= Some(first + CRASHES_SPAN))
}

/// The state of each workload that has pods here. Trouble that began after `end` counts only for one that is named.
fn states<'a>(cx: &Cx<'a>, probation: &Probation, end: Uptime) -> BTreeMap<&'a Workload, State> {
    let mut states = BTreeMap::new();
    for (pod, workload) in cx.memory.view.pods.iter().filter_map(|pod| Some((pod, pod.judged_as()?))) {
        let is_named = probation.doubts.suspects.iter().any(|it| it.workload == *workload);
        let counts = |it: &&Ailment| (is_named || it.since <= end) && !is_steady(cx, it);
        let state = match cx.memory.timers.ailments.get(&pod.id.uid).filter(counts) {
            _ if probation.before.found.ailing.contains(&workload.uid) => State::Well,
            Some(it) if keeps_crashing(pod, it) => State::Crashing,
            Some(it) if !pod.ready && cx.now >= it.since + probation.health.timeout => State::NeverReady,
            Some(it) if has_crashed(cx, pod) || (!pod.ready && cx.now >= it.since + START) => State::Doubtful,
            Some(_) if !pod.ready && is_named => State::Doubtful,
            Some(_) if !pod.ready => State::Starting,
            _ => State::Well,
        };
        states.entry(workload).and_modify(|worst: &mut State| *worst = state.max(*worst)).or_insert(state);
    }
    states
}

/// A suspect that has lasted stays until a pod of it is well here. In a halt, that is so even once its pods are gone.
pub fn review(cx: &Cx, probation: &Probation, end: Uptime, is_halted: bool) -> Vec<Suspect> {
    let (old, states) = (&probation.doubts.suspects, states(cx, probation, end));
    let stays = |it: &&Suspect| it.lasting && states.get(&it.workload).map_or(is_halted, |is| *is != State::Well);
    let mut suspects: Vec<Suspect> = old.iter().filter(stays).cloned().collect();
    for (workload, state) in states {
        let how = match state {
            _ if suspects.iter().any(|it| it.workload == *workload) => continue,
            State::Starting | State::Well => continue,
            State::Doubtful => "are not well yet".into(),
            State::NeverReady => format!("are not Ready after {}", text::span(probation.health.timeout)),
            State::Crashing => "crash again and again".into(),
        };
        let message = format!("on {}, the pods of {workload} {how}", probation.doubts.digest.short());
        suspects.push(Suspect { workload: workload.clone(), lasting: state != State::Doubtful, message });
    }
    suspects.sort_by_key(|it| !it.lasting);
    suspects.truncate(MOST_SUSPECTS);
    suspects
}

pub fn is_any_starting(cx: &Cx, probation: &Probation, end: Uptime) -> bool {
    states(cx, probation, end).into_values().any(|state| state == State::Starting)
}

/// When a pod's state changes with no news of it.
pub fn turning_points(cx: &Cx, probation: &Probation) -> impl Iterator<Item = Uptime> {
    let timeout = probation.health.timeout;
    cx.memory.timers.ailments.values().flat_map(move |it| match it.ready_since {
        Some(since) => [since + STEADY; 2],
        None => [it.since + START, it.since + timeout],
    })
}
