//! A node that registers with the taint [`names::NEW`] serves nobody yet. It gets a ticket outside the
//! windows, the gates and the budget, and loses the taint once it is updated or it is clear that it
//! will not be.

use std::time::Duration;

use jiff::Timestamp;
use rollout_api::report::WaitReason;
use rollout_api::slot::{State, Terms};
use rollout_api::{NodeView, Pool, Report, Slot, level, names, text};

use crate::health::NodeState;
use crate::news::News;
use crate::roster::Member;
use crate::rules::Closure;
use crate::wait::Wait;
use crate::words::Words;
use crate::{Assessment, Change, Cluster, Plan, Write, words};

// These count from the Node's creation, and pods may be waiting all that time.
/// A controller may add the label that a pool selects by only after the kubelet has registered.
const TO_BE_LABELLED: Duration = Duration::from_secs(30);
/// An agent backs off for a minute at most.
const TO_REPORT: Duration = Duration::from_secs(120);
/// Cluster Autoscaler gives a node up after this long.
const TO_TAKE_A_SLOT: Duration = Duration::from_secs(900);

enum Fate {
    /// It keeps the taint, and has a ticket on offer.
    Ticket,
    /// It keeps the taint. It is in its cycle, or more will be known soon.
    Wait,
    /// It loses the taint, and runs what its pool wants.
    UpToDate,
    /// It loses the taint for this reason, and is then a member like any other.
    Stale(String),
}

/// The tickets and the taints of one pool's new nodes. [`crate::holders`] follows a ticket that is held.
pub fn plan(assessment: &Assessment, now: Timestamp, plan: &mut Plan) {
    let roster = &assessment.roster;
    let mut wanted = Vec::new();
    let has_new_nodes = roster.members.iter().any(|member| member.node.is_new());
    if let Some(pool) = roster.pool.filter(|_| has_new_nodes) {
        let of_pool = obstacle_of_pool(assessment, pool, now);
        let members = assessment.findings.of(roster);
        for (member, state) in members.filter(|(member, _)| member.node.is_new()) {
            let node = member.node;
            match fate(assessment, of_pool.as_deref(), member, state, now, plan) {
                Fate::Ticket => wanted.push(ticket(pool, node)),
                Fate::Wait => {}
                Fate::UpToDate => admit(node, Some(pool), up_to_date(node, pool), plan),
                Fate::Stale(why) => admit(node, Some(pool), stale(node, &why), plan),
            }
        }
    }
    for slot in roster.free_for_new_nodes.iter().copied() {
        let is_wanted = |ticket: &Slot| {
            ticket.name == slot.name && roster.pool.is_some_and(|pool| slot.is_usable_for(pool))
        };
        if slot.state() == State::Abandoned {
            plan.update(slot.released(), Change::Cleared);
        } else if !slot.terminating && !wanted.iter().any(is_wanted) {
            plan.writes.push(Write::Delete {
                name: slot.name.clone(),
                version: slot.version,
                premises: Vec::new(),
            });
        }
    }
    if !assessment.is_ledger_stored {
        return;
    }
    for slot in wanted {
        let mut free = roster.free_for_new_nodes.iter();
        if free.all(|other| other.name != slot.name) {
            let premises = Vec::new();
            plan.writes.push(Write::Offer { slot, premises });
        }
    }
}

/// Lifts the taint of each new node that is a member of no pool.
pub fn admit_outsiders(cluster: &Cluster, pools: &[Assessment], now: Timestamp, plan: &mut Plan) {
    for node in cluster.nodes.iter().filter(|node| node.is_new()) {
        let is_member = |pool: &Assessment| pool.roster.position(&node.name).is_some();
        if pools.iter().any(is_member) {
            continue;
        }
        if now < node.created + TO_BE_LABELLED {
            plan.wake_at(node.created + TO_BE_LABELLED);
            continue;
        }
        let why = if node.is_excluded() {
            "it is excluded"
        } else {
            "no pool selects it"
        };
        admit(node, None, stale(node, why), plan);
    }
}

fn fate<'a>(
    assessment: &'a Assessment<'a>,
    obstacle_of_pool: Option<&str>,
    member: &Member<'a>,
    state: NodeState,
    now: Timestamp,
    plan: &mut Plan,
) -> Fate {
    let Assessment {
        roster, findings, ..
    } = assessment;
    let node = member.node;
    let mut problems = findings.problems.iter();
    if let Some(problem) = problems.find(|problem| problem.node == node.name) {
        let detail = words::detail(problem);
        return Fate::Stale(format!("it has the fault {}: {detail}", problem.reason));
    }
    if member.slot.is_some() {
        return Fate::Wait;
    }
    if state == NodeState::UpToDate {
        return Fate::UpToDate;
    }
    let report = roster.report(node);
    // The release of a slot can be heard of before the report that came first.
    let is_ending_cycle = report.is_some_and(|report| report.phase.is_disruptive());
    if !is_ending_cycle && let Some(why) = obstacle_of_pool.or(obstacle_of_node(node, report)) {
        return Fate::Stale(why.into());
    }
    let (limit, late) = match report {
        None => (TO_REPORT, "no agent has reported from it"),
        Some(_) => (TO_TAKE_A_SLOT, "it has not been updated"),
    };
    if now >= node.created + limit {
        let wait = report.and_then(|report| report.waiting_for.as_ref());
        let wait = wait.map_or(String::new(), |what| format!(", and it waits for {what}"));
        return Fate::Stale(format!("{late} within {}{wait}", text::span(limit)));
    }
    plan.wake_at(node.created + limit);
    let has_taken_up = matches!(state, NodeState::Staging | NodeState::Staged);
    // The verdict has to know how things stood before the first node, and is not outrun.
    let glance = &findings.glance;
    plan.wants_pods |= glance.needs_pods;
    if has_taken_up && !glance.lacks_pods && glance.starting.is_empty() {
        Fate::Ticket
    } else {
        Fate::Wait
    }
}

/// Why the pool's target is not fit for a new node.
fn obstacle_of_pool<'a>(
    assessment: &'a Assessment<'a>,
    pool: &'a Pool,
    now: Timestamp,
) -> Option<String> {
    let Assessment { roster, offer, .. } = assessment;
    let words = Words {
        assessment,
        pool,
        has_plugin: false,
    };
    let waits = assessment.up_to_date(pool).why;
    let is_deployed = pool.is_deployed();
    let is_in_the_way = |wait: &&Wait| match wait {
        Wait::Invalid(_)
        | Wait::TagError(..)
        | Wait::Halt(_)
        | Wait::Paused
        | Wait::NoSlots
        | Wait::SlotsDegraded(_)
        | Wait::Doubt(_)
        | Wait::Unresolved(..)
        | Wait::NoVerdict(_)
        | Wait::Ledger(_) => true,
        Wait::Age(_) => pool.revision().is_none() || pool.young_target().is_some(),
        // These keep out only what the pool has not run yet.
        Wait::Dependency(_) | Wait::SameImage(_) | Wait::Soak(..) => !is_deployed,
        Wait::Window(_) => !is_deployed && pool.is_frozen(now),
        _ => false,
    };
    let why = match (waits.iter().find(is_in_the_way), &offer.closed_to_new_nodes) {
        (Some(wait), _) => words.wait(wait),
        (None, Some(Closure::TagUnresolved)) => return None,
        (None, Some(closure)) => closure.mark().into(),
        (None, None) if pool.step().is_some() => "Its image has not passed its steps".into(),
        (None, None) => return None,
    };
    Some(format!("pool {} waits: {why}", roster.name))
}

fn obstacle_of_node(node: &NodeView, report: Option<&Report>) -> Option<&'static str> {
    let report = report?;
    let why = if node.is_control_plane() {
        "a control-plane node waits for its turn"
    } else if report.level < level::OF_NEW_NODES {
        "its agent is too old to update a new node"
    } else if node.is_kept_back() {
        "it is on hold, or being removed"
    } else if report.wait_reason == Some(WaitReason::BlockingPod) {
        "it runs a workload's pod already, or one that blocks the drain"
    } else {
        return None;
    };
    Some(why)
}

/// It is named for the Node's UID, so that two coordinators make the same one.
fn ticket(pool: &Pool, node: &NodeView) -> Slot {
    let terms = Terms {
        for_new_node: true,
        ..Terms::default()
    };
    Slot {
        terms: terms.as_ticket_for(&node.name),
        next: Some(node.uid.clone()),
        ..Slot::named(pool, format!("{}-new-{}", pool.name, node.uid))
    }
}

fn admit(node: &NodeView, pool: Option<&Pool>, news: News, plan: &mut Plan) {
    plan.writes.push(Write::Admit {
        node: node.name.clone(),
        uid: node.uid.clone(),
        pool: pool.map(|pool| pool.name.clone()),
        news,
    });
}

fn up_to_date(node: &NodeView, pool: &Pool) -> News {
    let message = format!(
        "{} is up to date in pool {}, so the taint {} is lifted",
        node.name,
        pool.name,
        names::NEW
    );
    News::normal("NewNodeUpdated", &message)
}

fn stale(node: &NodeView, why: &str) -> News {
    let message = format!(
        "{} takes pods on the image that it has, as {why}",
        node.name
    );
    News::warning("NewNodeNotUpdated", &message)
}
