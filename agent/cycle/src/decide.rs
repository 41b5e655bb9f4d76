//! One decision: bring the facts up to date, deal with what can happen in any state, then ask the
//! state.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::window::State;

use crate::context::Cx;
use crate::flow::{Decision, Flow, Pending, wait_out};
use crate::state::Cycle;
use crate::states::{
    abort, committed, disarming, draining, failed, guarding, idle, on_trial, rolling_back,
    verifying,
};
use crate::steps::{download, history, people, probation};
use crate::wait::Wait;
use crate::{Action, Uptime, catch_up, queue, recover, slot_watch};

/// A scheduled shutdown can be cancelled, and not every way of doing so is announced.
const RECHECK_SHUTDOWN: Duration = Duration::from_secs(10);
/// The time of day can be set, and nothing announces that.
const RECHECK_WINDOW: Duration = Duration::from_secs(300);

pub fn decide(cx: &Cx) -> Action {
    if cx.host.shutting_down {
        return Action::Wait {
            why: Some(Wait::Shutdown),
            until: Some(cx.now + RECHECK_SHUTDOWN),
        };
    }
    let Break(action) = dispatch(cx);
    if let Some((error, retry_at)) = &cx.memory.host.write_error
        && action.is_host_write()
        && cx.now < *retry_at
    {
        return Action::Wait {
            why: Some(Wait::HostError(error.clone())),
            until: Some(*retry_at),
        };
    }
    match action {
        Action::Wait { .. } if slot_watch::needs_list(cx) => Action::Refresh(slot_watch::list(cx)),
        Action::Wait { why, until } => Action::Wait {
            why,
            until: wake_at(cx, until),
        },
        action => action,
    }
}

fn dispatch(cx: &Cx) -> Decision {
    if cx.record.boot != cx.host.boot.name() {
        return cx.save(|record| record.begin_boot(cx.host.boot.name(), cx.now));
    }

    // The host comes first, so that an API server that does not answer cannot keep an image armed.
    catch_up::with_host(cx)?;
    if let Some(error) = download::error(cx) {
        return abort::fail_staging(cx, error);
    }
    let unsafe_boot = secure_next_boot(cx)?;

    // What people ask for is noted even while the next boot is unsafe. Nothing else goes on until
    // it is safe.
    catch_up::with_cluster(cx)?;
    recover::recall_rollback(cx)?;
    people::follow(cx)?;
    wait_out(unsafe_boot)?;

    // A take can land, and a slot can turn out to be this node's, in any state.
    queue::settle_claim(cx)?;
    recover::adopt_slot(cx)?;

    probation::follow(cx)?;
    history::trim(cx)?;
    mark_member(cx)?;
    match cx.cycle() {
        Cycle::Idle => idle::run(cx),
        Cycle::Draining(attempt) => draining::run(cx, attempt),
        Cycle::Committed(attempt, before) => committed::run(cx, attempt, before),
        Cycle::Disarming(..) => disarming::run(cx),
        Cycle::Verifying(check) => verifying::run(cx, check),
        Cycle::Failed(check, fault) => failed::run(cx, check, fault),
        Cycle::RollingBack(check, _, rollback) => rolling_back::run(cx, check, *rollback),
        Cycle::OnTrial(check) => on_trial::run(cx, check),
    }
}

/// Disarms the guard, and then the image, unless the state needs them armed. Goes on with what is
/// still to be waited for.
fn secure_next_boot(cx: &Cx) -> Flow<Option<Pending>> {
    if let Some(pending) = guarding::keep_or_disarm(cx)? {
        return Continue(Some(pending));
    }
    disarming::disarm(cx)?;
    // Not only in `Disarming`: a rollback that was given up, or an image that was dropped, can
    // leave the host armed too.
    if cx.record.armed && !cx.cycle().may_be_armed() {
        return Continue(Some(disarming::pending(cx)));
    }
    Continue(None)
}

/// bootc's own timer would unlock and reboot. It stays off while a pool selects the node, excluded
/// or not.
fn mark_member(cx: &Cx) -> Flow {
    let (Some(view), Some(node)) = (cx.view, cx.node) else {
        return Continue(());
    };
    let is_busy =
        *cx.cycle() != Cycle::Idle || cx.record.staging.is_some() || cx.record.claim.is_some();
    let is_member =
        is_busy || cx.is_selected || view.pools.iter().any(|pool| pool.selects(&node.labels));
    if is_member == cx.host.member || cx.host.unsaved.is_some() {
        return Continue(());
    }
    Break(Action::SetMember(is_member))
}

/// When a wait ends: at the time that its step has asked for, or when something else is due.
fn wake_at(cx: &Cx, until: Option<Uptime>) -> Option<Uptime> {
    let others = [
        until,
        calendar_change_at(cx),
        guarding::put_off_at(cx),
        probation::ends_at(cx),
    ];
    catch_up::due_times(cx)
        .into_iter()
        .chain(others)
        .flatten()
        .filter(|at| *at > cx.now)
        .min()
}

/// When a hold ends, or a window opens or shuts for a node that has work to do.
fn calendar_change_at(cx: &Cx) -> Option<Uptime> {
    let window_changes = cx
        .work()
        .and_then(|goal| match goal.pool.window(cx.host.time_of_day) {
            State::Open(until) => until,
            State::Shut(until, _) => Some(until),
        });
    let hold_ends = cx.node.and_then(|node| node.hold_ends());
    let change = window_changes.into_iter().chain(hold_ends).min()?;
    Some(
        cx.now
            + change
                .duration_since(cx.host.time_of_day)
                .unsigned_abs()
                .min(RECHECK_WINDOW),
    )
}
