//! Who goes next: the groups of `order` one after the other, and in each the node that has waited longest.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rollout_api::NodeView;

use super::{Facts, control_plane};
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
        findings,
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

    let names = |is_meant: &dyn Fn(&'a NodeView, NodeState) -> bool| {
        let nodes = due
            .iter()
            .filter(|(member, state)| is_meant(member.node, *state));
        Vec::from_iter(nodes.map(|(member, _)| member.node.name.as_str()))
    };
    let is_unresponsive = |node: &NodeView, state: NodeState| match state {
        NodeState::NotReporting => true,
        NodeState::Pending => !findings.is_fresh,
        _ => ledger.missed_call(&node.name).is_some(),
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
            node.ready && is_unresponsive(node, state) && !roster.is_too_old(node)
        })),
        too_old: names(&|node, _| roster.is_too_old(node)),
        group_wait: first
            .filter(|_| first != last)
            .map(|group| Wait::Group(group, names(&|node, _| !node.is_control_plane()))),
    }
}

/// Failures below the pool's `failureRate` hold up no later group, and so are left out.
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
        *state != NodeState::UpToDate && !tolerated.contains(&member.node.name.as_str())
    };
    findings.of(roster).filter(is_due).collect()
}
