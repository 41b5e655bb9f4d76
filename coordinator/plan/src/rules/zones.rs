//! `topologyKey`: the slots are for one zone at a time.

use rollout_api::Report;

use super::{Facts, Offer};

pub fn narrow<'a>(Facts { roster, settings, .. }: Facts<'_, 'a>, offer: &mut Offer<'a>) {
    let Some(key) = &settings.rules.topology_key else { return };
    let on_offer = roster.free.iter().find_map(|slot| slot.terms.zone.as_ref()).map(|(_, value)| value.as_str());

    // A holder that stands by on a withdrawn slot is the least likely to be out.
    let seats = roster.seats.iter().filter(|seat| !seat.slot.is_control_plane());
    let held = seats.min_by_key(|seat| seat.slot.is_standing_by() && seat.slot.is_withdrawn()).map(|seat| {
        let recorded = seat.slot.terms.zone.as_ref().map_or("", |(_, value)| value);
        seat.node().map_or(recorded, |node| node.zone(key))
    });

    // A node that cannot go now must not keep the other zones waiting.
    let next = offer.due.iter().filter(|(node, _)| !node.is_control_plane()).map(|&(node, state)| {
        let is_blocked = node.is_kept_back() || roster.report(node).is_some_and(Report::is_blocked);
        let is_stuck = is_blocked || !node.ready || !state.is_behind() || node.report.get().is_none();
        let zone = node.zone(key);
        (is_stuck, is_blocked, is_stuck && !roster.is_staged(node), Some(zone) != on_offer, zone)
    });
    let zone = held.or(offer.again.map(|node| node.zone(key))).or(next.min().map(|(.., zone)| zone)).or(on_offer);
    let zone = zone.unwrap_or_default();
    offer.line.retain(|node| node.is_control_plane() || node.zone(key) == zone);
    offer.terms.zone = Some((key.clone(), zone.into()));
}
