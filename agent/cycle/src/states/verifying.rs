//! The node has rebooted, and there is no verdict yet.

use std::ops::ControlFlow::Break;

use rollout_api::report::LastFailure;
use rollout_api::{Fault, Reason, text};

use super::check::{self, MOST_RESTARTS, Unwell};
use super::control;
use crate::context::{Cx, Decision, Goal, no_later_than, wait};
use crate::record::FailedJob;
use crate::state::{Check, Cycle, Running, Service, TargetRun};
use crate::{Action, Wait, queue};

pub fn run(cx: &Cx, check: &Check) -> Decision {
    check::keep_up(cx, check)?;
    if let Running::Other(run) = check.running {
        return missed_target(cx, check, run);
    }
    let Unwell { why, counts, look_again } = check::pass(cx, check)?;
    let deadline = check::deadline(cx, check);
    if counts && cx.now >= deadline {
        let Some(clues) = &cx.memory.fresh.clues else {
            return Break(Action::Diagnose(suspects(check, &why)));
        };
        cx.ask_cluster()?;
        let reason = if cx.bootc_error().is_some() { Reason::BootcUnavailable } else { Reason::HealthCheckFailed };
        let how = match (check.restarts, check.service) {
            (times @ MOST_RESTARTS.., _) => format!("the host restarted {times} times before it was found healthy"),
            (_, Service::Restored) => format!("did not stay healthy through its soak, and waited for {why}"),
            _ => format!("waited {} for {why}", text::span(check.job.health.timeout)),
        };
        let check = Check { lack: why.lack().filter(|_| check.restarts < MOST_RESTARTS), ..check.clone() };
        let units = clues.suffix();
        return fail(cx, &check, Fault::new(reason, format!("on {}, {how}{units}", check.job.revision.short())));
    }
    check::keep_cordon(cx, check)?;
    queue::give_up_claim(cx)?;
    no_later_than(look_again, wait(why, Some(deadline).filter(|deadline| cx.now < *deadline)))
}

/// The units whose journal may explain the wait, even if they run.
fn suspects(check: &Check, why: &Wait) -> Vec<String> {
    match why {
        Wait::Unit(unit, _) => vec![unit.clone()],
        _ => Vec::from_iter(check.before.kubelet.clone()),
    }
}

fn missed_target(cx: &Cx, check: &Check, run: TargetRun) -> Decision {
    let (target, deadline) = (check.job.revision.short(), check.since + check.job.health.timeout);
    if run == TargetRun::Earlier {
        let message = format!("{target} was installed, but the host left it again");
        return fail(cx, check, Fault::new(Reason::HealthCheckFailed, message));
    }
    if run == TargetRun::OneTryLeft && cx.now < deadline {
        if cx.view.is_none() {
            return wait(cx.missing_view(), Some(deadline));
        }
        let is_open = |goal: &Goal| cx.slot.is_some_and(|slot| slot.is_open_for(goal.pool));
        if let Some(goal) = cx.work().filter(|goal| *goal.revision == check.job.revision).filter(is_open) {
            check::keep_cordon(cx, check)?;
            return no_later_than(Some(deadline), queue::advance(cx, goal));
        }
    }
    if run == TargetRun::OneTryLeft {
        return control::no_verdict(
            cx,
            check,
            format!("the host did not come up on {target}, and its second try is to come"),
        );
    }
    if let Some(cause) = &check.failed_boot {
        let message = format!("{target} did not come up, and the boot loader went back; {cause}");
        return fail(cx, check, Fault::new(Reason::BootFailed, message));
    }
    let cause = cx.images.and_then(|images| images.finalize_error.as_deref());
    let cause = cause.unwrap_or("see the end of `journalctl -b -1` there");
    fail(cx, check, Fault::new(Reason::TargetNotBooted, format!("the host rebooted, but not into {target}; {cause}")))
}

fn fail(cx: &Cx, check: &Check, fault: Fault) -> Decision {
    let units = cx.memory.fresh.clues.as_ref().map(|clues| clues.names()).unwrap_or_default();
    let (revision, at) = (check.job.revision.clone(), cx.host.time_of_day);
    let image_version = revision.digest.as_ref().and_then(|digest| cx.version_of(digest)).cloned();
    cx.save(|record| {
        record.last_failure =
            Some(LastFailure { revision, image_version, at, fault: fault.clone(), units, log: Vec::new() }.into());
        match check.job.digest() {
            Some(digest) => drop(record.failed.insert(digest.clone(), fault.clone())),
            None => record.failed_job = Some(FailedJob { revision: check.job.revision.clone(), fault: fault.clone() }),
        }
        record.cycle = Cycle::Failed(check.clone(), fault);
    })
}
