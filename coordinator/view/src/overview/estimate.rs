//! When a rollout will end, if it keeps its pace.

use std::time::Duration;

use jiff::{Timestamp, TimestampRound, Unit};
use rollout_api::Pool;
use rollout_api::window::State;
use rollout_plan::Assessment;
use rollout_plan::health::NodeState;
use rollout_plan::wait::Wait;

/// The pace is the median of the last round of each slot, and of at least so many.
const SAMPLES: usize = 21;
/// Or the estimate would be news with every node.
const ROUNDED_TO: i64 = 10;

/// `None` if a person has to act first, if the end is not up to this pool, or until some slot has had two holders.
pub fn of(Assessment { roster, findings, offer, .. }: &Assessment, pool: &Pool, now: Timestamp) -> Option<Timestamp> {
    let (settings, started) = (roster.settings()?, pool.status.started_at.as_ref()?.0);
    // A machine that is off keeps no rollout from its end.
    let members = findings.of(roster).filter(|(it, _)| it.node.ready || it.slot.is_some());
    let (done, left): (Vec<_>, Vec<_>) = members.partition(|(_, is)| *is == NodeState::UpToDate);
    let steps = pool.step().map_or(&[][..], |index| &settings.rules.steps[index..]);
    let is_approved = pool.approval().is_some_and(|value| Some(value) == pool.approved);
    let is_open_ended = settings.paused
        || steps.iter().skip(is_approved.into()).any(|step| step.needs_approval)
        || left.iter().any(|(it, is)| !is.is_behind() || it.node.hold().is_some())
        || offer.waits.iter().any(|it| matches!(it, Wait::Gate(_) | Wait::Dependency(_) | Wait::SameImage(_)));
    if is_open_ended || left.is_empty() {
        return None;
    }

    let verified = done.iter().filter_map(|(it, _)| roster.report(it.node)?.verified_at);
    let mut ends = Vec::from_iter(verified.filter(|at| (started..=now).contains(at)));
    ends.sort_unstable();
    let stops = settings.rules.steps.iter().filter(|_| pool.undone().is_none());
    let pause = |pause| if pool.expedited_until(now).is_some() { Duration::ZERO } else { pause };
    let stops = Vec::from_iter(stops.map(|step| (step.updated_nodes.of(roster.members.len()), pause(step.pause))));
    let course = Course { pool, slots: Some(roster.allowed()).filter(|it| *it > 0)?, stops: &stops };
    let round = course.round(&ends)?;
    let end = Course { stops: &stops[stops.len() - steps.len()..], ..course }.end(ends, left.len(), round, now)?;
    end.round(TimestampRound::new().smallest(Unit::Second).increment(ROUNDED_TO)).ok()
}

struct Course<'a> {
    pool: &'a Pool,
    slots: usize,
    /// How many nodes are done at the end of each step, and its pause.
    stops: &'a [(usize, Duration)],
}

impl Course<'_> {
    /// From one holder of a slot to the next, where no step and no end of a window came between.
    fn round(&self, ends: &[Timestamp]) -> Option<Duration> {
        let pairs = (self.slots..ends.len()).rev().map(|last| (last - self.slots, last));
        let unbroken = pairs.filter(|(first, last)| {
            self.stops.iter().all(|(count, _)| !(first < count && count <= last))
                && matches!(self.pool.window(ends[*first]), State::Open(until) if until.is_none_or(|it| ends[*last] <= it))
        });
        let rounds = unbroken
            .take(self.slots.max(SAMPLES))
            .map(|(first, last)| ends[last].duration_since(ends[first]).unsigned_abs());
        let mut rounds = Vec::from_iter(rounds);
        rounds.sort_unstable();
        rounds.get(rounds.len() / 2).copied()
    }

    /// Each node starts once a slot is free, its step is open and so is a window.
    fn end(&self, mut ends: Vec<Timestamp>, left: usize, round: Duration, now: Timestamp) -> Option<Timestamp> {
        let mut earliest = now.checked_sub(round).ok()?;
        for index in ends.len()..ends.len() + left {
            for (_, pause) in self.stops.iter().filter(|(count, _)| *count == index) {
                earliest = earliest.max(ends.last()?.checked_add(*pause).ok()?);
            }
            earliest = earliest.max(ends[index - self.slots]);
            if let State::Shut(opens, _) = self.pool.window(earliest) {
                earliest = opens;
            }
            ends.push(earliest.checked_add(round).ok()?);
        }
        ends.pop()
    }
}
