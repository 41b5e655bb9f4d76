//! Members that are out of service without a slot use one up all the same.

use rollout_api::report::WaitReason;
use rollout_api::{NodeView, Report};

use super::{Facts, Offer};
use crate::roster::{Member, Roster};
use crate::wait::{Away, Wait};

pub fn narrow<'a>(facts: Facts<'_, 'a>, offer: &mut Offer<'a>) {
    count_slotless(facts, offer);
    offer.allowed_but_for_away = offer.allowed;
    offer.away = away(facts);
    // An image that has taken nodes down must not keep the others on it.
    if offer.away.is_empty() || facts.pool.undone().is_some() {
        return;
    }
    offer.allowed = offer.allowed.saturating_sub(offer.away.len());
    offer.second_tries = offer.allowed.saturating_sub(facts.roster.holders_out());
    if offer.allowed <= facts.roster.seats.len() {
        offer.waits.push(Wait::NotReadyNodes(offer.away.clone()));
    }
}

/// These have lost their slots in mid-cycle.
fn count_slotless<'a>(Facts { roster, findings, .. }: Facts<'_, 'a>, offer: &mut Offer<'a>) {
    if findings.slotless.is_empty() {
        return;
    }
    // One that needs a slot to be mended gets the one that it uses up.
    let mut slotless = findings.slotless.iter().filter_map(|name| roster.node(name));
    offer.again = slotless.find(|node| node.report.get().and_then(Report::waits) == Some(WaitReason::FreeSlot));
    offer.terms.node = offer.again.map(|node| node.name.clone());
    offer.allowed = offer.allowed.saturating_sub(findings.slotless.len() - usize::from(offer.again.is_some()));
    offer.is_overfull = roster.seats.len() > offer.allowed;
    if offer.allowed <= roster.seats.len() {
        offer.waits.push(Wait::Slotless(findings.slotless.clone()));
    }
}

/// The members that `notReadyNodes: Count` is about. Nobody will miss one that an autoscaler is removing.
fn away<'a>(Facts { roster, findings, ledger, pool, settings, .. }: Facts<'_, 'a>) -> Vec<Away<'a>> {
    if !settings.rules.count_not_ready {
        return Vec::new();
    }
    let is_away = |Member { node, slot }: &&Member| {
        slot.is_none()
            && (!node.ready || node.is_cordoned_by_others())
            && node.removal().is_none()
            && !findings.slotless.contains(&node.name.as_str())
    };
    let failures = ledger.suspect(pool.digest()).map_or(&[][..], |suspect| &suspect.failures);
    let has_failed = |node: &NodeView| failures.iter().any(|failure| failure.node == node.name);
    let away = roster.members.iter().filter(is_away);
    away.map(|member| Away { node: member.node, has_failed: has_failed(member.node) }).collect()
}

impl<'a> Offer<'a> {
    /// A node that is away already costs nothing more by taking its turn. So where such nodes leave no room, one slot
    /// is still on offer, for them alone.
    pub(super) fn offer_own_turn(&mut self, roster: &Roster) {
        let held = roster.seats.len();
        if self.allowed <= held && held < self.allowed_but_for_away && self.keep_to_nodes_that_are_away() {
            self.allowed = held + 1;
        }
    }

    /// Returns whether any of them wants a slot. If none does, nothing changes.
    pub(super) fn keep_to_nodes_that_are_away(&mut self) -> bool {
        if let Some(node) = self.again {
            return !node.ready || node.unschedulable;
        }
        let is_away = |node: &NodeView| self.away.iter().any(|away| away.node.name == node.name);
        if !self.line.iter().any(|node| is_away(node)) {
            return false;
        }
        self.line.retain(|node| is_away(node));
        self.due.retain(|(node, _)| is_away(node));
        (self.is_by_name, self.terms.single_use) = (true, true);
        true
    }
}
