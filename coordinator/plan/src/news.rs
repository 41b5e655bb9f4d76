//! What happens to a pool that a person cares about. Each item becomes an Event, and some go to the
//! webhook.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use rollout_api::status::{
    Action, DEGRADED, HALTED, IN_DOUBT, INVALID_SPEC, PAUSED, SLOTS_DEGRADED, STALLED, STEP_FAILED,
    TAG_ERROR, UNDONE, UP_TO_DATE,
};
use rollout_api::text::plain;
use rollout_api::{Phase, Pool, PoolStatus, Report, Revision};

use crate::versions;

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
    /// The pool has stopped, and needs a person.
    pub is_stop: bool,
}

impl News {
    pub fn normal(reason: &str, message: &str) -> Self {
        Self {
            reason: reason.into(),
            message: plain(message, MESSAGE_LIMIT),
            is_warning: false,
            is_routine: false,
            is_stop: false,
        }
    }

    pub fn warning(reason: &str, message: &str) -> Self {
        Self {
            is_warning: true,
            ..Self::normal(reason, message)
        }
    }
}

/// What has happened between two statuses. `has_started` says that a rollout is known to have begun
/// and not ended; the statuses alone cannot tell the end of a way back to the deployed image from a
/// new member that has caught up.
pub fn between(old: &PoolStatus, new: &PoolStatus, has_started: bool) -> Vec<News> {
    let (Some(up_to_date), Some(degraded)) = (new.condition(UP_TO_DATE), new.condition(DEGRADED))
    else {
        return Vec::new();
    };
    let target = revision(new);
    let name = versions::revision(new, &target);
    let is_new = target != revision(old) && target != Revision::default();
    let is_done = up_to_date.status == "True";

    let mut news = Vec::new();
    if is_new && !is_done {
        news.push(News::normal(
            STARTED,
            &format!("Rolling {name} out to {} nodes", new.node_count),
        ));
    }
    if let Some(digest) = new
        .available_digest
        .as_ref()
        .filter(|_| new.available_digest != old.available_digest)
    {
        let why = match new.next_image {
            Some(_) => "it is not old enough yet",
            None => "the pool stays pinned",
        };
        news.push(News::normal(
            "ImageAvailable",
            &format!("The tag now points to {digest}; {why}"),
        ));
    }
    let last_told = old.actions.first().map_or(0, |action| action.number);
    // A pool that is made anew takes up the actions of its ledger, and those are no news.
    let is_news = |action: &&Action| action.number > last_told && !old.conditions.is_empty();
    for action in new.actions.iter().rev().filter(is_news) {
        news.push(News::normal("Steered", &action.sentence()));
    }
    if let (Some(old), Some(new)) = (&old.steps, &new.steps)
        && old.revision == new.revision
        && old.passed < new.passed
    {
        news.push(News::normal(
            "StepPassed",
            &format!("Step {} is passed", new.passed),
        ));
    }
    if degraded.reason != reason_of(old, DEGRADED) {
        news.extend(change_of_health(old, degraded));
    }
    if up_to_date.reason != reason_of(old, UP_TO_DATE) && !is_done {
        news.extend(change_of_wait(old, up_to_date));
    }
    if let Some(stalled) = stall(new) {
        tell_stop(&mut news, old, new, stalled);
    }
    let is_finished = |status: &PoolStatus| {
        status
            .operation
            .as_ref()
            .is_some_and(|operation| operation.finished)
    };
    let has_ended =
        new.deployed_digest != old.deployed_digest || (is_finished(new) && !is_finished(old));
    if is_done && new.node_count > 0 && (has_started || has_ended) {
        news.push(News::normal(
            COMPLETED,
            &format!("All {} nodes have {name}", new.node_count),
        ));
    }
    news
}

/// For a new reason of the condition `Degraded`.
fn change_of_health(old: &PoolStatus, degraded: &Condition) -> Vec<News> {
    let old_reason = reason_of(old, DEGRADED);
    let mut news = Vec::new();
    if old_reason == HALTED {
        news.push(News::normal("HaltEnded", "The rollout is no longer halted"));
    }
    if degraded.status == "True" {
        news.push(trouble(old, degraded));
    } else if !old_reason.is_empty() {
        news.push(News::normal("Recovered", &degraded.message));
    }
    news
}

/// For a new reason of the condition `UpToDate`, while that is false.
fn change_of_wait(old: &PoolStatus, up_to_date: &Condition) -> Vec<News> {
    let mut news = Vec::new();
    if reason_of(old, UP_TO_DATE) == PAUSED && up_to_date.reason != HALTED {
        news.push(News::normal("Resumed", "The pause has ended"));
    }
    match up_to_date.reason.as_str() {
        "RolloutInProgress" => {}
        // The condition `Degraded` tells of these.
        HALTED | UNDONE | INVALID_SPEC | TAG_ERROR | IN_DOUBT | "NodeDegraded" => {}
        PAUSED => news.push(News::normal(PAUSED, &up_to_date.message)),
        SLOTS_DEGRADED | STEP_FAILED => news.push(trouble(old, up_to_date)),
        wait => news.push(News {
            is_routine: true,
            ..News::normal(wait, &up_to_date.message)
        }),
    }
    news
}

/// A warning, unless it is about the faults that are left when a halt ends. The halt's warning has
/// named those.
fn trouble(old: &PoolStatus, condition: &Condition) -> News {
    let is_known = reason_of(old, DEGRADED) == HALTED
        && ["NodeDegraded", SLOTS_DEGRADED].contains(&condition.reason.as_str());
    News {
        is_warning: !is_known,
        ..News::normal(&condition.reason, &condition.message)
    }
}

/// Empty if the status lacks the condition.
fn reason_of<'s>(status: &'s PoolStatus, kind: &str) -> &'s str {
    status
        .condition(kind)
        .map_or("", |condition| condition.reason.as_str())
}

fn stall(status: &PoolStatus) -> Option<&Condition> {
    status
        .condition(STALLED)
        .filter(|stalled| stalled.status == "True")
}

/// Each stop is told once, in the words of the condition `Stalled`.
fn tell_stop(news: &mut Vec<News>, old: &PoolStatus, new: &PoolStatus, stalled: &Condition) {
    let reason = stalled.reason.as_str();
    let stop = News {
        is_stop: true,
        ..News::warning(reason, &stalled.message)
    };
    if let Some(same) = news.iter_mut().find(|news| news.reason == reason) {
        *same = News {
            is_warning: same.is_warning || same.is_routine,
            ..stop
        };
        return;
    }
    let was_stalled_alike = stall(old).is_some_and(|before| before.reason == reason);
    // An undo was told as it began. Its end is news only if some node could not follow.
    let is_told = reason == UNDONE
        && reason_of(old, DEGRADED) == UNDONE
        && new.updated_count == new.node_count;
    if !was_stalled_alike && !is_told {
        news.push(stop);
    }
}

/// A warning about a selector that is legal, but is most likely a mistake. `nodes` is how many it
/// selects.
pub fn odd_selector(pool: &Pool, nodes: usize) -> Option<News> {
    match pool.selector.as_ref()? {
        selector if selector.selects_all() => Some(News::warning(
            "SelectsEveryNode",
            "spec.nodeSelector is empty, so it selects every Node",
        )),
        _ if nodes == 0 => Some(News::warning(
            "SelectsNoNode",
            "spec.nodeSelector selects no Node",
        )),
        _ => None,
    }
}

/// The warning of [`odd_selector`], once for a new pool and once for each edit that changes how
/// many nodes it selects.
pub fn selection(pool: &Pool, new: &PoolStatus) -> Option<News> {
    let selected = |status: &PoolStatus| {
        status.members() + usize::try_from(status.excluded_count).unwrap_or(0)
    };
    let is_edited = pool.status.observed_generation != new.observed_generation
        && selected(&pool.status) != selected(new);
    let has_conflict = new
        .condition(DEGRADED)
        .is_some_and(|degraded| degraded.reason == "NodeConflict");
    odd_selector(pool, selected(new))
        .filter(|_| (pool.status.conditions.is_empty() || is_edited) && !has_conflict)
}

/// The rollback that `node` has finished between two reports. A node that has no network cannot
/// report the start of one.
pub fn rollback(node: &str, old: &Report, new: &Report) -> Option<News> {
    if !old.phase.is_disruptive() || new.phase != Phase::RolledBack {
        return None;
    }
    let from = new
        .revision
        .as_ref()
        .map(Revision::short)
        .unwrap_or_default();
    let why = new
        .fault
        .as_ref()
        .map(|fault| format!(": {}: {}", fault.reason, fault.message))
        .unwrap_or_default();
    Some(News::warning(
        ROLLED_BACK,
        &format!("{node} has rolled back from {from}{why}"),
    ))
}

fn revision(status: &PoolStatus) -> Revision {
    Revision {
        digest: status
            .target_digest
            .as_ref()
            .and_then(|digest| digest.parse().ok()),
        operation: status
            .operation
            .as_ref()
            .map(|operation| operation.id.clone()),
    }
}
