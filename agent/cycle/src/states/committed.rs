//! The slot is committed: the node runs its operation, arms the target, and reboots.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::{Fault, Reason, Target};

use super::{abort, attempt};
use crate::context::Cx;
use crate::flow::{Decision, Flow, wait};
use crate::host::{Backend, Images, UnitState};
use crate::record::{HookRuns, Progress};
use crate::state::{Attempt, Before, TryNumber};
use crate::steps::download::{self, StagingError};
use crate::steps::hooks::{self, Point, Unfinished};
use crate::steps::{guard, health, node_pods, reboot, stage};
use crate::{Action, Op};

pub fn run(cx: &Cx, attempt: &Attempt, before: &Before) -> Decision {
    // A unit is never stopped halfway, so nothing aborts the attempt while the operation's runs.
    let progress = attempt
        .operation
        .as_ref()
        .and_then(|operation| cx.record.history.progress(operation));
    if progress == Some(Progress::Started) && hooks::started_at(cx, Point::Operation).is_some() {
        run_operation(cx, attempt)?;
    }
    let can_abort = abort::is_possible(cx);
    reboot::await_logind(cx, !can_abort)?;
    if can_abort && let Some(call) = &cx.memory.host.reboot {
        let why = call.refusal.as_deref().unwrap_or("no shutdown began");
        let message = format!("logind did not reboot the host: {why}");
        return abort::with_backoff(cx, Fault::new(Reason::RebootRefused, message));
    }
    guard_unlocked_image(cx, attempt)?;
    let images = attempt::drain_and_commit(cx, attempt, attempt.job.health.reboot_timeout)?;
    update_before(cx, attempt, before)?;
    run_operation(cx, attempt)?;

    let Some(target) = &attempt.job.target else {
        return if needs_reboot(cx, attempt) {
            Break(Action::Reboot)
        } else {
            abort::now(cx)
        };
    };
    if let Some(error) = guard::arm(cx, images, &attempt.job.health)? {
        let message = format!("the boot guard could not be armed: {error}");
        return abort::with_backoff(cx, Fault::new(Reason::GuardFailed, message));
    }
    arm_target(cx, attempt, target, images)?;
    if may_reboot_softly(cx, attempt) && cx.host.has_next_root {
        Break(Action::SoftReboot)
    } else {
        Break(Action::Reboot)
    }
}

/// Any shutdown applies what composefs has downloaded without a lock, so its guard does not wait for
/// the cluster. A failure is met again, and acted on, after the checks.
fn guard_unlocked_image(cx: &Cx, attempt: &Attempt) -> Flow {
    if let (Some(images), Some(target), None) = (cx.images, &attempt.job.target, &cx.host.download)
        && images.backend == Backend::Composefs
        && !images.staged_locked
        && stage::is_trusted(cx, target)
    {
        guard::arm(cx, images, &attempt.job.health)?;
    }
    Continue(())
}

pub fn needs_reboot(cx: &Cx, attempt: &Attempt) -> bool {
    attempt.job.target.is_some() || needs_new_kernel(cx, attempt)
}

/// Whoever asks for a reboot expects the kernel to restart.
fn needs_new_kernel(cx: &Cx, attempt: &Attempt) -> bool {
    cx.owes_reboot()
        || attempt
            .operation
            .as_ref()
            .is_some_and(|operation| operation.reboot)
}

fn may_reboot_softly(cx: &Cx, attempt: &Attempt) -> bool {
    cx.host.can_soft_reboot
        && cx
            .goal()
            .is_some_and(|goal| goal.settings.allow_soft_reboot)
        && attempt.job.try_number == TryNumber::First
        && !needs_new_kernel(cx, attempt)
}

/// Goes on once the record has the host as it is now, which can differ from what it was at the
/// commit.
fn update_before(cx: &Cx, attempt: &Attempt, old: &Before) -> Flow {
    let mut new = old.clone();
    // A pod can restart during an operation or a download, and must not seem to have started in the
    // next boot.
    node_pods::note_starts(&cx.memory.view.pods, &mut new);
    if !attempt
        .job
        .digest()
        .is_some_and(|digest| cx.is_rollback_entry(digest))
    {
        new.target_was_rollback = false;
    }
    if new.kubelet.is_none() {
        let is_active = |unit: &&str| cx.host.units.get(*unit) == Some(&UnitState::Active);
        new.kubelet = health::KUBELETS
            .into_iter()
            .find(is_active)
            .map(String::from);
    }
    if new == *old {
        return Continue(());
    }
    cx.save(|record| {
        if let Some(before) = record.before_mut() {
            *before = new;
        }
    })
}

/// Goes on once the operation's unit, if there is one, has succeeded.
fn run_operation(cx: &Cx, attempt: &Attempt) -> Flow {
    let Some(operation) = &attempt.operation else {
        return Continue(());
    };
    let Some(unit) = &operation.unit else {
        return Continue(());
    };
    match cx.record.history.progress(operation) {
        None => return cx.save(|record| record.history.set_progress(operation, Progress::Started)),
        Some(Progress::Started) => {}
        Some(Progress::Ran | Progress::Done) => return Continue(()),
    }
    match hooks::follow(cx, Point::Operation, unit)? {
        Some(Unfinished::Running(why)) => wait(why, None),
        Some(Unfinished::Failed(how)) => cx.save(|record| record.end_operation(Some(&how), cx.now)),
        None => cx.save(|record| {
            record.history.set_progress(
                operation,
                if operation.reboot {
                    Progress::Ran
                } else {
                    Progress::Done
                },
            );
            record.hooks.passed.insert(HookRuns::OPERATION.into());
            if !needs_reboot(cx, attempt) {
                record.end_operation(None, cx.now);
            }
        }),
    }
}

/// Goes on once the next boot is the target and nothing else.
fn arm_target(cx: &Cx, attempt: &Attempt, target: &Target, images: &Images) -> Flow {
    let digest = &target.digest;
    stage::note_if_booted(cx, target, images)?;
    let failed = if stage::is_trusted(cx, target) {
        if images.rollback_queued {
            return abort::now(cx);
        }
        if !images.staged_locked {
            return Continue(());
        }
        if may_reboot_softly(cx, attempt) {
            // If this has no effect, the plain unlock follows.
            cx.run_bootc(Op::UnlockSoft)?;
        }
        cx.run_bootc(Op::Unlock)?
    } else if stage::is_half_staged(cx, digest) {
        return abort::fail_staging(cx, StagingError::new(digest, "its download was cut short"));
    } else if (attempt.from_rollback || images.backend == Backend::Composefs)
        && cx.is_rollback_entry(digest)
    {
        // composefs refuses to stage the image of its rollback entry.
        if images.rollback_queued && images.staged.is_none() {
            return Continue(());
        }
        cx.run_bootc(Op::ToggleRollback)?
    } else {
        let error = download::start(cx, target, true)?;
        return abort::fail_staging(cx, error);
    };
    let message = format!(
        "{} could not be made the next boot: {}",
        digest.short(),
        failed.error
    );
    abort::with_backoff(cx, Fault::new(Reason::StagingFailed, message))
}
