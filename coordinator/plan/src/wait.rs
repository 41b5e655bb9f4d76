//! What a pool can wait for. `words` has the sentences.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::NodeView;
use rollout_api::status::{
    AGENT_TOO_OLD, Doubt, GATE_CLOSED, HALTED, IN_DOUBT, IN_PROBATION, INVALID_SPEC, NO_PROGRESS,
    PAUSED, RESOLVING_TAG, SLOTS_DEGRADED,
};
use rollout_api::status::{
    STEP_FAILED, TAG_ERROR, UNDONE, Undone, UnwellMember, WAITING_FOR_WORKLOADS, WINDOW_CLOSED,
};

use rollout_api::status::NextImage;
use rollout_api::window::Opening;

use crate::health::Problem;
use crate::verdict::trials::Obstacle;

type Names<'a> = Vec<&'a str>;

#[derive(Clone)]
pub enum Wait<'a> {
    // The pool
    Invalid(String),
    Resolving(&'a str),
    TagError(&'a str, &'a str),
    /// A digest of the tag that is not old enough yet.
    Age(&'a NextImage),
    Halt(Names<'a>),
    Undone(&'a Undone),
    NoUndo(NoUndo),
    Ledger(&'a str),
    /// Why workloads cannot be judged.
    Unjudged(String),
    Paused,
    NoSlots,
    NoMembers,
    NoImage,
    SlotsDegraded(Vec<&'a Problem<'a>>),
    Overlap(&'a str, Names<'a>),
    /// Why an annotation is ignored.
    Annotation(&'a str),
    Standstill(Limit),
    /// The nodes that a standstill is about.
    Unmoved(Names<'a>),
    // Its rules
    Window(Opening),
    Dependency(&'a str),
    SameImage(&'a str),
    /// With the end of that pool's soak.
    Soak(&'a str, Timestamp),
    NotReadyNodes(Vec<Away<'a>>),
    /// Members that are out of service in a cycle whose slot is gone.
    Slotless(Names<'a>),
    /// With the index of the step.
    Step(usize, Step<'a>),
    /// Members that are unwell on the old image as on the new.
    NoVerdict(Names<'a>),
    /// The failed nodes that an undo takes back before the others.
    FailedFirst(Names<'a>),
    /// The nodes that still run an image which the pool has left in doubt.
    DoubtedImageFirst(Names<'a>),
    GateAnswer,
    Gate(&'a str),
    ControlPlane(ControlPlane<'a>),
    Zone(&'a str, &'a str),
    /// The index of a group of `order`, and its nodes that are not updated.
    Group(usize, Names<'a>),
    /// `out` are the nodes that hold a slot under the limit. `orphans` are those of them whose pool
    /// is gone, and which no other status names.
    SharedLimit {
        name: &'a str,
        most: usize,
        out: Names<'a>,
        orphans: Names<'a>,
        away: Vec<Away<'a>>,
    },
    /// Why Nodes cannot be tainted.
    Unsteered(&'a str),
    // The verdict
    /// The cluster's pods have yet to be listed.
    Pods,
    /// Workloads whose first pods on the target are starting.
    Starting(Vec<String>),
    /// Stands among the rules' waits for the doubts, which the conditions tell one by one.
    Doubts,
    Doubt(Box<Doubt>),
    /// One that has not passed by itself.
    LastingDoubt(Box<Doubt>),
    /// With the weightiest open doubt.
    Unresolved(Option<Box<Doubt>>, Unresolved<'a>),
    /// With the end of the last one, if that is known.
    Probation(Option<Timestamp>),
    /// These have failed on the image, and the pool has no member left to judge it by.
    Deserted(Vec<String>),
    // Slots that are not its members' own
    EarlierPool(Names<'a>),
    DeletedPool(Names<'a>),
    Arriving(Names<'a>),
    // Its members
    /// Those that keep the taint of a new node, and why it cannot be lifted, if it cannot.
    NewNodes(Names<'a>, Option<&'a str>),
    OnlyDegraded,
    /// Problems of one reason.
    Faults(Vec<&'a Problem<'a>>),
    Silent(Names<'a>),
    Down(Names<'a>),
    OnHold(Vec<&'a NodeView>),
    BeingRemoved(Vec<&'a NodeView>),
    Excluded(&'a [&'a NodeView]),
    /// A holder, and what the API server answers its writes of its Node.
    Refused(&'a str, &'a str),
    /// Members whose agents are below the pool's level.
    TooOld(Names<'a>),
    /// Members that have not come for a slot that named them.
    NoShow(Names<'a>),
    /// Members that hold no slot, and whose Nodes still show a cycle.
    Finishing(Names<'a>),
    /// A holder whose slot was offered again, and whose agent has yet to notice.
    Unheard(&'a str),
    /// A member, and what its agent waits for once that has taken up the revision.
    Node(&'a str, Option<&'a str>),
}

/// A member that is NotReady, or that someone else has cordoned.
#[derive(Clone, Copy)]
pub struct Away<'a> {
    pub node: &'a NodeView,
    /// It has failed on its pool's target.
    pub has_failed: bool,
}

/// Why only a person can end a pool's doubts.
#[derive(Clone)]
pub enum Unresolved<'a> {
    /// With the node that was to have it.
    NoTrial(String, Obstacle<'a>),
    /// A trial has left the question open.
    NoAnswer,
    AtLimit,
}

/// What a standstill has outlasted.
#[derive(Clone, Copy)]
pub enum Limit {
    Time(Duration),
    DrainTimeouts,
}

/// Why a pool with `onHalt: Undo` does not go back.
#[derive(Clone, Copy)]
pub enum NoUndo {
    Once,
    Hold,
    Operation,
    NotTheImage,
    NoControl,
    Judged,
    NothingGood,
}

#[derive(Clone)]
pub enum Step<'a> {
    Working(Names<'a>),
    Unwell(Names<'a>),
    Failed(Names<'a>),
    /// Nodes that have had a turn, and are members no longer.
    Gone(Vec<String>),
    Pause(Timestamp),
    /// With the value of the annotation that gives it.
    Approval(String),
}

#[derive(Clone)]
pub enum ControlPlane<'a> {
    /// The members that are not healthy. The first is the one to mend.
    NoMajority(Vec<UnwellMember>),
    /// Its pods have yet to be looked at. With the reason, if they cannot be.
    Unexamined(Option<String>),
    /// Another node has the control plane's slot. It is an orphan if its pool is gone, and then no
    /// other status names it.
    Held {
        holder: &'a str,
        pool: &'a str,
        is_orphan: bool,
    },
    /// A server that holds no slot, and whose Node still shows a cycle.
    Finishing(&'a str),
    Next(Names<'a>),
    OfferedIn(&'a str),
}

impl<'a> Wait<'a> {
    /// The reason of a condition in which this comes first.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => INVALID_SPEC,
            Self::Resolving(_) => RESOLVING_TAG,
            Self::TagError(..) => TAG_ERROR,
            Self::Halt(_) => HALTED,
            Self::Undone(_) => UNDONE,
            Self::Starting(_) | Self::Doubts | Self::Doubt(_) => WAITING_FOR_WORKLOADS,
            Self::LastingDoubt(_) | Self::Deserted(_) | Self::Unresolved(..) => IN_DOUBT,
            Self::Probation(_) => IN_PROBATION,
            Self::TooOld(_) => AGENT_TOO_OLD,
            Self::Paused => PAUSED,
            Self::Standstill(_) => NO_PROGRESS,
            Self::NoSlots => "NoSlots",
            Self::SlotsDegraded(_) => SLOTS_DEGRADED,
            Self::Overlap(..) => "NodeConflict",
            Self::Window(_) => WINDOW_CLOSED,
            Self::Age(_) => "WaitingForMinAge",
            Self::Dependency(_) | Self::SameImage(_) | Self::Soak(..) => "WaitingForDependency",
            Self::NotReadyNodes(_) => "NotReadyNodes",
            Self::Ledger(_) => "LedgerUnwritable",
            Self::Step(_, Step::Failed(_)) => STEP_FAILED,
            Self::Step(_, Step::Approval(_)) => "WaitingForApproval",
            Self::Group(..) => "WaitingForOrder",
            Self::SharedLimit { .. } => "WaitingForSharedLimit",
            Self::Step(..) => "WaitingForStep",
            Self::GateAnswer | Self::Gate(_) => GATE_CLOSED,
            Self::ControlPlane(_) => "WaitingForControlPlane",
            Self::OnlyDegraded | Self::NoVerdict(_) | Self::Faults(_) => "NodeDegraded",
            Self::Silent(_) => "AgentNotReporting",
            _ => "RolloutInProgress",
        }
    }
}
