//! Who goes next: the groups of `order` one after the other, and in each the node that has waited longest.

use rollout_api::NodeView;

use super::{Facts, Offer};
use crate::health::NodeState;
use crate::roster::Member;
use crate::wait::Wait;

pub fn narrow<'a>(Facts { roster, findings, pool, settings, .. }: Facts<'_, 'a>, offer: &mut Offer<'a>) {
    let failed = Vec::from_iter(findings.problems.iter().filter(|it| it.counts).map(|it| it.node));
    let is_tolerated = !failed.is_empty() && settings.rules.tolerates(failed.len(), roster.turns());
    let group = |node: &NodeView| if pool.undone().is_some() { 0 } else { settings.rules.group_of(&node.labels) };
    let behind = findings.of(roster).filter(|(_, is)| *is != NodeState::UpToDate);
    let behind = behind.filter(|(it, _)| !(is_tolerated && failed.contains(&it.node.name.as_str())));
    let mut behind = Vec::from_iter(behind.map(|(member, state)| (group(member.node), member, state)));

    let workers = || behind.iter().filter(|(_, it, _)| !it.node.is_control_plane()).map(|(group, ..)| *group);
    let (first, last) = (workers().min(), workers().max());
    behind.retain(|(group, it, _)| Some(*group) == first || it.node.is_control_plane());
    offer.due = behind.iter().map(|(_, member, state)| (member.node, *state)).collect();
    if let Some(group) = first.filter(|_| first != last) {
        let names = offer.due.iter().filter(|(node, _)| !node.is_control_plane()).map(|(node, _)| node.name.as_str());
        offer.waits.push(Wait::Group(group, names.collect()));
    }

    let is_old = |node: &'a NodeView| roster.report(node).is_some_and(|report| report.level == 0);
    offer.is_by_name = first != last
        || offer.control_plane.is_by_name()
        || findings.of(roster).any(|(it, is)| is.is_behind() && it.node.is_kept_back() && is_old(it.node));
    offer.terms.single_use |= offer.is_by_name;
    let is_waiting = |Member { node, slot }: &Member<'a>, state: NodeState| {
        let report = roster.report(node).filter(|it| it.revision.as_ref() == pool.revision());
        slot.is_none()
            && state != NodeState::NotReporting
            && !node.is_kept_back()
            && (!node.is_control_plane() || offer.control_plane.can_spare(&node.name))
            && report.is_some_and(|it| it.is_in_line())
    };
    behind.retain(|(_, member, state)| is_waiting(member, *state));
    behind.sort_by_key(|(group, it, _)| (!it.node.ready, *group, it.node.report.get().and_then(|it| it.verified_at)));
    offer.line = behind.into_iter().map(|(_, member, _)| member.node).collect();
}
