//! Watching an image after its node has passed Verify. This only reports: it holds no slot, and reboots nothing.
//!
//! While the pool wants another image, or the node is in a cycle, what was found stays as it is. Otherwise the drain
//! on the way back would clear the image of the very pods that it had broken.

use std::ops::ControlFlow::Continue;

use rollout_api::report::Doubts;
use rollout_api::{Fault, Reason, text};

use super::health::{self, Verdict};
use super::{slots, suspects};
use crate::Uptime;
use crate::context::{Cx, Flow, Goal};
use crate::record::Probation;
use crate::state::{Check, Cycle, Running};
use crate::wait::Wait;

pub fn begin(cx: &Cx, check: &Check) -> Option<Box<Probation>> {
    let digest = check.job.digest().filter(|_| check.running == Running::Target)?.clone();
    let mut before = check.before.clone();
    // From here on, a DaemonSet's pod is compared with its siblings like any other.
    before.residents.retain(|_, resident| resident.is_static);
    let doubts = Doubts { digest, fault: None, suspects: Vec::new() };
    Some(Probation { doubts, health: check.job.health.clone(), before, since: cx.now }.into())
}

pub fn follow(cx: &Cx) -> Flow {
    let Some(old) = cx.record.probation.as_ref().filter(|_| cx.record.cycle == Cycle::Idle) else {
        return Continue(());
    };
    let has_left = cx.images.is_some() && !cx.is_booted(&old.doubts.digest);
    let new = match cx.probation() {
        _ if has_left => None,
        Some((_, goal)) if goal.settings.rules.probation.is_zero() => None,
        Some((_, goal)) if cx.pods().is_some() => review(cx, old, goal).map(Box::new),
        None if old.doubts.is_empty() && !cx.is_in_doubt() => None,
        _ => return Continue(()),
    };
    if new.as_ref() == Some(old) { Continue(()) } else { cx.save(|record| record.probation = new) }
}

/// `None` once it is over. What began in time is followed to its end.
fn review(cx: &Cx, old: &Probation, goal: Goal) -> Option<Probation> {
    let (end, timeout) = (old.since + goal.settings.rules.probation, old.health.timeout);
    let lacking = cx.memory.timers.lacking.filter(|since| *since <= end);
    let fault = match (health::examine(cx, &old.health, &old.before, Running::Target), &old.doubts.fault) {
        (Verdict::Healthy, _) => None,
        (Verdict::Unhealthy(why), None) if lacking.is_some_and(|since| cx.now >= since + timeout) => {
            let (image, span) = (old.doubts.digest.short(), text::span(timeout));
            Some(Fault::new(Reason::FailedInProbation, format!("passed on {image}, and then waited {span} for {why}")))
        }
        (_, fault) => fault.clone(),
    };
    let suspects = suspects::review(cx, old, end, slots::is_halted(goal));
    let doubts = Doubts { digest: old.doubts.digest.clone(), fault, suspects };
    let goes_on = cx.now < end || !doubts.is_empty() || lacking.is_some() || suspects::is_any_starting(cx, old, end);
    goes_on.then(|| Probation { doubts, health: goal.settings.health.clone(), ..old.clone() })
}

/// Whether something that Verify checked is no longer true.
pub fn is_lacking(cx: &Cx) -> bool {
    let Some((it, _)) = cx.probation() else { return false };
    let is_of_image = |why: &Wait| why.lack().is_some();
    matches!(health::examine(cx, &it.health, &it.before, Running::Target), Verdict::Unhealthy(why) if is_of_image(&why))
}

pub fn look_again_at(cx: &Cx) -> Option<Uptime> {
    let (it, goal) = cx.probation()?;
    let own =
        [Some(it.since + goal.settings.rules.probation), cx.memory.timers.lacking.map(|at| at + it.health.timeout)];
    own.into_iter().flatten().chain(suspects::turning_points(cx, it)).filter(|at| *at > cx.now).min()
}
