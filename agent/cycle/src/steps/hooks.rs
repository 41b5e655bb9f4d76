//! Running systemd units at the points of a cycle, one at a time.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::{Fault, Reason};

use super::cordon;
use crate::Action;
use crate::context::{Cx, Flow, Pending, wait};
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
    /// With the cycle in it, so that the result of an earlier one answers nothing.
    fn prefix(self, cx: &Cx) -> String {
        format!("{}/{self}/", cx.record.attempts)
    }
}

pub enum Stall {
    Running(Wait),
    /// What failed, and how.
    Failed(String),
}

/// The unit that systemd has been asked to run at `point` of this cycle.
pub fn at<'a>(cx: &Cx<'a>, point: Point) -> Option<&'a Hook> {
    cx.host.hook.as_ref().filter(|hook| hook.key.starts_with(&point.prefix(cx)))
}

pub fn has_failed(cx: &Cx) -> bool {
    cx.host.hook.as_ref().map_or(cx.memory.hook_error.is_some(), |hook| matches!(hook.state, HookState::Failed(_)))
}

/// Goes on with `None` once each of `units` has succeeded.
pub fn run(cx: &Cx, point: Point, units: &[String]) -> Flow<Option<Stall>> {
    for unit in units {
        let key = format!("{}{unit}", point.prefix(cx));
        if !cx.record.ran.contains(&key) {
            return match follow(cx, point, unit)? {
                None => cx.save(|record| record.ran.extend([key])),
                stall => Continue(stall),
            };
        }
    }
    Continue(None)
}

/// Starts `unit` unless that is done. Goes on with `None` once it has succeeded.
pub fn follow(cx: &Cx, point: Point, unit: &str) -> Flow<Option<Stall>> {
    let key = format!("{}{unit}", point.prefix(cx));
    let what = if point == Point::Operation { "the operation".into() } else { format!("the {point} hook") };
    match &cx.host.hook {
        None if let Some((_, error)) = cx.memory.hook_error.as_ref().filter(|(failed, _)| *failed == key) => {
            Continue(Some(Stall::Failed(format!("{what} {unit} could not be started: {error}"))))
        }
        None => Break(Action::StartHook { key, unit: unit.into(), environment: environment(cx, point) }),
        Some(hook) if hook.key != key => Break(Action::EndHook),
        Some(hook) => Continue(match &hook.state {
            HookState::Succeeded => None,
            HookState::Running => Some(Stall::Running(Wait::Hook(format!("{what} {unit}")))),
            HookState::Failed(how) => Some(Stall::Failed(format!("{what} {unit} {how}"))),
        }),
    }
}

/// As `run`, but a unit that fails is run again.
pub fn run_until_passed(cx: &Cx, point: Point, units: &[String]) -> Flow<Option<Pending>> {
    let again_at = cx.memory.timers.hook_failed.unwrap_or(cx.now) + RERUN_AFTER;
    match run(cx, point, units)? {
        None => Continue(None),
        Some(Stall::Running(why)) => Continue(Some((why, None))),
        Some(Stall::Failed(_)) if cx.now >= again_at => Break(Action::EndHook),
        Some(Stall::Failed(how)) => Continue(Some((Wait::FailedHook(how), Some(again_at)))),
    }
}

/// Stops what is left of a cycle's units, apart from those that follow its end.
pub fn end_others(cx: &Cx) -> Flow {
    let is_owed = cx.record.owes_after_uncordon && at(cx, Point::AfterUncordon).is_some();
    if cx.host.hook.is_some() && !is_owed { Break(Action::EndHook) } else { Continue(()) }
}

/// Comes before a cordon, which may land without an answer.
pub fn owe_after_uncordon(cx: &Cx) -> Flow {
    // A failure after the soak has begun brings a second cordon in one cycle. What ran for the first answers nothing.
    if at(cx, Point::AfterUncordon).is_some() {
        return Break(Action::EndHook);
    }
    let is_stale = |key: &String| key.starts_with(&Point::AfterUncordon.prefix(cx));
    let is_owed = cx.record.owes_after_uncordon && !cx.record.ran.iter().any(is_stale);
    if is_owed || cx.host.policy.hooks.after_uncordon.is_empty() {
        return Continue(());
    }
    cx.save(|record| {
        record.owes_after_uncordon = true;
        record.ran.retain(|key| !is_stale(key));
    })
}

/// These undo what the earlier hooks did, so they follow an abort too, and the slot is kept until they pass.
pub fn after_uncordon(cx: &Cx) -> Flow {
    if !cx.record.owes_after_uncordon || cx.node.is_none_or(cordon::is_out) {
        return Continue(());
    }
    let units = &cx.host.policy.hooks.after_uncordon;
    if let Some(Stall::Failed(how)) = run(cx, Point::AfterUncordon, units)? {
        let fault = Some(Fault::new(Reason::HookFailed, how));
        if fault != cx.record.hook_fault {
            return cx.save(|record| record.hook_fault = fault);
        }
    }
    match run_until_passed(cx, Point::AfterUncordon, units)? {
        Some((why, until)) => wait(why, until),
        // Its result must not answer for the next cordon.
        None if at(cx, Point::AfterUncordon).is_some() => Break(Action::EndHook),
        None => cx.save(|record| (record.owes_after_uncordon, record.hook_fault) = (false, None)),
    }
}

fn environment(cx: &Cx, point: Point) -> Vec<(&'static str, String)> {
    let (cycle, job) = (&cx.record.cycle, cx.record.cycle.job());
    let previous = cycle.check().filter(|_| cycle.attempt().is_none()).and_then(|check| check.before.booted.as_ref());
    let values = [
        ("BOOTC_ROLLOUT_HOOK", Some(point.to_string())),
        ("BOOTC_ROLLOUT_NODE", Some(cx.memory.view.node_name.clone())),
        ("BOOTC_ROLLOUT_POOL", job.map(|it| &it.pool).or(cx.pool.map(|it| &it.name)).cloned()),
        ("BOOTC_ROLLOUT_BOOTED_IMAGE", cx.images.map(|images| images.booted.reference.clone())),
        ("BOOTC_ROLLOUT_TARGET_IMAGE", job.and_then(|it| Some(it.target.as_ref()?.to_string()))),
        ("BOOTC_ROLLOUT_PREVIOUS_IMAGE", previous.map(|it| it.reference.clone())),
        ("BOOTC_ROLLOUT_OPERATION", job.and_then(|it| it.revision.operation.clone())),
    ];
    values.into_iter().map(|(name, value)| (name, value.unwrap_or_default())).collect()
}
