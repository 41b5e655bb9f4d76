//! The time in which a node that has not reported yet is no news: after it has joined, and after a
//! new revision.

use jiff::Timestamp;
use rollout_api::{NodeView, Reported, Revision, pace};

use crate::Plan;
use crate::roster::Roster;

pub fn is_recent(members: usize, since: Timestamp, now: Timestamp, plan: &mut Plan) -> bool {
    let grace = pace::time_to_report(members);
    let is_recent = now.duration_since(since).unsigned_abs() < grace;
    if is_recent {
        plan.wake_at(since + grace);
    }
    is_recent
}

/// Whether the pool or the Node is too new for a first report.
pub fn is_joining(roster: &Roster, node: &NodeView, now: Timestamp, plan: &mut Plan) -> bool {
    node.report == Reported::Nothing
        && roster.pool.is_some_and(|pool| {
            is_recent(
                roster.members.len(),
                pool.created.max(node.created),
                now,
                plan,
            )
        })
}

/// Whether the revision is too new for every agent to have taken it up.
pub fn is_fresh(roster: &Roster, now: Timestamp, plan: &mut Plan) -> bool {
    let Some((pool, revision)) = roster.pool.zip(roster.revision()) else {
        return false;
    };
    let known = pool
        .status
        .history
        .first()
        .filter(|rollout| rollout.is_of(revision));
    *revision != Revision::default()
        && known
            .is_none_or(|rollout| is_recent(roster.members.len(), rollout.started_at.0, now, plan))
}
