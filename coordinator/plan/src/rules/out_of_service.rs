//! How many slots a pool has. Members that are out of service without a slot use one up all the same.

use rollout_api::report::WaitReason;
use rollout_api::{NodeView, pace};

use super::Facts;
use crate::evidence;
use crate::roster::Member;
use crate::wait::{Away, Wait};

#[derive(Default)]
pub struct Capacity<'a> {
    /// How many slots may be held at once.
    pub slots: usize,
    /// The members that are NotReady, or that someone else has cordoned.
    pub away: Vec<Away<'a>>,
    /// What `slots` would be with those in service.
    pub slots_but_for_away: usize,
    /// How many holders that have failed, and are in service again, may go out once more beside those.
    /// `None` for any number.
    pub reoffers: Option<usize>,
    /// Someone has taken the slot that a node has lost which is still out, or has convicted the image.
    pub is_overfull: bool,
    /// A node that has lost its slot in mid-cycle, and needs one to be mended. It gets the one that it
    /// uses up.
    pub to_mend: Option<&'a NodeView>,
    /// The members that hold no slot, and whose own Nodes do not show yet that their cycles are over.
    /// Each keeps one ticket from being offered, so releasing another node's Lease gains nothing.
    pub finishing: Vec<&'a str>,
}

/// With the reasons why it is less than the spec allows.
pub fn capacity<'a>(facts: Facts<'_, 'a>, is_way_back: bool) -> (Capacity<'a>, Vec<Wait<'a>>) {
    let Facts {
        roster, findings, ..
    } = facts;
    let (held, mut waits) = (roster.held.len(), Vec::new());

    let mut slotless = findings
        .slotless
        .iter()
        .filter_map(|name| roster.node(name));
    let to_mend = slotless.find(|node| {
        node.report.get().and_then(|report| report.wait_reason) == Some(WaitReason::FreeSlot)
    });
    let lent = if is_way_back { 0 } else { lent(facts) };
    let of_spec = roster
        .allowed()
        .min(pace::most_slots(roster.members.len()))
        .saturating_sub(lent);
    let slots_but_for_away =
        of_spec.saturating_sub(findings.slotless.len() - usize::from(to_mend.is_some()));
    if !findings.slotless.is_empty() && slots_but_for_away <= held {
        waits.push(Wait::Slotless(findings.slotless.clone()));
    }

    let away = away(facts);
    // An image that has taken nodes down must not keep the others on it.
    let counted = if is_way_back { 0 } else { away.len() };
    let slots = slots_but_for_away.saturating_sub(counted);
    if counted > 0 && slots <= held {
        waits.push(Wait::NotReadyNodes(away.clone()));
    }
    let capacity = Capacity {
        slots,
        slots_but_for_away,
        reoffers: (counted > 0).then(|| slots.saturating_sub(roster.holders_out())),
        is_overfull: (lent > 0 || !findings.slotless.is_empty()) && held > slots_but_for_away,
        to_mend,
        finishing: finishing(facts, &away),
        away,
    };
    (capacity, waits)
}

/// How many failed nodes use up a slot that they do not hold. They have given it up for others to go
/// back in, or it has gone with an earlier pool. So a convicted image gets no further either way.
fn lent(
    Facts {
        cluster,
        roster,
        ledger,
        pool,
        ..
    }: Facts,
) -> usize {
    let lenders = ledger
        .verdict(pool)
        .map_or(&[][..], |verdict| &verdict.lenders);
    let is_convicting = |node: &NodeView| {
        node.report
            .get()
            .is_some_and(|report| evidence::convicts(report, pool, node))
    };
    let members = roster.members.iter().map(|member| member.node);
    let arriving = roster.arriving.iter().filter_map(|name| {
        cluster
            .nodes
            .iter()
            .copied()
            .find(|node| node.name == *name)
    });
    members
        .chain(arriving)
        .filter(|node| lenders.contains(&node.name) || is_convicting(node))
        .filter(|node| roster.held_by(&node.name).is_none())
        .count()
}

/// The members that `notReadyNodes: Count` is about. Nobody will miss one that an autoscaler is removing,
/// or that has yet to take its first pod.
fn away<'a>(
    Facts {
        roster,
        findings,
        ledger,
        pool,
        settings,
        ..
    }: Facts<'_, 'a>,
) -> Vec<Away<'a>> {
    if !settings.rules.count_not_ready {
        return Vec::new();
    }
    let is_away = |Member { node, slot }: &&Member| {
        slot.is_none()
            && (!node.ready || node.is_cordoned_by_others())
            && node.removal().is_none()
            && !node.is_new()
            && !findings.slotless.contains(&node.name.as_str())
    };
    let failures = ledger.failures_on(pool.digest());
    let has_failed = |node: &NodeView| failures.iter().any(|failure| failure.node == node.name);
    let away = roster.members.iter().filter(is_away);
    away.map(|member| Away {
        node: member.node,
        has_failed: has_failed(member.node),
    })
    .collect()
}

/// Without those that use up a slot already.
fn finishing<'a>(
    Facts {
        roster, findings, ..
    }: Facts<'_, 'a>,
    away: &[Away],
) -> Vec<&'a str> {
    let is_counted = |name: &str| {
        findings.slotless.contains(&name)
            || away.iter().any(|away| away.node.name == name)
            || roster.held_by(name).is_some()
    };
    let in_cycle = roster
        .members
        .iter()
        .filter(|member| member.slot.is_none() && evidence::shows_cycle(member.node));
    in_cycle
        .map(|member| member.node.name.as_str())
        .filter(|name| !is_counted(name))
        .collect()
}
