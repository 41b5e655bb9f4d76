//! When a rollout will end, if it keeps its pace.
//!
//! A turn is one node's time in a slot. The turns so far give the length of a typical one, and the
//! members that are left are then played through the slots, the steps and the windows. The last
//! probation follows.

use std::time::Duration;

use jiff::{Timestamp, TimestampRound, Unit};
use rollout_api::status::Effect;
use rollout_api::window::State;
use rollout_api::{NodeView, Pool, Settings};
use rollout_plan::Assessment;
use rollout_plan::health::NodeState;
use rollout_plan::wait::Wait;

/// The typical turn is the median of the last so many, or of as many as there are slots if that is
/// more.
const SAMPLES: usize = 21;
/// Without rounding, the estimate would change with every node.
const ROUNDED_TO_SECONDS: i64 = 10;

/// When the pool will be `Ready`. `None` while a doubt has stopped it.
pub fn of(assessment: &Assessment, pool: &Pool, now: Timestamp) -> Option<Timestamp> {
    let verdict = assessment.ledger.verdict(pool);
    let Some(verdict) = verdict.filter(|verdict| verdict.is_pending()) else {
        return end_of_last_turn(assessment, pool, now);
    };
    if verdict.effect() == Effect::Withdraws {
        return None;
    }
    if let Some(ends) = verdict.probation_ends(pool) {
        return Some(ends).filter(|ends| now < *ends);
    }
    let probation = assessment.roster.settings()?.rules.probation;
    end_of_last_turn(assessment, pool, now)?
        .checked_add(probation)
        .ok()
}

/// When the waits by time are over, if the pool has such a wait: for the next image to be old enough,
/// for a soak, and for a window or the end of a freeze.
pub fn start(assessment: &Assessment, pool: &Pool, now: Timestamp) -> Option<Timestamp> {
    let has_work = pool.revision().is_some() && !assessment.findings.is_all_updated();
    let earliest = if has_work {
        let soaks = assessment.offer.waits.iter().filter_map(|wait| match wait {
            Wait::Soak(_, ends) => Some(*ends),
            Wait::Age(target) => Some(target.at.0),
            _ => None,
        });
        soaks.max().unwrap_or(now)
    } else {
        pool.status.next_image.as_ref()?.at.0
    };
    let start = match pool.window(earliest) {
        State::Open(_) => earliest,
        State::Shut(opens, _) => opens,
    };
    Some(start).filter(|start| now < *start)
}

/// `None` if a person has to act first, if the end is not up to this pool, or until some slot has
/// had two holders.
fn end_of_last_turn(assessment: &Assessment, pool: &Pool, now: Timestamp) -> Option<Timestamp> {
    let Assessment {
        roster,
        findings,
        offer,
        ..
    } = assessment;
    let settings = roster.settings()?;
    let started = pool.status.started_at.as_ref()?.0;
    if settings.paused
        || needs_approval(pool, settings)
        || offer.waits.iter().any(is_outside_the_pool)
    {
        return None;
    }

    let mut turn_ends = Vec::new();
    let mut members_left = 0;
    for (member, state) in findings.of(roster) {
        // A machine that is off keeps no rollout from its end.
        if !member.node.ready && member.slot.is_none() {
            continue;
        }
        if state == NodeState::UpToDate {
            let verified_at = roster
                .report(member.node)
                .and_then(|report| report.verified_at);
            turn_ends.extend(verified_at.filter(|at| (started..=now).contains(at)));
        } else if will_update_by_itself(member.node, state) {
            members_left += 1;
        } else {
            return None;
        }
    }
    turn_ends.sort_unstable();
    let slots = roster.allowed();
    if members_left == 0 || slots == 0 {
        return None;
    }

    let step_ends = step_ends(pool, settings, roster.members.len(), now);
    let turn = Schedule {
        pool,
        slots,
        step_ends: &step_ends,
    }
    .typical_turn(&turn_ends)?;
    // A turn that is under way may have started up to its length ago.
    let earliest = start(assessment, pool, now).or(now.checked_sub(turn).ok())?;
    let steps_ahead = pool
        .step()
        .and_then(|current| step_ends.get(current..))
        .unwrap_or_default();
    let end = Schedule {
        pool,
        slots,
        step_ends: steps_ahead,
    }
    .last_end(turn_ends, members_left, turn, earliest)?;
    end.round(
        TimestampRound::new()
            .smallest(Unit::Second)
            .increment(ROUNDED_TO_SECONDS),
    )
    .ok()
}

/// Whether the current step, or a later one, still has to be approved.
fn needs_approval(pool: &Pool, settings: &Settings) -> bool {
    let Some(current) = pool.step() else {
        return false;
    };
    let is_approved = pool
        .approval()
        .is_some_and(|value| Some(value) == pool.approved);
    let first_unapproved = if is_approved { current + 1 } else { current };
    settings
        .rules
        .steps
        .iter()
        .skip(first_unapproved)
        .any(|step| step.needs_approval)
}

fn is_outside_the_pool(wait: &Wait) -> bool {
    matches!(
        wait,
        Wait::Gate(_) | Wait::Dependency(_) | Wait::SameImage(_)
    )
}

fn will_update_by_itself(node: &NodeView, state: NodeState) -> bool {
    state.is_behind() && node.hold().is_none()
}

struct StepEnd {
    /// How many nodes are updated by then.
    updated_nodes: usize,
    pause: Duration,
}

/// An undo has no steps, and an expedited pool skips their pauses.
fn step_ends(pool: &Pool, settings: &Settings, members: usize, now: Timestamp) -> Vec<StepEnd> {
    if pool.undone().is_some() {
        return Vec::new();
    }
    let is_expedited = pool.expedited_until(now).is_some();
    let ends = settings.rules.steps.iter().map(|step| StepEnd {
        updated_nodes: step.updated_nodes.of(members),
        pause: if is_expedited {
            Duration::ZERO
        } else {
            step.pause
        },
    });
    ends.collect()
}

struct Schedule<'a> {
    pool: &'a Pool,
    slots: usize,
    step_ends: &'a [StepEnd],
}

impl Schedule<'_> {
    /// The median time from the end of one turn to the end of the next in the same slot.
    /// `turn_ends` is sorted, so two such ends are taken to be as far apart in it as there are
    /// slots.
    fn typical_turn(&self, turn_ends: &[Timestamp]) -> Option<Duration> {
        let mut turns = Vec::new();
        for later in (self.slots..turn_ends.len()).rev() {
            let earlier = later - self.slots;
            let (from, to) = (turn_ends[earlier], turn_ends[later]);
            if !self.step_ends_between(earlier, later) && self.window_stays_open(from, to) {
                turns.push(to.duration_since(from).unsigned_abs());
            }
            if turns.len() == self.slots.max(SAMPLES) {
                break;
            }
        }
        turns.sort_unstable();
        turns.get(turns.len() / 2).copied()
    }

    /// Whether a step ends between the turns with these indices.
    fn step_ends_between(&self, earlier: usize, later: usize) -> bool {
        self.step_ends
            .iter()
            .any(|step| earlier < step.updated_nodes && step.updated_nodes <= later)
    }

    fn window_stays_open(&self, from: Timestamp, to: Timestamp) -> bool {
        match self.pool.window(from) {
            State::Open(until) => until.is_none_or(|until| to <= until),
            State::Shut(..) => false,
        }
    }

    /// When the last of `members_left` more turns ends. Each starts once a slot is free, its step
    /// is open and so is a window.
    fn last_end(
        &self,
        mut turn_ends: Vec<Timestamp>,
        members_left: usize,
        turn: Duration,
        earliest: Timestamp,
    ) -> Option<Timestamp> {
        let mut start = earliest;
        for _ in 0..members_left {
            let updated_nodes = turn_ends.len();
            for step in self
                .step_ends
                .iter()
                .filter(|step| step.updated_nodes == updated_nodes)
            {
                let pause_ends = turn_ends.last()?.checked_add(step.pause).ok()?;
                start = start.max(pause_ends);
            }
            let slot_is_free = turn_ends[updated_nodes - self.slots];
            start = start.max(slot_is_free);
            if let State::Shut(opens, _) = self.pool.window(start) {
                start = opens;
            }
            turn_ends.push(start.checked_add(turn).ok()?);
        }
        turn_ends.pop()
    }
}
