//! `topologyKey`: the slots are for one zone at a time.

use rollout_api::Report;

use super::{Facts, Offer};
use crate::health::NodeState;

pub fn narrow(Facts { roster, findings, settings, .. }: Facts, offer: &mut Offer) {
    let Some(key) = &settings.rules.topology_key else { return };
    let on_offer = roster.free.iter().find_map(|slot| slot.terms.zone.as_ref()).map(|(_, value)| value.as_str());

    // A holder that stands by on a withdrawn slot is the least likely to be out.
    let seats = roster.seats.iter().filter(|seat| !seat.slot.is_control_plane());
    let held = seats.min_by_key(|seat| seat.slot.is_standing_by() && seat.slot.is_withdrawn()).map(|seat| {
        let recorded = seat.slot.terms.zone.as_ref().map_or("", |(_, value)| value);
        seat.node().map_or(recorded, |node| node.zone(key))
    });

    // A node that cannot go now must not keep the other zones waiting.
    let behind = findings.of(roster).filter(|(it, is)| *is != NodeState::UpToDate && !it.node.is_control_plane());
    let next = behind.map(|(member, state)| {
        let is_blocked = roster.report(member.node).is_some_and(Report::is_blocked);
        let is_stuck =
            is_blocked || !member.node.ready || matches!(state, NodeState::Degraded | NodeState::NotReporting);
        let zone = member.node.zone(key);
        (is_stuck, is_blocked, is_stuck && !roster.is_staged(member.node), Some(zone) != on_offer, zone)
    });
    let zone = held.or(offer.again.map(|node| node.zone(key))).or(next.min().map(|(.., zone)| zone)).or(on_offer);
    offer.terms.zone = Some((key.clone(), zone.unwrap_or_default().into()));
}
