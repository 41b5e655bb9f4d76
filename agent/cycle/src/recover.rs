//! What the agent makes of a record that is lost. The Node's report and the slot still know some of it.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::crd::RolloutPoolSpec;
use rollout_api::{Fault, Phase, Reason, Settings, Slot, Target};

use crate::Action;
use crate::context::{Cx, Flow, wait};
use crate::record::{Claim, Progress, Record, Staging, StagingState};
use crate::state::{Before, Check, Cycle, Job};
use crate::wait::Wait;

/// A record without a Node is new, perhaps because the old one was lost. The report still knows what failed here,
/// and what was done.
pub fn recognise_node(cx: &Cx) -> Flow {
    let Some(node) = cx.node.filter(|node| cx.record.node_uid.as_ref() != Some(&node.uid)) else { return Continue(()) };
    cx.save(|record| {
        if record.node_uid.replace(node.uid.clone()).is_none() {
            for digest in node.report.get().iter().flat_map(|report| &report.failed) {
                let fault = Fault::new(Reason::HealthCheckFailed, format!("{} failed here earlier", digest.short()));
                record.failed.entry(digest.clone()).or_insert(fault);
            }
            let reached = node.report.get().filter(|report| report.phase == Phase::UpToDate);
            record.operations.extend(reached.and_then(|it| Some((it.revision.clone()?.operation?, Progress::Done))));
        }
    })
}

/// A slot that this node holds, and that its record does not name.
pub fn unclaimed<'a>(cx: &Cx<'a>) -> Option<&'a Slot> {
    let is_claimed = |slot: &Slot| cx.record.claim.as_ref().is_some_and(|claim| claim.slot == slot.name);
    cx.view?.slots.iter().find(|slot| cx.holds(slot) && !is_claimed(slot))
}

/// Takes up such a slot, or gives it back if it is the second.
pub fn adopt_slot(cx: &Cx) -> Flow {
    let (Some(view), Some(slot)) = (cx.view, unclaimed(cx)) else { return Continue(()) };
    if cx.slot.is_some() {
        return Break(Action::WriteSlot(slot.released()));
    }
    let was_used = slot.committed.is_some() || slot.degraded.is_some() || slot.reoffered;
    let pool = view.pools.iter().find(|pool| pool.owns(slot));
    // Only the pool can still say what healthy means.
    if let Some(why) = pool.filter(|pool| was_used && pool.settings.is_err()).and_then(|pool| pool.doubt()) {
        return wait(Wait::Revision(why), None);
    }
    cx.save(|record| {
        record.claim = Some(Claim { slot: slot.name.clone(), tried_at: None });
        let settings = pool.map_or_else(|| Settings::new(&RolloutPoolSpec::default()), |pool| pool.settings.clone());
        if let (Ok(settings), true, None) = (settings, was_used, record.cycle.check()) {
            verify_again(cx, record, slot, settings);
        }
    })
}

/// The host may have rebooted in this slot, so the node proves its health first.
fn verify_again(cx: &Cx, record: &mut Record, slot: &Slot, Settings { target, drain, health, .. }: Settings) {
    let revision = slot.revision.clone().unwrap_or_default();
    let repository = target.map(|target| target.repository).unwrap_or_default();
    let target = revision.digest.clone().map(|digest| Target { repository, digest, secret: None, signed: false });
    if let Some(digest) = revision.digest.clone() {
        record.staging = Some(Staging { digest, state: StagingState::Untrusted, in_slot: true, signed: false });
        record.armed = true;
    }
    let job = Job { pool: slot.pool.clone(), revision, target, drain, health };
    record.cycle = Cycle::Verifying(Check::new(job, Before::default(), cx.now));
}
