//! What is worse now than before the rollout. This has no memory; `doubt` has.

pub mod nodes;
pub mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rollout_api::pod::PodState;
use rollout_api::status::Subject;

/// One start of one pod: the pod's id, and how often it had restarted.
pub type Start = (i64, u32);

/// Something that is worse on updated nodes.
pub struct Sighting {
    pub state: PodState,
    pub nodes: BTreeSet<String>,
    pub what: String,
    /// For how long it may last before it is put to a trial.
    pub patience: Duration,
    /// For how long its pods worked before they failed.
    pub took: Duration,
    /// The starts that have gone wrong.
    pub starts: Vec<Start>,
    /// How many pods of the workload are well on updated nodes.
    pub well_on_updated: usize,
    /// Its pods are on no node.
    pub is_unscheduled: bool,
    /// Its pods have crashed, and none has since a pod became well on the node on trial. The cause may
    /// have ended for them too, and the kubelet has yet to start them again.
    pub awaits_restart: bool,
    /// It has been found on the image before too, after a failed Verify.
    pub is_excused: bool,
}

/// How the same thing is on the nodes that are not updated.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum OnOldNodes {
    /// None has it to show.
    #[default]
    Unknown,
    Works,
    /// It fails there, but less than half as often.
    FailsRarely,
    FailsAlike,
}

#[derive(Default)]
pub struct Look {
    pub sighting: Option<Sighting>,
    pub on_old_nodes: OnOldNodes,
    /// The workload is whole, and works on the target. Or it is gone.
    pub is_settled: bool,
}

/// For each subject that is worse, or that has a doubt on record and still exists.
pub type Looks = BTreeMap<Subject, Look>;

/// So many of so many.
#[derive(Clone, Copy)]
struct Share(usize, usize);

impl OnOldNodes {
    /// `old` counts only what did not fail before the rollout.
    fn of(Share(failing, all): Share, updated: Share) -> Self {
        // With nothing to compare on the updated nodes, it is as if all of that failed.
        let Share(ailing, of) = if updated.0 == 0 { Share(1, 1) } else { updated };
        match failing {
            0 if all == 0 => Self::Unknown,
            0 => Self::Works,
            _ if 2 * failing * of >= ailing * all => Self::FailsAlike,
            _ => Self::FailsRarely,
        }
    }
}
