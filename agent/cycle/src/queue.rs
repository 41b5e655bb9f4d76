//! Waiting for a slot, taking it, and knowing whether this node holds one.

use std::ops::ControlFlow::{Break, Continue};

use rollout_api::Slot;

use crate::context::{Cx, Decision, Flow, Goal, wait};
use crate::record::{Claim, Record};
use crate::state::{Attempt, Check, Cycle, Job, TargetRun};
use crate::steps::slots::{self, allowed, may_use};
use crate::steps::{cordon, drain, going_back, obstacles, stage};
use crate::wait::Wait;
use crate::{Action, Read, Scope, Uptime, attention};

/// Brings the claim in line with what became of its slot.
pub fn settle_claim(cx: &Cx) -> Flow {
    let (Some(view), Some(claim)) = (cx.view, &cx.record.claim) else { return Continue(()) };
    // The claim is what tells `Idle` that the marks on the Node come from a cycle that ended well.
    let is_closing = cx.record.cycle.check().is_none() && cx.node.is_some_and(cordon::is_marked);
    match (cx.slot, claim.tried_at) {
        (Some(slot), Some(_)) => cx.save(|record| {
            record.claim = Some(Claim { slot: slot.name.clone(), tried_at: None });
            let can_begin = |goal: &Goal| may_use(*goal, slot) && goal.image.is_none_or(|it| stage::is_ready(cx, it));
            cx.work().filter(can_begin).into_iter().for_each(|goal| begin(cx, record, goal));
        }),
        (None, Some(tried_at)) if view.slot(&claim.slot).is_some_and(|slot| slot.version == tried_at) => Continue(()),
        (None, tried_at) if tried_at.is_some() || !is_closing => cx.save(|record| record.claim = None),
        _ => Continue(()),
    }
}

/// Makes sure that a take in doubt can no longer land.
pub fn give_up_claim(cx: &Cx) -> Flow {
    in_doubt(cx).map_or(Continue(()), |slot| Break(Action::WriteSlot(slot.fenced())))
}

fn in_doubt<'a>(cx: &Cx<'a>) -> Option<&'a Slot> {
    let claim = cx.record.claim.as_ref()?;
    cx.view?.slot(&claim.slot).filter(|slot| Some(slot.version) == claim.tried_at)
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
    going_back::heed(cx)?;
    stage::ensure(cx, goal)?;
    if let Some(why) = obstacles::first(cx, goal).or_else(|| drain::blocker(cx, goal.settings)) {
        return wait(why, None);
    }
    if let Some(setback) = cx.record.cycle_setback.as_ref().filter(|it| it.revision == *goal.revision)
        && cx.now < setback.until
    {
        return wait(Wait::NextTry, Some(setback.until));
    }
    let has_turn = |slot| allowed(goal) > 0 && !slots::crosses_zones(goal, slot) && !slots::exceeds_step(goal);
    match cx.slot {
        Some(slot) if may_use(goal, slot) && has_turn(slot) => {
            cx.ask_bootc()?;
            cx.save(|record| begin(cx, record, goal))
        }
        Some(slot) => wait(Wait::Reoffer(slot.name.clone()), None),
        None => take(cx, goal),
    }
}

fn take(cx: &Cx, goal: Goal) -> Decision {
    let Goal { view, node, .. } = goal;
    if let Some(slot) = view.slots.iter().find(|slot| slot.is_held_by(&node.name)) {
        return wait(Wait::SlotOfEarlierNode(slot.name.clone()), None);
    }
    let free: Vec<&Slot> = slots::free(goal).collect();
    if let Some(slot) = in_doubt(cx) {
        let taken = slot.taken(&node.name, &node.uid);
        return Break(Action::WriteSlot(if free.contains(&slot) { taken } else { slot.fenced() }));
    }
    if attention::is_look_due(cx) {
        return Break(Action::Refresh(Read::Slots));
    }
    let turns = free.iter().map(|slot| {
        let seen = cx.memory.timers.free_slots.get(&slot.version).copied().unwrap_or(cx.now);
        let chance = cx.memory.chance((&slot.name, seen));
        let is_ours = slot.next.as_ref() == Some(&node.uid) || slot.terms.node.is_some();
        // After a look, the slot is out of sight again. Otherwise chance parts those who see the same.
        let spread = if cx.memory.attention.scope == Scope::All { 1.0 + chance } else { 1.0 };
        let due = if is_ours { Uptime::ZERO } else { seen + attention::ABANDONED.mul_f64(spread) };
        (cx.memory.retake_at.max(due).max(cx.now), chance - f64::from(u8::from(is_ours)), slot)
    });
    let Some((turn, _, slot)) = turns.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))) else {
        return wait(Wait::FreeSlot, None);
    };
    if cx.now < turn {
        return wait(Wait::FreeSlot, Some(turn));
    }
    // Someone may have staged another image meanwhile, and that should cost no drain.
    cx.ask_bootc()?;
    cx.save(|record| record.claim = Some(Claim { slot: slot.name.clone(), tried_at: Some(slot.version) }))
}

fn begin(cx: &Cx, record: &mut Record, Goal { pool, revision, image, operation, settings, .. }: Goal) {
    let is_owed = |it: &Check| it.target_run() == TargetRun::OneTryLeft && it.job.revision == *revision;
    let is_second = record.cycle.check().is_some_and(is_owed)
        || image.is_some_and(|target| record.untried.contains(&target.digest));
    if !is_second {
        record.tolerating.clear();
    }
    record.attempts += 1;
    record.ran.clear();
    let (drain, health) = (settings.drain.clone(), settings.health.clone());
    record.cycle = Cycle::Draining(Attempt {
        job: Job { pool: pool.name.clone(), revision: revision.clone(), target: image.cloned(), drain, health },
        operation: operation.cloned(),
        blocking_pods: settings.rules.blocking_pods.clone(),
        since: cx.now,
        is_second,
        from_rollback: image.is_some_and(|target| stage::is_way_back(cx, target)),
        found: record.cycle.open_check().map(|check| check.before.found.clone()).unwrap_or_default(),
        earlier: record.cycle.verdict().map(|(check, failure)| Box::new((check.clone(), failure.cloned()))),
    });
}
