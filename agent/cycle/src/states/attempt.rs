//! The way from the take to the commit. It is walked again before each later step, so every check
//! is made again.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::{Fault, NodeView, Reason, Slot, text};

use super::abort;
use crate::context::Cx;
use crate::flow::{Flow, earliest, wait};
use crate::host::Images;
use crate::pod::{Owner, Pod};
use crate::record::StagingState;
use crate::state::{Attempt, PodsAtCordon};
use crate::steps::download::StagingError;
use crate::steps::hooks::{self, Point, Unfinished};
use crate::steps::{cordon, drain, reboot, slots};
use crate::wait::Wait;
use crate::{Action, Uptime};

/// An API server that has just started honours no role until it has read them all. A longer refusal
/// means that the agents' roles are gone.
const REFUSAL_WAIT: Duration = Duration::from_secs(30);

/// How long an attempt may wait in its present state.
#[derive(Clone, Copy)]
struct Deadline {
    timeout: Duration,
    /// `None` for an attempt that can no longer be aborted.
    at: Option<Uptime>,
}

impl Deadline {
    /// Waits for `why` or, once the deadline has passed, aborts with a fault of that `reason`.
    fn wait<T>(self, cx: &Cx, reason: Reason, why: Wait, until: Option<Uptime>) -> Flow<T> {
        if self.at.is_none_or(|at| cx.now < at) {
            return wait(why, until);
        }
        let message = format!(
            "gave its slot back after waiting {} for {why}",
            text::span(self.timeout)
        );
        abort::with_backoff(cx, Fault::new(reason, message))
    }
}

/// Goes on once the node is drained, all is read afresh, and the slot is committed. No wait
/// outlasts `timeout`.
pub fn drain_and_commit<'a>(cx: &Cx<'a>, attempt: &Attempt, timeout: Duration) -> Flow<&'a Images> {
    let can_abort = abort::is_possible(cx);
    let deadline = Deadline {
        timeout,
        at: if can_abort {
            Some(attempt.since + timeout)
        } else {
            None
        },
    };
    await_view(cx, deadline)?;
    let (Some(node), Some(slot)) = (cx.node, cx.slot) else {
        return abort::now(cx);
    };
    follow_blocking_pods(cx, attempt)?;
    if can_abort {
        let goal = abort::unless_still_wanted(cx, attempt, slot)?;
        cx.update_attempt(|attempt| {
            attempt.job.drain = goal.settings.drain.clone();
            attempt.job.health = goal.settings.health.clone();
            attempt.job.trial = goal.trial.cloned();
        })?;
    } else if let Some(why) = drain::blocking_pod(cx, &attempt.blocking_pods) {
        // It is too late to abort for this pod, and it must not be evicted.
        return wait(why, None);
    }

    cordon_node(cx, attempt, node, slot)?;
    run_hooks(
        cx,
        Point::BeforeDrain,
        &cx.host.policy.hooks.before_drain,
        deadline,
    )?;
    if let Some((why, until)) = drain::run(cx, node, &attempt.job.drain, deadline.at)? {
        return deadline.wait(cx, Reason::DrainTimeout, why, until);
    }
    run_hooks(
        cx,
        Point::BeforeReboot,
        &cx.host.policy.hooks.before_reboot,
        deadline,
    )?;
    await_download(cx, attempt, attempt.since + timeout)?;
    let Some(images) = cx.images else {
        let why = cx
            .bootc_error()
            .map_or(Wait::BootcStatus, |error| Wait::Bootc(error.into()));
        return deadline.wait(cx, Reason::BootcUnavailable, why, deadline.at);
    };

    reboot::last_check(cx)?;
    // A slot that was offered again has lost its mark. An image that cannot be taken back still
    // needs its reboot.
    let boot = cx.host.boot.name();
    if !can_abort || slot.committed.as_ref() == Some(&boot) {
        return Continue(images);
    }
    if slot.is_withdrawn() || cx.goal().is_some_and(slots::exceeds_step) {
        return abort::now(cx);
    }
    Break(Action::WriteSlot(slot.committed_in(&boot)))
}

/// Goes on with the whole view, or without it once the API server has kept refusing it.
fn await_view(cx: &Cx, deadline: Deadline) -> Flow {
    if cx.view.is_some() {
        return Continue(());
    }
    let abort_at = match (deadline.at, cx.memory.timers.refused) {
        (Some(_), Some(refused_since)) => Some(refused_since + REFUSAL_WAIT),
        _ => None,
    };
    if abort_at.is_some_and(|at| cx.now >= at) {
        return cx.ask_cluster();
    }
    deadline.wait(
        cx,
        Reason::DrainTimeout,
        cx.missing_view(),
        earliest([deadline.at, abort_at]),
    )
}

/// Takes up edits of `blockingPodSelectors`, but only from the attempt's own pool. A node that has
/// lost its pool can be selected by another, whose selectors were not written for this cycle.
fn follow_blocking_pods(cx: &Cx, attempt: &Attempt) -> Flow {
    let Some(pool) = cx.pool.filter(|pool| pool.name == attempt.job.pool) else {
        return Continue(());
    };
    let Ok(settings) = &pool.settings else {
        return Continue(());
    };
    cx.update_attempt(|attempt| {
        attempt
            .blocking_pods
            .clone_from(&settings.rules.blocking_pods)
    })
}

/// Goes on once the node is cordoned. Before the node leaves service, the budget is checked on a
/// fresh read.
fn cordon_node(cx: &Cx, attempt: &Attempt, node: &NodeView, slot: &Slot) -> Flow {
    let edit = cordon::set(node, attempt.job.drain.exclude_from_load_balancers);
    if edit.is_some() && !cordon::is_out(node) {
        cx.ask_cluster()?;
        let Some(goal) = cx.goal() else {
            return abort::now(cx);
        };
        if slots::is_over_budget(goal, slot)
            || slots::crosses_zones(goal, slot)
            || drain::blocker(cx, goal.settings).is_some()
        {
            return abort::now(cx);
        }
        let pods = pods_at_cordon(cx, attempt, slot);
        cx.update_attempt(|attempt| attempt.pods_at_cordon = pods)?;
    }
    hooks::owe_after_uncordon(cx)?;
    match edit {
        Some(edit) => Break(Action::EditNode(edit)),
        None => Continue(()),
    }
}

fn pods_at_cordon(cx: &Cx, attempt: &Attempt, slot: &Slot) -> PodsAtCordon {
    let is_only_node = slot.terms.only_schedulable.as_ref() == Some(&cx.memory.view.node_name);
    // A graceful shutdown ends the pods that a drain leaves, and their replacements need a node too.
    let is_replaced = |pod: &Pod| !pod.finished && matches!(pod.owner, Owner::Controller { .. });
    let has_pods_to_place = attempt.pods_at_cordon.are_stranded
        || drain::has_workload(cx, &attempt.job.drain)
        || cx.pods().unwrap_or_default().iter().any(is_replaced);
    PodsAtCordon {
        are_stranded: is_only_node && has_pods_to_place,
        ..PodsAtCordon::default()
    }
}

fn run_hooks(cx: &Cx, point: Point, units: &[String], deadline: Deadline) -> Flow {
    match hooks::run(cx, point, units)? {
        None => Continue(()),
        Some(Unfinished::Running(why)) => deadline.wait(cx, Reason::HookFailed, why, deadline.at),
        Some(Unfinished::Failed(how)) => {
            abort::with_backoff(cx, Fault::new(Reason::HookFailed, how))
        }
    }
}

/// A host that cannot lock downloads in its slot. bootc can stage an image and never exit, so that
/// ends at `ends_at`.
fn await_download(cx: &Cx, attempt: &Attempt, ends_at: Uptime) -> Flow {
    let (Some(_), Some(target)) = (&cx.host.download, &attempt.job.target) else {
        return Continue(());
    };
    if cx.now < ends_at {
        return wait(Wait::Download(target.clone()), Some(ends_at));
    }
    // An image that cannot be taken back is better tried in this slot than by some later reboot.
    if !abort::is_possible(cx) && cx.images.is_some() {
        cx.ask_bootc()?;
        if cx.is_staged(&target.digest) {
            return cx.save(|record| record.set_staging_state(StagingState::Complete));
        }
    }
    abort::fail_staging(cx, StagingError::new(&target.digest, abort::LATE_DOWNLOAD))
}
