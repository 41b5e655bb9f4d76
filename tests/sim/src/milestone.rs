//! The states that the runs must keep reaching, or a green result would prove little.

use std::collections::BTreeMap;

use rollout_api::status::Stage;

macro_rules! milestones {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Milestone { $($(#[$doc])* $name,)* }

        impl Milestone {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

milestones! {
    Verified,
    /// A node that had failed passed Verify after all.
    Recovered,
    Abort,
    AbortAfterCommit,
    Rollback,
    OfflineRollback,
    SecondTry,
    Retried,
    /// composefs reached its target by a rollback.
    TargetWasRollback,
    UnlockedGap,
    CordonedBefore,
    CordonedAgain,
    Halt,
    Approved,
    LaterGroup,
    SharedByTwo,
    SlotsDegraded,
    NodeConflict,
    Reoffer,
    Reclaim,
    HeldWhileTerminating,
    FalsePremise,
    Conflict,
    UnseenWrite,
    WayOut,
    ControlPlaneTurn,
    AfterDependency,
    StepPassed,
    GatedOffer,
    /// A commit outside every window.
    Expedited,
    TagFollowed,
    /// The tag moved, and the target stayed.
    TagPinned,
    Operation,
    RequestedReboot,
    SoftReboot,
    /// A waiter watched one slot alone.
    AwaitsHint,
    Restore,
    HaltOutlastedPool,
    HaltOutlastedRelease,
    GoodWithANodeDown,
    AdviceFollowed,
    TimerFired,
    PanicEnded,
    FailsOnBoth,
    SecondTryPutOff,
    UncordonedFirst,
    Undone,
    UndoneByAPerson,
    OwnTurn,
    BarePodStays,
    Trial,
Lent,
AilingPodStays,
Judged,
/// Of the runs with an image that breaks the application, and no other fault.
BadImageStopped,
/// Of the runs with a good image, two faults and no person.
    EndedByItself,
    FalseVerdictExcused,
}

/// The reasons that some status has to name.
const REASONS: [&str; 26] = [
    "NoVerdict",
    "FailedInProbation",
    "ImageUnfit",
    "BootFailed",
    "RecordUnwritable",
    "HookFailed",
    "OperationFailed",
    "NotAllowed",
    "AgentTooOld",
    "BootcUnavailable",
    "StagingFailed",
    "CannotLock",
    "DrainTimeout",
    "RebootRefused",
    "TargetNotBooted",
    "HealthCheckFailed",
    "RollbackFailed",
    "RecordUnreadable",
    "HolderSilent",
    "RebootTimeout",
    "HealthTimeout",
    "NodeDeleted",
    "NotReadyAfterUpdate",
    "ReportUnreadable",
    "SlotUnreadable",
    "AgentNotReporting",
];

/// What `UpToDate` has to name as the thing that some pool waits for.
const WAITS: [&str; 11] = [
    "ImageInDoubt",
    "WaitingForWorkloads",
    "ResolvingTag",
    "TagResolutionError",
    "NotReadyNodes",
    "WindowClosed",
    "WaitingForDependency",
    "WaitingForStep",
    "StepFailed",
    "GateClosed",
    "WaitingForControlPlane",
];

/// The stages in which some status has to show a doubt.
const STAGES: [Stage; 12] = {
    use Stage::*;
    [
        Inconclusive,
        Spreading,
        OnTrial,
        AwaitingTrial,
        Failing,
        Retesting,
        Recovering,
        Starting,
        Proven,
        Excused,
        FailsElsewhere,
        Tolerated,
    ]
};

/// Of one run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reached {
    milestones: u64,
    reasons: u64,
    waits: u64,
    stages: u64,
}

impl Reached {
    pub(crate) fn add(&mut self, milestone: Milestone) {
        self.add_if(true, milestone);
    }

    pub(crate) fn add_if(&mut self, is_reached: bool, milestone: Milestone) {
        self.milestones |= u64::from(is_reached) << milestone as u32;
    }

    pub(crate) fn add_reasons(&mut self, message: &str) {
        for (before, _) in message
            .match_indices(" on n")
            .map(|(at, _)| message.split_at(at))
        {
            self.reasons |= REASONS
                .iter()
                .position(|reason| before.ends_with(reason))
                .map_or(0, |at| 1 << at);
        }
    }

    pub(crate) fn add_wait(&mut self, reason: &str) {
        self.waits |= WAITS
            .iter()
            .position(|wait| *wait == reason)
            .map_or(0, |at| 1 << at);
    }

    pub(crate) fn add_stage(&mut self, stage: Stage) {
        self.stages |= 1 << stage as u32;
    }

    pub fn has_stage(&self, stage: Stage) -> bool {
        self.stages & (1 << stage as u32) != 0
    }

    pub fn has(&self, milestone: Milestone) -> bool {
        self.milestones & (1 << milestone as u32) != 0
    }

    /// Adds this run to the number of runs that reached each state.
    pub fn count_into(&self, counts: &mut BTreeMap<String, u64>) {
        let milestones = Milestone::ALL
            .iter()
            .map(|milestone| (format!("{milestone:?}"), self.has(*milestone)));
        let reasons = REASONS
            .iter()
            .enumerate()
            .map(|(at, it)| (it.to_string(), self.reasons & (1 << at) != 0));
        let waits = WAITS
            .iter()
            .enumerate()
            .map(|(at, it)| (it.to_string(), self.waits & (1 << at) != 0));
        let stages =
            STAGES.map(|stage| (format!("a doubt that is {stage:?}"), self.has_stage(stage)));
        for (name, is_reached) in milestones.chain(reasons).chain(waits).chain(stages) {
            *counts.entry(name).or_default() += u64::from(is_reached);
        }
    }
}
