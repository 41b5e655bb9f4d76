//! The order in which the steps get their turn.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::window::State;
use rollout_api::{Fault, Phase, Pool, Reason, Retry, Slot};

use crate::context::{Cx, Decision, Flow, wait};
use crate::lanes::{self, Scope};
use crate::memory::Link;
use crate::record::Progress;
use crate::{Action, Read, Uptime, acquire, commit, cordon, health, hooks, lock, operation, stage, verify};

/// Nothing announces that someone has unlocked or removed the staged image, so it is looked at this often.
const RECHECK_STAGED: Duration = Duration::from_secs(300);
/// A scheduled shutdown can be cancelled, and not every way of doing so is announced.
const RECHECK_SHUTDOWN: Duration = Duration::from_secs(10);
/// The time of day can be set, and nothing announces that.
const RECHECK_WINDOW: Duration = Duration::from_secs(300);

pub fn decide(cx: &Cx) -> Action {
    if cx.host.shutting_down {
        return Action::Wait { why: Some("the host to shut down".into()), until: Some(cx.now + RECHECK_SHUTDOWN) };
    }
    let Break(action) = steps(cx);
    let is_local = action.is_local();
    match (action, &cx.memory.local_error) {
        (_, Some((error, retry_at))) if is_local && cx.now < *retry_at => {
            Action::Wait { why: Some(format!("the host: {error}")), until: Some(*retry_at) }
        }
        (Action::Wait { .. }, _) if lanes::needs_list(cx) => Action::Refresh(Read::Slots),
        (Action::Wait { why, until }, _) => {
            let wakes = [until, inspect_at(cx), refresh_at(cx), window_at(cx)];
            Action::Wait { why, until: wakes.into_iter().flatten().filter(|at| *at > cx.now).min() }
        }
        (action, _) => action,
    }
}

fn steps(cx: &Cx) -> Decision {
    let boot = cx.host.boot.name();
    if cx.record.boot != boot {
        return cx.save(|record| record.rebooted(boot, cx.now));
    }
    stage::follow_download(cx)?;
    if inspect_at(cx).is_some_and(|at| at <= cx.now) {
        return Break(Action::Inspect);
    }
    lock::disarm(cx)?;
    if refresh_at(cx).is_some_and(|at| at <= cx.now) {
        return cx.refresh();
    }
    let sees_too_little = cx.memory.attention.scope != Scope::All && lanes::needs_list(cx);
    if cx.view.is_some() && (cx.memory.lost_race.is_some() || sees_too_little) {
        return Break(Action::Refresh(Read::Slots));
    }
    operation::vet_request(cx)?;
    recognise_node(cx)?;
    take_retry(cx)?;
    lock::hold_while_armed(cx)?;
    acquire::settle_claim(cx)?;
    mark_member(cx)?;
    if let Some(attempt) = &cx.record.attempt {
        return commit::run(cx, attempt);
    }
    if let Some(trial) = &cx.record.trial {
        return verify::run(cx, trial);
    }
    close(cx)?;
    idle(cx)
}

fn inspect_at(cx: &Cx) -> Option<Uptime> {
    match &cx.memory.images {
        // On ostree, status would block until the download ends.
        _ if cx.host.download.is_some() => None,
        None => Some(cx.now),
        Some(Err(_)) => Some(cx.memory.images_at),
        Some(Ok(images)) => {
            (images.staged.is_some() || images.rollback_queued).then_some(cx.memory.images_at + RECHECK_STAGED)
        }
    }
}

fn refresh_at(cx: &Cx) -> Option<Uptime> {
    match cx.memory.link {
        Link::Stale => Some(cx.now),
        _ if cx.node.is_some() && cx.wants_pods() && cx.pods().is_none() => Some(cx.now),
        Link::Up => None,
        Link::Partial { retry_at } | Link::Down { retry_at, .. } => Some(retry_at),
    }
}

/// When a window opens or shuts for a node that has work to do.
fn window_at(cx: &Cx) -> Option<Uptime> {
    let (State::Open(Some(change)) | State::Shut(change, _)) = cx.work()?.pool.window(cx.host.time_of_day) else {
        return None;
    };
    Some(cx.now + change.duration_since(cx.host.time_of_day).unsigned_abs().min(RECHECK_WINDOW))
}

/// A record without a Node is new, perhaps because the old one was lost. The report still knows what failed here,
/// and what was done.
fn recognise_node(cx: &Cx) -> Flow {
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

fn take_retry(cx: &Cx) -> Flow {
    let (Some(pool), Some(node)) = (cx.pool, cx.node) else { return Continue(()) };
    let retry = Retry::of(pool, node);
    // Values that were there before this node met the pool answer no failure.
    let is_new_pool = cx.record.retry_pool.as_ref() != Some(&pool.uid);
    if !is_new_pool && (pool.revision().is_none() || !retry.asked_since(&cx.record.retry)) {
        return Continue(());
    }
    cx.save(|record| {
        let seen = std::mem::take(&mut record.retry);
        record.retry = Retry { pool: retry.pool.or(seen.pool), node: retry.node.or(seen.node) };
        record.retry_pool = Some(pool.uid.clone());
        if !is_new_pool {
            record.lost = None;
            record.failed.retain(|digest, _| Some(digest) != pool.digest());
            record.failed_job = None;
            // An image may have removed a static pod on purpose.
            record
                .trial
                .iter_mut()
                .for_each(|it| it.before.residents.retain(|name, it| !it.is_static || !health::is_gone(cx, name)));
            // A holder still needs this to say that it has had its turn.
            record.verified.take_if(|_| !node.ready && record.claim.is_none());
            for setback in [&mut record.staging_setback, &mut record.cycle_setback].into_iter().flatten() {
                setback.until = cx.now;
            }
        }
    })
}

/// bootc's own timer would unlock and reboot. It stays off while a pool selects the node, excluded or not.
fn mark_member(cx: &Cx) -> Flow {
    let (Some(view), Some(node)) = (cx.view, cx.node) else { return Continue(()) };
    let record = cx.record;
    let busy = record.attempt.is_some() || record.trial.is_some() || record.staging.is_some();
    let member = busy || cx.is_selected || view.pools.iter().any(|pool| pool.selects(&node.labels));
    if member == cx.host.member { Continue(()) } else { Break(Action::SetMember(member)) }
}

/// Ends a cycle, finished or aborted: first the Node as it was, then the slot.
fn close(cx: &Cx) -> Flow {
    hooks::end_others(cx)?;
    if let Some((node, edit)) = cx.node.and_then(|node| Some((node, cordon::restore(node)?))) {
        // If the record was lost, only the slots can show that this node has yet to prove its health.
        if cx.record.claim.is_none() && cordon::is_out(node) && cx.view.is_none() {
            return wait(cx.missing_view(), None);
        }
        let is_unsure = |slot: &&Slot| slot.is_held_by(&node.name) && slot.holder_uid().is_none();
        if let Some(slot) = cx.memory.view.slots.iter().find(is_unsure).filter(|_| cx.record.claim.is_none()) {
            return wait(format!("the release of {}, which may be from a cycle of this node", slot.name), None);
        }
        // With no claim, nothing says how the cycle that left these marks ended.
        if cx.record.claim.is_none() && cordon::is_ours(node) && !health::is_ready_in_this_boot(cx, node) {
            return wait("the Node to be Ready, to lift the cordon of an earlier cycle", None);
        }
        // A cordon whose reply was lost can land after the hooks of its cycle have run.
        if cordon::is_out(node) && !cx.record.owes_after_uncordon && !cx.host.policy.hooks.after_uncordon.is_empty() {
            return cx.save(|record| {
                record.owes_after_uncordon = true;
                record.cycle += 1;
            });
        }
        return Break(Action::EditNode(edit));
    }
    hooks::after_uncordon(cx)?;
    let Some(slot) = cx.slot else { return Continue(()) };
    // A commit that was called off was no turn in the pool's steps, unless the operation had run by then.
    let has_run = cx.record.ran.contains(operation::RAN);
    let was_tried = |it| has_run || cx.record.verified.as_ref() == Some(it) || cx.record.failure(it).is_some();
    let spent_by = slot.spent_by.clone().filter(|_| slot.revision.as_ref().is_some_and(was_tried));
    Break(Action::WriteSlot(Slot { spent_by, ..slot.released() }))
}

fn idle(cx: &Cx) -> Decision {
    if let Some(goal) = cx.work() {
        return acquire::advance(cx, goal);
    }
    acquire::give_up_claim(cx)?;
    if cx.view.is_none() || cx.node.is_none() {
        return wait(cx.missing_view(), None);
    }
    if let Some(why) = cx.pool.and_then(Pool::doubt) {
        return wait(why, None);
    }
    if cx.record.staging_setback.is_some() || cx.record.cycle_setback.is_some() {
        return cx.save(|record| (record.staging_setback, record.cycle_setback) = (None, None));
    }
    let failed = cx.goal().is_some_and(|goal| cx.record.failure(goal.revision).is_some());
    if cx.pool.is_some() && (failed || cx.record.lost.is_some()) {
        return verify::await_retry(cx);
    }
    Break(Action::Wait { why: None, until: None })
}
