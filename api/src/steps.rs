//! Which of a pool's steps a rollout has passed. The list can be edited in mid-rollout, so a place
//! in it says nothing.

use crate::rules::Step;
use crate::settings::Amount;
use crate::status::{PassedStep, StepsStatus};

impl PassedStep {
    fn of(step: &Step) -> Self {
        Self {
            updated_nodes: match step.updated_nodes {
                Amount::Nodes(nodes) => nodes.to_string(),
                Amount::Percent(percent) => format!("{percent}%"),
            },
            pause_seconds: step.pause.as_secs().cast_signed(),
            approved: step.needs_approval,
        }
    }

    /// Whether this passed step asked for all that `step` does.
    fn covers(&self, step: &Step) -> bool {
        let asked = Self::of(step);
        self.updated_nodes == asked.updated_nodes
            && self.pause_seconds >= asked.pause_seconds
            && (self.approved || !asked.approved)
    }
}

impl StepsStatus {
    /// This status, with `passed` counted anew against `steps`.
    pub(crate) fn against(self, steps: &[Step]) -> Self {
        // A status that has only the count is about the steps as they are.
        let by_count = || {
            steps
                .iter()
                .take(usize::try_from(self.passed).unwrap_or(0))
                .map(PassedStep::of)
                .collect()
        };
        let passed_steps: Vec<PassedStep> = self.passed_steps.clone().unwrap_or_else(by_count);
        let mut unused: Vec<&PassedStep> = passed_steps.iter().collect();
        let mut passed = 0;
        for step in steps {
            let Some(index) = unused.iter().position(|earlier| earlier.covers(step)) else {
                break;
            };
            unused.remove(index);
            passed += 1;
        }
        Self {
            passed,
            passed_steps: Some(passed_steps),
            ..self
        }
    }

    /// This status, once the step of this index has been passed too.
    pub fn after(mut self, steps: &[Step], index: usize) -> Self {
        self.passed_steps
            .get_or_insert_default()
            .push(PassedStep::of(&steps[index]));
        self.against(steps)
    }

    /// The number by which an approval names the current step. An edit of the list never gives a
    /// number out twice.
    pub fn next_number(&self) -> usize {
        self.passed_steps.as_ref().map_or(0, Vec::len) + 1
    }
}
