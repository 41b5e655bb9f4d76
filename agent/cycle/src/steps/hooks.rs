//! Running systemd units at the points of a cycle, one at a time.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::{Fault, Reason};

use super::cordon;
use crate::Action;
use crate::context::Cx;
use crate::flow::{Flow, Pending, wait};
use crate::host::{Hook, HookState};
use crate::wait::Wait;

/// For the hooks that are run until they pass.
const RERUN_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Point {
    BeforeDrain,
    BeforeReboot,
    Operation,
    Health,
    AfterUncordon,
}

impl Point {
    /// Begins the key of each hook at this point. It has the attempt's number, so that no earlier
    /// result counts.
    fn prefix(self, cx: &Cx) -> String {
        format!("{}/{self}/", cx.record.attempts)
    }
}

/// Why a unit has not succeeded.
pub enum Unfinished {
    Running(Wait),
    /// What failed, and how.
    Failed(String),
}

/// The unit that systemd has been asked to run at `point` of this cycle.
pub fn started_at<'a>(cx: &Cx<'a>, point: Point) -> Option<&'a Hook> {
    cx.host
        .hook
        .as_ref()
        .filter(|hook| hook.key.starts_with(&point.prefix(cx)))
}

pub fn has_failed(cx: &Cx) -> bool {
    match &cx.host.hook {
        Some(hook) => matches!(hook.state, HookState::Failed(_)),
        None => cx.memory.host.hook_error.is_some(),
    }
}

/// Goes on with `None` once each of `units` has succeeded.
pub fn run(cx: &Cx, point: Point, units: &[String]) -> Flow<Option<Unfinished>> {
    for unit in units {
        let key = format!("{}{unit}", point.prefix(cx));
        if !cx.record.hooks.passed.contains(&key) {
            return match follow(cx, point, unit)? {
                None => cx.save(|record| {
                    record.hooks.passed.insert(key);
                }),
                unfinished => Continue(unfinished),
            };
        }
    }
    Continue(None)
}

/// Starts `unit` unless that is done. Goes on with `None` once it has succeeded.
pub fn follow(cx: &Cx, point: Point, unit: &str) -> Flow<Option<Unfinished>> {
    let key = format!("{}{unit}", point.prefix(cx));
    let what = if point == Point::Operation {
        "the operation".into()
    } else {
        format!("the {point} hook")
    };
    match &cx.host.hook {
        None if let Some((_, error)) = cx
            .memory
            .host
            .hook_error
            .as_ref()
            .filter(|(failed, _)| *failed == key) =>
        {
            Continue(Some(Unfinished::Failed(format!(
                "{what} {unit} could not be started: {error}"
            ))))
        }
        None => Break(Action::StartHook {
            key,
            unit: unit.into(),
            environment: environment(cx, point),
        }),
        Some(hook) if hook.key != key => Break(Action::EndHook),
        Some(hook) => Continue(match &hook.state {
            HookState::Succeeded => None,
            HookState::Running => Some(Unfinished::Running(Wait::Hook(format!("{what} {unit}")))),
            HookState::Failed(how) => Some(Unfinished::Failed(format!("{what} {unit} {how}"))),
        }),
    }
}

/// As `run`, but a unit that fails is run again.
pub fn run_until_passed(cx: &Cx, point: Point, units: &[String]) -> Flow<Option<Pending>> {
    let again_at = cx.memory.timers.hook_failed.unwrap_or(cx.now) + RERUN_AFTER;
    match run(cx, point, units)? {
        None => Continue(None),
        Some(Unfinished::Running(why)) => Continue(Some((why, None))),
        Some(Unfinished::Failed(_)) if cx.now >= again_at => Break(Action::EndHook),
        Some(Unfinished::Failed(how)) => Continue(Some((Wait::FailedHook(how), Some(again_at)))),
    }
}

/// Stops what is left of a cycle's units, apart from those that follow its end.
pub fn end_others(cx: &Cx) -> Flow {
    let is_owed =
        cx.record.hooks.owes_after_uncordon && started_at(cx, Point::AfterUncordon).is_some();
    if cx.host.hook.is_some() && !is_owed {
        Break(Action::EndHook)
    } else {
        Continue(())
    }
}

/// Notes that the `after_uncordon` hooks are owed. This comes before a cordon, which may land
/// without an answer.
pub fn owe_after_uncordon(cx: &Cx) -> Flow {
    // A failure after the soak has begun brings a second cordon in one cycle. What ran after the
    // first does not count.
    if started_at(cx, Point::AfterUncordon).is_some() {
        return Break(Action::EndHook);
    }
    let is_stale = |key: &String| key.starts_with(&Point::AfterUncordon.prefix(cx));
    let is_owed =
        cx.record.hooks.owes_after_uncordon && !cx.record.hooks.passed.iter().any(is_stale);
    if is_owed || cx.host.policy.hooks.after_uncordon.is_empty() {
        return Continue(());
    }
    cx.save(|record| {
        record.hooks.owes_after_uncordon = true;
        record.hooks.passed.retain(|key| !is_stale(key));
    })
}

/// Goes on once the `after_uncordon` hooks that are due have passed. They undo what the earlier
/// hooks did, so they follow an abort too, and the slot is kept until they pass.
pub fn after_uncordon(cx: &Cx) -> Flow {
    if !cx.record.hooks.owes_after_uncordon || cx.node.is_none_or(cordon::is_out) {
        return Continue(());
    }
    let units = &cx.host.policy.hooks.after_uncordon;
    if let Some(Unfinished::Failed(how)) = run(cx, Point::AfterUncordon, units)? {
        let fault = Some(Fault::new(Reason::HookFailed, how));
        if fault != cx.record.hooks.fault {
            return cx.save(|record| record.hooks.fault = fault);
        }
    }
    match run_until_passed(cx, Point::AfterUncordon, units)? {
        Some((why, until)) => wait(why, until),
        // The last hook's result must not count for the next cordon.
        None if started_at(cx, Point::AfterUncordon).is_some() => Break(Action::EndHook),
        None => cx.save(|record| {
            record.hooks.owes_after_uncordon = false;
            record.hooks.fault = None;
        }),
    }
}

fn environment(cx: &Cx, point: Point) -> Vec<(&'static str, String)> {
    let job = cx.cycle().job();
    let previous = match (cx.cycle().attempt(), cx.cycle().check()) {
        (None, Some(check)) => check.before.booted.as_ref(),
        _ => None,
    };
    let values = [
        ("BOOTC_ROLLOUT_HOOK", Some(point.to_string())),
        ("BOOTC_ROLLOUT_NODE", Some(cx.memory.view.node_name.clone())),
        (
            "BOOTC_ROLLOUT_POOL",
            job.map(|job| &job.pool)
                .or(cx.pool.map(|pool| &pool.name))
                .cloned(),
        ),
        (
            "BOOTC_ROLLOUT_BOOTED_IMAGE",
            cx.images.map(|images| images.booted.reference.clone()),
        ),
        (
            "BOOTC_ROLLOUT_TARGET_IMAGE",
            job.and_then(|job| Some(job.target.as_ref()?.to_string())),
        ),
        (
            "BOOTC_ROLLOUT_PREVIOUS_IMAGE",
            previous.map(|image| image.reference.clone()),
        ),
        (
            "BOOTC_ROLLOUT_OPERATION",
            job.and_then(|job| job.revision.operation.clone()),
        ),
    ];
    values
        .into_iter()
        .map(|(name, value)| (name, value.unwrap_or_default()))
        .collect()
}
