//! How long a holder may take. The start is stored on the Lease, so a restart of the coordinator resets nothing.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::slot::{Clock, Deadline};
use rollout_api::status::Trial;
use rollout_api::{NodeView, Reason, Retry, Settings, Slot};

use crate::roster::{Held, Roster};
use crate::{Change, Plan};

/// An agent that can speak gives up by itself at `drain.timeout`. This is its time to lock, uncordon and release.
const ABORT_GRACE: Duration = Duration::from_secs(30);
/// The same at `health.timeout`, where the agent's own report names the cause better than a timeout can.
const REPORT_GRACE: Duration = Duration::from_secs(10);

/// A node in a trial can need this long beyond its order, to see whether its own trouble returns.
const LONGEST_CONTROL: Duration = Duration::from_secs(1800);

pub fn plan(
    roster: &Roster,
    held: &Held,
    node: &NodeView,
    trial: Option<&Trial>,
    now: Timestamp,
    plan: &mut Plan,
) {
    let (Some(pool), Some(settings)) = (roster.pool, roster.settings()) else {
        return;
    };
    let slot = held.slot;
    let deadline = running(slot, node);
    // While the API server is away, no holder can say how it is.
    let began = slot.clock.map_or(now - ABORT_GRACE, |clock| clock.since);
    if roster.outage.is_some_and(|at| began < at && at <= now) && !slot.is_standing_by() {
        let clock = Some(Clock {
            deadline,
            since: now,
        });
        // An outage that the holder has caused is no excuse for it.
        let interrupted = slot.committed.is_some() && !held.takes_api_away;
        return plan.update(
            Slot {
                clock,
                interrupted,
                ..slot.clone()
            },
            Change::TimedAnew,
        );
    }
    if slot.degraded.is_some() || slot.is_standing_by() {
        return;
    }
    // A start in the future means that a clock was or is wrong, and would put the deadline off.
    let is_ours = |clock: &Clock| clock.deadline == deadline && clock.since <= now + ABORT_GRACE;
    let Some(clock) = slot.clock.filter(is_ours) else {
        return plan.update(
            Slot {
                clock: Some(Clock {
                    deadline,
                    since: now,
                }),
                ..slot.clone()
            },
            Change::Timed,
        );
    };
    let (limit, reason) = limit(deadline, settings);
    let for_trial = match slot.terms.trial.filter(|_| deadline == Deadline::Health) {
        Some(number) => time_for_trial(trial.filter(|trial| trial.number == number)),
        None => Duration::ZERO,
    };
    let due = clock.since + limit + for_trial;
    if now < due {
        plan.wake_at(due);
    } else {
        // The premise keeps the mark from waiting at an API server that has just frozen.
        let premise = roster.premise().and_node(&node.name, Some(node));
        plan.update_if(
            premise,
            slot.degraded_by(reason, Retry::of(pool, node)),
            Change::HolderLate,
        );
    }
}

/// The watch starts again in the same cases as the soak. An order ends with its result, a moment
/// before the slot is released, so a holder that has none gets the time of the longest watch.
fn time_for_trial(order: Option<&Trial>) -> Duration {
    let length = order.map_or(LONGEST_CONTROL, |order| order.patience() + order.watch());
    length * 2 + LONGEST_CONTROL
}

fn running(slot: &Slot, node: &NodeView) -> Deadline {
    match (&slot.committed, node.report.get()) {
        (None, _) => Deadline::Drain,
        (Some(boot), Some(report)) if report.boot != *boot => Deadline::Health,
        (Some(_), _) => Deadline::Reboot,
    }
}

fn limit(deadline: Deadline, Settings { drain, health, .. }: &Settings) -> (Duration, Reason) {
    match deadline {
        Deadline::Drain => (drain.timeout + ABORT_GRACE, Reason::HolderSilent),
        Deadline::Reboot => (health.reboot_timeout, Reason::RebootTimeout),
        // The soak starts again after a relapse, a lost connection or a restart of the agent.
        Deadline::Health => (
            health.timeout + health.soak * 2 + REPORT_GRACE,
            Reason::HealthTimeout,
        ),
    }
}
