//! The steps of a pool that a person cares about. Each becomes an Event, and some go to the webhook.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use rollout_api::status::{
    DEGRADED, HALTED, INVALID_SPEC, NO_PROGRESS, PAUSED, SLOTS_DEGRADED, STALLED, STEP_FAILED, TAG_ERROR, UNDONE,
    UP_TO_DATE,
};
use rollout_api::{Phase, Pool, PoolStatus, Report, Revision};

use crate::versions;

use rollout_api::text::plain;

pub const STARTED: &str = "RolloutStarted";
pub const COMPLETED: &str = "RolloutCompleted";
pub const ROLLED_BACK: &str = "NodeRolledBack";
/// The most characters in a message.
pub const MESSAGE_LIMIT: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct News {
    pub reason: String,
    pub message: String,
    pub is_warning: bool,
    /// A wait that can come round with every node.
    pub is_routine: bool,
}

impl News {
    fn normal(reason: &str, message: &str) -> Self {
        Self { reason: reason.into(), message: plain(message, MESSAGE_LIMIT), is_warning: false, is_routine: false }
    }

    fn warning(reason: &str, message: &str) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }
}

/// What has happened between two statuses. `has_started` says that a rollout is known to have begun and not ended;
/// the statuses alone cannot tell the end of a way back to the deployed image from a new member that has caught up.
pub fn between(old: &PoolStatus, new: &PoolStatus, has_started: bool) -> Vec<News> {
    let (Some(state), Some(health)) = (new.condition(UP_TO_DATE), new.condition(DEGRADED)) else { return Vec::new() };
    let was = |kind| old.condition(kind).map_or("", |condition| condition.reason.as_str());
    let (target, is_done) = (revision(new), state.status == "True");
    let is_new = target != revision(old) && target != Revision::default();
    let (name, mut news) = (versions::revision(new, &target), Vec::new());
    // The faults that are left when a halt ends were told with it.
    let trouble = |it: &Condition| {
        let is_told = was(DEGRADED) == HALTED && ["NodeDegraded", SLOTS_DEGRADED].contains(&it.reason.as_str());
        News { is_warning: !is_told, ..News::normal(&it.reason, &it.message) }
    };

    if is_new && !is_done {
        news.push(News::normal(STARTED, &format!("Rolling {name} out to {} nodes", new.node_count)));
    }
    if let Some(digest) = new.available_digest.as_ref().filter(|_| new.available_digest != old.available_digest) {
        news.push(News::normal("ImageAvailable", &format!("The tag now points to {digest}; the pool stays pinned")));
    }
    if let (Some(old), Some(new)) = (&old.steps, &new.steps)
        && old.revision == new.revision
        && old.passed < new.passed
    {
        news.push(News::normal("StepPassed", &format!("Step {} is passed", new.passed)));
    }
    if health.reason != was(DEGRADED) {
        let ended = (was(DEGRADED) == HALTED).then(|| News::normal("HaltEnded", "The rollout is no longer halted"));
        news.extend(ended);
        if health.status == "True" {
            news.push(trouble(health));
        } else if !was(DEGRADED).is_empty() {
            news.push(News::normal("Recovered", &health.message));
        }
    }
    if state.reason != was(UP_TO_DATE) && !is_done {
        news.extend(
            (was(UP_TO_DATE) == PAUSED && state.reason != HALTED)
                .then(|| News::normal("Resumed", "The pause has ended")),
        );
        news.extend(match state.reason.as_str() {
            // The other condition tells of the last five.
            "RolloutInProgress" | HALTED | UNDONE | INVALID_SPEC | TAG_ERROR | "NodeDegraded" => None,
            PAUSED => Some(News::normal(PAUSED, &state.message)),
            SLOTS_DEGRADED | STEP_FAILED => Some(trouble(state)),
            wait => Some(News { is_routine: true, ..News::normal(wait, &state.message) }),
        });
    }
    let standstill = |status: &PoolStatus| {
        status.condition(STALLED).filter(|stalled| stalled.status == "True" && stalled.reason == NO_PROGRESS).cloned()
    };
    if let (None, Some(stalled)) = (standstill(old), standstill(new)) {
        news.push(News::warning(NO_PROGRESS, &stalled.message));
    }
    let is_finished = |status: &PoolStatus| status.operation.as_ref().is_some_and(|operation| operation.finished);
    let has_ended = new.deployed_digest != old.deployed_digest || (is_finished(new) && !is_finished(old));
    if is_done && new.node_count > 0 && (has_started || has_ended) {
        news.push(News::normal(COMPLETED, &format!("All {} nodes have {name}", new.node_count)));
    }
    news
}

/// What a selector does that is legal, and as a rule a slip. `nodes` is how many it selects.
pub fn odd_selector(pool: &Pool, nodes: usize) -> Option<News> {
    match pool.selector.as_ref()? {
        selector if selector.selects_all() => {
            Some(News::warning("SelectsEveryNode", "spec.nodeSelector is empty, so it selects every Node"))
        }
        _ => (nodes == 0).then(|| News::warning("SelectsNoNode", "spec.nodeSelector selects no Node")),
    }
}

/// The same, once for a new pool, and once for each edit that changes how many it selects.
pub fn selection(pool: &Pool, new: &PoolStatus) -> Option<News> {
    let selected = |status: &PoolStatus| status.members() + usize::try_from(status.excluded_count).unwrap_or(0);
    let is_edited =
        pool.status.observed_generation != new.observed_generation && selected(&pool.status) != selected(new);
    let has_rival = new.condition(DEGRADED).is_some_and(|it| it.reason == "NodeConflict");
    odd_selector(pool, selected(new)).filter(|_| (pool.status.conditions.is_empty() || is_edited) && !has_rival)
}

/// The rollback that `node` has finished between two reports. One that has no network cannot report its start.
pub fn rollback(node: &str, old: &Report, new: &Report) -> Option<News> {
    (old.phase.is_disruptive() && new.phase == Phase::RolledBack).then(|| {
        let from = new.revision.as_ref().map(Revision::short).unwrap_or_default();
        let why = new.fault.as_ref().map(|it| format!(": {}: {}", it.reason, it.message)).unwrap_or_default();
        News::warning(ROLLED_BACK, &format!("{node} has rolled back from {from}{why}"))
    })
}

fn revision(status: &PoolStatus) -> Revision {
    Revision {
        digest: status.target_digest.as_ref().and_then(|digest| digest.parse().ok()),
        operation: status.operation.as_ref().map(|operation| operation.id.clone()),
    }
}
