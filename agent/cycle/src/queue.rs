//! Waiting for a slot, taking it, and knowing whether this node holds one.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::{Reason, Slot};

use crate::context::{Cx, Goal};
use crate::flow::{Decision, Flow, wait};
use crate::record::Claim;
use crate::state::{Attempt, Job};
use crate::steps::{cordon, drain, going_back, obstacles, skew, slots, stage, trial};
use crate::wait::Wait;
use crate::{Action, Read, Scope, Uptime, slot_watch};

/// Brings the claim in line with what became of its slot. A take that has landed begins the
/// attempt.
pub fn settle_claim(cx: &Cx) -> Flow {
    let (Some(_), Some(claim)) = (cx.view, &cx.record.claim) else {
        return Continue(());
    };
    let is_in_doubt = claim.tried_at.is_some();
    match cx.slot {
        Some(slot) if is_in_doubt => confirm_take(cx, slot),
        Some(_) => Continue(()),
        None if slot_of_pending_take(cx).is_some() => Continue(()),
        // The claim is what tells `Idle` that the marks on the Node come from a cycle that ended
        // well.
        None if !is_in_doubt
            && cx.cycle().check().is_none()
            && cx.node.is_some_and(cordon::is_marked) =>
        {
            Continue(())
        }
        None => cx.save(|record| record.claim = None),
    }
}

fn confirm_take(cx: &Cx, slot: &Slot) -> Flow {
    cx.save(|record| {
        record.claim = Some(Claim {
            slot: slot.name.clone(),
            tried_at: None,
        });
        if let Some(goal) = cx.work()
            && slots::may_use(goal, slot)
            && goal.image.is_none_or(|target| stage::is_ready(cx, target))
        {
            record.begin_attempt(new_attempt(cx, goal));
        }
    })
}

/// Makes sure that a take in doubt can no longer land.
pub fn give_up_claim(cx: &Cx) -> Flow {
    match slot_of_pending_take(cx) {
        Some(slot) => Break(Action::WriteSlot(slot.fenced())),
        None => Continue(()),
    }
}

/// The claimed slot, while it is still at the version on which the take is conditional.
fn slot_of_pending_take<'a>(cx: &Cx<'a>) -> Option<&'a Slot> {
    let claim = cx.record.claim.as_ref()?;
    cx.view?
        .slot(&claim.slot)
        .filter(|slot| Some(slot.version) == claim.tried_at)
}

/// Stages the target, and starts a cycle in the slot that this node holds or can take.
pub fn advance(cx: &Cx, goal: Goal) -> Decision {
    let decision = try_to_begin(cx, goal);
    if let Break(Action::Wait { .. }) = decision {
        give_up_claim(cx)?;
    }
    decision
}

fn try_to_begin(cx: &Cx, goal: Goal) -> Decision {
    if obstacles::refusal(cx).is_some() {
        return wait(Wait::AllowedPool, None);
    }
    going_back::wait_while_unsafe(cx)?;
    stage::ensure(cx, goal)?;
    skew::wait_until_kubelet_fits(cx)?;
    if let Some(why) = obstacles::first(cx, goal).or_else(|| drain::blocker(cx, goal.settings)) {
        return wait(why, None);
    }
    if let Some(at) = trial::start_ends_at(cx) {
        return wait(Wait::NodeReady, Some(at));
    }
    if let Some(setback) = &cx.record.setbacks.attempt
        && setback.revision == *goal.revision
        && cx.now < setback.until
        && (setback.fault.reason != Reason::ImageUnfit || goal.settings.inspect)
    {
        return wait(Wait::NextTry, Some(setback.until));
    }
    let Some(slot) = cx.slot else {
        return take(cx, goal);
    };
    let has_turn =
        slots::allowed(goal) > 0 && !slots::crosses_zones(goal, slot) && !slots::exceeds_step(goal);
    if !slots::may_use(goal, slot) || !has_turn {
        return wait(Wait::Reoffer(slot.name.clone()), None);
    }
    cx.ask_bootc()?;
    cx.save(|record| record.begin_attempt(new_attempt(cx, goal)))
}

/// A take has two steps: the record claims a slot, and then the slot is written.
fn take(cx: &Cx, goal: Goal) -> Decision {
    let Goal { view, node, .. } = goal;
    if let Some(slot) = view.slots.iter().find(|slot| slot.is_held_by(&node.name)) {
        return wait(Wait::SlotOfEarlierNode(slot.name.clone()), None);
    }
    let free: Vec<&Slot> = slots::free(goal).collect();
    if let Some(slot) = slot_of_pending_take(cx) {
        let written = if free.contains(&slot) {
            slot.taken(&node.name, &node.uid)
        } else {
            slot.fenced()
        };
        return Break(Action::WriteSlot(written));
    }
    if slot_watch::is_poll_due(cx) {
        return Break(Action::Refresh(Read::Slots));
    }
    let candidates = free.into_iter().map(|slot| Candidate::new(cx, goal, slot));
    let Some(Candidate { slot, take_at, .. }) = candidates.min_by(Candidate::compare) else {
        return wait(Wait::FreeSlot, None);
    };
    if cx.now < take_at {
        return wait(Wait::FreeSlot, Some(take_at));
    }
    // Someone may have staged another image meanwhile, and that should cost no drain.
    cx.ask_bootc()?;
    cx.save(|record| {
        record.claim = Some(Claim {
            slot: slot.name.clone(),
            tried_at: Some(slot.version),
        })
    })
}

/// A free slot that this node may use.
struct Candidate<'a> {
    slot: &'a Slot,
    take_at: Uptime,
    /// The slot's hint or its terms name this node.
    names_this_node: bool,
    jitter: f64,
}

impl<'a> Candidate<'a> {
    fn new(cx: &Cx, goal: Goal, slot: &'a Slot) -> Self {
        let free_since = cx
            .memory
            .timers
            .free_slots
            .get(&slot.version)
            .copied()
            .unwrap_or(cx.now);
        let jitter = cx.memory.jitter.of((&slot.name, free_since));
        let names_this_node =
            slot.next.as_ref() == Some(&goal.node.uid) || slot.terms.node.is_some();
        let open_at = if names_this_node {
            cx.now
        } else if cx.memory.queue.last_sleep.scope == Scope::All {
            // All who watch every slot have seen this one at the same time, so jitter keeps them
            // apart.
            free_since + slot_watch::ABANDONED_AFTER.mul_f64(1.0 + jitter)
        } else {
            free_since + slot_watch::ABANDONED_AFTER
        };
        let take_at = open_at.max(cx.memory.queue.retake_at).max(cx.now);
        Self {
            slot,
            take_at,
            names_this_node,
            jitter,
        }
    }

    /// The better slot is the one that can be taken sooner, then one that names this node, and then
    /// any.
    fn compare(&self, other: &Self) -> std::cmp::Ordering {
        let by_time = self.take_at.cmp(&other.take_at);
        let named_first = other.names_this_node.cmp(&self.names_this_node);
        by_time
            .then(named_first)
            .then(self.jitter.total_cmp(&other.jitter))
    }
}

fn new_attempt(cx: &Cx, goal: Goal) -> Attempt {
    let Goal {
        pool,
        revision,
        image,
        operation,
        settings,
        trial,
        ..
    } = goal;
    let unfinished = cx.cycle().open_check();
    Attempt {
        job: Job {
            pool: pool.name.clone(),
            revision: revision.clone(),
            target: image.cloned(),
            drain: settings.drain.clone(),
            health: settings.health.clone(),
            trial: trial.cloned(),
            try_number: cx
                .record
                .next_try(revision, image.map(|target| &target.digest)),
        },
        operation: operation.cloned(),
        blocking_pods: settings.rules.blocking_pods.clone(),
        since: cx.now,
        from_rollback: image.is_some_and(|target| stage::can_use_rollback_entry(cx, target)),
        pods_at_cordon: unfinished
            .map(|check| check.before.pods_at_cordon.clone())
            .unwrap_or_default(),
        earlier: cx.cycle().as_earlier(),
    }
}
