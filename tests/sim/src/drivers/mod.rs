//! Stand-ins for the adapters: they run the shipped decisions, one step at a time.

pub mod agent;
pub mod coordinator;
mod landing;
mod perform;
mod pod_cache;
mod sending;

use rollout_api::pace;
use rollout_plan::{Cluster, Plan, Write};

use crate::{Time, mins};

/// Where a run lowers the size of a crowd, the coordinator paces its writes as for so many members.
const PACED_MEMBERS: usize = 400;

/// What becomes of a call to the API server. The caller sees the same error in each case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    RequestLost,
    ReplyLost,
    LandsAfter(Time),
}

/// Counts actions, to find a loop that never sleeps, or that its own writes keep waking.
#[derive(Clone, Default)]
pub struct Pace {
    since: Time,
    actions: u32,
}

impl Pace {
    const MOST_IN_A_MINUTE: u32 = 400;

    /// Counts one more.
    pub fn is_spinning(&mut self, now: Time) -> bool {
        if now > self.since + mins(1) {
            *self = Self {
                since: now,
                actions: 0,
            };
        }
        self.actions += 1;
        self.actions > Self::MOST_IN_A_MINUTE
    }
}

/// The search tells states apart by their `Debug` text, and this count is no part of a state.
impl std::fmt::Debug for Pace {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Ok(())
    }
}

fn pace_as_in_a_large_pool(plan: &mut Plan, cluster: &Cluster) {
    let gap = pace::gap_between_calls(PACED_MEMBERS);
    plan.gaps.extend(
        cluster
            .pools
            .iter()
            .filter_map(|pool| Some((pool.name.clone(), gap?))),
    );
    for write in &mut plan.writes {
        if let Write::Status {
            spacing: Some(spacing),
            ..
        } = write
        {
            *spacing = pace::gap_between_statuses(PACED_MEMBERS);
        }
    }
}
