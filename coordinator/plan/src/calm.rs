//! The moments in which a node that has not spoken yet is no news: after it has joined, and after a new revision.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::{NodeView, Reported, Revision};

use crate::Plan;
use crate::roster::Roster;

const SHORTEST: Duration = Duration::from_secs(30);
/// The agents of a large pool take turns to speak.
const PER_MEMBER: Duration = Duration::from_millis(120);
const LONGEST: Duration = Duration::from_secs(630);

pub fn is_recent(members: usize, since: Timestamp, now: Timestamp, plan: &mut Plan) -> bool {
    let grace = (SHORTEST + PER_MEMBER.mul_f64(members as f64)).min(LONGEST);
    let is_recent = now.duration_since(since).unsigned_abs() < grace;
    if is_recent {
        plan.wake_at(since + grace);
    }
    is_recent
}

/// Whether the pool or the Node is too new for a first report.
pub fn is_joining(roster: &Roster, node: &NodeView, now: Timestamp, plan: &mut Plan) -> bool {
    node.report == Reported::Nothing
        && roster.pool.is_some_and(|pool| is_recent(roster.members.len(), pool.created.max(node.created), now, plan))
}

/// Whether the revision is too new for every agent to have taken it up.
pub fn is_fresh(roster: &Roster, now: Timestamp, plan: &mut Plan) -> bool {
    let Some((pool, revision)) = roster.pool.zip(roster.revision()) else { return false };
    let known = pool.status.history.first().filter(|rollout| rollout.is_of(revision));
    *revision != Revision::default()
        && known.is_none_or(|it| is_recent(roster.members.len(), it.started_at.0, now, plan))
}
