//! Who goes next: the groups of `order` one after the other. In each, the nodes on an image that the pool has
//! left in doubt go first, and then the node that has waited longest.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollout_api::{NodeView, Phase};

use super::{Facts, control_plane};
use crate::evidence;
use crate::health::NodeState;
use crate::roster::Member;
use crate::wait::Wait;

#[derive(Default)]
pub struct Queue<'a> {
    /// The members that are not updated, less the workers of later groups.
    pub due: Vec<(&'a NodeView, NodeState)>,
    /// Those of them that could take a slot now, in their order.
    pub line: Vec<&'a NodeView>,
    /// Those of them that are Ready, and whose agents seem to have stopped.
    pub unresponsive: BTreeSet<&'a str>,
    /// Those of them whose agents are below the pool's level.
    pub too_old: Vec<&'a str>,
    /// Set while workers of a later group are left.
    pub group_wait: Option<Wait<'a>>,
    /// The workers that the others of their group wait for, because a drain would move pods onto their image.
    pub on_doubted_image: Vec<&'a str>,
}

/// The lowest goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    missed_call: Option<usize>,
    is_down: bool,
    group: usize,
    last_update: Option<Timestamp>,
}

pub fn queue<'a>(facts: Facts<'_, 'a>, servers: &control_plane::Health) -> Queue<'a> {
    let Facts {
        roster,
        ledger,
        pool,
        settings,
        ..
    } = facts;
    let group_of = |node: &NodeView| {
        if pool.undone().is_some() {
            0
        } else {
            settings.rules.group_of(&node.labels)
        }
    };
    let mut due = not_updated(facts);
    let workers = due
        .iter()
        .map(|(member, _)| member.node)
        .filter(|node| !node.is_control_plane());
    let groups = Vec::from_iter(workers.map(group_of));
    let (first, last) = (groups.iter().min().copied(), groups.iter().max().copied());
    due.retain(|(member, _)| {
        member.node.is_control_plane() || Some(group_of(member.node)) == first
    });

    let on_doubted_image = on_doubted_image(facts, &due);
    if !on_doubted_image.is_empty() {
        // A node that is out of service has no pods to move, and may be using up the only slot.
        due.retain(|(Member { node, .. }, _)| {
            node.is_control_plane()
                || !node.ready
                || node.is_cordoned_by_others()
                || on_doubted_image.contains(&node.name.as_str())
        });
    }

    let names = |is_meant: &dyn Fn(&'a NodeView, NodeState) -> bool| {
        let nodes = due
            .iter()
            .filter(|(member, state)| is_meant(member.node, *state));
        Vec::from_iter(nodes.map(|(member, _)| member.node.name.as_str()))
    };
    let can_take_slot = |(member, state): &&(&Member<'a>, NodeState)| {
        let node = member.node;
        roster.wants_slot(member)
            && *state != NodeState::NotReporting
            && !node.is_kept_back()
            && !roster.is_too_old(node)
            && (!node.is_control_plane() || servers.can_spare(&node.name))
    };
    let mut line = Vec::from_iter(
        due.iter()
            .filter(can_take_slot)
            .map(|(member, _)| member.node),
    );
    line.sort_by_cached_key(|node| Rank {
        missed_call: ledger.missed_call(&node.name),
        is_down: !node.ready,
        group: group_of(node),
        last_update: node.report.get().and_then(|report| report.verified_at),
    });
    Queue {
        due: due
            .iter()
            .map(|(member, state)| (member.node, *state))
            .collect(),
        line,
        unresponsive: BTreeSet::from_iter(names(&|node, state| {
            node.ready && is_unresponsive(facts, node, state) && !roster.is_too_old(node)
        })),
        too_old: names(&|node, _| roster.is_too_old(node)),
        group_wait: first
            .filter(|_| first != last)
            .map(|group| Wait::Group(group, names(&|node, _| !node.is_control_plane()))),
        on_doubted_image,
    }
}

fn is_unresponsive(
    Facts {
        findings, ledger, ..
    }: Facts,
    node: &NodeView,
    state: NodeState,
) -> bool {
    match state {
        NodeState::NotReporting => true,
        NodeState::Pending => !findings.is_fresh,
        _ => ledger.missed_call(&node.name).is_some(),
    }
}

/// The workers that run an image which the pool has left in doubt, and can be expected to come for a
/// slot. There are none if every worker that is due runs such an image.
fn on_doubted_image<'a>(facts: Facts<'_, 'a>, due: &[(&Member<'a>, NodeState)]) -> Vec<&'a str> {
    let Facts {
        roster,
        ledger,
        pool,
        ..
    } = facts;
    let runs_one = |node: &'a NodeView| {
        let image = roster.report(node).and_then(evidence::image);
        image.is_some_and(|image| Some(&image) != pool.digest() && ledger.was_left_in_doubt(&image))
    };
    let is_expected = |member: &Member<'a>, state: NodeState| {
        let node = member.node;
        let is_staging = roster
            .report(node)
            .is_some_and(|report| report.phase == Phase::Staging && report.fault.is_none());
        // A hold keeps no pod away, so the others wait for its end.
        let is_held = node.hold().is_some() && !node.unschedulable;
        let is_coming = state == NodeState::Pending || is_staging || roster.wants_slot(member);
        (is_held || (is_coming && !node.is_kept_back()))
            && member.slot.is_none()
            && node.ready
            && !roster.is_too_old(node)
            && !is_unresponsive(facts, node, state)
    };
    let workers = due
        .iter()
        .filter(|(member, _)| !member.node.is_control_plane());
    if workers.clone().all(|(member, _)| runs_one(member.node)) {
        return Vec::new();
    }
    workers
        .filter(|(member, state)| runs_one(member.node) && is_expected(member, *state))
        .map(|(member, _)| member.node.name.as_str())
        .collect()
}

/// Failures below the pool's `failureRate` hold up no later group, and so are left out. So are the
/// new nodes that have a ticket of their own.
fn not_updated<'r, 'a>(
    Facts {
        roster,
        findings,
        settings,
        ..
    }: Facts<'r, 'a>,
) -> Vec<(&'r Member<'a>, NodeState)> {
    let failed = findings
        .problems
        .iter()
        .filter(|problem| problem.counts)
        .map(|problem| problem.node);
    let mut tolerated = Vec::from_iter(failed);
    if !tolerated.is_empty() && !settings.rules.tolerates(tolerated.len(), roster.turns()) {
        tolerated.clear();
    }
    let is_due = |(member, state): &(&Member, NodeState)| {
        *state != NodeState::UpToDate
            && !tolerated.contains(&member.node.name.as_str())
            && !roster.has_new_node_ticket(member)
    };
    findings.of(roster).filter(is_due).collect()
}
