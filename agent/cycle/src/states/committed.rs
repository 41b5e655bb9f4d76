//! The slot is committed: the node runs its operation, arms the target, and reboots.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::{Fault, Reason, Target};

use super::attempt::{self, abort, fail_staging, give_up};
use crate::context::{Cx, Decision, Flow, wait};
use crate::host::{Backend, Images, UnitState};
use crate::record::{FailedJob, OPERATION_RAN, Progress, Record};
use crate::state::{Attempt, Before, Check, Cycle, Running, Service, TargetRun};
use crate::steps::hooks::{self, Point, Stall};
use crate::steps::{guard, health, reboot, stage};
use crate::{Action, Op, Uptime};

pub fn run(cx: &Cx, attempt: &Attempt, before: &Before) -> Decision {
    // A unit is never stopped halfway, so nothing aborts the attempt while it runs.
    if progress(cx.record, attempt) == Some(Progress::Started) && hooks::at(cx, Point::Operation).is_some() {
        operate(cx, attempt, before)?;
    }
    let revocable = attempt::is_revocable(cx);
    reboot::await_logind(cx, !revocable)?;
    if let Some((_, refusal)) = cx.memory.reboot.as_ref().filter(|_| revocable) {
        let why = refusal.as_deref().unwrap_or("no shutdown began");
        return give_up(cx, Fault::new(Reason::RebootRefused, format!("logind did not reboot the host: {why}")));
    }
    let images = attempt::commit(cx, attempt, attempt.job.health.reboot_timeout)?;
    // A pod can restart during an operation or a download, and must not seem to have started in the next boot.
    let mut seen = before.clone();
    health::note_starts(&cx.memory.view.pods, &mut seen.residents);
    seen.target_was_rollback &= attempt.job.digest().is_some_and(|digest| cx.is_rollback(digest));
    let kubelet = health::KUBELETS.into_iter().find(|unit| cx.host.units.get(*unit) == Some(&UnitState::Active));
    seen.kubelet = seen.kubelet.or(kubelet.map(Into::into));
    if seen != *before {
        return cx.enter(Cycle::Committed(attempt.clone(), seen));
    }
    operate(cx, attempt, before)?;
    let Some(target) = &attempt.job.target else {
        return if needs_reboot(cx, attempt) { Break(Action::Reboot) } else { abort(cx) };
    };
    // If the first try did not bring the target, the second is a full reboot.
    let is_allowed = cx.host.can_soft_reboot && cx.goal().is_some_and(|goal| goal.settings.allow_soft_reboot);
    let may_be_soft = is_allowed && !attempt.is_second && !needs_new_kernel(cx, attempt);
    if let Some(error) = guard::arm(cx, images, &attempt.job.health)? {
        return give_up(cx, Fault::new(Reason::GuardFailed, format!("the boot guard could not be armed: {error}")));
    }
    arm(cx, target, images, may_be_soft, attempt.from_rollback)?;
    Break(if may_be_soft && cx.host.has_next_root { Action::SoftReboot } else { Action::Reboot })
}

pub fn needs_reboot(cx: &Cx, attempt: &Attempt) -> bool {
    attempt.job.target.is_some() || needs_new_kernel(cx, attempt)
}

/// Whoever asks for a reboot expects the kernel to restart.
fn needs_new_kernel(cx: &Cx, attempt: &Attempt) -> bool {
    cx.owes_reboot() || attempt.operation.as_ref().is_some_and(|operation| operation.reboot)
}

fn progress(record: &Record, attempt: &Attempt) -> Option<Progress> {
    record.operations.get(&attempt.operation.as_ref()?.id).copied()
}

/// Goes on once the operation's unit, if there is one, has succeeded.
fn operate(cx: &Cx, attempt: &Attempt, before: &Before) -> Flow {
    let Some((operation, unit)) = attempt.operation.as_ref().and_then(|it| Some((it, it.unit.as_ref()?))) else {
        return Continue(());
    };
    let id = operation.id.clone();
    match progress(cx.record, attempt) {
        None => return cx.save(|record| record.operations.extend([(id, Progress::Started)])),
        Some(Progress::Started) => {}
        Some(Progress::Ran | Progress::Done) => return Continue(()),
    }
    match hooks::follow(cx, Point::Operation, unit)? {
        Some(Stall::Running(why)) => wait(why, None),
        Some(Stall::Failed(how)) => cx.save(|record| end_operation(record, attempt, before, Some(&how), cx.now)),
        None => cx.save(|record| {
            record.operations.insert(id, if operation.reboot { Progress::Ran } else { Progress::Done });
            record.ran.insert(OPERATION_RAN.into());
            if !needs_reboot(cx, attempt) {
                end_operation(record, attempt, before, None, cx.now);
            }
        }),
    }
}

/// Ends the attempt in this boot. After an `error` the node keeps its slot, as after a rollback.
fn end_operation(record: &mut Record, attempt: &Attempt, before: &Before, error: Option<&str>, now: Uptime) {
    let mut check = Check::new(attempt.job.clone(), before.clone(), now);
    // Nothing has to restart these pods. They only have to be Ready.
    check.before.residents.values_mut().for_each(|resident| resident.started = None);
    let failure = error.map(|error| Fault::new(Reason::OperationFailed, error));
    if let Some(fault) = failure.clone() {
        record.operations.retain(|_, progress| *progress != Progress::Started);
        (record.failed_job, check.job.target) = (Some(FailedJob { revision: check.job.revision.clone(), fault }), None);
    }
    (record.cycle, record.cycle_setback) = (Cycle::checking(check, failure), None);
}

/// Goes on once the next boot is the target and nothing else.
fn arm(cx: &Cx, target: &Target, images: &Images, may_be_soft: bool, from_rollback: bool) -> Flow {
    let digest = &target.digest;
    stage::note_if_booted(cx, target, images)?;
    let op = if stage::is_trusted(cx, target) {
        match (images.rollback_queued, images.staged_locked) {
            (true, _) => return abort(cx),
            (false, true) if may_be_soft => cx.run(Op::UnlockSoft).map_continue(|_| Op::Unlock)?,
            (false, true) => Op::Unlock,
            (false, false) => return Continue(()),
        }
    } else if stage::is_half_staged(cx, digest) {
        return fail_staging(cx, stage::Failure::new(digest, "its download was cut short"));
    } else if (from_rollback || images.backend == Backend::Composefs) && cx.is_rollback(digest) {
        // composefs refuses to stage the image of its rollback entry.
        if images.rollback_queued && images.staged.is_none() {
            return Continue(());
        }
        Op::ToggleRollback
    } else {
        return fail_staging(cx, stage::start_download(cx, target, true)?);
    };
    let (error, _) = cx.run(op)?;
    let message = format!("{} could not be made the next boot: {error}", digest.short());
    give_up(cx, Fault::new(Reason::StagingFailed, message))
}

/// Begins the check of a new boot. Nobody has kept the node empty since an abort, which `service` then says.
pub fn rebooted(record: &mut Record, attempt: Attempt, before: Before, service: Service, now: Uptime) {
    let progress = progress(record, &attempt);
    if progress == Some(Progress::Started) {
        // Running it again could be a reboot loop, if the unit itself is what rebooted.
        return end_operation(record, &attempt, &before, Some("the host rebooted while the operation's unit ran"), now);
    }
    let done = attempt.operation.filter(|it| service == Service::Drained && (it.unit.is_none() || progress.is_some()));
    record.operations.extend(done.map(|operation| (operation.id, Progress::Done)));
    let has_image = attempt.job.target.is_some();
    // If the target was the rollback entry already, a boot loader that fell back leaves no trace.
    let may_try_again = has_image && !attempt.is_second && !before.target_was_rollback;
    let running = Running::Unknown(if may_try_again { TargetRun::OneTryLeft } else { TargetRun::Never });
    let check = Check::new(attempt.job, before, now);
    let check = Check { running, service, may_roll_back: has_image, is_first: may_try_again, ..check };
    (record.cycle, record.cycle_setback) = (Cycle::Verifying(check), None);
}
