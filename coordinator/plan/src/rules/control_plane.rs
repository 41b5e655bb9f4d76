//! Control-plane nodes go one at a time in the whole cluster, only while a majority stays healthy, and before workers.

use std::time::Duration;

use rollout_api::slot::Terms;
use rollout_api::status::UnwellMember;
use rollout_api::{NodeView, Report};

use super::{Facts, Offer};
use crate::Plan;
use crate::health::NodeState;
use crate::lookups::{self, Question, Stamp, VALID_FOR};
use crate::quorum::{self, Server};
use crate::roster::Roster;
use crate::wait::{ControlPlane, Wait};

/// Between two looks at the pods of the control plane.
const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Turn {
    /// The pool's workers wait.
    pub goes_first: bool,
    servers: Vec<Server>,
    /// Those of them that are known not to be healthy.
    unwell: Vec<UnwellMember>,
    /// What their pods show, once that is known.
    pub pods: Option<Vec<UnwellMember>>,
    /// Why the coordinator may not look at them.
    pub refusal: Option<String>,
    /// The terms on which this pool offers the cluster's one slot, if it does.
    pub terms: Option<Terms>,
}

impl Turn {
    /// Whether the control plane is known not to do without `node`. A drain can evict the coordinator, so the mere lack
    /// of an answer must end no turn.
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

    /// With a member that is not healthy, it matters which node takes the slot.
    pub fn is_by_name(&self) -> bool {
        self.goes_first && !self.unwell.is_empty()
    }
}

pub fn narrow<'a>(facts: Facts<'_, 'a>, offer: &mut Offer<'a>, plan: &mut Plan) {
    let Facts { cluster, roster, findings, .. } = facts;
    let behind = findings.of(roster).filter(|(it, is)| it.node.is_control_plane() && *is != NodeState::UpToDate);
    let mut behind: Vec<&NodeView> = behind.map(|(member, _)| member.node).collect();
    let is_due = !behind.is_empty() && offer.closed.is_none();
    offer.control_plane = examine(facts, is_due, plan);
    let turn = &mut offer.control_plane;
    behind.retain(|node| !findings.stays(&node.name) && !is_passed_over(facts, turn, node));
    let again = offer.again;
    if behind.is_empty() || again.is_some_and(|node| !node.is_control_plane()) {
        return;
    }
    turn.goes_first = true;

    let is_server =
        |name: &str| cluster.nodes.iter().any(|it| it.name == name && it.is_control_plane() && !it.is_excluded());
    let holder = cluster.slots.iter().find_map(|slot| {
        slot.holder
            .as_ref()
            .filter(|holder| slot.is_control_plane() || is_server(&holder.name))
            .map(|it| (&it.name, slot))
    });
    let candidates = Vec::from_iter(behind.iter().filter(|node| again.is_none_or(|again| again.name == node.name)));
    let is_holder_at_work = holder.is_some_and(|(_, slot)| !slot.is_withdrawn() && slot.degraded.is_none());
    // A pool with nobody ready for the slot must leave it to the others.
    if holder.is_none() && candidates.iter().any(|node| turn.can_spare(&node.name) && is_ready_for_slot(roster, node)) {
        turn.terms = Some(Terms { single_use: true, zone: None, ..offer.terms.clone() });
    }
    // A node that is down may have the turn, but is unlikely to come for it.
    let lacks_majority = candidates.iter().any(|node| turn.is_needed(&node.name))
        && candidates.iter().all(|node| turn.is_needed(&node.name) || !node.ready);
    let why = if lacks_majority && !is_holder_at_work {
        // The first is the one to mend.
        let mut unwell = turn.unwell.clone();
        unwell.sort_by_key(|member| holder.is_some_and(|(name, _)| *name == member.node));
        ControlPlane::NoMajority(unwell)
    } else if let Some((holder, slot)) = holder {
        ControlPlane::Held { holder, pool: &slot.pool, is_orphan: !cluster.pools.iter().any(|pool| pool.owns(slot)) }
    } else if turn.pods.is_none() && is_due {
        ControlPlane::Unexamined(turn.refusal.clone())
    } else {
        ControlPlane::Next(behind.iter().map(|node| node.name.as_str()).collect())
    };
    offer.waits.push(Wait::ControlPlane(why));
}

/// How the servers are. Their pods are looked at only while one of this pool `is_due` for a turn.
fn examine(Facts { cluster, roster, pool, now, .. }: Facts, is_due: bool, plan: &mut Plan) -> Turn {
    let servers = quorum::servers(cluster.nodes.iter().copied());
    let mut pods = Some(Ok(Vec::new()));
    if servers.len() > 1 {
        let answer = lookups::recent(pool, &roster.answers.control_plane, now);
        if is_due {
            let (stamp, question) = (Stamp::new(pool, now, 0), Question::ControlPlane(servers.clone()));
            plan.ask(pool, stamp, answer.map(|(last, _)| last), INTERVAL, question);
            if let Some((last, _)) = answer {
                plan.wake_at(last.at + VALID_FOR);
            }
        }
        pods = answer.filter(|_| is_due).map(|(_, unwell)| unwell.clone());
    }
    let refusal = pods.clone().and_then(Result::err);
    let pods = pods.and_then(Result::ok);
    let nodes = cluster.nodes.iter().filter(|node| node.is_control_plane());
    let mut unwell: Vec<UnwellMember> = nodes.filter_map(|node| quorum::trouble_of(node)).collect();
    let is_server = |member: &&UnwellMember| servers.iter().any(|server| server.name == member.node);
    unwell.extend(pods.iter().flatten().filter(is_server).cloned());
    unwell.sort_by(|a, b| a.node.cmp(&b.node));
    unwell.dedup_by(|a, b| a.node == b.node);
    Turn { servers, unwell, pods, refusal, ..Turn::default() }
}

/// On the way back, the workers wait for no control-plane node that cannot go now.
fn is_passed_over<'a>(Facts { roster, findings, pool, .. }: Facts<'_, 'a>, turn: &Turn, node: &'a NodeView) -> bool {
    let cannot_go = |node: &'a NodeView| {
        !node.ready
            || node.is_kept_back()
            || roster.misses_undo(node)
            || roster.report(node).is_some_and(Report::is_blocked)
    };
    let has_worker_to_go = || {
        let mut workers = findings.of(roster).filter(|(member, _)| !member.node.is_control_plane());
        workers.any(|(member, state)| state.is_behind() && !cannot_go(member.node))
    };
    pool.undone().is_some() && (cannot_go(node) || turn.is_needed(&node.name)) && has_worker_to_go()
}

fn is_ready_for_slot<'a>(roster: &Roster<'a>, node: &'a NodeView) -> bool {
    roster.is_staged(node) && !node.is_kept_back() && !roster.report(node).is_some_and(Report::is_blocked)
}

/// Leaves the slot to one of the pools that want it: the one that offers it now, else the first.
pub fn award<'a>(mut pools: Vec<(&Roster<'a>, &mut Offer<'a>)>) {
    let wanting = pools.iter().filter(|(roster, offer)| offer.control_plane.terms.is_some() && offer.room(roster) > 0);
    let winner = wanting.min_by_key(|(roster, _)| !roster.free.iter().any(|slot| slot.is_control_plane()));
    let winner = winner.map(|(roster, _)| roster.name);
    for (roster, offer) in pools.iter_mut().filter(|(roster, _)| Some(roster.name) != winner) {
        if let (Some(_), Some(winner), 1..) = (offer.control_plane.terms.take(), winner, offer.room(roster)) {
            offer.waits.push(Wait::ControlPlane(ControlPlane::OfferedIn(winner)));
        }
    }
}
