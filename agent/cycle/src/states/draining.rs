//! The node holds a slot, and empties itself.

use super::{abort, attempt};
use crate::context::Cx;
use crate::flow::Decision;
use crate::host::Images;
use crate::record::Record;
use crate::state::{Attempt, Before, Check, Job, Running, Service};
use crate::steps::{node_pods, trial};

pub fn run(cx: &Cx, attempt: &Attempt) -> Decision {
    if let (Some(order), Some(_)) = (&attempt.job.trial, cx.pods())
        && trial::to_watch(cx, order).is_empty()
    {
        return cx.save(Record::decline_trial);
    }
    let images = attempt::drain_and_commit(cx, attempt, attempt.job.drain.timeout)?;
    if attempt.job.trial.is_none() {
        return cx.save(|record| record.commit(before_reboot(cx, attempt, images), cx.now));
    }
    match check_for_trial(cx, attempt) {
        Some(check) => cx.save(|record| record.go_back_for_trial(check)),
        None => abort::now(cx),
    }
}

/// What the node has now, and has to have again after the reboot.
fn before_reboot(cx: &Cx, attempt: &Attempt, images: &Images) -> Before {
    // A node that is not yet healthy again also owes what it had before its last cycle.
    let earlier = cx.cycle().open_check().map(|check| check.before.clone());
    let mut before = with_pods(cx, attempt, earlier.unwrap_or_default());
    if let Some(node) = cx.node {
        before.resources.extend(node.resources.clone());
        before.devices.extend(cx.memory.view.devices.clone());
        before.taints.get_or_insert_with(|| node.taints.clone());
        // A pressure has its taint only a moment later.
        if cx.cycle().open_check().is_none() {
            before.note_taints(node.burdens());
        }
    }
    before.booted = Some(images.booted.clone());
    before.knew_trials = true;
    before.target_was_rollback = attempt
        .job
        .digest()
        .is_some_and(|digest| cx.is_rollback_entry(digest));
    before
}

fn with_pods(cx: &Cx, attempt: &Attempt, mut before: Before) -> Before {
    node_pods::note_starts(&cx.memory.view.pods, &mut before);
    before
        .node_pods
        .extend(node_pods::ready(cx.pods().unwrap_or_default()));
    before.pods_at_cordon = attempt.pods_at_cordon.clone();
    before
}

/// A trial takes up the check that the node has passed, as if that had failed just now.
fn check_for_trial(cx: &Cx, attempt: &Attempt) -> Option<Check> {
    let (probation, order) = (cx.record.probation.as_deref()?, attempt.job.trial.as_ref()?);
    let job = Job {
        target: cx.pool?.target().cloned(),
        health: probation.health.following(&attempt.job.health),
        ..attempt.job.clone()
    };
    // After its probation, a node may have changed for any reason.
    let mut before = probation.before.clone();
    if let (None, Some(node)) = (&probation.trouble, cx.node) {
        before.node_pods.clear();
        before.resources.clone_from(&node.resources);
        before.note_taints(node.burdens());
    }
    let trouble = probation.trouble.as_ref();
    Some(Check {
        symptom: trouble.map(|trouble| trouble.symptom.clone()),
        took_to_fail: trouble.map(|trouble| trouble.took).unwrap_or_default(),
        watched: trial::to_watch(cx, order),
        has_served: true,
        running: Running::Target,
        service: Service::Drained,
        may_roll_back: true,
        ..Check::new(job, with_pods(cx, attempt, before), cx.now)
    })
}
