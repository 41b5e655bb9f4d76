//! An attempt: cordon, drain, commit, arm, reboot. Every check is made again at each step.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::{Fault, Reason, Slot, text};

use crate::context::{Cx, Decision, Flow, wait};
use crate::host::{Backend, Images};
use crate::memory::{Backoff, Link};
use crate::record::{Attempt, Before, Record, Setback};
use crate::{Action, Op, acquire, cordon, drain, health, lock, stage};

/// logind announces a shutdown at once. One that has not begun after this long is not coming.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(120);
/// The node is drained, so asking logind again costs nothing.
const REBOOT_RETRY: Duration = Duration::from_secs(30);
/// Each new try costs the node's pods an eviction, so tries soon become rare.
const FIRST_REDRAIN: Duration = Duration::from_secs(300);
const LAST_REDRAIN: Duration = Duration::from_secs(4 * 3600);

pub fn run(cx: &Cx, attempt: &Attempt) -> Decision {
    let revocable = !lock::is_irrevocable(cx);
    await_shutdown(cx)?;
    if let Some((_, refusal)) = cx.memory.reboot.as_ref().filter(|_| revocable) {
        let why = refusal.as_deref().unwrap_or("no shutdown began");
        return give_up(cx, attempt, Reason::RebootRefused, &format!("logind did not reboot the host: {why}"));
    }
    await_logind(cx)?;
    let deadline = revocable.then_some(attempt.since + attempt.drain.timeout);
    let stall = |reason: Reason, why: &str, until| match deadline {
        Some(deadline) if cx.now >= deadline => {
            let waited = text::span(attempt.drain.timeout);
            give_up(cx, attempt, reason, &format!("gave its slot back after waiting {waited} for {why}"))
        }
        _ => wait(why, until),
    };

    if cx.view.is_none() && !(revocable && matches!(cx.memory.link, Link::Partial { .. })) {
        return stall(Reason::DrainTimeout, &cx.missing_view(), deadline);
    }
    let (Some(node), Some(slot)) = (cx.node, cx.slot) else { return abort(cx) };
    if revocable {
        check(cx, attempt, slot)?;
    }
    if let Some(edit) = cordon::set(node, attempt.drain.exclude_from_load_balancers) {
        if !cordon::is_out(node) {
            cx.ask_cluster()?;
            if cx.goal().is_none_or(acquire::is_over_budget) || drain::blocker(cx, &attempt.drain).is_some() {
                return abort(cx);
            }
        }
        return Break(Action::EditNode(edit));
    }
    if let Some(pending) = drain::run(cx, node, &attempt.drain, deadline)? {
        return stall(Reason::DrainTimeout, &pending.why, pending.until);
    }
    if cx.host.download.is_some() {
        return wait(format!("the download of {}", attempt.target), None);
    }
    let Some(images) = cx.images else {
        return stall(Reason::BootcUnavailable, &format!("bootc: {}", cx.bootc_error().unwrap_or_default()), deadline);
    };

    last_check(cx)?;
    let boot = cx.host.boot.name();
    // A slot that was offered again has lost its mark. An image that cannot be taken back still needs its reboot.
    if revocable && slot.committed.as_ref() != Some(&boot) {
        return if slot.is_withdrawn() { abort(cx) } else { Break(Action::WriteSlot(slot.committed_in(&boot))) };
    }
    if attempt.before.is_none() {
        return note_commit(cx, attempt, images);
    }
    arm(cx, attempt, images)?;
    Break(Action::Reboot)
}

/// bootc first, as it can be slow. Then the cluster, with the pods listed after the cordon was seen.
pub fn last_check(cx: &Cx) -> Flow {
    cx.ask_bootc()?;
    cx.ask_cluster()?;
    if cx.view.is_some() && cx.node.is_some() && !cx.memory.fresh.cordoned { cx.refresh() } else { Continue(()) }
}

/// Goes on unless logind has accepted a reboot that may still begin.
pub fn await_shutdown(cx: &Cx) -> Flow {
    match cx.memory.reboot {
        Some((at, None)) if cx.now < at + SHUTDOWN_WAIT => wait("the host to shut down", Some(at + SHUTDOWN_WAIT)),
        _ => Continue(()),
    }
}

/// For a reboot that cannot be called off. Goes on unless logind has just refused it.
pub fn await_logind(cx: &Cx) -> Flow {
    match &cx.memory.reboot {
        Some((at, Some(refusal))) if cx.now < *at + REBOOT_RETRY => {
            wait(format!("logind to allow the reboot: {refusal}"), Some(*at + REBOOT_RETRY))
        }
        _ => Continue(()),
    }
}

/// Aborts unless the pool, the slot and the host still want this attempt, and follows edits of the pool.
fn check(cx: &Cx, attempt: &Attempt, slot: &Slot) -> Flow {
    let goal = cx.work().filter(|goal| goal.target.digest == attempt.target.digest && slot.is_open_for(goal.pool));
    let Some(goal) = goal else { return abort(cx) };
    let is_unstaged = cx.images.is_some_and(|images| images.can_lock) && !stage::is_trusted(cx, &attempt.target.digest);
    if is_unstaged {
        return stage::fail(cx, &attempt.target.digest, Reason::StagingFailed, "something removed or replaced it");
    }
    if acquire::obstacle(cx, goal).is_some() {
        return abort(cx);
    }
    let (drain, health) = (&goal.settings.drain, &goal.settings.health);
    if (drain, health) != (&attempt.drain, &attempt.health) {
        let attempt = Attempt { drain: drain.clone(), health: health.clone(), ..attempt.clone() };
        return cx.save(|record| record.attempt = Some(attempt));
    }
    Continue(())
}

fn note_commit(cx: &Cx, attempt: &Attempt, images: &Images) -> Decision {
    // A node that is not yet well again owes the pods that were Ready before its last cycle too.
    let unwell = cx.record.trial.as_ref().filter(|trial| !trial.is_parked());
    let mut residents = unwell.map(|trial| trial.before.residents.clone()).unwrap_or_default();
    health::note_starts(cx, &mut residents);
    residents.extend(health::residents(cx));
    let target_was_rollback = cx.is_rollback(&attempt.target.digest);
    let before = Before { booted: Some(images.booted.clone()), target_was_rollback, residents };
    cx.save(|record| {
        record.attempt = Some(Attempt { before: Some(before), ..attempt.clone() });
        record.armed = true;
        record.cycle_setback.take_if(|setback| setback.fault.reason == Reason::DrainTimeout);
    })
}

/// Goes on once the next boot is the target and nothing else.
fn arm(cx: &Cx, attempt: &Attempt, images: &Images) -> Flow {
    let digest = &attempt.target.digest;
    stage::note_if_booted(cx, digest, images)?;
    let op = if stage::is_trusted(cx, digest) {
        match (images.rollback_queued, images.staged_locked) {
            (true, _) => return abort(cx),
            (false, true) => Op::Unlock,
            (false, false) => return Continue(()),
        }
    } else if cx.is_staged(digest) {
        return stage::fail(cx, digest, Reason::StagingFailed, "its download was cut short");
    } else if images.backend == Backend::Composefs && cx.is_rollback(digest) {
        // composefs refuses to stage the image of its rollback entry.
        if images.rollback_queued && images.staged.is_none() {
            return Continue(());
        }
        Op::ToggleRollback
    } else {
        return stage::start_download(cx, &attempt.target, true);
    };
    let (error, _) = cx.run(op)?;
    give_up(cx, attempt, Reason::StagingFailed, &format!("{} could not be made the next boot: {error}", digest.short()))
}

fn abort<T>(cx: &Cx) -> Flow<T> {
    cx.save(Record::abort)
}

fn give_up<T>(cx: &Cx, attempt: &Attempt, reason: Reason, message: &str) -> Flow<T> {
    let setback = setback(cx, attempt, Fault::new(reason, message));
    cx.save(|record| {
        record.abort();
        record.cycle_setback = Some(setback);
    })
}

pub fn setback(cx: &Cx, attempt: &Attempt, fault: Fault) -> Setback {
    let first =
        if fault.reason == Reason::DrainTimeout { attempt.drain.timeout.min(FIRST_REDRAIN) } else { FIRST_REDRAIN };
    cx.setback(&cx.record.cycle_setback, &attempt.target.digest, fault, &Backoff { first, most: LAST_REDRAIN })
}
