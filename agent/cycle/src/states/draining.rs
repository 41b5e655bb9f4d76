//! The node holds a slot, and empties itself.

use rollout_api::Reason;

use crate::context::{Cx, Decision};
use crate::state::{Attempt, Before, Cycle};
use crate::steps::health;

pub fn run(cx: &Cx, attempt: &Attempt) -> Decision {
    let images = super::attempt::commit(cx, attempt, attempt.job.drain.timeout)?;
    // A node that is not yet well again owes the pods that were Ready before its last cycle too.
    let mut residents = cx.record.cycle.open_check().map(|check| check.before.residents.clone()).unwrap_or_default();
    health::note_starts(&cx.memory.view.pods, &mut residents);
    residents.extend(health::residents(cx.pods().unwrap_or_default()));
    let target_was_rollback = attempt.job.digest().is_some_and(|digest| cx.is_rollback(digest));
    let before = Before { booted: Some(images.booted.clone()), target_was_rollback, residents };
    cx.save(|record| {
        record.cycle = Cycle::Committed(Attempt { since: cx.now, ..attempt.clone() }, before);
        record.armed |= attempt.job.target.is_some();
        // The new image may bring hooks of its own.
        record.owes_after_uncordon = true;
        record.cycle_setback.take_if(|it| matches!(it.fault.reason, Reason::DrainTimeout | Reason::HookFailed));
    })
}
