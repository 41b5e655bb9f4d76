//! Which node goes back for a trial, what keeps one from it, and which failed node lends its slot.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::crd::FailurePolicy;
use rollout_api::pod::steady_time;
use rollout_api::report::{Answer, WaitReason};

use rollout_api::status::{Stage, Trial, stored_time};
use rollout_api::{NodeView, Phase, Reason, level, pace};

use super::census::Census;
use super::doubt::{Evidence, Record};
use super::{Facts, Verdict};
use crate::roster::{Held, Roster};
use crate::{Plan, evidence};

/// Each trial that convicts nothing has cost two reboots, and stopped the pool meanwhile.
const MOST_IN_VAIN: u32 = 8;
const MOST_UNANSWERED: usize = 8;
const MOST_QUESTIONS: usize = 16;

/// Why a node cannot have a trial.
#[derive(Clone, Copy)]
pub enum Obstacle<'a> {
    Policy,
    Unreachable,
    AgentTooOld,
    Held,
    /// It has not taken up the order, or has not come for its slot.
    Silent,
    /// With what its agent waits for.
    Waits(&'a str),
    /// With the message of its fault.
    Fault(&'a str),
    Quorum,
}

/// What keeps any trial from `node`.
fn lasting_obstacle<'a>(roster: &Roster<'a>, node: &'a NodeView) -> Option<Obstacle<'a>> {
    let report = roster.report(node)?;
    // An agent that reports its own kubelet is alive, though its Node is not Ready.
    let is_heard = node.ready || report.probation.is_some();
    if roster.settings()?.health.failure_policy == FailurePolicy::Hold {
        Some(Obstacle::Policy)
    } else if !is_heard || evidence::is_outdated(node, report) {
        Some(Obstacle::Unreachable)
    } else if report.level < level::OF_TRIALS {
        Some(Obstacle::AgentTooOld)
    } else if node.is_kept_back() {
        Some(Obstacle::Held)
    } else {
        None
    }
}

/// What keeps its node from the trial that is ordered.
pub fn obstacle<'a>(
    roster: &Roster<'a>,
    trial: &Trial,
    has_missed_call: bool,
    now: Timestamp,
    plan: &mut Plan,
) -> Option<Obstacle<'a>> {
    let node = roster
        .node(&trial.node)
        .filter(|_| roster.held_by(&trial.node).is_none())?;
    let report = roster
        .report(node)
        .filter(|report| !report.phase.is_disruptive())?;
    let answer_due = trial.since.0 + pace::longest_silence(roster.members.len());
    if let Some(obstacle) = lasting_obstacle(roster, node) {
        Some(obstacle)
    } else if let Some(fault) = &report.fault {
        Some(Obstacle::Fault(&fault.message))
    } else if matches!(
        report.wait_reason,
        Some(WaitReason::NoWayBack | WaitReason::BlockingPod)
    ) {
        Some(Obstacle::Waits(report.waiting_for.as_deref()?))
    } else if report.is_in_line() {
        Some(Obstacle::Silent).filter(|_| has_missed_call)
    } else if now < answer_due {
        plan.wake_at(answer_due);
        None
    } else {
        Some(
            report
                .waiting_for
                .as_deref()
                .map_or(Obstacle::Silent, Obstacle::Waits),
        )
    }
}

/// The slot in which the trial's node has its trial.
pub fn slot_of<'r, 'a>(roster: &'r Roster<'a>, trial: &Trial) -> Option<&'r Held<'a>> {
    roster
        .held_by(&trial.node)
        .filter(|held| held.slot.terms.trial == Some(trial.number))
}

/// Whether the node reports what it saw in this trial.
pub(super) fn has_result(roster: &Roster, trial: &Trial) -> bool {
    let report = roster
        .node(&trial.node)
        .and_then(|node| roster.report(node));
    let result = report.and_then(|report| report.trial.as_ref());
    result.is_some_and(|result| result.number == Some(trial.number))
}

/// Whether the node has committed to its trial. Either cache may be the first to show that.
pub fn has_left(roster: &Roster, trial: &Trial) -> bool {
    let Some(index) = roster.position(&trial.node) else {
        return false;
    };
    let is_rolling_back = roster
        .report(roster.members[index].node)
        .is_some_and(|report| report.phase == Phase::RollingBack);
    let slot = slot_of(roster, trial).map(|held| held.slot);
    // A node that is overdue must not keep the others from going back.
    let is_lost = slot
        .and_then(|slot| slot.degraded.as_ref())
        .is_some_and(|mark| mark.reason != Reason::FailedInProbation);
    !is_lost && (is_rolling_back || slot.is_some_and(|slot| slot.committed.is_some()))
}

impl Verdict {
    /// Takes in each result that is new.
    pub(super) fn take_results(
        &mut self,
        roster: &Roster,
        census: Option<&Census>,
        now: Timestamp,
    ) {
        for (number, node) in std::mem::take(&mut self.unanswered) {
            let result = roster
                .node(&node)
                .and_then(|node| roster.report(node)?.trial.as_deref());
            let Some(result) = result
                .filter(|result| result.digest == self.digest && result.number == Some(number))
            else {
                self.unanswered.push((number, node));
                continue;
            };
            for finding in &result.findings {
                let count = finding.subject.workload.and_then(|id| census?.get(&id));
                let is_unscheduled = count.is_some_and(|count| !count.unscheduled.is_empty());
                // A node speaks only for what has shown on it.
                let is_meant = |record: &&mut Record| {
                    record.doubt.subject == finding.subject && record.has_shown_on(&node)
                };
                if let Some(record) = self.doubts.iter_mut().find(is_meant) {
                    record.answer(&node, finding, is_unscheduled, now);
                }
            }
            if result
                .findings
                .iter()
                .all(|finding| finding.answer != Answer::Convicted)
            {
                self.trials_in_vain += 1;
            }
            if self
                .trial
                .as_ref()
                .is_some_and(|trial| trial.number == number)
            {
                self.trial = None;
                self.refused.clear();
            }
        }
    }

    /// Keeps the order in line with the doubts. Returns whether one that is due has no trial left.
    pub(super) fn follow_trial(&mut self, facts: Facts, plan: &mut Plan) -> bool {
        let Facts { roster, now, .. } = facts;
        let steady = steady_time(facts.settings.health.timeout);
        if let Some(trial) = self.trial.as_mut().filter(|trial| has_left(roster, trial)) {
            let asked = self
                .doubts
                .iter()
                .filter(|record| trial.question(&record.doubt.subject).is_some());
            if let Some(watch) = asked.map(|record| record.watch_on_trial(steady)).max() {
                trial.watch_seconds = seconds(Some(watch));
            }
            for question in &mut trial.questions {
                let record = self
                    .doubts
                    .iter()
                    .find(|record| record.doubt.subject == question.subject);
                // What was not due at the start has not become so by waiting.
                question.convicts &= record.is_some_and(|record| record.question().convicts);
            }
            return false;
        }

        let is_due = |record: &&Record| record.doubt.stage == Stage::AwaitingTrial;
        // The nodes that a convicted image harms go back even if other doubts have used the trials up.
        let may_be_tried = |record: &&Record| match record.evidence {
            Evidence::Proven => self.trials_in_vain < 2 * MOST_IN_VAIN,
            _ => self.trials_in_vain < MOST_IN_VAIN,
        };
        let due = Vec::from_iter(self.doubts.iter().filter(is_due).filter(may_be_tried));
        let is_out_of_trials = due.is_empty() && self.doubts.iter().any(|record| is_due(&record));

        let nodes = due.iter().flat_map(|record| &record.doubt.nodes);
        let mut candidates = Vec::from_iter(
            nodes.filter_map(|name| Some(roster.members[roster.position(name)?].node)),
        );
        let doubts_on = |node: &NodeView| {
            due.iter()
                .filter(|record| record.doubt.nodes.contains(&node.name))
                .count()
        };
        candidates.sort_by_key(|node| {
            (
                node.is_control_plane(),
                std::cmp::Reverse(doubts_on(node)),
                &node.name,
            )
        });

        let current = self
            .trial
            .take()
            .filter(|trial| candidates.iter().any(|node| node.name == trial.node));
        let is_stuck = current.as_ref().is_some_and(|trial| {
            obstacle(
                roster,
                trial,
                (facts.has_missed_call)(&trial.node),
                now,
                plan,
            )
            .is_some()
        });
        let can_go = |node: &&NodeView| {
            let is_current = current
                .as_ref()
                .is_some_and(|trial| trial.node == node.name);
            !is_current
                && !self.refused.contains(&node.name)
                && lasting_obstacle(roster, node).is_none()
        };
        let other = candidates.iter().copied().find(can_go);
        let order = match (current, other.or(candidates.first().copied())) {
            (Some(trial), _) if !is_stuck || other.is_none() => {
                Some((trial.number, trial.node, trial.since.min(stored_time(now))))
            }
            (current, Some(node)) => {
                self.refused.extend(current.map(|trial| trial.node));
                self.ordered += 1;
                self.unanswered.insert(0, (self.ordered, node.name.clone()));
                self.unanswered.truncate(MOST_UNANSWERED);
                Some((self.ordered, node.name.clone(), stored_time(now)))
            }
            (_, None) => None,
        };
        if order.is_none() {
            self.refused.clear();
        }
        self.trial = order.map(|(number, node, since)| {
            let asked = self
                .doubts
                .iter()
                .filter(|record| is_asked(record, &node))
                .take(MOST_QUESTIONS);
            Trial {
                number,
                since,
                questions: asked.clone().map(Record::question).collect(),
                patience_seconds: seconds(asked.clone().map(|record| record.patience).max()),
                watch_seconds: seconds(asked.map(|record| record.watch(steady)).max()),
                node: node.clone(),
            }
        });
        is_out_of_trials
    }

    /// A holder that is in service again lends its slot to a trial that has no other. If it has failed,
    /// it stays on the list.
    pub(super) fn follow_lenders(&mut self, facts: Facts, plan: &mut Plan) {
        let Facts {
            roster, settings, ..
        } = facts;
        self.lenders.retain(|name| {
            facts.failed.contains(&name.as_str())
                || (self.trial.is_some() && roster.held_by(name).is_some())
        });
        let Some(trial) = self.trial.as_ref().filter(|trial| !has_left(roster, trial)) else {
            return;
        };
        let Some(node) = roster.node(&trial.node).filter(|node| {
            roster
                .report(node)
                .is_some_and(|report| report.is_in_line())
        }) else {
            return;
        };
        let is_lending = |held: &Held| self.lenders.iter().any(|name| name == held.holder);
        if roster.held_by(&node.name).is_some()
            || roster.held.iter().any(is_lending)
            || obstacle(
                roster,
                trial,
                (facts.has_missed_call)(&node.name),
                facts.now,
                plan,
            )
            .is_some()
        {
            return;
        }
        let can_lend = |held: &&Held| {
            roster.can_lend(held)
                && (held.slot.is_standing_by() || facts.failed.contains(&held.holder))
        };
        let is_in_the_way = |held: &&Held| {
            let is_in_other_zone = held
                .slot
                .terms
                .zone
                .as_ref()
                .is_some_and(|(key, zone)| node.zone(key) != zone);
            roster.held.len() >= roster.allowed()
                || settings.rules.shared_limit.is_some()
                || is_in_other_zone
                || (held.slot.is_control_plane() && node.is_control_plane())
        };
        let lender = roster.held.iter().filter(can_lend).find(is_in_the_way);
        self.lenders
            .extend(lender.map(|held| held.holder.to_owned()));
    }
}

fn seconds(span: Option<Duration>) -> u32 {
    u32::try_from(span.unwrap_or_default().as_secs()).unwrap_or(u32::MAX)
}

/// The node is asked about all that fails on it, so that those pods stay too.
fn is_asked(record: &Record, node: &str) -> bool {
    matches!(
        record.doubt.stage,
        Stage::AwaitingTrial | Stage::Failing | Stage::Recovering
    ) && record.doubt.nodes.iter().any(|name| name == node)
}
