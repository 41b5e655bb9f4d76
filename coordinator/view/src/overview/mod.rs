//! One picture of a pool for people. The plugin, the cluster view, its JSON and the metrics all show this.
//!
//! Nodes, slots and problems are read from the cluster as it is. The pool's state and the answers of registries
//! and gates come from its stored status, as only the leading coordinator has those.

mod estimate;
mod nodes;
mod problems;
mod state;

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
pub use state::Outcome;
use strum::VariantArray;

/// The most characters in a name that comes from a node.
const LONGEST_NAME: usize = 253;

/// Every text in it is one line, of bounded length and free of control characters.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub name: String,
    /// The reason of the condition `UpToDate`, or `WaitingForCoordinator` while that is out of date.
    pub state: String,
    pub outcome: Outcome,
    /// What the pool waits for.
    pub why: Vec<String>,
    /// What a person can do about that.
    pub next: Vec<String>,
    pub halted: bool,
    pub paused: bool,
    pub expedited_until: Option<Timestamp>,
    pub image: Option<String>,
    pub image_version: Option<String>,
    pub operation: Option<String>,
    pub started_at: Option<Timestamp>,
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
    pub problems: Vec<Problem>,
    pub slots: Vec<Slot>,
    /// The members, by name.
    pub nodes: Vec<Node>,
    pub excluded: Vec<String>,
    /// Those, and the members that are kept back.
    pub left_out: Vec<LeftOut>,
    pub history: Vec<Rollout>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Count {
    pub state: NodeState,
    pub nodes: usize,
}

/// One for each pool, by name.
pub fn of(cluster: &Cluster, now: Timestamp) -> Vec<Overview> {
    let stored: Vec<_> = cluster.pools.iter().map(|it| (it.uid.as_str(), Answers::stored_in(it, now))).collect();
    let cluster = Cluster { answers: stored.iter().map(|(uid, answers)| (*uid, answers)).collect(), ..cluster.clone() };
    assess(&cluster, now, &mut Plan::default())
        .iter()
        .filter_map(|it| Some(of_pool(it, it.roster.pool?, now)))
        .collect()
}

fn of_pool(assessment: &Assessment, pool: &Pool, now: Timestamp) -> Overview {
    let Assessment { roster, findings, ledger, .. } = assessment;
    let words = Words { assessment, pool, has_plugin: true };
    let (nodes, settings) = (nodes::members(roster, findings), roster.settings());
    let count = |state| Count { state, nodes: nodes.iter().filter(|node| node.state == state).count() };
    let state = state::of(assessment, words, now);
    let arrivals = nodes.iter().filter(|node| node.state == NodeState::UpToDate).filter_map(|node| node.since);
    let turned = pool.status.condition(UP_TO_DATE).map(|condition| condition.last_transition_time.0);
    let digest = |digest: &Option<String>| digest.as_deref().map(name);
    let is_current = pool.status.history.first().zip(pool.revision()).is_some_and(|(it, now)| it.is_of(now));
    let is_moving = is_current && state.outcome == Outcome::UnderWay;
    Overview {
        name: pool.name.clone(),
        state: state.reason,
        outcome: state.outcome,
        why: state.why,
        next: state.next,
        halted: assessment.halt.is_some(),
        paused: settings.map_or(pool.paused_by_annotation, |settings| settings.paused),
        expedited_until: pool.expedited_until(now),
        image: settings.and_then(|settings| Some(settings.image.as_ref()?.text.clone())),
        image_version: pool.digest().map(|digest| versions::of_digest(&pool.status, &digest.to_string())),
        started_at: pool.status.started_at.as_ref().filter(|_| is_current).map(|time| time.0),
        estimated_end: is_moving.then(|| estimate::of(assessment, pool, now)).flatten(),
        operation: settings.and_then(|settings| Some(settings.operation.as_ref()?.id.clone())),
        target_digest: pool.digest().map(ToString::to_string),
        deployed_digest: digest(&pool.status.deployed_digest),
        previous_digest: digest(&pool.status.previous_digest),
        available_digest: digest(&pool.status.available_digest),
        last_good_digest: ledger.last_good(pool).map(ToString::to_string),
        updated: count(NodeState::UpToDate).nodes,
        counts: NodeState::VARIANTS.iter().copied().map(count).filter(|count| count.nodes > 0).collect(),
        // A node whose clock is ahead would hide a stall.
        last_progress: arrivals.filter(|at| *at <= now).chain(turned).max(),
        max_unavailable: roster.allowed(),
        problems: problems::of(assessment, words),
        slots: nodes::slots(roster),
        nodes,
        excluded: roster.excluded.iter().map(|it| name(&it.name)).collect(),
        left_out: nodes::left_out(roster),
        history: pool.status.history.clone(),
    }
}

fn name(text: &str) -> String {
    plain(text, LONGEST_NAME)
}

fn message(text: &str) -> String {
    plain(text, rollout_api::report::MESSAGE_LIMIT)
}
