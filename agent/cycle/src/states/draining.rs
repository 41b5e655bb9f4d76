//! The node holds a slot, and empties itself.

use super::attempt;
use crate::context::Cx;
use crate::flow::Decision;
use crate::host::Images;
use crate::state::{Attempt, Before};
use crate::steps::node_pods;

pub fn run(cx: &Cx, attempt: &Attempt) -> Decision {
    let images = attempt::drain_and_commit(cx, attempt, attempt.job.drain.timeout)?;
    cx.save(|record| record.commit(before_reboot(cx, attempt, images), cx.now))
}

/// What the node has now, and has to have again after the reboot.
fn before_reboot(cx: &Cx, attempt: &Attempt, images: &Images) -> Before {
    // A node that is not yet healthy again also owes what it had before its last cycle.
    let mut before = cx
        .cycle()
        .open_check()
        .map(|check| check.before.clone())
        .unwrap_or_default();
    node_pods::note_starts(&cx.memory.view.pods, &mut before);
    before
        .node_pods
        .extend(node_pods::ready(cx.pods().unwrap_or_default()));
    if let Some(node) = cx.node {
        before.resources.extend(node.resources.clone());
        before.taints.get_or_insert_with(|| node.taints.clone());
    }
    before.booted = Some(images.booted.clone());
    before.target_was_rollback = attempt
        .job
        .digest()
        .is_some_and(|digest| cx.is_rollback_entry(digest));
    before.pods_at_cordon = attempt.pods_at_cordon.clone();
    before
}
