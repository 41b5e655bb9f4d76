//! What a person can do about a wait. A remedy is offered only if it would work on this pool now, and, apart from a
//! retry, would hand no failed digest to another node. `words` has the sentences.

use rollout_api::{Digest, Pool, Reason, Slot};

use crate::Assessment;
use crate::health::{NodeState, Problem};
use crate::ledger::Stage;
use crate::wait::{Away, ControlPlane, Step, Wait};

pub enum Remedy<'a> {
    Replace(Image<'a>),
    RetryImage,
    RetryUndone,
    RetryNode(&'a str),
    UpgradeAgent(&'a str),
    /// With the value of the annotation.
    Approve(String),
    Repair,
    /// Or give up the node of this name.
    RepairOrGiveUp(&'a str),
    /// For a control-plane node, which etcd counts whether it is excluded or not.
    RepairOrRemove(String),
    Uncordon(&'a str),
    /// For agents that cannot follow an undo.
    SetRef(&'a Digest),
    NoOlderImage,
    Free(&'a Slot),
    CheckAndFree(&'a Slot),
    CheckAndRetry,
    MakeRoom,
    MendUnit,
    Allow,
    UndoRollback,
    RemoveField,
    RemoveCause,
    SkipInspection,
    RebootByHand,
    /// A retry forgets the turns of nodes that have left the pool.
    GiveTurnsAgain,
    /// For a node whose agent may not hear the other remedies.
    IfSilent(Box<Remedy<'a>>),
}

/// The image to set in place of one that has failed.
pub enum Image<'a> {
    Unknown,
    LastGood(&'a Digest),
    /// Where the pinned tag points now.
    Moved(&'a str),
}

impl<'a> Assessment<'a> {
    /// Any one of them will do.
    pub fn remedies(&'a self, pool: &'a Pool, wait: &Wait<'a>) -> Vec<Remedy<'a>> {
        let mut remedies = self.own_remedies(pool, wait);
        // A node that may not be given up and cannot be repaired would leave no way out.
        let repair = remedies.iter().position(|it| match it {
            Remedy::IfSilent(it) => matches!(**it, Remedy::Repair),
            it => matches!(it, Remedy::Repair),
        });
        if let Some(at) = repair.filter(|_| !remedies.iter().any(|it| matches!(it, Remedy::Replace(_)))) {
            let is_conditional = matches!(remedies[at], Remedy::IfSilent(_));
            let alike = |remedy: Remedy<'a>| if is_conditional { Remedy::IfSilent(remedy.into()) } else { remedy };
            remedies.splice(at..at, self.other_image(pool).take(1).map(alike));
        }
        remedies
    }

    fn own_remedies(&'a self, pool: &'a Pool, wait: &Wait<'a>) -> Vec<Remedy<'a>> {
        let repair = |nodes: &[&'a str]| Vec::from_iter(nodes.first().map(|node| self.repair(pool, node)));
        let if_silent =
            |nodes: &[&'a str]| Vec::from_iter(repair(nodes).into_iter().map(|remedy| Remedy::IfSilent(remedy.into())));
        match wait {
            Wait::Halt(_) => self.other_image(pool).collect(),
            Wait::Undone(_) => {
                let retry = pool.status.available_digest.is_none().then_some(Remedy::RetryUndone);
                self.other_image(pool).chain(retry).collect()
            }
            Wait::Step(_, Step::Approval(value)) => vec![Remedy::Approve(value.clone())],
            Wait::SharedLimit { orphans, .. } if !orphans.is_empty() => repair(orphans),
            Wait::NotReadyNodes(away) | Wait::SharedLimit { away, .. } => {
                away.iter().take(1).map(|away| self.bring_back(pool, away)).collect()
            }
            Wait::TooOld(nodes) if pool.undone().is_none() => {
                Vec::from_iter(nodes.first().map(|node| Remedy::UpgradeAgent(node)))
            }
            Wait::TooOld(_) => pool.digest().map(Remedy::SetRef).into_iter().collect(),
            Wait::SlotsDegraded(holders) => self.answers(pool, &holders[..holders.len().min(1)]),
            Wait::Faults(alike) => self.answers(pool, alike),
            Wait::Step(_, Step::Failed(nodes)) => {
                self.answers(pool, self.findings.problems.iter().find(|it| nodes.contains(&it.node)).as_slice())
            }
            Wait::Silent(nodes) | Wait::Down(nodes) | Wait::NoShow(nodes) => repair(nodes),
            Wait::EarlierPool(nodes) | Wait::DeletedPool(nodes) | Wait::Step(_, Step::Unwell(nodes)) => repair(nodes),
            Wait::Step(_, Step::Gone(_)) => vec![Remedy::GiveTurnsAgain],
            Wait::ControlPlane(ControlPlane::NoMajority(unwell)) => {
                unwell.iter().take(1).map(|member| self.repair_member(pool, &member.node)).collect()
            }
            Wait::ControlPlane(ControlPlane::Held { holder, is_orphan: true, .. }) => repair(&[holder]),
            // Excluded, it would not roll back.
            Wait::Slotless(nodes) | Wait::Finishing(nodes) => if_silent(nodes),
            Wait::ControlPlane(ControlPlane::Finishing(node)) => if_silent(&[node]),
            Wait::Unheard(node) if !self.findings.is_fresh => vec![Remedy::IfSilent(self.repair(pool, node).into())],
            _ => Vec::new(),
        }
    }

    /// What answers problems of one reason. It names the first.
    fn answers(&'a self, pool: &'a Pool, alike: &[&'a Problem<'a>]) -> Vec<Remedy<'a>> {
        use Reason::*;
        let Some(Problem { node, reason, slot, .. }) = alike.first() else { return Vec::new() };
        let (repair, replace) = (self.repair(pool, node), || self.other_image(pool).take(1));
        // A holder may have gone through a soft reboot and lost its agent, and nothing on its Node would show that.
        let may_be_deaf = alike.iter().any(|it| it.is_down || it.slot.is_some());
        let remedy = match (reason, slot) {
            (NodeDeleted, Some(slot)) => {
                return replace().chain(self.may_give_up(pool, node).then_some(Remedy::Free(slot))).collect();
            }
            (SlotUnreadable, Some(slot)) => return vec![Remedy::CheckAndFree(slot)],
            (RecordUnreadable, _) => Remedy::CheckAndRetry,
            (RecordUnwritable, _) => Remedy::MakeRoom,
            (OperationFailed, _) => Remedy::MendUnit,
            (NotAllowed, _) => Remedy::Allow,
            (RollbackQueued, _) => Remedy::UndoRollback,
            (AgentTooOld, _) => Remedy::RemoveField,
            (DrainTimeout | StagingFailed | RebootRefused | HookFailed | GuardFailed, _) => Remedy::RemoveCause,
            // The report of a node that is down may be about an image that the pool has left.
            (ImageUnfit, _) if alike.iter().all(|it| it.is_down) => return vec![repair],
            (ImageUnfit, _) => {
                let if_deaf = may_be_deaf.then(|| Remedy::IfSilent(repair.into()));
                return replace().chain([Remedy::SkipInspection]).chain(if_deaf).collect();
            }
            (RolledBackByHand, _) => {
                let if_deaf = may_be_deaf.then(|| Remedy::IfSilent(repair.into()));
                return replace().chain([Remedy::RetryNode(node)]).chain(if_deaf).collect();
            }
            (DatastoreUpgraded, _) if !alike.iter().any(|it| it.has_failed) => Remedy::NoOlderImage,
            (EtcWouldBeLost, _) => return replace().chain([repair]).collect(),
            (CannotLock, _) => return vec![Remedy::RebootByHand, repair],
            (FailedInProbation, _) => return self.other_image(pool).chain([repair]).collect(),
            (NoVerdict, _) => return [repair].into_iter().chain(self.other_image(pool)).collect(),
            _ if alike.iter().any(|it| it.has_failed) => return self.other_image(pool).chain([repair]).collect(),
            (NotReadyAfterUpdate | RebootTimeout | HealthTimeout, _) => return replace().chain([repair]).collect(),
            _ => return vec![repair],
        };
        [remedy].into_iter().chain(may_be_deaf.then(|| Remedy::IfSilent(repair.into()))).collect()
    }

    /// A retry would boot the pinned digest again, and not the fix that its tag has moved to.
    fn other_image(&'a self, pool: &'a Pool) -> impl Iterator<Item = Remedy<'a>> {
        let is_untried = |digest: &&str| self.ledger.failed_image(digest.parse().ok().as_ref()).is_none();
        let moved = pool.status.available_digest.as_deref().filter(is_untried);
        let image = moved.map(Image::Moved).or(self.ledger.last_good(pool).map(Image::LastGood));
        [Remedy::Replace(image.unwrap_or(Image::Unknown))]
            .into_iter()
            .chain((moved.is_none() && pool.undone().is_none()).then_some(Remedy::RetryImage))
    }

    fn repair(&self, pool: &Pool, node: &'a str) -> Remedy<'a> {
        if self.offer.control_plane.health.is_unwell(node) {
            return self.repair_member(pool, node);
        }
        // Its slot is the control plane's one turn, which must not go on to the next server.
        let has_turn = self.roster.held.iter().any(|held| held.holder == node && held.slot.is_control_plane());
        let has_failed = self.findings.problems.iter().any(|problem| problem.node == node && problem.has_failed);
        match self.may_give_up(pool, node) && !(has_turn && has_failed) {
            true => Remedy::RepairOrGiveUp(node),
            false => Remedy::Repair,
        }
    }

    fn repair_member(&self, pool: &Pool, node: &str) -> Remedy<'a> {
        if self.may_give_up(pool, node) { Remedy::RepairOrRemove(node.into()) } else { Remedy::Repair }
    }

    fn bring_back(&self, pool: &Pool, Away { node, has_failed }: &Away<'a>) -> Remedy<'a> {
        let is_member = self.roster.position(&node.name).is_some();
        match node.ready {
            true => Remedy::Uncordon(&node.name),
            // Its own pool knows whether it may be given up.
            false if *has_failed && !is_member => Remedy::Repair,
            false => self.repair(pool, &node.name),
        }
    }

    /// Giving up a node that failed passes its turn on. That is advised only where the machine may be what is broken:
    /// it never came back, it is the only one, and the image runs well on another.
    fn may_give_up(&self, pool: &Pool, node: &str) -> bool {
        let failures = self.ledger.failures_on(pool.digest());
        match failures {
            _ if failures.iter().all(|failure| failure.node != node) => true,
            [only] => only.stage != Stage::Back && self.findings.count(NodeState::UpToDate) > 0,
            _ => false,
        }
    }
}
