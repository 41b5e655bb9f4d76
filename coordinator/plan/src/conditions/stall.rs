//! Whether only a person can move a rollout on.

use rollout_api::status::STEP_FAILED;
use rollout_api::{Reason, Slot};

use super::Verdict;
use crate::Assessment;
use crate::health::Problem;
use crate::wait::{Step, Wait};

impl<'a> Assessment<'a> {
    /// The reason of the condition `Stalled` and the wait behind it, if the rollout is stalled.
    pub fn stall<'v>(&self, up_to_date: &'v Verdict<'a>) -> Option<(&'static str, &'v Wait<'a>)> {
        let standstill = up_to_date
            .why
            .iter()
            .find(|wait| matches!(wait, Wait::Standstill(_)));
        self.certain_stall(up_to_date)
            .or(standstill.map(|wait| (wait.reason(), wait)))
    }

    /// A stall that shows at once, without waiting for a standstill to pass its limit.
    pub(super) fn certain_stall<'v>(
        &self,
        up_to_date: &'v Verdict<'a>,
    ) -> Option<(&'static str, &'v Wait<'a>)> {
        let will_undo = self.roster.pool.is_some_and(|pool| self.will_undo(pool));
        let mut waits = up_to_date.why.iter();
        let unresolved = waits.find(|wait| {
            matches!(
                wait,
                Wait::Unresolved(..) | Wait::Halt(_) | Wait::Deserted(_)
            ) && !will_undo
        });
        self.stall_for_reason(up_to_date, will_undo)
            .or(unresolved.map(|wait| (wait.reason(), wait)))
    }

    /// The stall, if any, that the wait behind the condition's reason amounts to.
    fn stall_for_reason<'v>(
        &self,
        up_to_date: &'v Verdict<'a>,
        will_undo: bool,
    ) -> Option<(&'static str, &'v Wait<'a>)> {
        let wait = up_to_date
            .why
            .iter()
            .find(|wait| wait.reason() == up_to_date.reason)?;
        let problems = &self.findings.problems;
        let has_lasting_problem = |node: &&str| {
            problems
                .iter()
                .any(|problem| problem.node == *node && self.is_lasting(problem))
        };
        let reason = match wait {
            Wait::Halt(_) | Wait::Step(_, Step::Failed(_)) | Wait::SlotsDegraded(_)
                if will_undo =>
            {
                return None;
            }
            Wait::Halt(_) | Wait::Invalid(_) => wait.reason(),
            Wait::Undone(_) if self.is_undo_over() => wait.reason(),
            Wait::TooOld(_) if self.are_only_old_agents_left() => wait.reason(),
            Wait::Step(_, Step::Failed(_) | Step::Gone(..)) => STEP_FAILED,
            Wait::SlotsDegraded(holders) if self.will_keep_every_slot(holders) => wait.reason(),
            Wait::Group(_, nodes) if nodes.iter().all(has_lasting_problem) => wait.reason(),
            Wait::OnlyDegraded if problems.iter().all(|problem| self.is_lasting(problem)) => {
                wait.reason()
            }
            _ => return None,
        };
        Some((reason, wait))
    }

    /// A holder still reports its old fault for a short time after a new image or a retry. Such a
    /// holder is about to move on.
    fn will_keep_every_slot(&self, holders: &[&Problem]) -> bool {
        let keeps_slot = |problem: &Problem| {
            problem.counts || problem.is_down || problem.slot.is_some_and(Slot::is_unreadable)
        };
        holders.iter().filter(|problem| keeps_slot(problem)).count() >= self.roster.allowed()
    }

    /// Whether the problem stays until a person acts: the node has failed on the target, or refuses
    /// it.
    fn is_lasting(&self, problem: &Problem) -> bool {
        let refuses = matches!(
            problem.reason,
            Reason::ImageUnfit | Reason::RolledBackByHand
        ) || self.findings.stays(problem.node);
        let reported_revision = self
            .roster
            .node(problem.node)
            .and_then(|node| node.report.get()?.revision.as_ref());
        problem.counts || (refuses && reported_revision == self.roster.revision())
    }
}
