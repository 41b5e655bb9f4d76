//! What a person can do about the problem of a node, by its reason.

use rollout_api::{Pool, Reason};

use super::Remedy;
use crate::Assessment;
use crate::health::Problem;

impl<'a> Assessment<'a> {
    /// The remedies for problems that all have one reason. Those that name a node name the first.
    pub(super) fn for_problems(
        &'a self,
        pool: &'a Pool,
        problems: &[&'a Problem<'a>],
    ) -> Vec<Remedy<'a>> {
        use Reason::*;
        let Some(Problem {
            node, reason, slot, ..
        }) = problems.first()
        else {
            return Vec::new();
        };
        let repair = self.repair(pool, node);
        let replace = || self.replace_image(pool);
        let has_any_failed = problems.iter().any(|problem| problem.has_failed);
        let mut remedies = match (reason, slot) {
            (NodeDeleted, Some(slot)) if self.may_give_up(pool, node) => {
                return vec![replace(), Remedy::Free(slot)];
            }
            (NodeDeleted, Some(_)) => return vec![replace()],
            (SlotUnreadable, Some(slot)) => return vec![Remedy::CheckAndFree(slot)],
            (RecordUnreadable, _) => vec![Remedy::CheckAndRetry(node)],
            (RecordUnwritable, _) => vec![Remedy::MakeRoom],
            (OperationFailed, _) => vec![Remedy::MendUnit(node)],
            (NotAllowed, _) => vec![Remedy::Allow],
            (RollbackQueued, _) => vec![Remedy::UndoRollback],
            (AgentTooOld, _) => vec![Remedy::RemoveField],
            (DrainTimeout | StagingFailed | RebootRefused | HookFailed | GuardFailed, _) => {
                vec![Remedy::RemoveCause(node)]
            }
            // The report of a node that is down may be about an image that the pool has left.
            (ImageUnfit, _) if problems.iter().all(|problem| problem.is_down) => {
                return vec![repair];
            }
            (ImageUnfit, _) if self.moved_tag(pool).is_some() => {
                vec![replace(), Remedy::ReplaceOrUpgrade, Remedy::SkipInspection]
            }
            (ImageUnfit, _) => vec![Remedy::ReplaceOrUpgrade, replace(), Remedy::SkipInspection],
            (RolledBackByHand, _) => vec![replace(), Remedy::RetryNode(node)],
            (DatastoreUpgraded, _) if !has_any_failed => vec![Remedy::NoOlderImage],
            (EtcWouldBeLost, _) => return vec![replace(), repair],
            (CannotLock, _) => return vec![Remedy::RebootByHand, repair],
            (FailedInProbation, _) => {
                return self
                    .replace_or_retry(pool)
                    .into_iter()
                    .chain([repair])
                    .collect();
            }
            (NoVerdict, _) => {
                return [repair]
                    .into_iter()
                    .chain(self.replace_or_retry(pool))
                    .collect();
            }
            _ if has_any_failed => {
                return self
                    .replace_or_retry(pool)
                    .into_iter()
                    .chain([repair])
                    .collect();
            }
            (NotReadyAfterUpdate | RebootTimeout | HealthTimeout, _) => {
                return vec![replace(), repair];
            }
            _ => return vec![repair],
        };
        // The remedies that get here work only through the node's agent. A holder may have lost its
        // agent in a soft reboot, and nothing on its Node would show that.
        if problems
            .iter()
            .any(|problem| problem.is_down || problem.slot.is_some())
        {
            remedies.push(Remedy::IfSilent(repair.into()));
        }
        remedies
    }
}
