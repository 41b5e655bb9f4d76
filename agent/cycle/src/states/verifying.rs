//! The node has rebooted, and there is no verdict yet.

use std::ops::ControlFlow::Break;

use rollout_api::report::LastFailure;
use rollout_api::{Fault, Reason, text};

use super::check::{self, MOST_RESTARTS, NotHealthy};
use super::{control, observing};
use crate::context::Cx;
use crate::flow::{Decision, no_later_than, wait};
use crate::host::Clues;
use crate::state::{Check, Running, Service, Symptom, TargetRun};
use crate::steps::kubelet;
use crate::{Action, Wait, queue};

pub fn run(cx: &Cx, check: &Check) -> Decision {
    observing::bring_up_to_date(cx, check)?;
    match check.running {
        Running::Unknown(_) | Running::Target => await_health(cx, check),
        Running::Other(TargetRun::OneTryLeft) => try_again(cx, check),
        Running::Other(TargetRun::Never) => fail(cx, check, missed_boot(cx, check), None),
        Running::Other(TargetRun::Earlier) => {
            let message = format!(
                "{} was installed, but the host left it again",
                check.job.revision.short()
            );
            fail(
                cx,
                check,
                Fault::new(Reason::HealthCheckFailed, message),
                None,
            )
        }
    }
}

fn await_health(cx: &Cx, check: &Check) -> Decision {
    let NotHealthy {
        why,
        counts,
        look_again_at,
    } = check::finish_if_healthy(cx, check)?;
    if counts && cx.now >= check::deadline(cx, check) {
        return fail_as_unhealthy(cx, check, &why);
    }
    check::keep_cordon(cx, check)?;
    queue::give_up_claim(cx)?;
    no_later_than(look_again_at, check::wait_until_deadline(cx, check, why))
}

/// Fails the cycle once the failed units are known, and a fresh read has changed nothing.
fn fail_as_unhealthy(cx: &Cx, check: &Check, why: &Wait) -> Decision {
    let Some(clues) = &cx.memory.fresh.clues else {
        return Break(Action::Diagnose(units_to_diagnose(check, why)));
    };
    cx.ask_cluster()?;
    let waited = match kubelet::hopeless_at(cx, check) {
        Some(at) if at <= cx.now => kubelet::patience(check),
        _ => check.job.health.timeout,
    };
    let (how, symptom) = if check.restarts >= MOST_RESTARTS {
        (
            format!(
                "the host restarted {} times before it was found healthy",
                check.restarts
            ),
            None,
        )
    } else if check.service == Service::Restored {
        (
            format!("did not stay healthy through its soak, and waited for {why}"),
            why.symptom(),
        )
    } else {
        (
            format!("waited {} for {why}", text::span(waited)),
            why.symptom(),
        )
    };
    let reason = if cx.bootc_error().is_some() {
        Reason::BootcUnavailable
    } else {
        Reason::HealthCheckFailed
    };
    let message = format!("on {}, {how}{}", check.job.revision.short(), clues.suffix());
    let (fault, failing) = (
        Fault::new(reason, message),
        Check {
            symptom,
            ..check.clone()
        },
    );
    control::excuse_if_elsewhere(cx, &failing, &fault)?;
    fail(cx, check, fault, failing.symptom)
}

/// The units whose journal may explain the wait, even if they run.
fn units_to_diagnose(check: &Check, why: &Wait) -> Vec<String> {
    match why {
        Wait::Unit(unit, _) => vec![unit.clone()],
        _ => Vec::from_iter(check.before.kubelet.clone()),
    }
}

/// The first try did not bring the target. The second follows in the same slot if it can begin in
/// time.
fn try_again(cx: &Cx, check: &Check) -> Decision {
    let deadline = check.since + check.job.health.timeout;
    if cx.now < deadline {
        if cx.view.is_none() {
            return wait(cx.missing_view(), Some(deadline));
        }
        if let Some(goal) = cx.work()
            && *goal.revision == check.job.revision
            && cx.slot.is_some_and(|slot| slot.is_usable_for(goal.pool))
        {
            check::keep_cordon(cx, check)?;
            return no_later_than(Some(deadline), queue::advance(cx, goal));
        }
    }
    let why = format!(
        "the host did not come up on {}, and its second try is to come",
        check.job.revision.short()
    );
    cx.save(|record| record.fail_without_verdict(why))
}

/// The fault of a host that has not come up on the target, and has no try left.
fn missed_boot(cx: &Cx, check: &Check) -> Fault {
    let target = check.job.revision.short();
    if let Some(cause) = &check.failed_boot {
        let message = format!("{target} did not come up, and the boot loader went back; {cause}");
        return Fault::new(Reason::BootFailed, message);
    }
    let cause = cx
        .images
        .and_then(|images| images.finalize_error.as_deref());
    let cause = cause.unwrap_or("see the end of `journalctl -b -1` there");
    Fault::new(
        Reason::TargetNotBooted,
        format!("the host rebooted, but not into {target}; {cause}"),
    )
}

fn fail(cx: &Cx, check: &Check, fault: Fault, symptom: Option<Symptom>) -> Decision {
    let clues = cx.memory.fresh.clues.as_ref();
    let failure = LastFailure {
        units: clues.map(Clues::names).unwrap_or_default(),
        ..check::failure(cx, check, fault)
    };
    cx.save(|record| record.fail(failure, symptom))
}
