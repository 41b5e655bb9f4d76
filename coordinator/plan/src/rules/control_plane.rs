//! Control-plane nodes go one at a time in the whole cluster, only while the others are Ready, and before workers.

use rollout_api::NodeView;
use rollout_api::slot::Terms;

use super::{Facts, Offer};
use crate::health::NodeState;
use crate::roster::Roster;
use crate::wait::{ControlPlane, Wait};

#[derive(Default)]
pub struct Turn<'a> {
    /// The pool's workers wait.
    pub goes_first: bool,
    /// The cluster's control-plane nodes that are not Ready.
    down: Vec<&'a str>,
    /// The terms on which this pool offers the cluster's one slot, if it does.
    pub terms: Option<Terms>,
}

impl Turn<'_> {
    /// Whether the control plane can do without `node`.
    pub fn can_spare(&self, node: &str) -> bool {
        self.down.iter().all(|down| *down == node)
    }
}

pub fn narrow<'a>(Facts { cluster, roster, findings, .. }: Facts<'_, 'a>, offer: &mut Offer<'a>) {
    let all = || cluster.nodes.iter().copied().filter(|node| node.is_control_plane() && !node.is_excluded());
    let turn = &mut offer.control_plane;
    turn.down = all().filter(|node| !node.ready).map(|node| node.name.as_str()).collect();
    turn.down.sort_unstable();
    let behind = findings.of(roster).filter(|(it, is)| it.node.is_control_plane() && *is != NodeState::UpToDate);
    let behind: Vec<&NodeView> = behind.map(|(member, _)| member.node).collect();
    let again = offer.again;
    let Some(first) = behind.first().filter(|_| again.is_none_or(NodeView::is_control_plane)) else { return };
    turn.goes_first = true;

    let is_out = |name: &str| all().any(|node| node.name == name);
    let holder = cluster.slots.iter().find_map(|slot| {
        slot.holder.as_ref().filter(|holder| slot.is_control_plane() || is_out(&holder.name)).map(|it| (&it.name, slot))
    });
    let able = behind.iter().filter(|node| turn.can_spare(&node.name));
    let mut able = able.filter(|node| again.is_none_or(|again| again.name == node.name)).peekable();
    let why = if able.peek().is_none() {
        let culprit = turn.down.iter().find(|name| **name != again.unwrap_or(first).name);
        ControlPlane::Down(culprit.unwrap_or(&""), turn.down.clone())
    } else if let Some((holder, slot)) = holder {
        ControlPlane::Held { holder, pool: &slot.pool, is_orphan: !cluster.pools.iter().any(|pool| pool.owns(slot)) }
    } else {
        // A pool with nobody ready for the slot must leave it to the others.
        if able.any(|node| roster.is_staged(node) && !node.is_kept_back()) {
            let node = offer.terms.node.clone().or(turn.down.first().map(|name| (*name).into()));
            turn.terms = Some(Terms { single_use: true, zone: None, node, ..offer.terms.clone() });
        }
        ControlPlane::Next(behind.iter().map(|node| node.name.as_str()).collect())
    };
    offer.waits.push(Wait::ControlPlane(why));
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
