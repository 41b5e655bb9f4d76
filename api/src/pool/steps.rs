//! Where a pool's rollout is in `spec.rollout.steps`.

use super::Pool;
use crate::status::StepsStatus;

impl Pool {
    /// How far the current revision has come through the steps, if the pool has any.
    pub fn steps(&self) -> Option<StepsStatus> {
        let steps = &self.settings.as_ref().ok()?.rules.steps;
        if steps.is_empty() || self.is_undone {
            return None;
        }
        let revision = self.revision.as_ref()?.to_string();
        let stored = self
            .status
            .steps
            .clone()
            .filter(|steps| steps.revision == revision);
        Some(
            stored
                .unwrap_or(StepsStatus {
                    revision,
                    ..StepsStatus::default()
                })
                .against(steps),
        )
    }

    /// The index of the step that the rollout is in. `None` once the rest may go.
    pub fn step(&self) -> Option<usize> {
        let passed =
            usize::try_from(self.steps().filter(|steps| !steps.finished)?.passed).unwrap_or(0);
        if passed < self.settings.as_ref().ok()?.rules.steps.len() {
            Some(passed)
        } else {
            None
        }
    }

    /// The value of the annotation that approves the current step, if that needs one.
    pub fn approval(&self) -> Option<String> {
        let step = self.settings.as_ref().ok()?.rules.steps[self.step()?];
        let progress = self.steps().filter(|_| step.needs_approval)?;
        Some(format!(
            "{} step {}",
            progress.revision,
            progress.next_number()
        ))
    }

    /// How many of `members` may have had a turn by the end of the current step.
    pub fn step_limit(&self, members: usize) -> Option<usize> {
        let steps = &self.settings.as_ref().ok()?.rules.steps[..=self.step()?];
        steps
            .iter()
            .map(|step| step.updated_nodes.of(members))
            .max()
    }
}
