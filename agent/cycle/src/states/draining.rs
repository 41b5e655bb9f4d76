//! The node holds a slot, and empties itself.

use rollout_api::Reason;

use crate::context::{Cx, Decision};
use crate::state::{Attempt, Cycle};
use crate::steps::health;

pub fn run(cx: &Cx, attempt: &Attempt) -> Decision {
    let images = super::attempt::commit(cx, attempt, attempt.job.drain.timeout)?;
    // A node that is not yet well again owes what it had before its last cycle too.
    let mut before = cx.record.cycle.open_check().map(|check| check.before.clone()).unwrap_or_default();
    health::note_starts(&cx.memory.view.pods, &mut before.residents);
    before.residents.extend(health::residents(cx.pods().unwrap_or_default()));
    before.resources.extend(cx.node.iter().flat_map(|node| node.resources.clone()));
    before.taints = before.taints.or(cx.node.map(|node| node.taints.clone()));
    before.target_was_rollback = attempt.job.digest().is_some_and(|digest| cx.is_rollback(digest));
    (before.booted, before.found) = (Some(images.booted.clone()), attempt.found.clone());
    cx.save(|record| {
        record.cycle = Cycle::Committed(Attempt { since: cx.now, ..attempt.clone() }, before);
        record.by_hand.target.take_if(|_| attempt.job.target.is_some());
        record.armed |= attempt.job.target.is_some();
        // The new image may bring hooks of its own.
        record.owes_after_uncordon = true;
        record.cycle_setback.take_if(|it| matches!(it.fault.reason, Reason::DrainTimeout | Reason::HookFailed));
    })
}
