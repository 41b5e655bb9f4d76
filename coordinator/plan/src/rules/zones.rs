//! `topologyKey`: the slots are for one zone at a time.

use rollout_api::{NodeView, Report};

use super::Facts;
use super::order::Queue;
use crate::health::NodeState;

/// A worker's claim to the next turn for its zone. The lowest wins.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Claim<'a> {
    prospect: Prospect,
    /// Among equals, the zone that has the turn keeps it.
    is_another_zone: bool,
    zone: &'a str,
}

/// How likely a node is to use a slot, from most to least. One that cannot go now must not keep the
/// other zones waiting.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    /// It waits for a slot, or will once it has its image.
    Good,
    /// It is NotReady or has a fault, and waits for a slot all the same.
    Unwell,
    /// It has not come for a slot. Such nodes get another chance in turn, the one called longest ago first.
    MissedCall(usize),
    /// It asks for no slot, and is NotReady, has a fault or is silent.
    NotAsking,
    /// A pod, an inhibitor or a hold is in its way.
    Blocked,
}

/// The topology key, and the value of the zone whose turn it is. `reserved_for` gets the next slot.
pub fn zone(
    facts: Facts,
    queue: &Queue,
    reserved_for: Option<&NodeView>,
) -> Option<(String, String)> {
    let key = facts.settings.rules.topology_key.as_ref()?;
    let on_offer = facts
        .roster
        .free
        .iter()
        .find_map(|slot| slot.terms.zone.as_ref())
        .map(|(_, zone)| zone.as_str());
    let workers = queue
        .due
        .iter()
        .filter(|(node, _)| !node.is_control_plane());
    let claims = workers.map(|(node, state)| Claim {
        prospect: prospect(facts, queue, node, *state),
        is_another_zone: Some(node.zone(key)) != on_offer,
        zone: node.zone(key),
    });
    let zone = zone_of_holders(facts, key)
        .or(reserved_for.map(|node| node.zone(key)))
        .or(claims.min().map(|claim| claim.zone))
        .or(on_offer);
    Some((key.clone(), zone.unwrap_or_default().into()))
}

fn zone_of_holders<'a>(Facts { roster, .. }: Facts<'_, 'a>, key: &str) -> Option<&'a str> {
    let workers = || {
        roster
            .held
            .iter()
            .filter(|held| !held.slot.is_control_plane())
    };
    // A holder that stands by on a withdrawn slot is the least likely to be out.
    let at_work = workers().find(|held| !(held.slot.is_standing_by() && held.slot.is_withdrawn()));
    let held = at_work.or(workers().next())?;
    let on_slot = held.slot.terms.zone.as_ref().map_or("", |(_, zone)| zone);
    Some(held.node().map_or(on_slot, |node| node.zone(key)))
}

fn prospect<'a>(
    Facts { roster, ledger, .. }: Facts<'_, 'a>,
    queue: &Queue,
    node: &'a NodeView,
    state: NodeState,
) -> Prospect {
    let name = node.name.as_str();
    if node.is_kept_back()
        || roster.report(node).is_some_and(Report::is_blocked)
        || roster.is_too_old(node)
    {
        Prospect::Blocked
    } else if let Some(order) = ledger.missed_call(name) {
        Prospect::MissedCall(order)
    } else if queue.unresponsive.contains(&name) || node.report.get().is_none() {
        Prospect::NotAsking
    } else if node.ready && state.is_behind() {
        Prospect::Good
    } else if roster.is_staged(node) {
        Prospect::Unwell
    } else {
        Prospect::NotAsking
    }
}
