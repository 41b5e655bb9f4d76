//! Taking a slot, and knowing whether this node holds one.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use rollout_api::crd::RolloutPoolSpec;
use rollout_api::report::FREE_SLOT;
use rollout_api::status::{DEGRADED, HALTED};
use rollout_api::window::State;
use rollout_api::{Settings, Slot, Target};

use crate::context::{Cx, Decision, Flow, Goal, wait};
use crate::record::{Attempt, Claim, Record, Staging, StagingState, Trial};
use crate::{Action, Read, cordon, drain, lanes, lock, policy, stage};

/// Waiters spread their takes over this much time for each rival, so that the first is seen before the second tries.
const DELAY_PER_RIVAL: Duration = Duration::from_millis(20);
/// A larger pool keeps its API server busier, so a take is seen later.
const MORE_PER_WAITER: Duration = Duration::from_millis(1);
const MOST_PER_RIVAL: Duration = Duration::from_millis(200);
/// The rivals may all be busy with something else.
const LONGEST_DELAY: Duration = Duration::from_secs(20);

/// Brings the claim in line with the slots that this node really holds.
pub fn settle_claim(cx: &Cx) -> Flow {
    let Some(view) = cx.view else { return Continue(()) };
    match (&cx.record.claim, cx.slot) {
        (Some(Claim { tried_at: Some(_), .. }), Some(slot)) => {
            let goal =
                cx.work().filter(|goal| may_use(*goal, slot) && goal.image.is_none_or(|it| stage::is_ready(cx, it)));
            return cx.save(|record| {
                record.claim = Some(Claim { slot: slot.name.clone(), tried_at: None });
                goal.into_iter().for_each(|goal| begin(cx, record, goal));
            });
        }
        (Some(claim), None) if view.slot(&claim.slot).is_none_or(|slot| Some(slot.version) != claim.tried_at) => {
            // The claim is what tells `close` that the marks on the Node come from a cycle that ended well.
            let closing = cx.record.trial.is_none() && cx.node.is_some_and(cordon::is_marked);
            if claim.tried_at.is_some() || !closing {
                return cx.save(|record| record.claim = None);
            }
        }
        _ => {}
    }
    match unclaimed(cx) {
        Some(second) if cx.slot.is_some() => Break(Action::WriteSlot(second.released())),
        Some(slot) => match view.pools.iter().find(|pool| pool.owns(slot)).map(|pool| &pool.settings) {
            // Only the pool can still say what healthy means.
            Some(Err(error)) if was_used(slot) => wait(format!("a valid pool: {error}"), None),
            settings => cx.save(|record| adopt(cx, record, slot, settings.and_then(|it| it.clone().ok()))),
        },
        None => Continue(()),
    }
}

/// A slot that this node holds, and that its record does not name.
pub fn unclaimed<'a>(cx: &Cx<'a>) -> Option<&'a Slot> {
    let is_claimed = |slot: &Slot| cx.record.claim.as_ref().is_some_and(|claim| claim.slot == slot.name);
    cx.view?.slots.iter().find(|slot| cx.holds(slot) && !is_claimed(slot))
}

fn was_used(slot: &Slot) -> bool {
    slot.committed.is_some() || slot.degraded.is_some() || slot.reoffered
}

/// A slot that no record mentions. If it may have been used, the node proves its health first, and never reboots.
fn adopt(cx: &Cx, record: &mut Record, slot: &Slot, settings: Option<Settings>) {
    record.claim = Some(Claim { slot: slot.name.clone(), tried_at: None });
    if !was_used(slot) || record.trial.is_some() {
        return;
    }
    let revision = slot.revision.clone().unwrap_or_default();
    let Some(settings) = settings.or_else(|| Settings::new(&RolloutPoolSpec::default()).ok()) else { return };
    let repository = settings.target.map(|target| target.repository).unwrap_or_default();
    let target = revision.digest.clone().map(|digest| Target { repository, digest, secret: None, signed: false });
    if let Some(Target { digest, .. }) = target.clone() {
        record.staging = Some(Staging { digest, state: StagingState::Failed, in_slot: true, signed: false });
        record.armed = true;
    }
    record.trial = Some(Trial::new(slot.pool.clone(), revision, target, settings.drain, settings.health, cx.now));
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
    if policy::refusal(cx).is_some() {
        return wait("a pool that this node can follow", None);
    }
    stage::ensure(cx, goal)?;
    if let Some(why) = obstacle(cx, goal).or_else(|| drain::blocker(cx, goal.settings)) {
        return wait(why, None);
    }
    if let Some(setback) = cx.record.cycle_setback.as_ref().filter(|it| it.revision == *goal.revision)
        && cx.now < setback.until
    {
        return wait("the time of its next try, or a retry", Some(setback.until));
    }
    match cx.slot {
        Some(slot) if may_use(goal, slot) && allowed(goal) > 0 && !crosses_zones(goal, slot) => {
            cx.save(|record| begin(cx, record, goal))
        }
        Some(slot) => wait(format!("its slot {} to be offered again", slot.name), None),
        None => take(cx, goal),
    }
}

fn take(cx: &Cx, goal: Goal) -> Decision {
    let Goal { view, node, .. } = goal;
    if let Some(slot) = view.slots.iter().find(|slot| slot.is_held_by(&node.name)) {
        return wait(format!("the release of {}, which an earlier Node of this name holds", slot.name), None);
    }
    let free: Vec<&Slot> = free(goal).collect();
    if let Some(slot) = in_doubt(cx) {
        let taken = slot.taken(&node.name, &node.uid);
        return Break(Action::WriteSlot(if free.contains(&slot) { taken } else { slot.fenced() }));
    }
    let is_looking = lanes::is_looking(cx);
    if is_looking && !cx.memory.fresh.slots {
        return Break(Action::Refresh(Read::Slots));
    }
    // The slot of another lane is out of sight after a sleep.
    let spread = if is_looking { Duration::ZERO } else { spread(cx, goal) };
    let turns = free.iter().map(|slot| {
        let seen = cx.memory.timers.free_slots.get(&slot.name).copied().unwrap_or(cx.now);
        let chance = cx.memory.chance((&slot.name, seen));
        (cx.memory.retake_at.max(seen + spread.mul_f64(chance)), chance, slot)
    });
    let Some((turn, _, slot)) = turns.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))) else {
        return wait(FREE_SLOT, None);
    };
    if cx.now < turn {
        return wait(FREE_SLOT, Some(turn));
    }
    cx.save(|record| record.claim = Some(Claim { slot: slot.name.clone(), tried_at: Some(slot.version) }))
}

/// The time over which the rivals for one free slot spread their takes.
fn spread(cx: &Cx, goal: Goal) -> Duration {
    let others = u32::try_from(goal.pool.waiting().saturating_sub(1)).unwrap_or(u32::MAX);
    let lanes = if lanes::lane(cx, goal).is_some() { allowed(goal) } else { 1 };
    let each = (DELAY_PER_RIVAL + MORE_PER_WAITER * others).min(MOST_PER_RIVAL);
    (each * others).div_f64(lanes.max(1) as f64).min(LONGEST_DELAY)
}

fn begin(cx: &Cx, record: &mut Record, goal: Goal) {
    let is_second = record.trial.as_mut().is_some_and(|trial| std::mem::take(&mut trial.may_try_again));
    if !is_second {
        record.tolerating.clear();
    }
    record.cycle += 1;
    record.ran.clear();
    record.attempt = Some(Attempt {
        pool: goal.pool.name.clone(),
        revision: goal.revision.clone(),
        target: goal.image.cloned(),
        operation: goal.operation.cloned(),
        drain: goal.settings.drain.clone(),
        health: goal.settings.health.clone(),
        blocking_pods: goal.settings.rules.blocking_pods.clone(),
        since: cx.now,
        is_second,
        before: None,
    });
}

/// What stands against a reboot now, before the take and again before the commit. Completes "waiting for".
pub fn obstacle(cx: &Cx, goal: Goal) -> Option<String> {
    // In a pool without an image, what the next boot runs is its owner's business.
    let others = cx.images.filter(|_| !cx.record.armed && goal.settings.target.is_some());
    if goal.settings.paused {
        Some("the pool to be resumed".into())
    } else if is_halted(goal) {
        Some("the halt to end".into())
    } else if let State::Shut(_, when) = goal.pool.window(cx.host.time_of_day) {
        Some(format!("the window that opens on {when}"))
    } else if goal.node.deleting {
        Some("the deletion of this Node".into())
    } else if lock::has_foreign_rollback(cx) {
        Some("someone's queued rollback to be undone with `bootc rollback`, or booted".into())
    } else if goal.image.is_none() && others.is_some_and(|images| images.staged.is_some() && !images.staged_locked) {
        Some("someone's staged image to be removed, as a reboot would leave the pool's image".into())
    } else {
        cx.host.inhibitor.as_ref().map(|inhibitor| format!("a shutdown inhibitor: {inhibitor}"))
    }
}

/// The slots are counted here too, so that a halt holds without the coordinator.
pub fn is_halted(goal: Goal) -> bool {
    let pool = goal.pool;
    let status = pool.status.condition(DEGRADED).filter(|_| pool.status.observed_generation == pool.generation);
    status.is_some_and(|condition| condition.reason == HALTED) || slots_halt(goal)
}

fn slots_halt(Goal { view, pool, settings, .. }: Goal) -> bool {
    view.slots.iter().filter(|slot| slot.counts_against(pool)).count() >= settings.failure_threshold
}

/// Whether some held slot keeps this node from taking one that is free.
pub fn is_held_up(goal: Goal) -> bool {
    let slots = &goal.view.slots;
    slots_halt(goal)
        || slots.iter().any(|slot| slot.is_held_by(&goal.node.name) && slot.holder_uid() != Some(&goal.node.uid))
        || (slots.iter().any(|slot| !slot.is_held() && may_use(goal, slot)) && free(goal).next().is_none())
}

pub fn free<'a>(goal: Goal<'a>) -> impl Iterator<Item = &'a Slot> {
    let has_room = held(goal) < allowed(goal) && !exceeds_step(goal);
    let free = goal.view.slots.iter().filter(move |slot| has_room && !slot.is_held());
    free.filter(move |slot| may_use(goal, slot) && !crosses_zones(goal, slot))
}

/// An offer that lands late can be one turn too many, if a turn was had in a slot of another name.
fn exceeds_step(Goal { view, node, pool, .. }: Goal) -> bool {
    pool.step_limit(pool.status.members()).is_some_and(|limit| {
        let current = view.slots.iter().filter(|slot| pool.owns(slot) && slot.revision.as_ref() == pool.revision());
        let working = current.clone().filter(|slot| !slot.is_withdrawn()).filter_map(|slot| slot.holder.as_ref());
        let spent = current.filter_map(|slot| slot.spent_by.as_ref());
        let turns: BTreeSet<&String> = spent.chain(working.map(|holder| &holder.name)).collect();
        turns.len() >= limit && !turns.contains(&node.name)
    })
}

pub fn may_use(goal: Goal, slot: &Slot) -> bool {
    slot.is_open_for(goal.pool) && slot.admits(goal.pool, goal.node)
}

/// Whether a node of another zone is out. An offer for the next zone can overtake the last take in this one.
pub fn crosses_zones(goal: Goal, own: &Slot) -> bool {
    let is_out =
        |slot: &&Slot| slot.is_held() && slot.pool == own.pool && !(slot.is_standing_by() && slot.is_withdrawn());
    let differs =
        |slot: &Slot| own.terms.zone.as_ref().zip(slot.terms.zone.as_ref()).is_some_and(|(a, b)| a.0 == b.0 && a != b);
    own.terms.zone.is_some() && goal.view.slots.iter().filter(is_out).any(differs)
}

pub fn is_over_budget(goal: Goal) -> bool {
    held(goal) > allowed(goal)
}

/// The slots of an earlier pool of this name count too, as their holders are still out.
fn held(goal: Goal) -> usize {
    goal.view.slots.iter().filter(|slot| slot.is_held() && slot.pool == goal.pool.name).count()
}

pub fn allowed(goal: Goal) -> usize {
    goal.settings.max_unavailable.of(goal.pool.status.members())
}
