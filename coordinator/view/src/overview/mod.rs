//! One picture of a pool for people. The plugin, the cluster view, its JSON and the metrics all
//! show this.
//!
//! Nodes, slots and problems are read from the cluster as it is. The pool's state, its verdict and
//! the answers of registries and gates come from its stored status, as only the leading coordinator
//! has those.

mod advice;
mod diff;
mod estimate;
mod nodes;
mod problems;
mod state;
mod stop;
mod verdict;

pub use diff::{CannotTell, Diff, Group, Names};
use jiff::Timestamp;
pub use nodes::{Failure, LeftOut, Node, Slot, SlotState, fault};
pub use problems::Problem;
use rollout_api::Pool;
use rollout_api::status::{Rollout, UP_TO_DATE};
use rollout_api::text::plain;
pub use rollout_plan::health::NodeState;
use rollout_plan::lookups::Answers;
use rollout_plan::words::Words;
use rollout_plan::{Assessment, Cluster, Plan, assess, versions};
use serde::Serialize;
pub use state::{Outcome, Suspension};
pub use stop::Stop;
use strum::VariantArray;
pub use verdict::{Doubt, Verdict};

/// The most characters in a name that comes from a node.
const LONGEST_NAME: usize = 253;

/// Every text in it is one line, of bounded length and free of control characters.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub name: String,
    /// The reason of the condition `UpToDate`, or `WaitingForCoordinator` while that is out of
    /// date. From the last node's update until the image is judged, it is the reason of `Ready`.
    pub state: String,
    pub outcome: Outcome,
    /// Set while the pool needs a person, or goes back. `why` and `next` then begin with it.
    pub stop: Option<Stop>,
    pub suspension: Option<Suspension>,
    /// What the pool waits for.
    pub why: Vec<String>,
    /// What a person can do about that.
    pub next: Vec<String>,
    /// Every member has the revision, which may still be in its last probation.
    pub up_to_date: bool,
    pub halted: bool,
    pub paused: bool,
    pub expedited_until: Option<Timestamp>,
    /// As the spec has it, also after an undo.
    pub image: Option<String>,
    /// The version of the target.
    pub image_version: Option<String>,
    /// The version of `image`, while an undo keeps the pool off it.
    pub undone_version: Option<String>,
    pub operation: Option<String>,
    pub started_at: Option<Timestamp>,
    /// Before this, no further reboot starts.
    pub waits_until: Option<Timestamp>,
    pub estimated_end: Option<Timestamp>,
    pub target_digest: Option<String>,
    pub deployed_digest: Option<String>,
    pub previous_digest: Option<String>,
    pub available_digest: Option<String>,
    pub last_good_digest: Option<String>,
    pub updated: usize,
    /// Only the states that some member is in.
    pub counts: Vec<Count>,
    /// When the rollout began or ended, or a member last became up to date.
    pub last_progress: Option<Timestamp>,
    pub max_unavailable: usize,
    pub verdict: Option<Verdict>,
    /// `None` without a target.
    pub diff: Option<Diff>,
    pub problems: Vec<Problem>,
    pub slots: Vec<Slot>,
    /// The members, by name, with the numbers in names in their order.
    pub nodes: Vec<Node>,
    pub excluded: Vec<String>,
    /// The excluded nodes, and the members that are on hold or being removed.
    pub left_out: Vec<LeftOut>,
    pub history: Vec<Rollout>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Count {
    pub state: NodeState,
    pub nodes: usize,
}

/// An overview of each pool, sorted by name.
pub fn of(cluster: &Cluster, now: Timestamp) -> Vec<Overview> {
    let stored: Vec<_> = cluster
        .pools
        .iter()
        .map(|pool| (pool.uid.as_str(), Answers::stored_in(pool, now)))
        .collect();
    let cluster = Cluster {
        answers: stored
            .iter()
            .map(|(uid, answers)| (*uid, answers))
            .collect(),
        // With a ledger the verdict would be followed, and that takes the pods.
        ledgers: None,
        ..cluster.clone()
    };
    let mut overviews = Vec::new();
    for assessment in &assess(&cluster, now, &mut Plan::default()) {
        // A pool that is gone is still assessed for as long as it has slots.
        if let Some(pool) = assessment.roster.pool {
            overviews.push(of_pool(assessment, pool, now));
        }
    }
    overviews
}

fn of_pool(assessment: &Assessment, pool: &Pool, now: Timestamp) -> Overview {
    let Assessment {
        roster,
        findings,
        ledger,
        ..
    } = assessment;
    let words = Words {
        assessment,
        pool,
        has_plugin: true,
    };
    let settings = roster.settings();
    let verdict = Verdict::of(words);
    let nodes = nodes::members(roster, findings, verdict.as_ref());
    let state = state::of(assessment, words, now);
    let started_at = started_at(pool);
    let is_moving = started_at.is_some() && state.outcome == Outcome::UnderWay;
    Overview {
        name: pool.name.clone(),
        state: state.reason,
        outcome: state.outcome,
        stop: state.stop,
        suspension: state.suspension,
        why: state.why,
        next: state.next,
        up_to_date: state.is_up_to_date,
        halted: assessment.halt.is_some(),
        paused: settings.map_or(pool.paused_by_annotation, |settings| settings.paused),
        expedited_until: pool.expedited_until(now),
        image: settings.and_then(|settings| Some(settings.image.as_ref()?.text.clone())),
        image_version: pool
            .digest()
            .map(|digest| versions::of_digest(&pool.status, &digest.to_string())),
        undone_version: pool.undone().map(|undone| match undone.from.as_str() {
            "" => versions::of_reference(&undone.reference),
            digest => versions::of_digest(&pool.status, digest),
        }),
        started_at,
        waits_until: estimate::start(assessment, pool, now),
        estimated_end: if is_moving {
            estimate::of(assessment, pool, now)
        } else {
            None
        },
        operation: settings.and_then(|settings| Some(settings.operation.as_ref()?.id.clone())),
        target_digest: pool.digest().map(ToString::to_string),
        deployed_digest: pool.status.deployed_digest.as_deref().map(safe_name),
        previous_digest: pool.status.previous_digest.as_deref().map(safe_name),
        available_digest: pool.status.available_digest.as_deref().map(safe_name),
        last_good_digest: ledger.last_good(pool).map(ToString::to_string),
        updated: count(&nodes, NodeState::UpToDate).nodes,
        counts: NodeState::VARIANTS
            .iter()
            .map(|state| count(&nodes, *state))
            .filter(|count| count.nodes > 0)
            .collect(),
        last_progress: last_progress(pool, &nodes, now),
        max_unavailable: roster.allowed(),
        verdict,
        diff: pool.digest().map(|target| Diff::of(roster, target)),
        problems: problems::of(assessment, words, state.told.as_ref()),
        slots: nodes::slots(roster),
        nodes,
        excluded: roster
            .excluded
            .iter()
            .map(|node| safe_name(&node.name))
            .collect(),
        left_out: nodes::left_out(roster),
        history: pool.status.history.clone(),
    }
}

fn count(nodes: &[Node], state: NodeState) -> Count {
    Count {
        state,
        nodes: nodes.iter().filter(|node| node.state == state).count(),
    }
}

/// `None` while the status is still about an earlier revision.
fn started_at(pool: &Pool) -> Option<Timestamp> {
    let newest_rollout = pool.status.history.first()?;
    if !newest_rollout.is_of(pool.revision()?) {
        return None;
    }
    pool.status.started_at.as_ref().map(|time| time.0)
}

fn last_progress(pool: &Pool, nodes: &[Node], now: Timestamp) -> Option<Timestamp> {
    let began_or_ended = pool
        .status
        .condition(UP_TO_DATE)
        .map(|condition| condition.last_transition_time.0);
    let updated_at = nodes
        .iter()
        .filter(|node| node.state == NodeState::UpToDate)
        .filter_map(|node| node.since);
    // A node whose clock is ahead would hide a stall.
    updated_at
        .filter(|at| *at <= now)
        .chain(began_or_ended)
        .max()
}

/// A name from outside as one line of bounded length, without control characters.
fn safe_name(text: &str) -> String {
    plain(text, LONGEST_NAME)
}

/// A message from outside as one line of bounded length, without control characters.
fn safe_message(text: &str) -> String {
    plain(text, rollout_api::report::MESSAGE_LIMIT)
}
