//! Control-plane nodes go one at a time in the whole cluster, only while a majority stays healthy,
//! and before the workers of their pool.

use std::time::Duration;

use rollout_api::status::UnwellMember;
use rollout_api::{NodeView, Report, Slot};

use super::Facts;
use crate::health::NodeState;
use crate::lookups::{self, Question, Stamp, VALID_FOR};
use crate::quorum::{self, Server};
use crate::wait::{ControlPlane, Wait};
use crate::{Cluster, Plan, evidence};

/// Between two looks at the pods of the control plane.
const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Turn<'a> {
    pub health: Health,
    /// A control-plane node of this pool is due, so its workers wait.
    pub goes_first: bool,
    /// No node of any pool has the turn.
    pub is_vacant: bool,
    pub wait: Option<Wait<'a>>,
}

/// How the cluster's control-plane nodes are.
#[derive(Default)]
pub struct Health {
    servers: Vec<Server>,
    /// Those of them that are known not to be healthy.
    unwell: Vec<UnwellMember>,
    /// What their pods show, once that is known.
    pub pods: Option<Vec<UnwellMember>>,
    /// Why the coordinator may not look at those.
    pub refusal: Option<String>,
}

impl Health {
    /// Whether the control plane is known not to do without `node`. A drain can evict the coordinator,
    /// so the mere lack of an answer must end no turn.
    pub fn is_needed(&self, node: &str) -> bool {
        !quorum::can_spare(&self.servers, &self.unwell, node)
    }

    /// Whether it is known to do without `node`.
    pub fn can_spare(&self, node: &str) -> bool {
        self.pods.is_some() && !self.is_needed(node)
    }

    pub fn is_unwell(&self, node: &str) -> bool {
        self.unwell.iter().any(|member| member.node == node)
    }
}

/// `is_closed` says that another rule lets no node go anyway. `reserved_for` gets the next slot.
pub fn turn<'a>(
    facts: Facts<'_, 'a>,
    is_closed: bool,
    reserved_for: Option<&NodeView>,
    plan: &mut Plan,
) -> Turn<'a> {
    let Facts {
        cluster,
        roster,
        findings,
        ..
    } = facts;
    let behind = findings
        .of(roster)
        .filter(|(member, state)| member.node.is_control_plane() && *state != NodeState::UpToDate);
    let mut behind = Vec::from_iter(behind.map(|(member, _)| member.node));
    let is_due = !behind.is_empty() && !is_closed;
    let health = examine(facts, is_due, plan);
    behind.retain(|node| !findings.stays(&node.name) && !is_passed_over(facts, &health, node));
    if behind.is_empty() || reserved_for.is_some_and(|node| !node.is_control_plane()) {
        return Turn {
            health,
            ..Turn::default()
        };
    }

    let holder = holder(cluster);
    let finishing = cluster
        .nodes
        .iter()
        .find(|node| is_server(node) && evidence::shows_cycle(node));
    let candidates = reserved_for.map_or(behind.clone(), |node| vec![node]);
    // A node that is down may have the turn, but is unlikely to come for it.
    let lacks_majority = candidates.iter().any(|node| health.is_needed(&node.name))
        && candidates
            .iter()
            .all(|node| health.is_needed(&node.name) || !node.ready);
    let is_holder_at_work =
        holder.is_some_and(|(_, slot)| !slot.is_withdrawn() && slot.degraded.is_none());
    let why = if lacks_majority && !is_holder_at_work {
        // The first is the one to mend.
        let mut unwell = health.unwell.clone();
        unwell.sort_by_key(|member| holder.is_some_and(|(name, _)| name == member.node));
        ControlPlane::NoMajority(unwell)
    } else if let Some((holder, slot)) = holder {
        ControlPlane::Held {
            holder,
            pool: &slot.pool,
            is_orphan: !cluster.pools.iter().any(|pool| pool.owns(slot)),
        }
    } else if let Some(node) = finishing {
        ControlPlane::Finishing(&node.name)
    } else if health.pods.is_none() && is_due {
        ControlPlane::Unexamined(health.refusal.clone())
    } else {
        ControlPlane::Next(behind.iter().map(|node| node.name.as_str()).collect())
    };
    let is_vacant = holder.is_none() && finishing.is_none();
    Turn {
        health,
        goes_first: true,
        is_vacant,
        wait: Some(Wait::ControlPlane(why)),
    }
}

fn is_server(node: &NodeView) -> bool {
    node.is_control_plane() && !node.is_excluded()
}

/// The node that has the turn, and its slot. One that became a server in mid-cycle has a worker's.
fn holder<'a>(cluster: &Cluster<'a>) -> Option<(&'a str, &'a Slot)> {
    let is_named_server = |name: &str| {
        cluster
            .nodes
            .iter()
            .any(|node| node.name == name && is_server(node))
    };
    let mut held = cluster
        .slots
        .iter()
        .filter_map(|slot| Some((slot.holder.as_ref()?.name.as_str(), *slot)));
    held.find(|(name, slot)| slot.is_control_plane() || is_named_server(name))
}

/// The servers' pods are looked at only while one of this pool `is_due` for a turn.
fn examine(
    Facts {
        cluster,
        roster,
        pool,
        now,
        ..
    }: Facts,
    is_due: bool,
    plan: &mut Plan,
) -> Health {
    let servers = quorum::servers(cluster.nodes.iter().copied());
    let answer = if servers.len() <= 1 {
        Some(Ok(Vec::new()))
    } else if is_due {
        let last = lookups::recent(pool, &roster.answers.control_plane, now);
        let question = Question::ControlPlane(servers.clone());
        plan.ask(
            pool,
            Stamp::new(pool, now, 0),
            last.map(|(stamp, _)| stamp),
            INTERVAL,
            question,
        );
        if let Some((stamp, _)) = last {
            plan.wake_at(stamp.at + VALID_FOR);
        }
        last.map(|(_, answer)| answer.clone())
    } else {
        None
    };
    let refusal = answer.clone().and_then(Result::err);
    let pods = answer.and_then(Result::ok);
    let nodes = cluster.nodes.iter().filter(|node| node.is_control_plane());
    let mut unwell: Vec<UnwellMember> = nodes.filter_map(|node| quorum::trouble_of(node)).collect();
    let is_still_there =
        |member: &&UnwellMember| servers.iter().any(|server| server.name == member.node);
    unwell.extend(pods.iter().flatten().filter(is_still_there).cloned());
    unwell.sort_by(|one, other| one.node.cmp(&other.node));
    unwell.dedup_by(|one, other| one.node == other.node);
    Health {
        servers,
        unwell,
        pods,
        refusal,
    }
}

/// On the way back, the workers wait for no control-plane node that cannot go now.
fn is_passed_over<'a>(
    Facts {
        roster,
        findings,
        pool,
        ..
    }: Facts<'_, 'a>,
    health: &Health,
    node: &'a NodeView,
) -> bool {
    let cannot_go = |node: &'a NodeView| {
        !node.ready
            || node.is_kept_back()
            || roster.is_too_old(node)
            || roster.report(node).is_some_and(Report::is_blocked)
    };
    let has_worker_to_go = || {
        let mut workers = findings
            .of(roster)
            .filter(|(member, _)| !member.node.is_control_plane());
        workers.any(|(member, state)| state.is_behind() && !cannot_go(member.node))
    };
    pool.undone().is_some()
        && (cannot_go(node) || health.is_needed(&node.name))
        && has_worker_to_go()
}
