//! One decision: bring the facts and the record up to date, then ask the state.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::Retry;
use rollout_api::window::State;

use crate::context::{Cx, Decision, Flow, wait_out};
use crate::memory::{Link, Scope};
use crate::record::{OPERATION_RAN, Record, Stay};
use crate::state::{Cycle, Running, Service};
use crate::states::{attempt, committed, disarming, draining, failed, guarding, idle, rolling_back, verifying};
use crate::steps::{health, people, probation, stage};
use crate::wait::Wait;
use crate::{Action, Uptime, attention, queue, recover};

/// Nothing announces that someone has unlocked or removed the staged image, so it is looked at this often.
const RECHECK_STAGED: Duration = Duration::from_secs(300);
/// A scheduled shutdown can be cancelled, and not every way of doing so is announced.
const RECHECK_SHUTDOWN: Duration = Duration::from_secs(10);
/// The time of day can be set, and nothing announces that.
const RECHECK_WINDOW: Duration = Duration::from_secs(300);

pub fn decide(cx: &Cx) -> Action {
    if cx.host.shutting_down {
        return Action::Wait { why: Some(Wait::Shutdown), until: Some(cx.now + RECHECK_SHUTDOWN) };
    }
    let Break(action) = dispatch(cx);
    let is_local = action.is_local();
    match (action, &cx.memory.local_error) {
        (_, Some((error, retry_at))) if is_local && cx.now < *retry_at => {
            Action::Wait { why: Some(Wait::HostError(error.clone())), until: Some(*retry_at) }
        }
        (Action::Wait { .. }, _) if attention::needs_list(cx) => Action::Refresh(attention::list(cx)),
        (Action::Wait { why, until }, _) => {
            let wakes = [until, inspect_at(cx), refresh_at(cx), calendar_at(cx), recover::save_again_at(cx)];
            let wakes = wakes.into_iter().chain([guarding::put_off_at(cx), probation::look_again_at(cx)]);
            Action::Wait { why, until: wakes.flatten().filter(|at| *at > cx.now).min() }
        }
        (action, _) => action,
    }
}

fn dispatch(cx: &Cx) -> Decision {
    catch_up(cx)?;
    match &cx.record.cycle {
        Cycle::Idle => idle::run(cx),
        Cycle::Draining(attempt) => draining::run(cx, attempt),
        Cycle::Committed(attempt, before) => committed::run(cx, attempt, before),
        Cycle::Disarming(..) => disarming::run(cx),
        Cycle::Verifying(check) => verifying::run(cx, check),
        Cycle::Failed(check, fault) => failed::run(cx, check, fault),
        Cycle::RollingBack(check, fault, rollback) => rolling_back::run(cx, check, fault, *rollback),
    }
}

/// What every state needs first.
fn catch_up(cx: &Cx) -> Flow {
    if cx.record.boot != cx.host.boot.name() {
        return cx.save(|record| begin_boot(record, cx.host.boot.name(), cx.now));
    }
    if recover::save_again_at(cx).is_some_and(|at| at <= cx.now) {
        return cx.save(|_| ());
    }
    if let Some(failure) = stage::follow_download(cx, |staging| disarming::is_wanted(cx, staging))? {
        return attempt::fail_staging(cx, failure);
    }
    if inspect_at(cx).is_some_and(|at| at <= cx.now) {
        return Break(Action::Inspect);
    }
    let guarded = guarding::settle(cx)?;
    if guarded.is_none() {
        disarming::disarm(cx)?;
    }
    if refresh_at(cx).is_some_and(|at| at <= cx.now) {
        return cx.refresh();
    }
    let sees_too_little = cx.memory.attention.scope != Scope::All && attention::needs_list(cx);
    if cx.view.is_some() && (cx.memory.lost_race.is_some() || sees_too_little) {
        return Break(Action::Refresh(attention::list(cx)));
    }
    vet_request(cx)?;
    recover::recognise_node(cx)?;
    recover::recall_rollback(cx)?;
    take_retry(cx)?;
    people::follow(cx)?;
    wait_out(guarded)?;
    // A rollback that was given up, or an image that was dropped, can leave the host armed too.
    if cx.record.armed && !disarming::may_be_armed(cx) {
        match disarming::run(cx)? {}
    }
    queue::settle_claim(cx)?;
    recover::adopt_slot(cx)?;
    probation::follow(cx)?;
    mark_member(cx)
}

/// The record for a boot that has just been seen for the first time.
fn begin_boot(record: &mut Record, boot: String, now: Uptime) {
    (record.boot, record.staging, record.armed) = (boot, None, false);
    // Hooks answer for one boot. An operation that has run was a turn in the steps, whatever follows.
    record.ran.retain(|key| key == OPERATION_RAN);
    record.end_backoffs(now);
    record.reboots.iter_mut().for_each(|reboots| reboots.owed = Retry::default());
    record.by_hand.staged = None;
    record.probation.iter_mut().for_each(|probation| probation.since = now);
    record.cycle = match std::mem::take(&mut record.cycle) {
        Cycle::Committed(it, before) => return committed::rebooted(record, it, before, Service::Drained, now),
        Cycle::Disarming(it, before) => return committed::rebooted(record, it, before, Service::Undrained, now),
        Cycle::Draining(attempt) => attempt.called_off(),
        other => other,
    };
    let has_no_verdict = record.cycle.failure().is_none();
    if let Some(check) = record.cycle.check_mut() {
        (check.since, check.running) = (now, Running::Unknown(check.target_run()));
        check.restarts += u32::from(has_no_verdict);
    }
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

/// When a hold ends, or a window opens or shuts for a node that has work to do.
fn calendar_at(cx: &Cx) -> Option<Uptime> {
    let window = cx.work().and_then(|goal| match goal.pool.window(cx.host.time_of_day) {
        State::Open(until) => until,
        State::Shut(until, _) => Some(until),
    });
    let change = window.into_iter().chain(cx.node.and_then(|node| node.hold_ends())).min()?;
    Some(cx.now + change.duration_since(cx.host.time_of_day).unsigned_abs().min(RECHECK_WINDOW))
}

/// A request is for the Node and the pool that the agent knew when it was made.
fn vet_request(cx: &Cx) -> Flow {
    let (true, Some(_), Some(node)) = (cx.host.reboot_requested, cx.view, cx.node) else { return Continue(()) };
    let is_known = cx.record.node_uid.as_ref() == Some(&node.uid)
        && cx.pool.is_some_and(|pool| cx.is_selected && cx.record.retry_pool.as_ref() == Some(&pool.uid));
    if is_known { Continue(()) } else { Break(Action::DropRequest) }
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
            record.by_hand.target.take_if(|it| matches!(it, Stay::Left(_)));
            record.failed.retain(|digest, _| Some(digest) != pool.digest());
            record.untried.retain(|digest| Some(digest) != pool.digest());
            record.probation.take_if(|it| Some(&it.doubts.digest) == pool.digest() && !it.doubts.is_empty());
            record.failed_job = None;
            if let Some(check) = record.cycle.check_mut().filter(|_| cx.record.cycle.failure().is_some()) {
                health::forget_what_is_gone(cx, node, &mut check.before);
            }
            // A holder still needs this to say that it has had its turn.
            record.verified.take_if(|_| !node.ready && record.claim.is_none());
            record.end_backoffs(cx.now);
        }
    })
}

/// bootc's own timer would unlock and reboot. It stays off while a pool selects the node, excluded or not.
fn mark_member(cx: &Cx) -> Flow {
    let (Some(view), Some(node)) = (cx.view, cx.node) else { return Continue(()) };
    let busy = cx.record.cycle != Cycle::Idle || cx.record.staging.is_some() || cx.record.claim.is_some();
    let member = busy || cx.is_selected || view.pools.iter().any(|pool| pool.selects(&node.labels));
    if member == cx.host.member || cx.host.unsaved.is_some() { Continue(()) } else { Break(Action::SetMember(member)) }
}
