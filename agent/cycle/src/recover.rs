//! What the agent makes of a record that is lost or unsaved. The Node's report and the slot still know some of it.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::crd::RolloutPoolSpec;
use rollout_api::{Digest, Fault, Phase, Reason, Settings, Slot, Target};

use crate::context::{Cx, Flow, wait};
use crate::memory::LOCAL_RETRY;
use crate::record::{Claim, Progress, Record, Staging, StagingState};
use crate::state::{Before, Check, Cycle, Job};
use crate::wait::Wait;
use crate::{Action, Uptime};

pub fn fault(cx: &Cx) -> Option<Fault> {
    let kept = "the file is kept in /var/lib/bootc-rollout";
    let lost = |error| Fault::new(Reason::RecordUnreadable, format!("state.json could not be read ({error}); {kept}"));
    let unsaved = cx.host.unsaved.as_ref().map(|error| Fault::new(Reason::RecordUnwritable, error));
    unsaved.or(cx.record.lost.as_ref().map(lost))
}

pub fn save_again_at(cx: &Cx) -> Option<Uptime> {
    cx.host.unsaved.as_ref().map(|_| cx.memory.saved_at + LOCAL_RETRY)
}

/// An unsaved record knows nothing of a rollback in the last boot, and there must be no second.
pub fn recall_rollback(cx: &Cx) -> Flow {
    let report = cx.node.and_then(|node| node.report.get()).filter(|_| cx.host.unsaved.is_some());
    let report = report.filter(|it| it.phase == Phase::RollingBack && it.boot != cx.record.boot);
    let was_queued = report.is_some_and(|it| it.rollback_to.is_none());
    if was_queued { cx.update_check(|check| check.may_roll_back = false) } else { Continue(()) }
}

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
    // A record that knows of a cycle would know of this one too. The slot is then stale, as after a restore of etcd.
    let was_used = (slot.committed.is_some() || slot.degraded.is_some() || slot.reoffered) && cx.record.attempts == 0;
    let pool = view.pools.iter().find(|pool| pool.owns(slot));
    // Only the pool can still say what healthy means.
    if let Some(why) = pool.filter(|pool| was_used && pool.settings.is_err()).and_then(|pool| pool.doubt()) {
        return wait(Wait::Revision(why), None);
    }
    // Only bootc can still say what was unlocked in a slot whose Lease is damaged.
    if was_used && slot.revision.is_none() && cx.images.is_none() {
        return wait(Wait::BootcStatus, None);
    }
    cx.save(|record| {
        record.claim = Some(Claim { slot: slot.name.clone(), tried_at: None });
        let settings = pool.map_or_else(|| Settings::new(&RolloutPoolSpec::default()), |pool| pool.settings.clone());
        if let (Ok(settings), true, None) = (settings, was_used, record.cycle.job()) {
            // With the pool gone, its policy may have been to hold.
            verify_again(cx, record, slot, settings, pool.is_some());
        }
    })
}

/// The host may have rebooted in this slot, so the node proves its health first.
fn verify_again(cx: &Cx, record: &mut Record, slot: &Slot, settings: Settings, may_roll_back: bool) {
    let Settings { target, drain, health, .. } = settings;
    let revision = slot.revision.clone().unwrap_or_default();
    let repository = target.map(|target| target.repository).unwrap_or_default();
    let target = revision.digest.clone().map(|digest| Target { repository, digest, secret: None, signed: false });
    // A damaged Lease does not say what was unlocked in it.
    let unlocked =
        cx.images.filter(|it| slot.revision.is_none() && !it.staged_locked).and_then(|it| it.staged.as_ref());
    // Nor does one that has been offered again, for another revision.
    let report = cx.node.and_then(|node| node.report.get());
    let begun = report.filter(|it| matches!(it.phase, Phase::Draining | Phase::Rebooting));
    let digest = begun.and_then(|it| it.revision.as_ref()?.digest.clone()).or(revision.digest.clone());
    if let Some(digest) = unlocked.and_then(|it| Digest::of_reference(&it.reference)).or(digest) {
        record.staging = Some(Staging { digest, state: StagingState::Untrusted, in_slot: true, signed: false });
        record.armed = true;
    }
    // A report from the boot of the commit shows the image before, and a later one names it.
    let previous = report
        .filter(|it| it.revision == slot.revision)
        .and_then(|it| if slot.committed.as_ref() == Some(&it.boot) { &it.booted } else { &it.rollback_to }.as_ref());
    let booted = cx.images.and_then(|it| it.rollback.clone()).filter(|entry| Some(&entry.reference) == previous);
    let job = Job { pool: slot.pool.clone(), revision, target, drain, health };
    let may_roll_back = may_roll_back && job.target.is_some();
    let check = Check::new(job, Before { booted, ..Before::default() }, cx.now);
    // A cordon does not show that the node has had it ever since its reboot.
    record.cycle = Cycle::Verifying(Check { may_roll_back, has_served: true, ..check });
}
