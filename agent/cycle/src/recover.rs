//! What the agent makes of a record that is lost or unsaved. The Node's report and the slot still
//! know some of it.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::crd::RolloutPoolSpec;
use rollout_api::{Digest, Fault, Phase, Reason, Report, Settings, Slot, Target};

use crate::Action;
use crate::context::Cx;
use crate::flow::{Flow, wait};
use crate::host::Deployment;
use crate::record::{Claim, History, Progress, Staging, StagingState};
use crate::state::{Before, Check, Job, TryNumber};
use crate::wait::Wait;

/// The fault of a record that cannot be written, or that could not be read.
pub fn fault(cx: &Cx) -> Option<Fault> {
    if let Some(error) = &cx.host.unsaved {
        return Some(Fault::new(Reason::RecordUnwritable, error));
    }
    let error = cx.record.lost.as_ref()?;
    let message = format!(
        "state.json could not be read ({error}); the file is kept in /var/lib/bootc-rollout"
    );
    Some(Fault::new(Reason::RecordUnreadable, message))
}

fn last_report<'a>(cx: &Cx<'a>) -> Option<&'a Report> {
    cx.node?.report.get()
}

/// A record that could not be saved knows nothing of a rollback in the last boot, and there must be
/// no second one.
pub fn recall_rollback(cx: &Cx) -> Flow {
    let Some(report) = last_report(cx) else {
        return Continue(());
    };
    // A report names no image to roll back to once the rollback is queued.
    let was_queued = report.phase == Phase::RollingBack && report.rollback_to.is_none();
    if cx.host.unsaved.is_some() && was_queued && report.boot != cx.record.boot {
        return cx.update_check(|check| check.may_roll_back = false);
    }
    Continue(())
}

/// Notes the UID of the Node. A record that has none is new, perhaps because the old one was lost.
pub fn recognise_node(cx: &Cx) -> Flow {
    let Some(node) = cx.node else {
        return Continue(());
    };
    if cx.record.node_uid.as_ref() == Some(&node.uid) {
        return Continue(());
    }
    cx.save(|record| {
        if let (None, Some(report)) = (&record.node_uid, node.report.get()) {
            recall_history(&mut record.history, report);
        }
        record.node_uid = Some(node.uid.clone());
    })
}

/// The report still knows which digests have failed here, and whether the pool's operation is done.
fn recall_history(history: &mut History, report: &Report) {
    for digest in &report.failed {
        if !history.failed.contains_key(digest) {
            let fault = Fault::new(
                Reason::HealthCheckFailed,
                format!("{} failed here earlier", digest.short()),
            );
            history.failed.insert(digest.clone(), fault);
        }
    }
    if report.phase == Phase::UpToDate
        && let Some(id) = report
            .revision
            .as_ref()
            .and_then(|revision| revision.operation.clone())
    {
        history.operations.insert(id, Progress::Done);
    }
}

/// A slot that this node holds, and that its record does not name.
pub fn unclaimed_slot<'a>(cx: &Cx<'a>) -> Option<&'a Slot> {
    cx.view?
        .slots
        .iter()
        .find(|slot| cx.holds(slot) && !cx.claims(slot))
}

/// Claims such a slot, or gives it back if the node holds another. If the host may have rebooted in
/// the slot, the node has to prove its health.
pub fn adopt_slot(cx: &Cx) -> Flow {
    let (Some(view), Some(slot)) = (cx.view, unclaimed_slot(cx)) else {
        return Continue(());
    };
    if cx.slot.is_some() {
        return Break(Action::WriteSlot(slot.released()));
    }
    let claim = Some(Claim {
        slot: slot.name.clone(),
        tried_at: None,
    });
    let was_used = slot.committed.is_some() || slot.degraded.is_some() || slot.reoffered;
    // A record that knows of any cycle would know of this one too. The slot is then stale, as after
    // a restore of etcd.
    if !was_used || cx.record.attempts > 0 {
        return cx.save(|record| record.claim = claim);
    }
    let pool = view.pools.iter().find(|pool| pool.owns(slot));
    // Only the pool can still say what healthy means.
    if let Some(why) = pool
        .filter(|pool| pool.settings.is_err())
        .and_then(|pool| pool.why_no_revision())
    {
        return wait(Wait::Revision(why), None);
    }
    // Only bootc can still say what was unlocked in a slot whose Lease is damaged.
    if slot.revision.is_none() && cx.images.is_none() {
        return wait(Wait::BootcStatus, None);
    }
    let settings = match pool {
        Some(pool) => pool.settings.clone(),
        None => Settings::new(&RolloutPoolSpec::default()),
    };
    cx.save(|record| {
        record.claim = claim;
        let (Ok(settings), None) = (settings, cx.cycle().job()) else {
            return;
        };
        if let Some(digest) = possibly_unlocked(cx, slot) {
            record.staging = Some(Staging {
                digest,
                state: StagingState::Untrusted,
                in_slot: true,
                signed: false,
            });
            record.armed = true;
        }
        let mut check = lost_check(cx, slot, settings);
        // With the pool gone, its policy may have been to hold.
        check.may_roll_back = pool.is_some() && check.job.target.is_some();
        record.verify_lost_cycle(check);
    })
}

/// The check of the cycle in `slot`, as far as the slot, its pool and the report show it.
fn lost_check(cx: &Cx, slot: &Slot, settings: Settings) -> Check {
    let Settings {
        target,
        drain,
        health,
        ..
    } = settings;
    let revision = slot.revision.clone().unwrap_or_default();
    let repository = target.map(|target| target.repository).unwrap_or_default();
    // The host may be on either image in a trial, and neither would mean that the other has failed.
    let digest = revision
        .digest
        .clone()
        .filter(|_| slot.terms.trial.is_none());
    let target = digest.map(|digest| Target {
        repository,
        digest,
        secret: None,
        signed: false,
    });
    // Nothing shows whether there was a try before this one.
    let job = Job {
        pool: slot.pool.clone(),
        revision,
        target,
        drain,
        health,
        trial: None,
        try_number: TryNumber::Second,
    };
    let before = Before {
        booted: image_before(cx, slot),
        ..Before::default()
    };
    // A cordon does not show that the node has had it ever since its reboot.
    Check {
        has_served: true,
        ..Check::new(job, before, cx.now)
    }
}

/// The image that the lost cycle may have unlocked.
fn possibly_unlocked(cx: &Cx, slot: &Slot) -> Option<Digest> {
    // A damaged Lease does not say, but bootc does.
    if slot.revision.is_none()
        && let Some(images) = cx.images.filter(|images| !images.staged_locked)
        && let Some(digest) = images
            .staged
            .as_ref()
            .and_then(|staged| Digest::of_reference(&staged.reference))
    {
        return Some(digest);
    }
    // The Lease may have been offered again for another revision, so the report goes before it.
    if let Some(report) =
        last_report(cx).filter(|report| matches!(report.phase, Phase::Draining | Phase::Rebooting))
        && let Some(digest) = report
            .revision
            .as_ref()
            .and_then(|revision| revision.digest.clone())
    {
        return Some(digest);
    }
    slot.revision.as_ref()?.digest.clone()
}

/// bootc's rollback entry, if the report shows that it ran before the lost cycle.
fn image_before(cx: &Cx, slot: &Slot) -> Option<Deployment> {
    let report = last_report(cx).filter(|report| report.revision == slot.revision)?;
    let is_from_boot_of_commit = slot.committed.as_ref() == Some(&report.boot);
    let reference = if is_from_boot_of_commit {
        &report.booted
    } else {
        &report.rollback_to
    };
    cx.images?
        .rollback
        .clone()
        .filter(|entry| Some(&entry.reference) == reference.as_ref())
}
