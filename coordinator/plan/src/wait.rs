//! What a pool can wait for, and what a person can do about it. `words` has the sentences.

use jiff::Timestamp;
use rollout_api::status::{GATE_CLOSED, HALTED, INVALID_SPEC, PAUSED, RESOLVING_TAG, SLOTS_DEGRADED};
use rollout_api::status::{TAG_ERROR, WINDOW_CLOSED};
use rollout_api::{Reason, Slot};

use crate::health::Problem;

type Names<'a> = Vec<&'a str>;

#[derive(Clone)]
pub enum Wait<'a> {
    // The pool
    Invalid(String),
    Resolving(&'a str),
    TagError(&'a str, &'a str),
    Halt(Names<'a>),
    Paused,
    NoSlots,
    NoMembers,
    NoImage,
    SlotsDegraded(Vec<&'a Problem<'a>>),
    Overlap(&'a str, Names<'a>),
    Expedite(&'a str),
    // Its rules
    Window(String),
    Dependency(&'a str),
    SameImage(&'a str),
    NotReadyNodes(Names<'a>),
    /// With the index of the step.
    Step(usize, Step<'a>),
    GateAnswer,
    Gate(&'a str),
    ControlPlane(ControlPlane<'a>),
    Zone(&'a str, &'a str),
    // Slots that are not its members' own
    EarlierPool(Names<'a>),
    DeletedPool(Names<'a>),
    Arriving(Names<'a>),
    // Its members
    OnlyDegraded,
    /// Problems of one reason.
    Faults(Vec<&'a Problem<'a>>),
    Silent(Names<'a>),
    Down(Names<'a>),
    Unheard(&'a str),
    /// With what its agent waits for, once that has taken up the revision.
    Node(&'a str, Option<&'a str>),
}

#[derive(Clone)]
pub enum Step<'a> {
    Working(Names<'a>),
    Unwell(Names<'a>),
    /// Nodes, and the Leases that record their turns.
    Gone(Names<'a>, Names<'a>),
    Pause(Timestamp),
}

#[derive(Clone)]
pub enum ControlPlane<'a> {
    /// The one that is in the way, and all.
    Down(&'a str, Names<'a>),
    /// The holder and its pool. No other status speaks of one whose pool is gone.
    Held {
        holder: &'a str,
        pool: &'a str,
        is_orphan: bool,
    },
    Next(Names<'a>),
    OfferedIn(&'a str),
}

/// A name in it is that of the node to give up, if nothing else helps.
pub enum Remedy<'a> {
    Repair(&'a str),
    RepairIt(&'a str),
    RepairIfSilent(&'a str),
    /// The first needs an agent that still listens.
    OrRepair(Box<Remedy<'a>>, &'a str),
    Replace(&'a str),
    ReplaceOrRetry(Option<&'a str>),
    ReplaceOrFree(&'a Slot),
    CheckAndFree(&'a Slot),
    CheckAndRetry,
    MakeRoom,
    MendUnit,
    Allow,
    UndoRollback,
    RemoveField,
    RemoveCause,
    RebootByHand(&'a str),
    DeleteTurns(Names<'a>),
}

impl<'a> Wait<'a> {
    /// The reason of a condition in which this comes first.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => INVALID_SPEC,
            Self::Resolving(_) => RESOLVING_TAG,
            Self::TagError(..) => TAG_ERROR,
            Self::Halt(_) => HALTED,
            Self::Paused => PAUSED,
            Self::NoSlots => "NoSlots",
            Self::SlotsDegraded(_) => SLOTS_DEGRADED,
            Self::Overlap(..) => "NodeConflict",
            Self::Window(_) => WINDOW_CLOSED,
            Self::Dependency(_) | Self::SameImage(_) => "WaitingForDependency",
            Self::NotReadyNodes(_) => "NotReadyNodes",
            Self::Step(..) => "WaitingForStep",
            Self::GateAnswer | Self::Gate(_) => GATE_CLOSED,
            Self::ControlPlane(_) => "WaitingForControlPlane",
            Self::OnlyDegraded | Self::Faults(_) => "NodeDegraded",
            Self::Silent(_) => "AgentNotReporting",
            _ => "RolloutInProgress",
        }
    }

    pub fn remedy(&self) -> Option<Remedy<'a>> {
        Some(match self {
            Self::Halt(_) => Remedy::ReplaceOrRetry(None),
            Self::SlotsDegraded(holders) => Remedy::of(holders.get(..1)?)?,
            Self::Faults(alike) => Remedy::of(alike)?,
            Self::NotReadyNodes(nodes) | Self::Silent(nodes) | Self::Down(nodes) => Remedy::Repair(nodes.first()?),
            Self::EarlierPool(nodes) | Self::DeletedPool(nodes) => Remedy::Repair(nodes.first()?),
            Self::Step(_, Step::Unwell(nodes)) => Remedy::RepairIt(nodes.first()?),
            Self::Step(_, Step::Gone(_, leases)) => Remedy::DeleteTurns(leases.clone()),
            Self::ControlPlane(ControlPlane::Down(node, _)) => Remedy::RepairIt(node),
            Self::ControlPlane(ControlPlane::Held { holder, is_orphan: true, .. }) => Remedy::RepairIt(holder),
            Self::Unheard(node) => Remedy::RepairIfSilent(node),
            _ => return None,
        })
    }
}

impl<'a> Remedy<'a> {
    /// What answers problems of one reason. It names the first.
    fn of(alike: &[&'a Problem<'a>]) -> Option<Self> {
        use Reason::*;
        let Problem { node, reason, slot, .. } = alike.first()?;
        let remedy = match (reason, slot) {
            (NodeDeleted, Some(slot)) => return Some(Self::ReplaceOrFree(slot)),
            (SlotUnreadable, Some(slot)) => return Some(Self::CheckAndFree(slot)),
            (RecordUnreadable, _) => Self::CheckAndRetry,
            (RecordUnwritable, _) => Self::MakeRoom,
            (OperationFailed, _) => Self::MendUnit,
            (NotAllowed, _) => Self::Allow,
            (RollbackQueued, _) => Self::UndoRollback,
            (AgentTooOld, _) => Self::RemoveField,
            (DrainTimeout | StagingFailed | RebootRefused | HookFailed, _) => Self::RemoveCause,
            (CannotLock, _) => return Some(Self::RebootByHand(node)),
            _ if alike.iter().any(|it| it.has_failed) => return Some(Self::ReplaceOrRetry(Some(node))),
            (NotReadyAfterUpdate | RebootTimeout | HealthTimeout, _) => return Some(Self::Replace(node)),
            _ => return Some(Self::Repair(node)),
        };
        // A holder may have gone through a soft reboot and lost its agent, and nothing on its Node would show that.
        let may_be_deaf = alike.iter().any(|it| it.is_down || it.slot.is_some());
        Some(if may_be_deaf { Self::OrRepair(Box::new(remedy), node) } else { remedy })
    }
}
